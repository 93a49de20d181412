"""Whether confidence and --precision can be trusted. docs/confidence.md has the results.

python -m benchmarks.confidence classes   --data DIR --work DIR   # each GoEmotions label against the rest
python -m benchmarks.confidence precision --data DIR --work DIR   # seeded draws of CLINC150 and AG News
python -m benchmarks.confidence languages --data DIR --work DIR   # an English predictor on other languages
python -m benchmarks.confidence memory    --work DIR              # `evaluate` of a regression and a ranking
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.labelled_sets import EMOTIONS, indicators, load_set
from benchmarks.measure import folder_for_this_code, hardware, run_measured
from sparkpool import Encoder, TextClassifier

VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
SPARKPOOL = [sys.executable, "-m", "sparkpool"]


def sparkpool(*arguments: object) -> None:
    subprocess.run([*SPARKPOOL, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def table_for(rows: pd.DataFrame, folder: Path) -> Encoder:
    """`sif` on MiniLM's token embeddings. It sees no labels, so all draws of a set share it."""
    if not folder.exists():
        rows.to_parquet(corpus := folder.with_suffix(".parquet"))
        sparkpool("fit", "--vectors", VECTORS, "--input", corpus, "--model", folder)
    return Encoder.load(folder)


def measure_classes(arguments: argparse.Namespace) -> None:
    """The positive answers alone, on the test set. Labels that get fewer than 100 of them are pooled."""
    task = load_set(arguments.data, "GoEmotions")
    table, rows = table_for(task.train, arguments.work / task.name), task.train.sample(5000, random_state=0)
    found = []
    for label, own, true in zip(
        EMOTIONS, indicators(rows["label"]).T, indicators(task.test["label"]).T, strict=True
    ):
        answers = TextClassifier(model=table).fit(rows["text"], own).predictor_.answers(task.test["text"])
        positive = answers.assign(right=true)[answers["prediction"] == 1]
        found.append(positive.assign(label=label if len(positive) >= 100 else "pool"))
    by_label = pd.concat(found).groupby("label")
    means = by_label[["confidence", "right"]].mean().assign(answers=by_label.size())
    gaps = (means["confidence"] - means["right"]).abs()
    print(means.round(3).to_string())
    labels = gaps.drop("pool")
    print(f"Within .10: {(labels <= 0.1).sum()} of {len(labels)} labels; mean gap {labels.mean():.3f}")
    print(f"The pool's gap: {gaps['pool']:.3f}")


def measure_precision(arguments: argparse.Namespace) -> None:
    """A draw keeps its promise if the test texts that it answers, if any, are 90% right."""
    for name in ("CLINC150", "AG News"):
        task = load_set(arguments.data, name)
        classifier = TextClassifier(model=table_for(task.train, arguments.work / name), precision=0.9)
        for size in arguments.sizes:
            kept, shares = [], []
            for seed in range(arguments.draws):
                rows = task.train.sample(size, random_state=seed)
                answers = classifier.fit(rows["text"], rows["label"]).predictor_.answers(task.test["text"])
                right = (answers["prediction"] == task.test["label"].to_numpy())[~answers["unsure"]]
                kept.append(right.sum() >= 0.9 * len(right))
                shares.append(len(right) / len(answers))
            held = f"held in {sum(kept)} of {len(kept)} draws"
            print(f"{name}, {size:,} rows: {held}; {np.mean(shares):.1%} answered", flush=True)


def measure_languages(arguments: argparse.Namespace) -> None:
    """SIB-200, with the default table and --precision 0.8."""
    folder = arguments.data / "languages"
    rows = pd.read_csv(folder / "eng_Latn/train.csv.gz")
    predictor = TextClassifier(precision=0.8).fit(rows["text"], rows["label"]).predictor_
    for file in sorted(folder.glob("*/test.csv.gz")):
        test = pd.read_csv(file)
        answers = predictor.answers(test["text"])
        right = (answers["prediction"] == test["label"])[~answers["unsure"]]
        print(
            f"{file.parent.name}: {len(right) / len(test):.1%} answered, {right.sum()} of {len(right)} "
            f"rightly; {np.mean(answers.get('unfamiliar', np.nan)):.1%} unfamiliar"
        )


def measure_memory(arguments: argparse.Namespace) -> None:
    """Made-up rows with tiny features, so that what `evaluate` keeps of each row shows."""
    work, random = arguments.work, np.random.default_rng(0)
    (work / "vectors.txt").write_text("".join(f"w{n} {n} {n % 7} 1\n" for n in range(50)))
    sparkpool(
        "fit", "--vectors", work / "vectors.txt", "--method", "mean", "--model", work / "tiny", "--overwrite"
    )
    for size in (5000, *arguments.rows):
        words, corpus = random.integers(50, size=size), work / f"rows-{size}.parquet"
        texts = np.array([f"w{n}" for n in range(50)], object)[words]
        labels = (random.random(size) < words / 50).astype(float)
        groups = random.integers(size // 10, size=size)
        pd.DataFrame({"text": texts, "label": labels, "query": groups}).to_parquet(
            corpus, row_group_size=100_000
        )
        sparkpool(
            "encode",
            "--model",
            work / "tiny",
            "--input",
            corpus,
            "--output",
            work / f"f{size}",
            "--overwrite",
        )
    for kind, flags in {"regression": (), "ranking": ("--group", "query")}.items():
        shared = "--predictor", work / kind, "--label", "label"
        sparkpool("train", "--features", work / "f5000", "--learner", "ridge", "--overwrite", *shared, *flags)
        for size in arguments.rows:
            usage = run_measured(
                [*SPARKPOOL, "evaluate", "--features", work / f"f{size}", "--cores", 1, *shared]
            )
            print(f"{kind}, {size:,} rows: {usage.private / 1e6:.0f} MB, {usage.seconds:.0f} s", flush=True)


def main() -> None:
    measures = {
        "classes": measure_classes,
        "precision": measure_precision,
        "languages": measure_languages,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument("--work", type=folder_for_this_code, required=True)
    parser.add_argument("--draws", type=int, default=50, help="for precision")
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 1000, 10_000], help="for precision")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 4_000_000], help="for memory")
    arguments = parser.parse_args()
    if arguments.measure != "memory" and not arguments.data:
        parser.error(f"{arguments.measure} needs --data")
    print(hardware())
    with threadpool_limits(1):
        measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()

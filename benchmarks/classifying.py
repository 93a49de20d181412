"""`train --input` with its defaults, beside four peers. docs/learning.md has the results.

python -m benchmarks.classifying scores  --data DIR --work DIR   # seven public sets; see docs/learning.md
python -m benchmarks.classifying classes --work DIR              # the CPU time of 100 and of 1,000 classes
python -m benchmarks.classifying memory  --data DIR --work DIR   # 1.4M spliced posts

Finished tables and results stay in --work, and a rerun of the same code takes them from there.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import classifying_peers as peers
from benchmarks.corpora import LONG, real_texts, splice, write_corpus
from benchmarks.labelled_sets import SETS, LabelledSet, load_set
from benchmarks.measure import folder_for_this_code, hardware, run_measured
from sparkpool import Predictor, TextClassifier
from sparkpool.commands.common.context import Context
from sparkpool.commands.common.input import Input
from sparkpool.commands.evaluate import EvaluateSettings, evaluate
from sparkpool.commands.train import TrainSettings, train
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import LABEL, TEXT
from sparkpool.learning.training.holdout import Holdout, with_equal_texts_together
from sparkpool.learning.training.table_choice import DEFAULT_VECTORS, TableOptions
from sparkpool.learning.training.text_fit import ENOUGH_TO_TUNE

FEW = 1000
SIDES = ["sparkpool", "scikit-learn", "model2vec", "fastText", "teacher"]


def cached(file: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def write_corpora(task: LabelledSet, home: Path) -> dict[str, str]:
    """The places of `train`, `test` and perhaps `dev`."""
    home.mkdir(exist_ok=True)
    # These two sets' training rows overlap, as phrases or paraphrases, so held-out ones are too easy.
    has_dev = task.name in ("SST", "CLINC150") and task.dev is not None
    places = {part: str(home / f"{part}.parquet") for part in ("train", "test", *["dev"] * has_dev)}
    for part, place in places.items():
        getattr(task, part).to_parquet(place)
    return places


def labelled_texts(place: str, context: Context) -> LabelledTexts:
    settings = TrainSettings(input=place, label="label", predictor="unused")
    return LabelledTexts(Input(settings, context).open, ["text"], "label", InputOptions())


def trial_of(task: LabelledSet, places: dict[str, str]) -> peers.Trial:
    """The rows in the order in which `train` reads them, and the splits on which it tunes."""
    with Context() as context:
        rows = labelled_texts(places["train"], context).sample_texts(0, 1)
    dev = [task.dev] if "dev" in places else []
    frame = pd.DataFrame({"text": rows.columns[TEXT].to_pylist(), "label": rows.columns[LABEL].to_pylist()})
    dev_hashes = np.zeros(sum(map(len, dev)), np.uint64)
    holdout = Holdout.of(
        np.append(with_equal_texts_together(rows).hashes(), dev_hashes), len(dev_hashes), True
    )
    splits = holdout.splits(ENOUGH_TO_TUNE)
    return peers.Trial(task, pd.concat([frame, *dev, task.test], ignore_index=True), holdout.training, splits)


def run_sparkpool(task: LabelledSet, places: dict[str, str], home: Path, table: Path) -> dict[str, Any]:
    """On one core. The table sees no labels, so a set's first run fits it, and the others take it."""
    dev = [places["dev"]] if "dev" in places else []
    wanted = {"label_separator": ","} if task.several else {"precision": 0.97 if task.out_of_scope else 0.9}
    shared = {"input": places["train"], "label": "label", "predictor": str(home / "predictor")}
    with Context() as context:
        context.cores = 1
        settings = TrainSettings(**shared, **wanted, dev=dev, model=[str(table)], overwrite=True)
        if not table.exists():  # as `train` does with no --model
            data = labelled_texts(places["train"], context)
            started = time.process_time()
            TableOptions().fit(data.source, data.texts, data.join).save(table)
            print(f"{task.name}: {time.process_time() - started:.0f} CPU s for the table", file=sys.stderr)
        started = time.process_time()
        train(settings, context)
        seconds = time.process_time() - started
        shared |= {"input": places["test"], "report": str(home / "report")}
        found = evaluate(EvaluateSettings(**shared), context)
    result = {
        "score": found["macro_f1" if task.by_f1 else "accuracy"],
        "cpu_seconds": seconds,
        **{key: found[key] for key in found if key.startswith(("calibration", "answered", "wanted"))},
    }
    if task.out_of_scope:
        answers = Predictor.load(home / "predictor").answers
        confidence, others = (
            answers(texts)["confidence"] for texts in (task.test["text"], task.out_of_scope)
        )
        result["out_of_scope_auc"] = roc_auc_score(
            [1] * len(confidence) + [0] * len(others), [*confidence, *others]
        )
    return result


def compare_scores(arguments: argparse.Namespace) -> None:
    work, results = arguments.work, {}
    for labels in (FEW, "all"):
        for name in arguments.sets:
            task = load_set(arguments.data, name)
            task = task.with_labels(FEW) if labels == FEW else task
            places = write_corpora(task, home := work / f"{name}-{labels}")
            trial = trial_of(task, places)
            runs = {
                "sparkpool": partial(run_sparkpool, task, places, home, work / f"{name}-table"),
                "scikit-learn": partial(peers.run_scikit_learn, trial),
                "model2vec": partial(peers.run_model2vec, trial),
                "fastText": partial(peers.run_fasttext, trial),
                "teacher": partial(peers.run_teacher, trial, work / f"{name}-teacher.pickle"),
            }
            for side in arguments.sides:
                found = cached(work / f"{side}-{name}-{labels}.json", runs[side])
                results[labels, name, side] = found
                print(labels, name, side, found, file=sys.stderr, flush=True)
    print(pd.DataFrame(results).T.infer_objects().round(3).to_string(na_rep=""))


def compare_classes(arguments: argparse.Namespace) -> None:
    """10,000 made-up texts of twelve words: three of their class's own five, and nine common ones."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(10_000)])
    for classes, rows in ((2, 300), (100, 10_000), (1000, 10_000)):  # the first only loads the code
        labels = random.integers(classes, size=rows)
        own, common = 5 * labels[:, None] + random.integers(5, size=(rows, 3)), random.zipf(1.2, (rows, 9))
        texts = [" ".join(row) for row in words[np.hstack([own, -1 - common % 5000])]]
        started = time.process_time()
        TextClassifier(DEFAULT_VECTORS).fit(texts, labels)
        print(f"{classes} classes, {rows} rows: {time.process_time() - started:.1f} CPU s", flush=True)


def measure_memory(arguments: argparse.Namespace) -> None:
    corpus = arguments.work / f"posts-{arguments.rows}.parquet"
    if not corpus.exists():
        write_corpus(corpus, splice(real_texts(arguments.data, LONG), LONG), arguments.rows)
    flags = ["--input", corpus, "--label", "label", "--predictor", arguments.work / "large", "--overwrite"]
    usage = run_measured([sys.executable, "-m", "sparkpool", "train", *flags, "--json"])
    summary = json.loads(usage.output)
    print(f"{summary['learnt_rows']:,} rows in {summary['blocks']} blocks, {usage.seconds:.0f} s")
    print(f"Peak of all processes: {usage.pss / 1e9:.2f} GB")


def main() -> None:
    measures = {
        "scores": compare_scores,
        "classes": compare_classes,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument("--work", type=folder_for_this_code, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--rows", type=int, default=1_400_000)
    arguments = parser.parse_args()
    if arguments.measure == "scores" and not arguments.data:
        parser.error(f"{arguments.measure} needs --data")
    print(hardware())
    with threadpool_limits(1):
        measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()

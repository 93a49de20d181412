"""`train --input` with its defaults, beside scikit-learn and fastText. docs/learning.md has the results.

python -m benchmarks.classifying scores  --data DIR --work DIR   # seven public sets; needs fastText
python -m benchmarks.classifying rates   --data DIR --work DIR   # how fast those predictors are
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

from benchmarks.classifying_peers import (
    SETS,
    LabelledSet,
    fit_fasttext,
    load_set,
    run_fasttext,
    run_scikit_learn,
    split_texts,
)
from benchmarks.corpora import LONG, real_texts, splice, write_corpus
from benchmarks.measure import code_id, hardware, run_measured
from sparkpool import Predictor, TextClassifier
from sparkpool.commands.common.context import Context
from sparkpool.commands.common.input import Input
from sparkpool.commands.evaluate import EvaluateSettings, evaluate
from sparkpool.commands.train import TrainSettings, train
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.training.table_choice import DEFAULT_VECTORS, TableOptions

FEW = 1000


def cached(file: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def run_sparkpool(task: LabelledSet, home: Path, table: Path) -> dict[str, Any]:
    """On one core. The table sees no labels, so a set's first run fits it, and the others take it."""
    home.mkdir(exist_ok=True)
    places = {part: str(home / f"{part}.parquet") for part in ("train", "dev", "test")}
    for part, place in places.items():
        if (rows := getattr(task, part)) is not None:
            rows.to_parquet(place)
    # These two sets' training rows overlap, as phrases or paraphrases, so held-out ones are too easy.
    dev = [places["dev"]] if task.name in ("SST", "CLINC150") and task.dev is not None else []
    wanted = {"label_separator": ","} if task.several else {"precision": 0.97 if task.out_of_scope else 0.9}
    shared = {"input": places["train"], "label": "label", "predictor": str(home / "predictor")}
    with Context() as context:
        context.cores, settings = (
            1,
            TrainSettings(**shared, **wanted, dev=dev, model=[str(table)], overwrite=True),
        )
        if not table.exists():  # as `train` does with no --model
            data = LabelledTexts(Input(settings, context).open, ["text"], "label", InputOptions())
            started = time.process_time()
            TableOptions().fit(data.source, data.texts, data.join).save(table)
            print(f"{task.name}: {time.process_time() - started:.0f} CPU s for the table", file=sys.stderr)
        started = time.process_time()
        train(settings, context)
        seconds = time.process_time() - started
        shared |= {"input": places["test"], "report": str(home / "report")}
        found = evaluate(EvaluateSettings(**shared), context)
    result = {
        "score": found["macro_f1" if task.name in ("Japanese", "GoEmotions") else "accuracy"],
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
            ours = partial(run_sparkpool, home=work / f"{name}-{labels}", table=work / f"{name}-table")
            runs = {"sparkpool": ours, "scikit-learn": run_scikit_learn, "fastText": run_fasttext}
            for side in arguments.sides:
                found = cached(work / f"{side}-{name}-{labels}.json", partial(runs[side], task))
                results[labels, name, side] = found
                print(labels, name, side, found, file=sys.stderr, flush=True)
    print(pd.DataFrame(results).T.round(3).to_string(na_rep=""))


def compare_rates(arguments: argparse.Namespace) -> None:
    """The median of turns. fastText's time leaves out the splitting that it needs first."""
    for name in arguments.sets:
        task = load_set(arguments.data, name)
        ours, theirs = (
            Predictor.load(arguments.work / f"{name}-all/predictor"),
            fit_fasttext(task, task.train, 1, 0.1),
        )
        texts, turns = task.test["text"].tolist(), []
        for side in [partial(ours.predict, texts), partial(theirs.predict, split_texts(task, texts))] * 5:
            started = time.process_time()
            side()
            turns.append(len(texts) / (time.process_time() - started))
        print(
            f"{name}: {np.median(turns[::2]):,.0f} texts a CPU second; fastText {np.median(turns[1::2]):,.0f}"
        )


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
        "rates": compare_rates,
        "classes": compare_classes,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, help="the folder of the public sets")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--sides", nargs="+", default=["sparkpool", "scikit-learn", "fastText"])
    parser.add_argument("--rows", type=int, default=1_400_000)
    arguments = parser.parse_args()
    if arguments.measure in ("scores", "rates") and not arguments.data:
        parser.error(f"{arguments.measure} needs --data")
    arguments.work /= code_id()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print(hardware())
    with threadpool_limits(1):
        measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()

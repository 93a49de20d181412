"""`train` from class names and from few labels. docs/few-labels.md has the results.

python -m benchmarks.few_labels --data DIR --work DIR

Finished results stay in --work, and a rerun of the same code takes them from there.
"""

import argparse
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.classifying import cached
from benchmarks.labelled_sets import LabelledSet, load_set
from benchmarks.measure import folder_for_this_code, hardware
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.training.sequence import train_on_texts
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.sources.feature_source import memory_source

SETS = ["CLINC150", "AG News", "Yahoo titles", "SST", "Japanese"]
NAME_FILES = {"AG News": "ag_news/classes.txt", "Yahoo titles": "yahoo/classes.txt"}
LABELS = ["5 a class", "1,000"]


@dataclass(frozen=True)
class SharedTable(TableOptions):
    """The default table. It sees no labels, so all runs on a set share it and its teacher's vectors."""

    fitted: list[Any] = field(default_factory=list)

    def fit_with_lesson(self, *corpus: Any) -> Any:
        if not self.fitted:
            self.fitted.extend(super().fit_with_lesson(*corpus))
        return self.fitted


def drawn_labels(task: LabelledSet, labels: str, draw: int) -> pd.Series:
    """A label for a random few of the training rows, and None for the others."""
    shuffled = task.train["label"].sample(frac=1, random_state=draw)
    chosen = shuffled.groupby(shuffled).head(5) if labels == "5 a class" else shuffled.head(1000)
    return chosen.reindex(task.train.index)


def train(
    task: LabelledSet, table: TableOptions, labels: pd.Series | None, **options: Any
) -> tuple[Any, dict]:
    """The answers for the test texts, and what the run took and decided."""
    columns = {"text": task.train["text"]} | ({} if labels is None else {"label": labels})
    source = memory_source(pa.table({name: pa.array(own, from_pandas=True) for name, own in columns.items()}))
    data = LabelledTexts(lambda _: source, ["text"], list(columns)[1:], InputOptions())
    table.fit(source, data.texts, data.join)
    started = time.process_time()
    predictor = train_on_texts(data, table, TrainingOptions(**options))
    seconds, spreading = time.process_time() - started, predictor.manifest["training"].get("spreading", {})
    return predictor.predict(task.test["text"]), {
        "cpu_seconds": seconds,
        "kept": float(spreading.get("kept", 0)),
    }


def from_names(task: LabelledSet, table: TableOptions, data: Path) -> dict[str, float]:
    """The names are those that come with the set, and have no description."""
    label_of = {label: label for label in task.train["label"]}
    if task.name in NAME_FILES:
        names = (data / NAME_FILES[task.name]).read_text().splitlines()
        label_of = {name: str(number) for number, name in enumerate(names, 1)}
    answers, facts = train(task, table, None, classes=NamedClasses.of(list(label_of)))
    return {"score": task.score(task.test, pd.Series(answers).map(label_of).to_numpy()), **facts}


def from_labels(task: LabelledSet, table: TableOptions, labels: pd.Series, spread: bool) -> dict[str, float]:
    answers, facts = train(task, table, labels, spread=spread)
    return {"score": task.score(task.test, answers), **facts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public sets")
    parser.add_argument("--work", type=folder_for_this_code, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument(
        "--sides", nargs="+", choices=["default", "no-spread"], default=["default", "no-spread"]
    )
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    print(hardware())
    results = {}
    for name in arguments.sets:
        task, table, runs = load_set(arguments.data, name), SharedTable(), {}
        if name in ("CLINC150", *NAME_FILES):
            runs[name, "names", "default", 0] = partial(from_names, task, table, arguments.data)
        for labels, side, draw in product(LABELS, arguments.sides, range(arguments.draws)):
            given = drawn_labels(task, labels, draw)
            runs[name, labels, side, draw] = partial(from_labels, task, table, given, side == "default")
        for key, run in runs.items():
            with threadpool_limits(1):
                results[key] = cached(arguments.work / f"{'-'.join(map(str, key))}.json", run)
            print(*key, results[key], file=sys.stderr, flush=True)
    print(pd.DataFrame(results).T.groupby(level=[0, 1, 2], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()

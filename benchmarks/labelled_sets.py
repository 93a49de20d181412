"""The public labelled sets on which classifiers are scored."""

import csv
import gzip
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.reproduce.data import TOPICS, find, sst, topics

SETS = ["CLINC150", *TOPICS, "SST", "Japanese", "GoEmotions"]
EMOTIONS = [str(number) for number in range(28)]


@dataclass(frozen=True)
class LabelledSet:
    """Each frame has `text` and `label`. A training row may have no label."""

    name: str
    train: pd.DataFrame
    dev: pd.DataFrame | None
    test: pd.DataFrame
    out_of_scope: list[str] | None = None

    @property
    def several(self) -> bool:
        return self.name == "GoEmotions"

    @property
    def by_f1(self) -> bool:
        return self.name in ("Japanese", "GoEmotions")

    @property
    def is_english(self) -> bool:
        return self.name != "Japanese"

    def with_labels(self, count: int) -> "LabelledSet":
        labels = self.train["label"].sample(count, random_state=0)
        return replace(self, train=self.train.assign(label=labels), dev=None)

    def score(self, rows: pd.DataFrame, answers: np.ndarray) -> float:
        """Accuracy, or macro F1 for the two sets that are known by it."""
        if self.several:
            return f1_score(indicators(rows["label"]), answers, average="macro", zero_division=0)
        if self.by_f1:
            return f1_score(rows["label"], answers, average="macro")
        return float(np.mean(rows["label"].to_numpy() == answers))


def indicators(labels: pd.Series) -> np.ndarray:
    return labels.str.get_dummies(",").reindex(columns=EMOTIONS, fill_value=0).to_numpy()


def load_set(data: Path, name: str) -> LabelledSet:
    def tabbed(path: str, **options: object) -> pd.DataFrame:
        columns = {"names": ["text", "label"], "usecols": [0, 1], "dtype": str, "keep_default_na": False}
        return pd.read_csv(find(data / path), sep="\t", **columns, **options)

    if name in TOPICS:
        return LabelledSet(name, topics(data, name, "train"), None, topics(data, name, "test"))
    if name == "SST":
        return LabelledSet(name, *(sst(data, part) for part in ("train", "dev", "test")))
    if name == "Japanese":
        parts = (tabbed(f"counterfactual/JP_{part}.tsv", header=0) for part in ("train", "valid", "test"))
        return LabelledSet(name, *parts)
    if name == "GoEmotions":
        files = (f"goemotions/{part}.tsv" for part in ("train", "dev", "test"))
        return LabelledSet(name, *(tabbed(file, quoting=csv.QUOTE_NONE) for file in files))
    lists = json.loads(gzip.decompress((data / "clinc/data_full.json.gz").read_bytes()))
    parts = (pd.DataFrame(lists[part], columns=["text", "label"]) for part in ("train", "val", "test"))
    return LabelledSet(name, *parts, [text for text, _ in lists["oos_test"]])

"""The labelled sets of `benchmarks.classifying`, and its two peers."""

import csv
import gzip
import json
import re
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from benchmarks.reproduce.data import TOPICS, find, sst, topics

SETS = ["CLINC150", *TOPICS, "SST", "Japanese", "GoEmotions"]
EMOTIONS = [str(number) for number in range(28)]
FASTTEXT_GRID = [(5, 0.1), (5, 0.5), (25, 0.5), (50, 1.0)]  # epochs and learning rate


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

    def with_labels(self, count: int) -> "LabelledSet":
        labels = self.train["label"].sample(count, random_state=0)
        return replace(self, train=self.train.assign(label=labels), dev=None)

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Labelled rows to fit on and to tune on."""
        rows = self.train.dropna()
        held = rows.sample(frac=0.15, random_state=0)
        return (rows.drop(held.index), held) if self.dev is None else (rows, self.dev)

    def score(self, rows: pd.DataFrame, answers: np.ndarray) -> float:
        """Accuracy, or macro F1 for the two sets that are known by it."""
        if self.several:
            return f1_score(indicators(rows["label"]), answers, average="macro", zero_division=0)
        if self.name == "Japanese":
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


def _best_cuts(rows: pd.DataFrame, scores: np.ndarray) -> np.ndarray:
    """For each label, the threshold with the best F1."""
    cuts = []
    for truths, own in zip(indicators(rows["label"]).T, scores.T, strict=True):
        if not truths.any():
            cuts.append(np.inf)
            continue
        precision, recall, thresholds = precision_recall_curve(truths, own)
        f1 = (precision * recall / np.maximum(precision + recall, 1e-9))[:-1]
        cuts.append(thresholds[f1.argmax()])
    return np.array(cuts)


def run_scikit_learn(task: LabelledSet) -> dict[str, float]:
    """One untuned fit. It is told of the Japanese set's rare class, and tunes GoEmotions' thresholds."""
    started, japanese = time.process_time(), task.name == "Japanese"
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    terms = make_union(words, characters)
    rows = task.split()[0] if task.several else task.train.dropna()
    matrix = terms.fit_transform(task.train["text"]).tocsr()[rows.index]
    svm = LinearSVC(class_weight="balanced" if japanese else None, random_state=0)
    model = OneVsRestClassifier(svm) if task.several else svm
    model.fit(matrix, indicators(rows["label"]) if task.several else rows["label"])
    seconds, test = time.process_time() - started, terms.transform(task.test["text"])
    answers = model.predict(test)
    if task.several:
        dev = task.split()[1]
        cuts = _best_cuts(dev, model.decision_function(terms.transform(dev["text"])))
        answers = model.decision_function(test) >= cuts
    return {"score": task.score(task.test, answers), "cpu_seconds": seconds}


def split_texts(task: LabelledSet, texts: Iterable[str]) -> list[str]:
    token = r"\S" if task.name == "Japanese" else r"\w+|[^\w\s]"
    return [" ".join(re.findall(token, text.lower())) for text in texts]


def fit_fasttext(task: LabelledSet, rows: pd.DataFrame, epochs: int, rate: float) -> Any:
    import fasttext

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        rows = rows.sample(frac=1, random_state=0)
        for text, labels in zip(split_texts(task, rows["text"]), rows["label"], strict=True):
            print(*(f"__label__{label}" for label in labels.split(",")), text, file=file)
        file.flush()
        options = {
            "wordNgrams": 2,
            "dim": 50,
            "bucket": 500_000,
            "loss": "ova" if task.several else "softmax",
        }
        return fasttext.train_supervised(file.name, epoch=epochs, lr=rate, thread=1, verbose=0, **options)


def run_fasttext(task: LabelledSet) -> dict[str, float]:
    """Bigrams, up FASTTEXT_GRID until the score falls."""
    split, fit = partial(split_texts, task), partial(fit_fasttext, task)

    def chances(model: object, rows: pd.DataFrame) -> np.ndarray:
        found = zip(*model.predict(split(rows["text"]), k=-1, threshold=-1), strict=True)
        table = pd.DataFrame([dict(zip(*each, strict=True)) for each in found])
        return table.reindex(columns=[f"__label__{name}" for name in EMOTIONS], fill_value=0).to_numpy()

    def score(model: object, rows: pd.DataFrame) -> float:
        if task.several:
            return task.score(rows, chances(model, rows) >= _best_cuts(dev, chances(model, dev)))
        labels = model.predict(split(rows["text"]))[0]
        return task.score(rows, np.array([found[0].removeprefix("__label__") for found in labels]))

    rows, dev = task.split()
    best = (-1.0, None, None)
    for point in FASTTEXT_GRID:
        model = fit(rows, *point)
        if (found := score(model, dev)) < best[0] - 0.005:
            break
        best = max(best, (found, point, model), key=lambda each: each[0])
    model = fit(task.train.dropna(), *best[1]) if task.dev is None and not task.several else best[2]
    return {"score": score(model, task.test)}

"""What a predictor answers: a class, a number, or a score to rank by.

A target turns the labels of rows into `Examples`, and gives the `score` that tuning maximises. A predictor's
manifest stores it, so the field names are part of that format.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labels import class_numbers, each_label
from sparkpool.learning.data.rows import LABEL, WEIGHT, Examples, FeatureBatch
from sparkpool.tokens.texts import ascii_lowered, large_strings

MAX_CLASSES = 1000
MAX_NUMBER = 1e15  # learners add up squares of these in float32

LABEL_TYPES = {"string": pa.string(), "integer": pa.int64(), "boolean": pa.bool_()}


@dataclass(frozen=True)
class Classes:
    kind: ClassVar[str] = "classes"

    names: list[str]  # the labels as text, in the order of the scores
    label_type: str
    counts: list[int]  # in the training rows
    balanced: bool = False
    exact: bool = False  # whether other spellings of a name count as different labels
    merged: dict[str, list[str]] = field(default_factory=dict)  # other spellings that training saw
    several: int = 0  # For multilabel data, the number of training rows; otherwise 0.
    mean_weight: float = 1.0  # Sample weights are divided by it, so that one range of C suits any scale.
    weighted_counts: list[float] | None = None  # if the rows have weights; they add up as `counts` do
    numbers: list[int] | None = None  # If the files numbered the classes, answers are these and not `names`.

    @property
    def multilabel(self) -> bool:
        return bool(self.several)

    @property
    def rows(self) -> int:
        return self.several or sum(self.counts)

    @property
    def sizes(self) -> np.ndarray:
        return np.array(self.weighted_counts or self.counts)

    @property
    def labels(self) -> pa.Array:
        values = integers(np.array(self.numbers)) if self.numbers else large_strings(self.names)
        return values.cast(LABEL_TYPES[self.label_type])

    @property
    def measure(self) -> str:
        return "macro F1" if self.multilabel else "balanced accuracy" if self.balanced else "accuracy"

    def examples(self, rows: FeatureBatch) -> Examples:
        weights, outputs = weights_of(rows, self.mean_weight), len(self.names)
        if self.multilabel:
            row_numbers, labels = each_label(rows.columns[LABEL])
            # An unknown label has the number -1, and so lands in an extra column that is then dropped.
            truths = np.zeros((len(rows), outputs + 1), bool)
            truths[row_numbers, class_numbers(labels, self.names, self.exact)] = True
            return Examples(rows, truths[:, :-1], weights, outputs)
        numbers = class_numbers(rows.columns[LABEL], self.names, self.exact)
        if self.balanced:
            weights = (
                weights * np.append(self.rows / outputs / np.where(self.sizes, self.sizes, 1), 1.0)[numbers]
            )
        return Examples(rows, numbers, weights, outputs)

    def score(self, held: Examples, scores: np.ndarray) -> float:
        if self.multilabel:  # There are no thresholds yet, so each label goes to as many rows as have it.
            given = (-scores).argsort(axis=0).argsort(axis=0) < held.targets.sum(axis=0)
            hits, totals = held.weights @ (given & held.targets), held.weights @ given
            return float(np.mean(hits / np.maximum(totals, 1e-12)))
        right = scores.argmax(axis=1) == held.targets
        return float(np.average(right, weights=held.weights))


@dataclass(frozen=True)
class Numbers:
    kind: ClassVar[str] = "numbers"
    measure: ClassVar[str] = "R²"
    labels: ClassVar[None] = None
    multilabel: ClassVar[bool] = False

    rows: int
    mean: float  # of the training rows, weighted
    mean_weight: float = 1.0

    def examples(self, rows: FeatureBatch) -> Examples:
        return Examples(rows, numbers_of(rows), weights_of(rows, self.mean_weight), 1)

    def score(self, held: Examples, scores: np.ndarray) -> float:
        mean = partial(np.average, weights=held.weights)
        variance = mean((held.targets - mean(held.targets)) ** 2)
        return float(1 - mean((scores[:, 0] - held.targets) ** 2) / (variance or 1.0))


@dataclass(frozen=True)
class Ranks:
    """Pointwise ranking: a learner predicts a row's relevance, and its last score orders each group."""

    kind: ClassVar[str] = "ranks"
    measure: ClassVar[str] = "MAP"
    labels: ClassVar[None] = None
    multilabel: ClassVar[bool] = False

    rows: int
    mean: float  # the share of the training rows that are relevant
    outputs: int  # 2 for a classifier, 1 for a regression
    balanced: bool = False
    mean_weight: float = 1.0

    def examples(self, rows: FeatureBatch) -> Examples:
        relevant, weights = relevance_of(rows), weights_of(rows, self.mean_weight)
        if self.balanced:
            weights = weights * 0.5 / np.where(relevant, self.mean, 1 - self.mean)
        targets = relevant.astype(np.int64 if self.outputs > 1 else np.float64)
        return Examples(rows, targets, weights, self.outputs)

    def score(self, held: Examples, scores: np.ndarray) -> float:
        from sparkpool.learning.evaluation.ranking import ranking_scores

        return float(ranking_scores(held.rows.hashes(), held.targets, scores[:, -1])["map"].mean())


Target = Classes | Numbers | Ranks
TARGETS: dict[str, Any] = {target.kind: target for target in (Classes, Numbers, Ranks)}


def weights_of(rows: FeatureBatch, mean: float = 1.0) -> np.ndarray:
    if WEIGHT not in rows.columns:
        return np.ones(len(rows))
    weights = rows.columns[WEIGHT].to_numpy()
    if len(invalid := weights[~((weights >= 0) & (weights <= MAX_NUMBER))]):
        raise SparkpoolError(
            f"--weight needs a number from 0 to {MAX_NUMBER:g} in each labelled row, and one is "
            f"{'missing' if np.isnan(invalid[0]) else invalid[0]}. "
            "Correct it, or leave the row out with --where."
        )
    return weights / mean


def numbers_of(rows: FeatureBatch) -> np.ndarray:
    try:
        values = pc.utf8_trim_whitespace(rows.columns[LABEL]).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"Regression needs numbers as labels. {error}. Check --label, or choose another --learner."
        ) from error
    if len(invalid := values[~(np.abs(values) <= MAX_NUMBER)]):
        raise SparkpoolError(
            f"Regression needs finite labels of at most {MAX_NUMBER:g} in size, and one is {invalid[0]}. "
            "Leave it out with --where, or give the labels in a larger unit."
        )
    return values


def relevance_of(rows: FeatureBatch) -> np.ndarray:
    labels = pc.replace_substring_regex(ascii_lowered(rows.columns[LABEL]), "^true$", "1")
    try:
        labels = pc.replace_substring_regex(labels, "^false$", "0")
        return pc.utf8_trim_whitespace(labels).cast(pa.float64()).to_numpy() > 0
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"Ranking needs labels that are numbers or booleans; true or above 0 is relevant. {error}. "
            "Check --label."
        ) from error

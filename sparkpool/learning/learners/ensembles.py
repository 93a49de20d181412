"""Models whose inputs are the scores of other models. The combiner is trained on out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparkpool.learning.data.rows import NUMBERS, FeatureBatch
from sparkpool.learning.learners.learner import Fitted


def split_by_model(rows: FeatureBatch, widths: Sequence[int]) -> list[FeatureBatch]:
    """The rows once for each model, with that model's features. The sparse features go to the first."""
    first, *others = np.split(rows.features, np.cumsum(widths)[:-1], axis=1)
    return [replace(rows, features=first), *map(rows.with_features, others)]


@dataclass(frozen=True, eq=False)
class Stack:
    """A linear model on the scores of one learner for each embedding model."""

    kind: ClassVar[str] = "stack"

    members: list[Fitted]
    widths: list[int]
    combiner: Fitted

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        return self.combiner.scores(rows.with_features(self._inputs(rows)))

    def _inputs(self, rows: FeatureBatch) -> np.ndarray:
        members = zip(self.members, split_by_model(rows, self.widths), strict=True)
        return np.hstack([member.scores(own) for member, own in members]).astype(np.float32)


def blend_inputs(scores: np.ndarray, rows: FeatureBatch, logarithmic: bool) -> np.ndarray:
    """The members' scores, with the rows' other numbers beside them."""
    numbers = rows.columns[NUMBERS].flatten().to_numpy().reshape(len(rows), -1)
    return np.hstack([scores, np.sign(numbers) * np.log1p(np.abs(numbers)) if logarithmic else numbers])


def standardised(inputs: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A missing number is treated as the mean."""
    return np.nan_to_num(((inputs - means) / scales).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Blend(Stack):
    """A stack whose combiner also sees other numeric columns of each row."""

    kind: ClassVar[str] = "blend"

    logarithmic: bool
    means: np.ndarray  # float64: of the members' scores, and then of the other numbers
    scales: np.ndarray

    def _inputs(self, rows: FeatureBatch) -> np.ndarray:
        if not len(rows):
            return np.empty((0, len(self.means)), np.float32)
        inputs = blend_inputs(super()._inputs(rows), rows, self.logarithmic)
        return standardised(inputs, self.means, self.scales)

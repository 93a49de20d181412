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


def _member_scores(members: Sequence[Fitted], widths: Sequence[int], rows: FeatureBatch) -> np.ndarray:
    scores = [member.scores(own) for member, own in zip(members, split_by_model(rows, widths), strict=True)]
    return np.hstack(scores).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    """A linear model on the scores of one learner for each embedding model."""

    kind: ClassVar[str] = "stack"

    members: list[Fitted]
    widths: list[int]
    combiner: Fitted

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        return self.combiner.scores(rows.with_features(_member_scores(self.members, self.widths, rows)))


def blend_inputs(scores: np.ndarray, rows: FeatureBatch, logarithmic: bool) -> np.ndarray:
    """The members' scores, with the rows' other numbers beside them."""
    numbers = rows.columns[NUMBERS].flatten().to_numpy().reshape(len(rows), -1)
    return np.hstack([scores, np.sign(numbers) * np.log1p(np.abs(numbers)) if logarithmic else numbers])


def standardised(inputs: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A missing number is treated as the mean."""
    return np.nan_to_num(((inputs - means) / scales).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Blend:
    """A stack whose combiner also sees other numeric columns of each row."""

    kind: ClassVar[str] = "blend"

    members: list[Fitted]
    widths: list[int]
    logarithmic: bool
    means: np.ndarray  # float64: of the members' scores, and then of the other numbers
    scales: np.ndarray
    combiner: Fitted

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        inputs = np.empty((0, len(self.means)))
        if len(rows):
            inputs = blend_inputs(_member_scores(self.members, self.widths, rows), rows, self.logarithmic)
        return self.combiner.scores(rows.with_features(standardised(inputs, self.means, self.scales)))

"""A linear blend of a learner's out-of-fold scores with other numbers that are known of each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sparkpool.learning.data.rows import NUMBERS, Examples, FeatureBatch
from sparkpool.learning.data.targets import Classes, Ranks
from sparkpool.learning.learners.learner import Fitted
from sparkpool.learning.learners.linear import Ridge, Svm
from sparkpool.learning.learners.stacking import fit_members, member_scores
from sparkpool.learning.training.tuning import Tuner

_GRID = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_SCORE_SPREAD = 3  # the other numbers have 1, so the penalty holds the learner's scores back less


def _side_by_side(scores: np.ndarray, rows: FeatureBatch, logarithmic: bool) -> np.ndarray:
    numbers = rows.columns[NUMBERS].flatten().to_numpy().reshape(len(rows), -1)
    return np.hstack([scores, np.sign(numbers) * np.log1p(np.abs(numbers)) if logarithmic else numbers])


def _standardised(numbers: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A missing number counts as the mean."""
    return np.nan_to_num(((numbers - means) / scales).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Blend:
    kind: ClassVar[str] = "blend"

    members: list[Fitted]
    widths: list[int]
    logarithmic: bool
    means: np.ndarray  # float64: of the members' scores, and then of the other numbers
    scales: np.ndarray
    combiner: Fitted

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        numbers = np.empty((0, len(self.means)))
        if len(rows):
            numbers = _side_by_side(member_scores(self.members, self.widths, rows), rows, self.logarithmic)
        return self.combiner.scores(rows.with_features(_standardised(numbers, self.means, self.scales)))


def fit_blend(
    tuner: Tuner, train: Examples, dev: Examples | None, widths: Sequence[int], logarithmic: bool
) -> tuple[Blend, dict[str, Any]]:
    """The blend, and the combiner's tuning with that of the `members` inside."""
    import pandas as pd

    members, tunings, unseen_scores = fit_members(tuner, train, dev, list(widths))
    numbers = pd.DataFrame(_side_by_side(unseen_scores, train.rows, logarithmic))
    means = numbers.mean().fillna(0).to_numpy()
    scales = np.where(numbers.max() > numbers.min(), numbers.std(), np.inf)  # a constant says nothing
    scales[: unseen_scores.shape[1]] /= _SCORE_SPREAD
    features = _standardised(numbers.to_numpy(), means, scales)
    if isinstance(tuner.target, Ranks):
        # Only differences within a group order it. That one question is easier than another must not count.
        features = features - pd.DataFrame(features).groupby(train.rows.draws()).transform("mean").to_numpy()
        train = replace(train, targets=train.targets.astype(np.float64), outputs=1)
    train = train.with_features(np.ascontiguousarray(features, np.float32))
    if dev:
        on_dev = _side_by_side(member_scores(members, widths, dev.rows), dev.rows, logarithmic)
        dev = dev.with_features(_standardised(on_dev, means, scales))
    combiner = Svm() if isinstance(tuner.target, Classes) else Ridge()
    tuning = Tuner(tuner.target, combiner, _GRID).tune(train, dev)
    blend = Blend(members, list(widths), logarithmic, means, scales, combiner.fit(train, tuning["value"]))
    return blend, {**tuning, "members": tunings}

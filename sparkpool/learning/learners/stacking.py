"""One more linear learner on the out-of-fold scores of several models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sparkpool.learning.data.rows import Examples, FeatureBatch
from sparkpool.learning.learners.learner import Fitted
from sparkpool.learning.learners.linear import Ridge, Svm
from sparkpool.learning.training.tuning import Tuner


def _split(rows: FeatureBatch, widths: Sequence[int]) -> list[FeatureBatch]:
    """Each model's own. The sparse features are the first model's."""
    first, *others = np.split(rows.features, np.cumsum(widths)[:-1], axis=1)
    return [replace(rows, features=first), *map(rows.with_features, others)]


def member_scores(members: Sequence[Fitted], widths: Sequence[int], rows: FeatureBatch) -> np.ndarray:
    scores = [member.scores(own) for member, own in zip(members, _split(rows, widths), strict=True)]
    return np.hstack(scores).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    kind: ClassVar[str] = "stack"

    members: list[Fitted]
    widths: list[int]
    combiner: Fitted

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        return self.combiner.scores(rows.with_features(member_scores(self.members, self.widths, rows)))


def fit_members(
    tuner: Tuner, train: Examples, dev: Examples | None, widths: list[int]
) -> tuple[list[Fitted], list[dict[str, Any]], np.ndarray]:
    """A learner for each model, their tunings, and their out-of-fold scores side by side."""
    devs = [replace(dev, rows=own) for own in _split(dev.rows, widths)] if dev else [None] * len(widths)
    members, tunings, unseen_scores = [], [], []
    for own, own_dev in zip(_split(train.rows, widths), devs, strict=True):
        own_train = replace(train, rows=own)
        tuning, scores = tuner.out_of_fold(own_train, own_dev)
        members.append(tuner.learner.fit(own_train, tuning["value"]))
        tunings.append(tuning)
        unseen_scores.append(scores)
    return members, tunings, np.hstack(unseen_scores).astype(np.float32)


def fit_stack(
    tuner: Tuner, train: Examples, dev: Examples | None, widths: list[int]
) -> tuple[Stack, dict[str, Any]]:
    """The stack, and the combiner's tuning with that of the `members` inside."""
    members, tunings, unseen_scores = fit_members(tuner, train, dev, widths)
    combiner = Ridge() if tuner.learner.regression else Svm()
    train = train.with_features(unseen_scores)
    dev = dev.with_features(member_scores(members, widths, dev.rows)) if dev else None
    tuning = Tuner(tuner.target, combiner, combiner.grid).tune(train, dev)
    return Stack(members, widths, combiner.fit(train, tuning["value"])), {**tuning, "members": tunings}

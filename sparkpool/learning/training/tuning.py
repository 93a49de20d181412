"""Choosing a learner's one number on rows that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log as logarithm
from typing import Any

import numpy as np

from sparkpool.learning.data.rows import Examples
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.learners.learner import Learner
from sparkpool.progress import advance

FOLDS = 5
ENOUGH_HELD_OUT = 7500  # rows; they measure an accuracy to about .005
UNSEEN = "unseen"  # a tuning's one key that is not JSON: the held-out rows' scores, and their targets


@dataclass(frozen=True)
class Tuner:
    target: Target
    learner: Learner
    values: Sequence[Any]  # rising

    def tune(self, train: Examples, dev: Examples | None) -> dict[str, Any]:
        """The chosen `value` and the `curve`, on `dev` or else on as many folds of `train` as it takes."""
        if len(self.values) == 1 and not isinstance(self.target, Classes):
            return self._outcome(self.values[0], [], 0, None)
        if dev is not None:
            held, scores = dev, list(self.learner.try_values(train, dev.rows, self.values))
        else:
            chosen, scores = self._hold_out(train, self.values, ENOUGH_HELD_OUT)
            held, scores = train.take(chosen), [each[chosen] for each in scores]
        tuning = self._choose(held, scores, "held-out" if dev is None else "dev")
        return tuning | {UNSEEN: (scores[list(self.values).index(tuning["value"])], held.targets)}

    def out_of_fold(self, train: Examples, dev: Examples | None) -> tuple[dict[str, Any], np.ndarray]:
        """As `tune`, and each training row's scores from a fit that did not see it."""
        if dev is not None or len(self.values) == 1:
            tuning = (
                self.tune(train, dev) if len(self.values) > 1 else self._outcome(self.values[0], [], 0, None)
            )
            tuning.pop(UNSEEN, None)
            return tuning, self._hold_out(train, [tuning["value"]], len(train))[1][0]
        _, scores = self._hold_out(train, self.values, len(train))
        tuning = self._choose(train, scores, "held-out")
        return tuning, scores[list(self.values).index(tuning["value"])]

    def _hold_out(
        self, train: Examples, values: Sequence[Any], enough: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which rows were held out, and for each value the scores of all rows (zeros for the others)."""
        folds = train.rows.draws() % np.uint64(FOLDS)
        scores = [np.zeros((len(train), train.outputs)) for _ in values]
        done = np.zeros(len(train), bool)
        label, total = f"Tuning {self.learner.parameter}", min(enough, len(train))
        for fold in range(FOLDS):
            held = folds == fold
            if held.any() and not held.all() and done.sum() < enough:
                advance(label, int(done.sum()), total)
                tried = self.learner.try_values(train.take(~held), train.rows.take(held), values)
                for kept, found in zip(scores, tried, strict=True):
                    kept[held] = found
                done |= held
        advance(label, total, total)
        return done, scores

    def _choose(self, held: Examples, scores: Sequence[np.ndarray], source: str) -> dict[str, Any]:
        if len(self.values) == 1:
            return self._outcome(self.values[0], [], 0, None)
        merits = [self.target.merit(held, each) if len(held) else 0.0 for each in scores]
        curve = [{"value": value, "score": merit} for value, merit in zip(self.values, merits, strict=True)]
        best = max(curve, key=lambda p: (p["score"], -abs(logarithm(p["value"] / self.learner.default))))
        return self._outcome(best["value"], curve if len(held) else [], len(held), source)

    def _outcome(
        self, value: Any, curve: list[dict[str, Any]], rows: int, source: str | None
    ) -> dict[str, Any]:
        return {
            "parameter": self.learner.parameter,
            "value": value,
            "measure": self.target.measure,
            "score": max((point["score"] for point in curve), default=None),
            "on": source,
            "rows": rows,
            "curve": curve,
        }

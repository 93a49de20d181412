"""From held-out scores to how much each label is doubted, and what is suggested in its place."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from sparkpool.learning.confidence import Calibration, calibrate
from sparkpool.learning.data.labels import JOINER
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.review.label_noise import LabelNoise


@dataclass(frozen=True)
class Doubting:
    """Reads the scores of one fit. It is pickled into tasks."""

    target: Target
    calibration: Calibration | None  # needed only with several labels a text
    noise: LabelNoise | None = None  # needed only for the doubts of a single label

    @classmethod
    def fit(cls, target: Target, scores: np.ndarray, targets: np.ndarray) -> Self:
        """`scores` come from fits that did not see their rows. `targets` are those of `Examples`."""
        if target.multilabel:
            return cls(target, calibrate(scores, targets, np.ones(len(scores))))
        return cls(target, None, LabelNoise.fit(scores, targets) if isinstance(target, Classes) else None)

    def _chances_and_thresholds(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.calibration
        return self.calibration.confidence(scores), np.array(self.calibration.thresholds)

    def suggestions(self, scores: np.ndarray) -> list[str]:
        """In the form that `LabelReading` gives."""
        if not isinstance(self.target, Classes):
            return [np.format_float_positional(each, 6, fractional=False, trim="-") for each in scores[:, 0]]
        names = np.array(self.target.names, object)
        if not self.target.multilabel:
            return list(names[scores.argmax(axis=1)])
        chances, thresholds = self._chances_and_thresholds(scores)
        return [JOINER.join(names[given]) for given in chances >= thresholds]

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """The lower, the less certain an answer is. A regression is equally sure of all."""
        if not isinstance(self.target, Classes):
            return np.zeros(len(scores))
        if not self.target.multilabel:
            second, best = np.sort(scores)[:, -2:].T
            return best - second
        chances, thresholds = self._chances_and_thresholds(scores)
        return np.abs(logit(chances) - logit(thresholds)).min(axis=1)

    def doubts(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The higher, the likelier a row's label is wrong. It is 0 where the suggestion is the label."""
        if not isinstance(self.target, Classes):
            return np.abs(scores[:, 0] - targets)
        if self.noise:
            return np.where(scores.argmax(axis=1) == targets, 0, self.noise.odds_of_wrong(scores, targets))
        chances, thresholds = self._chances_and_thresholds(scores)
        return (np.abs(chances - targets) * ((chances >= thresholds) != targets)).max(axis=1)

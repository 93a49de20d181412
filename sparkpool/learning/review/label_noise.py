"""How often each class is given each wrong label, and from that the odds that one row's label is wrong."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

_ROUNDS = 10
_MAX_SCORES = 1 << 20  # to fit on
_PRIOR_ROWS = 50  # for each pair of classes. They pull its rate of confusion towards the mean of all pairs.


@dataclass(frozen=True, eq=False)
class LabelNoise:
    """People confuse some classes far more often than others, and often in one direction only.

    A softmax of a row's scores gives the chances of its true class, and `confusion` the chance of its label
    for each of those. By Bayes' rule, a label that is often given by mistake is then doubted sooner.
    """

    sharpness: float  # of the softmax
    confusion: np.ndarray  # (true classes, given labels); each row adds up to 1

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """By expectation-maximisation, on held-out scores of rows in random order."""
        from scipy.optimize import minimize_scalar

        classes = scores.shape[1]
        scores, labels = scores[: _MAX_SCORES // classes], labels[: _MAX_SCORES // classes]
        scores = scores - scores.max(axis=1, keepdims=True)
        unit, is_same = float(-scores.mean()) or 1.0, np.eye(classes)
        noise = cls(1.0, 0.9 * is_same + 0.1 / classes)

        def loss(log_sharpness: float) -> float:
            trial = cls(np.exp(log_sharpness) / unit, noise.confusion)
            return -np.log(trial._joint_chances(scores, labels).sum(axis=1)).mean()

        for _ in range(_ROUNDS):
            best = minimize_scalar(loss, bounds=(-1, 4), method="bounded", options={"xatol": 0.03})
            sharpness, counts = float(np.exp(best.x)) / unit, np.zeros((classes, classes))
            chances = cls(sharpness, noise.confusion)._joint_chances(scores, labels)
            np.add.at(counts.T, labels, chances / chances.sum(axis=1, keepdims=True))
            wrong = np.clip(1 - np.trace(counts) / len(labels), 1e-3, 0.5)
            counts += _PRIOR_ROWS * classes * np.where(is_same, 1 - wrong, wrong / (classes - 1))
            noise = cls(sharpness, counts / counts.sum(axis=1, keepdims=True))
        return noise

    def _joint_chances(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(rows, classes): that a row is of the class, and gets the label that it has."""
        return softmax(self.sharpness * scores, axis=1) * self.confusion.T[labels]

    def odds_of_wrong(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Unlike chances near 1, odds still tell rows apart."""
        chances = self._joint_chances(scores, labels)
        own = chances[np.arange(len(labels)), labels]
        return (chances.sum(axis=1) - own) / np.maximum(own, 1e-300)

"""From a classifier's scores to the chance that it is right, fitted on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

# How much the second score counts against the best. Held-out rows would choose nearly 1, and texts of no
# known class, which they lack, would then often look sure.
_SECOND_SHARE = 0.25
_SMOOTHING_ROWS = 20  # added to each class's size, so that chance does not make small classes look unequal
_NEAR_MISS_FACTOR = 2  # rows for each answer. Those further from the border would bend the curve.


class _Prior(NamedTuple):
    """What a coefficient is expected to be. Its penalty is quadratic within `reach`, and linear beyond."""

    mean: float
    precision: float = 0.2
    reach: float = 100.0


_SLOPE, _INTERCEPT = _Prior(3.0), _Prior(0.0)
_LOG_SIZE = _Prior(0.6, 3.0)  # At equal scores, an answer of a rarer class is less often right.
# A class keeps close to the shared curve until a few of its answers contradict it, and then follows them.
_DEPARTURE = _Prior(0.0, 30.0, 0.1)


@dataclass(frozen=True)
class Calibration:
    """Logistic curves. A predictor's manifest stores it, so the names are part of that format.

    With one label a text, the answered class has a curve of the best two scores. Unlike a softmax, it sees
    that all scores are low, as for a text of no known class. (In the predictor format 2, one curve serves
    all classes.) With several labels, each has a curve of its own score.
    """

    curves: list[list[float]]  # a coefficient for each score, and then the intercept
    logarithmic: bool = False  # the scores are probabilities
    thresholds: list[float] | None = None  # with several labels, the chance from which each is given
    precision: float | None = None
    unsure_below: float | None = None  # the confidence from which answers have that precision

    def confidence(self, scores: np.ndarray, unfamiliar: np.ndarray | None = None) -> np.ndarray:
        """float32: for each row, that its best label is right or, with several, that each label is.

        The curves say nothing about `unfamiliar` rows, so those get no more than a blind guess deserves.
        """
        curves, classes = np.array(self.curves), scores.shape[1]
        if self.thresholds:
            chances = expit(scores * curves[:, 0] + curves[:, 1])
        else:
            own = curves[scores.argmax(axis=1)] if len(curves) > 1 else curves
            best, second = _best_two(scores, self.logarithmic)
            chances = expit(best * own[:, 0] + second * own[:, 1] + own[:, 2])
            if len(curves) == 1 and classes == 2:
                chances = np.maximum(chances, 0.5)
        if unfamiliar is not None:
            chances[unfamiliar] = np.minimum(chances[unfamiliar], 1 / classes)
        return chances.astype(np.float32)

    def probabilities(self, scores: np.ndarray, unfamiliar: np.ndarray | None = None) -> np.ndarray:
        """float64, like `scores`. The best label gets its confidence, and the others share the rest."""
        confidence = self.confidence(scores, unfamiliar).astype(np.float64)
        if self.thresholds:
            return confidence
        best, sharpness = confidence[:, None], np.abs(self.curves)[:, 0].mean()
        is_best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        others = (1 - best) * softmax(np.where(is_best, -np.inf, sharpness * scores), axis=1)
        chances = np.where(is_best, best, np.minimum(others, best * (1 - 1e-9)))
        return chances / chances.sum(axis=1, keepdims=True)

    def unsure(self, confidence: np.ndarray, unfamiliar: np.ndarray | None) -> np.ndarray:
        is_low = confidence < (self.unsure_below or 0)
        return is_low if unfamiliar is None else is_low | unfamiliar


def calibrate(scores: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> Calibration:
    """`truths` are class numbers or, with several labels, booleans of the shape of `scores`.

    `weights` add up to the number of independent rows that these are worth.
    """
    if truths.ndim == 2:
        return _calibrate_labels(scores.astype(np.float64), truths, weights)
    return _calibrate_answers(scores, truths, weights)


def _best_two(scores: np.ndarray, logarithmic: bool) -> tuple[np.ndarray, np.ndarray]:
    two = np.sort(scores)[:, :-3:-1].astype(np.float64)
    return tuple((np.log(two + 1e-3) if logarithmic else two).T)


def _fit_curve(inputs: Any, right: np.ndarray, weights: np.ndarray, priors: Sequence[_Prior]) -> np.ndarray:
    """Logistic regression on a dense or sparse matrix. The priors decide where the rows say little."""
    from scipy.optimize import minimize

    means, precisions, reaches = np.array(priors).T

    def loss(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = inputs @ curve, curve - means
        roots = np.hypot(1, away / reaches)  # of the pseudo-Huber penalty
        value = weights @ (np.logaddexp(0, logits) - logits * right) + (precisions * reaches**2) @ (roots - 1)
        return value, inputs.T @ (weights * (expit(logits) - right)) + precisions * away / roots

    return minimize(loss, means, jac=True, method="L-BFGS-B").x


def _calibrate_answers(scores: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> Calibration:
    """All classes share a curve, and each departs from it as far as its own answers justify."""
    from scipy.sparse import eye_array, hstack

    classes, answers, total = scores.shape[1], scores.argmax(axis=1), weights.sum() or 1.0
    logarithmic = bool(len(scores) and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))
    best, second = _best_two(scores, logarithmic)
    leads = best - _SECOND_SHARE * second
    middle, unit = weights @ leads / total, weights @ (best - second) / total or 1.0
    leads = (leads[:, None] - middle) / unit
    log_sizes = np.log(np.bincount(truths[truths >= 0], weights[truths >= 0], classes) + _SMOOTHING_ROWS)
    log_sizes -= weights @ log_sizes[answers] / total

    is_answer = eye_array(classes, format="csr")[answers]
    shared = np.column_stack([leads, np.ones(len(leads)), log_sizes[answers]])
    inputs = hstack([is_answer * leads, is_answer, shared], format="csr")
    priors = [*[_DEPARTURE] * (2 * classes), _SLOPE, _INTERCEPT, _LOG_SIZE]
    fitted = _fit_curve(inputs, answers == truths, weights, priors)

    own_slopes, own_intercepts, (slope, intercept, by_size) = np.split(fitted, [classes, 2 * classes])
    curves = np.column_stack([slope + own_slopes, intercept + own_intercepts + by_size * log_sizes])
    if classes == 2:
        other_leads = (second - _SECOND_SHARE * best - middle) / unit
        for own, curve in enumerate(curves):
            own_leads = np.where(answers == own, leads[:, 0], other_leads)
            curve[:] = _with_near_misses(curve, own_leads, truths == own, weights, weights @ (answers == own))
    slopes = np.maximum(curves[:, 0], 0) / unit
    intercepts = curves[:, 1] - slopes * middle
    return Calibration(np.column_stack([slopes, -_SECOND_SHARE * slopes, intercepts]).tolist(), logarithmic)


def _with_near_misses(
    curve: np.ndarray, leads: np.ndarray, right: np.ndarray, weights: np.ndarray, answered: float
) -> np.ndarray:
    """Refit one of two classes' curves on its answers and on the rows that it only just lost.

    With two classes one curve runs on across the border, so those rows steady it where answers are few.
    """
    order = np.argsort(-leads, kind="stable")
    near = order[np.cumsum(weights[order]) <= _NEAR_MISS_FACTOR * answered + _SMOOTHING_ROWS]
    inputs = np.column_stack([leads[near], np.ones(len(near))])
    return _fit_curve(inputs, right[near], weights[near], [_Prior(mean) for mean in curve])


def _calibrate_labels(scores: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> Calibration:
    def fit(own: np.ndarray, right: np.ndarray, weights: np.ndarray, means: Sequence[float]) -> list[float]:
        inputs = np.column_stack([own, np.ones(len(own))])
        return _fit_curve(inputs, right, weights, [_Prior(mean) for mean in means]).tolist()

    sample = slice(None, None, max(1, scores.size // 500_000) | 1)
    all_weights = np.repeat(weights, scores.shape[1])
    shared = fit(scores.ravel()[sample], truths.ravel()[sample], all_weights[sample], (4.0, 0.0))
    curves = [fit(own, right, weights, shared) for own, right in zip(scores.T, truths.T, strict=True)]
    # The best threshold for F1 is half of the best F1 (Lipton et al., 2014). Taking that F1 from the chances,
    # not from the few rows of a rare label, keeps it steady.
    chances = Calibration(curves, thresholds=[0.5]).confidence(scores)
    order = np.argsort(-chances, axis=0)
    given, hits = weights[order], weights[order] * np.take_along_axis(chances, order, axis=0)
    f1 = 2 * hits.cumsum(axis=0) / (given.cumsum(axis=0) + hits.sum(axis=0))
    thresholds = f1.max(axis=0) / 2 if len(f1) else np.full(len(curves), 0.5)
    return Calibration(curves, thresholds=np.maximum(thresholds, 1e-3).tolist())

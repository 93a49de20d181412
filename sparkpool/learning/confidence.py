"""From a classifier's scores to the chance that it is right, fitted on rows that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from sparkpool.progress import log

# How much the second score counts against the best. Held-out rows would choose nearly 1, and texts of no
# known class, which they lack, would then often look sure.
_SECOND_SHARE = 0.25
_MIN_ANSWERED = 10  # fewer rows say nothing about a precision


@dataclass(frozen=True)
class Calibration:
    """Logistic curves. A predictor's manifest stores it, so the names are part of that format.

    With one label a text there is one curve, of the best two scores. Unlike a softmax, it sees that all
    scores are low, as for a text of no known class. With several, each label has a curve of its own score.
    """

    curves: list[list[float]]  # a coefficient for each score, and then the intercept
    logarithmic: bool = False  # the scores are probabilities
    thresholds: list[float] | None = None  # with several labels, the chance from which each is given
    precision: float | None = None
    unsure_below: float | None = None  # the confidence from which answers have that precision

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        """float32: for each row, that its best label is right or, with several, that each label is."""
        curves = np.array(self.curves)
        if self.thresholds:
            return _logistic(scores * curves[:, 0] + curves[:, 1])
        best, second = _best_two(scores, self.logarithmic)
        chances = _logistic(best * curves[0, 0] + second * curves[0, 1] + curves[0, 2])
        return np.maximum(chances, np.float32(0.5)) if scores.shape[1] == 2 else chances


def _logistic(logits: np.ndarray) -> np.ndarray:
    return expit(logits).astype(np.float32)


def _best_two(scores: np.ndarray, logarithmic: bool) -> tuple[np.ndarray, np.ndarray]:
    two = np.sort(scores)[:, :-3:-1].astype(np.float64)
    return tuple((np.log(two + 1e-3) if logarithmic else two).T)


def _fit_curve(inputs: np.ndarray, right: np.ndarray, prior: np.ndarray, pull: float) -> np.ndarray:
    """Logistic regression that stays near `prior` where the rows say little."""
    from scipy.optimize import minimize

    def loss(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = inputs @ curve[:-1] + curve[-1], curve - prior
        errors = expit(logits) - right
        value = np.logaddexp(0, logits).sum() - logits @ right + pull * away @ away / 2
        return value, np.append(errors @ inputs, errors.sum()) + pull * away

    return minimize(loss, prior, jac=True, method="L-BFGS-B").x


def calibrate(scores: np.ndarray, truths: np.ndarray, precision: float | None = None) -> Calibration:
    """`truths` are class numbers or, with several labels, booleans of the shape of `scores`."""
    if truths.ndim == 2:
        return _calibrate_each(scores.astype(np.float64), truths)
    logarithmic = bool(len(scores) and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))
    (best, second), right = _best_two(scores, logarithmic), scores.argmax(axis=1) == truths
    leads, count = best - _SECOND_SHARE * second, max(len(scores), 1)
    middle, unit = float(leads.sum() / count), float((best - second).sum() / count) or 1.0
    slope, intercept = _fit_curve((leads[:, None] - middle) / unit, right, np.array([3.0, 0.0]), 0.2).tolist()
    curve = [slope / unit, -_SECOND_SHARE * slope / unit, intercept - slope * middle / unit]
    found = Calibration([curve], logarithmic)
    if precision is None:
        return found
    threshold = _threshold_for(precision, found.confidence(scores), right)
    return replace(found, precision=precision, unsure_below=threshold)


def _threshold_for(precision: float, confidence: np.ndarray, right: np.ndarray) -> float:
    """The lowest that keeps the answers so often right; above 1 if none does."""
    order = np.argsort(-confidence, kind="stable")
    answered, ranked = np.arange(1, len(order) + 1), confidence[order]
    reached = np.cumsum(right[order]) / answered
    possible = (answered >= _MIN_ANSWERED) & (ranked > np.append(ranked[1:], -1))  # ties fall together
    if (enough := np.flatnonzero(possible & (reached >= precision))).size:
        return float(ranked[enough[-1]])
    log.warning(
        "No threshold gives a precision of %g on the %s held-out rows; the best is %.3f. So every answer "
        "will be marked unsure. Ask for less, or label more rows.",
        *(precision, f"{len(order):,}", reached[possible].max(initial=0)),
    )
    return 2.0


def _calibrate_each(scores: np.ndarray, truths: np.ndarray) -> Calibration:
    step = max(1, scores.size // 500_000) | 1
    shared = _fit_curve(scores.reshape(-1, 1)[::step], truths.ravel()[::step], np.array([4.0, 0.0]), 0.2)
    curves = [
        _fit_curve(own[:, None], right, shared, 0.2).tolist()
        for own, right in zip(scores.T.copy(), truths.T.copy(), strict=True)
    ]
    # The best threshold for F1 is half of the best F1 (Lipton et al., 2014). Taking that F1 from the chances,
    # not from the few rows of a rare label, keeps it steady.
    chances = -np.sort(-Calibration(curves, thresholds=[0.5]).confidence(scores), axis=0)
    f1 = 2 * np.cumsum(chances, axis=0) / (np.arange(1, len(chances) + 1)[:, None] + chances.sum(axis=0))
    thresholds = f1.max(axis=0) / 2 if len(f1) else np.full(len(curves), 0.5)
    return Calibration(curves, thresholds=np.maximum(thresholds, 1e-3).tolist())

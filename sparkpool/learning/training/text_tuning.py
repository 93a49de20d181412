"""What tuning on texts chooses among, and the losses that it chooses by."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from sparkpool.learning.data.rows import unit_rows
from sparkpool.learning.evaluation.metrics import class_counts, f1_scores
from sparkpool.learning.learners.descent import TextMatrix
from sparkpool.tokens.gram_hashes import PARTS

TERM_WEIGHTINGS = ("idf", "even", "odds")
_OFFSET_STRENGTHS = (0.0, 0.03, 0.06, 0.09, 0.12, 0.16, 0.2)
_NOISE = 0.02  # Added to each probability in a log loss, so that a few wrong labels cannot dominate it.


def class_centroids(matrix: TextMatrix, rows: np.ndarray) -> np.ndarray:
    """(width, outputs): for each class, the weighted mean of its pooled features in `rows`, at length 1."""
    weights = np.zeros(len(matrix.targets), np.float32)
    weights[rows] = matrix.weights[rows]
    return unit_rows((matrix.targets.T * weights) @ matrix.dense).T


def term_factors(weighting: str, matrix: TextMatrix, rows: np.ndarray, idf: np.ndarray) -> np.ndarray | None:
    """What a term weighting multiplies each term's idf by, or None if it leaves the idf as it is.

    "even" cancels the idf, which helps where common words tell the classes apart.
    """
    if weighting == "idf":
        return None
    if weighting == "even":
        return 1 / idf
    classifications = (
        [matrix.targets] if matrix.targets.dtype == bool else _high_and_low(matrix.targets, rows)
    )
    return np.mean([_log_odds_ratios(matrix, truths, rows, len(idf)) for truths in classifications], axis=0)


def _high_and_low(targets: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """A regression's rows as two classes: split at the mean, and at the mean of each half.

    The outer splits find the terms that tell the best from the good, and the worst from the poor.
    """
    fitted = targets[rows]
    halves = fitted[fitted <= fitted.mean()], fitted[fitted > fitted.mean()]
    cuts = [part.mean() for part in halves if len(part) and np.ptp(part)]
    return [np.hstack([targets > cut, targets <= cut]) for cut in (fitted.mean(), *cuts)]


def _log_odds_ratios(matrix: TextMatrix, truths: np.ndarray, rows: np.ndarray, terms: int) -> np.ndarray:
    """For each term, the most that it moves the odds of a class in `rows` (NBSVM; Wang and Manning, 2012)."""
    from scipy.sparse import csr_array

    (bounds, columns, _), chosen = matrix.terms, np.zeros(len(matrix.targets), np.float32)
    chosen[rows] = matrix.weights[rows]
    ones = np.ones(len(columns), np.float32), columns.view(np.int32), bounds[::PARTS].astype(np.int32)
    has_term, in_class = csr_array(ones, (len(chosen), terms)), truths * chosen[:, None]
    # For each class and term, how many rows inside and outside the class have the term.
    inside = (csr_array(in_class.T, dtype=np.float32) @ has_term).tocoo()
    outside = np.maximum((chosen @ has_term)[inside.col] - inside.data, 0)
    share = np.clip(in_class.sum(axis=0) / chosen.sum(), 1e-6, 1 - 1e-6)[inside.row]
    smoothing, largest = 1 / np.minimum(share, 1 - share), np.zeros(terms, np.float32)
    ratios = (inside.data / share + smoothing) / (outside / (1 - share) + smoothing)
    np.maximum.at(largest, inside.col, np.abs(np.log(ratios)).astype(np.float32))
    return largest + np.float32(0.1)


def held_out_loss(learner: str, multilabel: bool) -> Callable[[np.ndarray, np.ndarray, np.ndarray], float]:
    """A function of the scores, the targets and the weights of held-out rows."""
    if multilabel:
        return _ranking_loss
    return {"svm": _log_loss_at_best_temperature, "logistic": _log_loss, "ridge": _regression_loss}[learner]


def _regression_loss(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The squared error of the standardised values, plus that of their ranks, since scores also sort rows."""
    from scipy.stats import rankdata

    rank_errors = (rankdata(scores[:, 0]) - rankdata(targets[:, 0])) * 12**0.5 / len(scores)  # of variance 1
    return float(np.average((scores - targets)[:, 0] ** 2 + rank_errors**2, weights=weights))


def _log_loss(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The log loss of the scores' softmax. Rows whose label is no class do not count."""
    probabilities, weights = (softmax(scores, axis=1) * targets).sum(axis=1), weights * targets.any(axis=1)
    return -weights @ np.log(probabilities + _NOISE) / (weights.sum() or 1) + _NOISE


def _log_loss_at_best_temperature(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """For margins, which have no natural scale. It follows accuracy, but is far steadier on few rows."""
    from scipy.optimize import minimize_scalar

    scores = scores - scores.max(axis=1, keepdims=True)
    unit = float(-scores.mean()) or 1.0

    def loss(log_sharpness: float) -> float:
        return _log_loss(np.float32(np.exp(log_sharpness) / unit) * scores, targets, weights)

    return minimize_scalar(loss, bounds=(-1, 4), method="bounded", options={"xatol": 0.03}).fun


def _ranking_loss(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """One minus the labels' mean average precision."""
    order = np.argsort(-scores, axis=0, kind="stable")
    hits = np.take_along_axis(targets, order, axis=0) * weights[order]
    areas = (hits * hits.cumsum(axis=0) / weights[order].cumsum(axis=0)).sum(axis=0)
    return 1 - float(np.mean(areas / np.maximum(hits.sum(axis=0), 1e-9)))


def class_prior_offsets(
    scores: np.ndarray, truths: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """What to add to each class's score: a multiple of its negative log prior.

    An SVM neglects rare classes, so they are raised for as long as macro F1 gains more than accuracy loses.
    """
    rarity, known = -np.log(sizes) + np.log(sizes).mean(), truths >= 0
    scores, truths, weights = scores[known], truths[known], weights[known]

    def accuracy_plus_f1(strength: float) -> float:
        answers = (scores + strength * rarity).argmax(axis=1)
        return sum(f1_scores(*class_counts(truths, answers, weights, len(sizes))))

    return rarity * (max(_OFFSET_STRENGTHS, key=accuracy_plus_f1) if len(scores) else 0)

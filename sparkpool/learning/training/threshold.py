"""The confidence from which a classifier's answers keep a promised precision on fresh rows."""

import numpy as np

from sparkpool.learning.evaluation.metrics import binomial_interval
from sparkpool.progress import log

NEVER = 2.0  # a threshold that no confidence reaches
# A common class can keep the overall precision alone. So no class may err more than this many times as often.
_CLASS_ERROR_FACTOR = 2


def threshold_for(
    precision: float, confidence: np.ndarray, answers: np.ndarray, right: np.ndarray, weights: np.ndarray
) -> float:
    """The lowest confidence of these held-out rows at which the precision's whole 95% interval is enough."""
    order = np.argsort(-confidence, kind="stable")
    confidence, answers, right, weights = (each[order] for each in (confidence, answers, right, weights))
    answered = np.cumsum(weights)
    effective_rows = answered**2 / np.cumsum(weights**2)
    hits = effective_rows * np.cumsum(weights * right) / answered
    # Many thresholds are tried, and one may have been lucky. So each is charged one more mistake.
    assured = binomial_interval(hits / (effective_rows + 1), effective_rows + 1)[0]

    possible = confidence > np.append(confidence[1:], -1)  # Rows of equal confidence are answered together.
    # A class may have few answers, so its errors are those that the confidence expects.
    excess_errors = weights * (1 - confidence - _CLASS_ERROR_FACTOR * (1 - precision))
    for answer in np.unique(answers):
        own = np.flatnonzero(answers == answer)
        possible[own[np.cumsum(excess_errors[own]) > 0].min(initial=len(order)) :] = False

    if (enough := np.flatnonzero(possible & (assured >= precision))).size:
        return float(confidence[enough[-1]])
    log.warning(
        "The %s distinct held-out rows cannot assure a precision of %g at any threshold, so every answer "
        "will be marked unsure. Ask for less, or label more rows.",
        *(f"{len(order):,}", precision),
    )
    return NEVER

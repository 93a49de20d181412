"""Scores of a classifier, with intervals. Counts of rows may be weighted, and so need not be whole."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaincinv

RESAMPLES = 1000


def interval(resampled: Sequence[float] | np.ndarray) -> list[float]:
    """The 95% bootstrap interval of a score: the range of the middle 95% of its resampled values."""
    return np.quantile(resampled, [0.025, 0.975]).tolist()


def binomial_interval(share: Any, rows: Any) -> tuple[Any, Any]:
    """The exact 95% interval of a share (Clopper and Pearson). It holds for however few rows."""
    successes, failures = share * rows, np.maximum(1 - share, 0) * rows
    low, high = betaincinv(successes, failures + 1, 0.025), betaincinv(successes + 1, failures, 0.975)
    return np.where(successes > 0, low, 0.0), np.where(failures > 0, high, 1.0)


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Each quotient, or 0 where the denominator is 0."""
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)


def class_counts(truths: np.ndarray, answers: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """Three counts for each class, as an array of shape (3, classes).

    They are its true positives, its support (the rows that belong to it) and the rows predicted as it.
    """
    true_positives = np.bincount(truths, weights * (truths == answers), classes)
    support = np.bincount(truths, weights, classes)
    predicted = np.bincount(answers, weights, classes)
    return np.array([true_positives, support, predicted])


def f1_scores(true_positives: np.ndarray, support: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Micro and macro F1, from `class_counts`. Macro F1 leaves out classes that have no row or prediction."""
    micro = 2 * true_positives.sum() / max(support.sum() + predicted.sum(), 1)
    by_class = _ratio(2 * true_positives, support + predicted)[support + predicted > 0]
    macro = by_class.sum() / max(len(by_class), 1)
    return float(micro), float(macro)


def _class_scores(
    micro_name: str, names: Sequence[str], counts: np.ndarray, resampled_counts: Iterable[np.ndarray]
) -> dict[str, Any]:
    """Micro and macro F1 with their intervals, and each class's precision, recall and F1.

    `counts` are as `class_counts` gives them, and `resampled_counts` has those of each bootstrap sample.
    """
    resampled = np.array([f1_scores(*each) for each in resampled_counts])
    metrics: dict[str, Any] = {}
    for name, score, draws in zip((micro_name, "macro_f1"), f1_scores(*counts), resampled.T, strict=True):
        metrics |= {name: score, f"{name}_interval": interval(draws)}
    true_positives, support, predicted = counts
    precision, recall = _ratio(true_positives, predicted), _ratio(true_positives, support)
    f1 = _ratio(2 * true_positives, support + predicted)
    rows = zip(names, precision.tolist(), recall.tolist(), f1.tolist(), map(round, support), strict=True)
    keys = ("label", "precision", "recall", "f1", "rows")
    return metrics | {"classes": [dict(zip(keys, row, strict=True)) for row in rows]}


def classification_metrics(confusion: np.ndarray, names: Sequence[str], majority: int) -> dict[str, Any]:
    """The scores of a classifier that gives each row one class, beside those of a baseline.

    `confusion` has true classes down and predicted ones across. The baseline always answers `majority`,
    the class that was commonest in training.
    """
    truths, predictions = np.nonzero(confusion)
    cells, rows = confusion[truths, predictions], float(confusion.sum())
    by_class = partial(class_counts, truths, predictions, classes=len(names))
    # Drawing rows with replacement is drawing the cells' counts from a multinomial, at any size.
    random = np.random.default_rng(0)
    resampled = (by_class(random.multinomial(round(rows), cells / rows)) for _ in range(RESAMPLES))
    metrics = _class_scores("accuracy", names, by_class(cells), resampled)  # which equals micro F1 here
    metrics["accuracy_interval"] = [float(end) for end in binomial_interval(metrics["accuracy"], rows)]
    if not np.ptp(metrics["macro_f1_interval"]):  # All rows are right or all wrong, so no resample differs.
        metrics["macro_f1_interval"] = metrics["accuracy_interval"]

    # McNemar's test: of the rows that only one of the two gets right, the predictor must clearly have most.
    majority_rows, both_right = float(confusion[majority].sum()), confusion[majority, majority]
    wins, losses = confusion.trace() - both_right, majority_rows - both_right
    share, support = majority_rows / rows, confusion.sum(axis=1)
    return metrics | {
        "majority_class": names[majority],
        "majority_accuracy": share,
        "majority_macro_f1": 2 * share / (1 + share) / int(np.count_nonzero(support)),
        "beats_baseline": bool(wins and binomial_interval(wins / (wins + losses), wins + losses)[0] > 0.5),
    }


def multilabel_metrics(groups: np.ndarray, names: Sequence[str], rows: float) -> dict[str, Any]:
    """The scores of a classifier that gives each row any number of labels, beside those of a baseline.

    The rows were dealt at random into groups, and `groups` has the `class_counts` of each. The bootstrap
    draws whole groups, so that no row has to be kept. The baseline gives every row all labels that occur.
    """
    if groups.any():
        groups = groups[groups.any(axis=(1, 2))]  # With few rows, most groups are empty.
    groups = groups.astype(np.float64)
    counts = groups.sum(axis=0)
    chances = np.full(len(groups), 1 / len(groups))
    times_drawn = np.random.default_rng(0).multinomial(len(groups), chances, RESAMPLES)
    metrics = _class_scores("micro_f1", names, counts, np.tensordot(times_drawn, groups, 1))

    _, support, _ = counts
    micro, macro = f1_scores(true_positives=support, support=support, predicted=rows * (support > 0))
    metrics["beats_baseline"] = metrics["micro_f1_interval"][0] > micro
    return metrics | {"baseline_micro_f1": micro, "baseline_macro_f1": macro}


def calibration_error(bins: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, in ten equal ranges.

    For each of many narrow ranges of confidence, `bins` has the number of rows, the number of right ones
    and the sum of their confidences.
    """
    rows, right, confidence = bins.reshape(3, 10, -1).sum(axis=2)
    return float(np.abs(right - confidence).sum() / rows.sum())

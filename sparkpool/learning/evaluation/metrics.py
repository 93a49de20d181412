"""Scores of a classifier, with intervals. Counts of rows may be weighted, and so need not be whole."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaincinv

RESAMPLES = 1000


def interval(resampled: Sequence[float] | np.ndarray) -> list[float]:
    """The middle 95%."""
    return np.quantile(resampled, [0.025, 0.975]).tolist()


def binomial_interval(share: Any, rows: Any) -> tuple[Any, Any]:
    """The exact 95% interval of a share (Clopper and Pearson). It holds for however few rows."""
    hits, misses = share * rows, np.maximum(1 - share, 0) * rows
    low, high = betaincinv(hits, misses + 1, 0.025), betaincinv(hits + 1, misses, 0.975)
    return np.where(hits > 0, low, 0.0), np.where(misses > 0, high, 1.0)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def class_counts(truths: np.ndarray, answers: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """(3, classes): how often each class was right, was true and was given."""
    sums = [(truths, weights * (truths == answers)), (truths, weights), (answers, weights)]
    return np.array([np.bincount(numbers, each, classes) for numbers, each in sums])


def f1_scores(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> tuple[float, float]:
    """Micro and macro F1, from `class_counts`."""
    each = _ratio(2 * hits, true + given)[true + given > 0]
    return float(2 * hits.sum() / max(true.sum() + given.sum(), 1)), float(each.sum() / max(len(each), 1))


def _class_scores(
    micro_name: str, names: Sequence[str], counts: np.ndarray, resampled_counts: Iterable[np.ndarray]
) -> dict[str, Any]:
    """Both F1 scores with their intervals, and each class's scores."""
    resampled, (hits, true, given) = np.array([f1_scores(*each) for each in resampled_counts]), counts
    metrics: dict[str, Any] = {}
    for name, score, draws in zip((micro_name, "macro_f1"), f1_scores(*counts), resampled.T, strict=True):
        metrics |= {name: score, f"{name}_interval": interval(draws)}
    precision, recall, f1 = _ratio(hits, given), _ratio(hits, true), _ratio(2 * hits, true + given)
    rows = zip(names, precision.tolist(), recall.tolist(), f1.tolist(), map(round, true), strict=True)
    keys = ("label", "precision", "recall", "f1", "rows")
    return metrics | {"classes": [dict(zip(keys, row, strict=True)) for row in rows]}


def classification_metrics(confusion: np.ndarray, names: Sequence[str], majority: int) -> dict[str, Any]:
    """`confusion` has true labels down and predictions across. `majority` is training's commonest class."""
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
    share, true = majority_rows / rows, confusion.sum(axis=1)
    return metrics | {
        "majority_class": names[majority],
        "majority_accuracy": share,
        "majority_macro_f1": 2 * share / (1 + share) / int(np.count_nonzero(true)),
        "beats_baseline": bool(wins and binomial_interval(wins / (wins + losses), wins + losses)[0] > 0.5),
    }


def multilabel_metrics(groups: np.ndarray, names: Sequence[str], rows: float) -> dict[str, Any]:
    """`groups` is (random groups of rows, 3, labels): how often each was right, was true and was given."""
    groups = groups[groups.any(axis=(1, 2)) | (not groups.any())].astype(np.float64)
    chances = np.full(len(groups), 1 / len(groups))
    draws, counts = np.random.default_rng(0).multinomial(len(groups), chances, RESAMPLES), groups.sum(axis=0)
    micro, macro = f1_scores(counts[1], counts[1], rows * (counts[1] > 0))
    metrics = _class_scores("micro_f1", names, counts, np.tensordot(draws, groups, 1))
    metrics["beats_baseline"] = metrics["micro_f1_interval"][0] > micro
    return metrics | {"baseline_micro_f1": micro, "baseline_macro_f1": macro}


def calibration_error(bins: np.ndarray) -> float:
    """Over ten ranges of confidence. `bins` count the rows and the right ones, and sum their confidence."""
    rows, right, confidence = bins.reshape(3, 10, -1).sum(axis=2)
    return float(np.abs(right - confidence).sum() / rows.sum())

"""Scores of a classifier and of a regression, with bootstrap intervals."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

RESAMPLES = 1000
_MAX_RESAMPLED_ROWS = 20_000


def interval(resampled: Sequence[float] | np.ndarray) -> list[float]:
    """The middle 95%."""
    return np.quantile(resampled, [0.025, 0.975]).tolist()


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
    rows = zip(names, precision.tolist(), recall.tolist(), f1.tolist(), map(int, true), strict=True)
    keys = ("label", "precision", "recall", "f1", "rows")
    return metrics | {"classes": [dict(zip(keys, row, strict=True)) for row in rows]}


def classification_metrics(confusion: np.ndarray, names: Sequence[str], majority: int) -> dict[str, Any]:
    """`confusion` has true labels down and predictions across. `majority` is training's commonest class."""
    truths, predictions = np.nonzero(confusion)
    cells, rows = confusion[truths, predictions], int(confusion.sum())
    by_class = partial(class_counts, truths, predictions, classes=len(names))
    # Drawing rows with replacement is drawing the cells' counts from a multinomial, at any size.
    random = np.random.default_rng(0)
    resampled = (by_class(random.multinomial(rows, cells / rows)) for _ in range(RESAMPLES))
    share = int(confusion[majority].sum()) / rows
    # With one label for each row, micro F1 is the accuracy.
    return _class_scores("accuracy", names, by_class(cells), resampled) | {
        "majority_class": names[majority],
        "majority_accuracy": share,
        "majority_macro_f1": 2 * share / (1 + share) / len(np.unique(truths)),
    }


def multilabel_metrics(groups: np.ndarray, names: Sequence[str], rows: int) -> dict[str, Any]:
    """`groups` is (random groups of rows, 3, labels): how often each was right, was true and was given."""
    groups = groups[groups.any(axis=(1, 2)) | (not groups.any())].astype(np.float64)
    chances = np.full(len(groups), 1 / len(groups))
    draws, counts = np.random.default_rng(0).multinomial(len(groups), chances, RESAMPLES), groups.sum(axis=0)
    micro, macro = f1_scores(counts[1], counts[1], rows * (counts[1] > 0))
    metrics = _class_scores("micro_f1", names, counts, np.tensordot(draws, groups, 1))
    return metrics | {"baseline_micro_f1": micro, "baseline_macro_f1": macro}


def calibration_error(bins: np.ndarray) -> float:
    """Over ten ranges of confidence. `bins` count the rows and the right ones, and sum their confidence."""
    rows, right, confidence = bins.reshape(3, 10, -1).sum(axis=2)
    return float(np.abs(right - confidence).sum() / rows.sum())


def bootstrap(statistic: Callable[..., float], *columns: np.ndarray) -> list[float]:
    """The interval of a statistic of rows. With many rows, fewer are drawn and the spread is scaled down."""
    rows, whole = len(columns[0]), statistic(*columns)
    drawn, random = min(rows, _MAX_RESAMPLED_ROWS), np.random.default_rng(0)
    draws = (random.integers(rows, size=drawn) for _ in range(RESAMPLES))
    resampled = np.array([statistic(*(column[draw] for column in columns)) for draw in draws])
    return interval(whole + (resampled - whole) * np.sqrt(drawn / rows))


def rmse(truths: np.ndarray, answers: np.ndarray | float) -> float:
    return float(np.sqrt(np.mean((answers - truths) ** 2)))


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """0 where either side is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def regression_metrics(truths: np.ndarray, answers: np.ndarray, training_mean: float) -> dict[str, Any]:
    from scipy.stats import rankdata

    error = rmse(truths, answers)
    return {
        "rmse": error,
        "rmse_interval": bootstrap(rmse, truths, answers),
        "baseline_rmse": rmse(truths, training_mean),
        "mae": float(np.abs(answers - truths).mean()),
        "r2": float(1 - error**2 / truths.var()) if np.ptp(truths) else None,
        "pearson": pearson(truths, answers),
        "pearson_interval": bootstrap(pearson, truths, answers),
        "spearman": pearson(rankdata(truths), rankdata(answers)),
    }

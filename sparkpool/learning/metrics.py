"""Scores of a classifier and of a regression, with bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

RESAMPLES = 1000
_MAX_RESAMPLED_ROWS = 20_000


def interval(resampled: Sequence[float] | np.ndarray) -> list[float]:
    """The middle 95%."""
    return np.quantile(resampled, [0.025, 0.975]).tolist()


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def classification_metrics(confusion: np.ndarray, names: Sequence[str], majority: int) -> dict[str, Any]:
    """`confusion` has true labels down and predictions across. `majority` is training's commonest class."""
    truths, predictions = np.nonzero(confusion)
    cells, rows = confusion[truths, predictions], int(confusion.sum())

    def figures(counts: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        hits = np.bincount(truths, counts * (truths == predictions), len(names))
        true, predicted = (
            np.bincount(truths, counts, len(names)),
            np.bincount(predictions, counts, len(names)),
        )
        f1 = _ratio(2 * hits, true + predicted)
        return (
            hits.sum() / rows,
            f1[true + predicted > 0].mean(),
            _ratio(hits, predicted),
            _ratio(hits, true),
            f1,
            true,
        )

    # Drawing rows with replacement is drawing the cells' counts from a multinomial, at any size.
    random = np.random.default_rng(0)
    resampled = np.array([figures(random.multinomial(rows, cells / rows))[:2] for _ in range(RESAMPLES)])
    accuracy, macro_f1, *by_class = figures(cells)
    return {
        "accuracy": float(accuracy),
        "accuracy_interval": interval(resampled[:, 0]),
        "macro_f1": float(macro_f1),
        "macro_f1_interval": interval(resampled[:, 1]),
        "majority_class": names[majority],
        "majority_accuracy": int(confusion[majority].sum()) / rows,
        "classes": [
            {
                "label": name,
                "precision": float(precision),
                "recall": float(recall),
                "f1": float(f1),
                "rows": int(true),
            }
            for name, precision, recall, f1, true in zip(names, *by_class, strict=True)
        ],
    }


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

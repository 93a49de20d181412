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
        "majority_accuracy": (share := int(confusion[majority].sum()) / rows),
        "majority_macro_f1": 2 * share / (1 + share) / int(np.count_nonzero(by_class[-1])),
        "classes": _by_class(names, *by_class),
    }


def multilabel_metrics(groups: np.ndarray, names: Sequence[str], rows: int) -> dict[str, Any]:
    """`groups` is (random groups of rows, 3, labels): how often each was right, was true and was given."""

    def f1s(hits: np.ndarray, true: np.ndarray, given: np.ndarray) -> tuple[float, float]:
        each = _ratio(2 * hits, true + given)[true + given > 0]
        return float(2 * hits.sum() / max(true.sum() + given.sum(), 1)), float(each.sum() / max(len(each), 1))

    groups = groups[groups.any(axis=(1, 2)) | (not groups.any())].astype(np.float64)
    draws = np.random.default_rng(0).multinomial(
        len(groups), np.full(len(groups), 1 / len(groups)), RESAMPLES
    )
    resampled = np.array([f1s(*sums) for sums in np.tensordot(draws, groups, 1)])
    hits, true, given = groups.sum(axis=0)
    metrics: dict[str, Any] = {}
    for place, name in enumerate(["micro_f1", "macro_f1"]):
        metrics[name], metrics[f"{name}_interval"] = (
            f1s(hits, true, given)[place],
            interval(resampled[:, place]),
        )
        metrics[f"baseline_{name}"] = f1s(true, true, rows * (true > 0))[place]
    by_class = _ratio(hits, given), _ratio(hits, true), _ratio(2 * hits, true + given), true
    return metrics | {"classes": _by_class(names, *by_class)}


def calibration_error(bins: np.ndarray) -> float:
    """Over ten ranges of confidence. `bins` count the rows and the right ones, and sum their confidence."""
    rows, right, confidence = bins.reshape(3, 10, -1).sum(axis=2)
    return float(np.abs(right - confidence).sum() / rows.sum())


def _by_class(names: Sequence[str], *figures: np.ndarray) -> list[dict[str, Any]]:
    return [
        {
            "label": name,
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
            "rows": int(true),
        }
        for name, precision, recall, f1, true in zip(names, *figures, strict=True)
    ]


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

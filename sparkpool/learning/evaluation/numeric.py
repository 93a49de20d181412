"""Scores that are functions of means over rows, such as a regression's, in bounded memory."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkpool.learning.evaluation.metrics import RESAMPLES, interval

SAMPLE_ROWS = 200_000
_MAX_DRAWN_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class ColumnMeans:
    """A mergeable state: the exact weighted means of some columns, and a random sample of their rows."""

    weight: float  # the number of rows, or of independent rows that weighted ones are worth
    sums: np.ndarray
    sample: np.ndarray  # (rows, 2 + columns): a random rank, the weight, and the columns

    @classmethod
    def of(cls, columns: np.ndarray, weights: np.ndarray) -> "ColumnMeans":
        # Each block needs ranks of its own, and a rerun the same ones.
        ranks = np.random.default_rng(zlib.crc32(columns.tobytes())).random(len(columns))
        return cls(float(weights.sum()), weights @ columns, np.column_stack([ranks, weights, columns]))

    def merge(self, other: "ColumnMeans") -> "ColumnMeans":
        sample = np.concatenate([self.sample, other.sample])
        if len(sample) > SAMPLE_ROWS:
            sample = sample[sample[:, 0] < np.partition(sample[:, 0], SAMPLE_ROWS)[SAMPLE_ROWS]]
        return ColumnMeans(self.weight + other.weight, self.sums + other.sums, sample)

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.weight

    def with_intervals(self, **scores: Callable[[np.ndarray], float]) -> dict[str, Any]:
        """Each function of the means, with its bootstrap interval.

        With many rows, fewer are drawn and the spread is scaled down.
        """
        weights, columns = self.sample[:, 1], np.ascontiguousarray(self.sample[:, 2:])
        drawn, random = int(np.clip(round(self.weight), 1, _MAX_DRAWN_ROWS)), np.random.default_rng(0)
        # Rows are drawn by weight once, since drawing evenly from that pool is far quicker.
        pool = columns[random.choice(len(columns), 10 * _MAX_DRAWN_ROWS, p=weights / weights.sum())]
        shares, middle = np.full(drawn, 1 / drawn), pool.mean(axis=0)
        draws = [shares @ pool.take(random.integers(len(pool), size=drawn), 0) for _ in range(RESAMPLES)]
        found: dict[str, Any] = {}
        for name, score in scores.items():
            errors = (np.array([*map(score, draws)]) - score(middle)) * np.sqrt(drawn / max(self.weight, 1))
            found |= {name: score(self.means), f"{name}_interval": interval(score(self.means) + errors)}
        return found


def _moments(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [first, second, first**2, second**2, first * second]


def _variance(mean: float, mean_square: float) -> float:
    """0 for a constant column, where rounding would leave a trace."""
    variance = mean_square - mean**2
    return variance if variance > 1e-12 * mean_square else 0.0


def _correlation(means: np.ndarray) -> float:
    """From the means of `_moments`. It is 0 where either side is constant."""
    first, second, first_square, second_square, product = means[:5].tolist()
    spread = np.sqrt(_variance(first, first_square)) * np.sqrt(_variance(second, second_square))
    return float((product - first * second) / spread) if spread else 0.0


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of all lower values, and half that of the equal ones."""
    places = np.unique(values, return_inverse=True)[1]
    equal = np.bincount(places, weights)
    return (np.cumsum(equal) - equal / 2)[places]


def regression_means(
    truths: np.ndarray, answers: np.ndarray, weights: np.ndarray, training_mean: float
) -> ColumnMeans:
    """The training mean is subtracted first, so that a large mean does not swamp the squares."""
    errors = answers - truths
    columns = [*_moments(truths - training_mean, answers - training_mean), errors**2, np.abs(errors)]
    return ColumnMeans.of(np.column_stack(columns), weights)


def regression_metrics(state: ColumnMeans) -> dict[str, Any]:
    """From `regression_means`. All are exact but Spearman's correlation, which is that of the sample."""
    truth, _, squared_truth, _, _, squared_error, absolute_error = state.means.tolist()
    variance, (weights, truths, answers) = _variance(truth, squared_truth), state.sample.T[1:4]
    rank_moments = _moments(_ranks(truths, weights), _ranks(answers, weights))
    metrics = state.with_intervals(rmse=lambda means: float(np.sqrt(means[5])), pearson=_correlation)
    baseline = float(np.sqrt(squared_truth))
    return metrics | {
        "baseline_rmse": baseline,
        "beats_baseline": metrics["rmse_interval"][1] < baseline,
        "mae": absolute_error,
        "r2": 1 - squared_error / variance if variance else None,
        "spearman": _correlation(np.average(rank_moments, axis=1, weights=weights)),
    }

"""The common components of text vectors."""

from dataclasses import dataclass

import numpy as np

from sparkpool.stats.moments import eigenvectors


@dataclass(frozen=True, eq=False)
class SecondMoment:
    count: int
    squares: np.ndarray  # (dim, dim): the sum of outer(v, v), not centred

    @classmethod
    def empty(cls, dim: int) -> "SecondMoment":
        return cls(0, np.zeros((dim, dim)))

    @classmethod
    def of(cls, rows: np.ndarray) -> "SecondMoment":
        """Keep float32 blocks small: a block is multiplied in its own precision, which halves the time."""
        return cls(len(rows), (rows.T @ rows).astype(np.float64))

    def merge(self, other: "SecondMoment") -> "SecondMoment":
        return SecondMoment(self.count + other.count, self.squares + other.squares)

    def top_components(self, count: int) -> np.ndarray:
        """(count, dim): the unit eigenvectors with the largest eigenvalues."""
        return np.ascontiguousarray(eigenvectors(self.squares)[1][:, :count].T)

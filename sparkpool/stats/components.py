"""The uncentred second moment of text vectors, whose top eigenvectors are SIF's common components."""

from dataclasses import dataclass

import numpy as np

from sparkpool.stats.moments import eigenvectors

_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class SecondMoment:
    count: int
    squares: np.ndarray  # (dim, dim): the sum of outer(v, v), not centred

    @classmethod
    def empty(cls, dim: int) -> "SecondMoment":
        return cls(0, np.zeros((dim, dim)))

    @classmethod
    def of(cls, rows: np.ndarray) -> "SecondMoment":
        """Blocks are multiplied in their own dtype, as float32 is twice as fast, and summed in float64."""
        squares = np.zeros((rows.shape[1], rows.shape[1]))
        for block in np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS)):
            squares += block.T @ block
        return cls(len(rows), squares)

    def merge(self, other: "SecondMoment") -> "SecondMoment":
        return SecondMoment(self.count + other.count, self.squares + other.squares)

    def top_components(self, count: int) -> np.ndarray:
        """(count, dim): the unit eigenvectors with the largest eigenvalues."""
        return np.ascontiguousarray(eigenvectors(self.squares)[1][:, :count].T)

"""Sums, means, covariances and principal axes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# A variance below these fractions of the largest variance, or of the squared mean, is float32 rounding.
_NOISE_OF_SPREAD = 1e-12
_NOISE_OF_MEAN = 1e-14
_BLOCK_ROWS = 2048


class Additive:
    """A base for dataclasses that merge by adding their fields."""

    def merge(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class SecondMoment(Additive):
    """The uncentred second moment of text vectors, whose top eigenvectors are SIF's common components."""

    count: int
    squares: np.ndarray  # (dim, dim): the sum of outer(v, v), not centred

    @classmethod
    def of(cls, rows: np.ndarray) -> "SecondMoment":
        """Blocks are multiplied in their own dtype, as float32 is twice as fast, and summed in float64."""
        squares = np.zeros((rows.shape[1], rows.shape[1]))
        for block in np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS)):
            squares += block.T @ block
        return cls(len(rows), squares)

    def top_components(self, count: int) -> np.ndarray:
        """(count, dim): the unit eigenvectors with the largest eigenvalues."""
        return np.ascontiguousarray(eigenvectors(self.squares)[1][:, :count].T)


@dataclass(frozen=True, eq=False)
class Moments:
    """A weighted mean and scatter matrix. Rows are centred first, so a large mean loses no precision."""

    weight: float  # the number of rows, unless they are weighted
    mean: np.ndarray  # (dim,)
    scatter: np.ndarray  # (dim, dim): the sum of weight * outer(x - mean, x - mean)

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Moments":
        weight, dim = float(len(rows) if weights is None else weights.sum()), rows.shape[1]
        if not weight:
            return cls(0.0, np.zeros(dim), np.zeros((dim, dim)))
        centred = rows.astype(np.float64)
        mean = np.average(centred, axis=0, weights=weights)
        centred -= mean
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        return cls(weight, mean, centred.T @ centred)

    def merge(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        between = self.weight * share * np.outer(gap, gap)
        return Moments(weight, self.mean + share * gap, self.scatter + other.scatter + between)

    @property
    def covariance(self) -> np.ndarray:
        """The maximum-likelihood covariance, which divides by n rather than n - 1."""
        return self.scatter / (self.weight or 1)

    def varying_coordinates(self) -> np.ndarray:
        """A mask of the coordinates that are not constant."""
        return np.diag(self.covariance) > _NOISE_OF_MEAN * self.mean**2

    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Variances, largest first, and their axes as columns. Directions with no variance are left out."""
        variances, axes = eigenvectors(self.covariance)
        real = variances > _NOISE_OF_SPREAD * variances[0] + _NOISE_OF_MEAN * (self.mean**2 @ axes**2)
        return variances[real], axes[:, real]


def eigenvectors(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, largest first, and their vectors as columns with fixed signs."""
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1], with_fixed_signs(vectors[:, ::-1])


def with_fixed_signs(columns: np.ndarray) -> np.ndarray:
    """Flip each column so that its entry of largest magnitude is positive, which makes refits agree."""
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return columns * np.sign(largest)

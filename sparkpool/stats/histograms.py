"""A mergeable stand-in for each coordinate's values, exact enough to maximise a likelihood on.

Bins widen with the distance from zero, 16 to each doubling. A bin keeps its count, mean and variance,
so a smooth function's sum over the data is right to the second order of that width.
"""

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.stats.moments import Sums
from sparkpool.stats.transforms import Transform

_EVEN_BELOW = 2.0**-8  # nearer to zero than this, bins stop narrowing
_BINS_A_SIDE = 20 * 16  # up to 4,096; the last bin takes all beyond
_SPARE_BITS = 48  # a float64 without these is its exponent and four bits more: a cheap logarithm
_FIRST_BIN = int(np.float64(_EVEN_BELOW).view(np.int64)) >> _SPARE_BITS


@compiled
def _fill(values: np.ndarray, location: np.ndarray, unit: np.ndarray, histograms: np.ndarray) -> None:
    for coordinate in range(values.shape[1]):
        z = (values[:, coordinate] - location[coordinate]) / unit[coordinate]
        bits = (np.abs(z) + _EVEN_BELOW).view(np.int64)
        for i in range(len(z)):
            place = 2 * min((bits[i] >> _SPARE_BITS) - _FIRST_BIN, _BINS_A_SIDE - 1) + (z[i] < 0)
            histograms[coordinate, place, 0] += 1
            histograms[coordinate, place, 1] += z[i]
            histograms[coordinate, place, 2] += z[i] * z[i]


def histograms_of(transform: Transform, location: np.ndarray, unit: np.ndarray, vectors: np.ndarray) -> Sums:
    """(dimensions, bins, 3): the sums of 1, z and z^2, where z = (transformed - location) / unit."""
    histograms = np.zeros((transform.dimensions, 2 * _BINS_A_SIDE, 3))
    _fill(transform.apply(vectors), np.ascontiguousarray(location), unit, histograms)
    return Sums((histograms,))


def as_points(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and their shares of the data. A bin becomes two points, with its mean and variance."""
    counts, sums, squares = histogram[histogram[:, 0] > 0].T
    means = sums / counts
    deviations = np.sqrt(np.maximum(squares / counts - means**2, 0))
    return np.concatenate([means - deviations, means + deviations]), np.tile(counts / (2 * counts.sum()), 2)

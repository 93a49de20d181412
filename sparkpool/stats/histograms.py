"""Mergeable histograms of each coordinate, precise enough to maximise a likelihood on.

Bins are logarithmic, with 16 for each doubling of the distance from zero. Each keeps its count, mean and
variance, so the sum of a smooth function over the data is exact to second order in the bin's width.
"""

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.stats.moments import Sums
from sparkpool.stats.transforms import Transform

_EVEN_BELOW = 2.0**-8  # Closer to zero than this, bins have equal widths.
_BINS_A_SIDE = 20 * 16  # These reach 4,096, and the last bin takes everything beyond.
_SPARE_BITS = 48  # Shifting these out of a float64 leaves its exponent and four more bits.
_FIRST_BIN = int(np.float64(_EVEN_BELOW).view(np.int64)) >> _SPARE_BITS


@compiled
def _fill(values: np.ndarray, location: np.ndarray, unit: np.ndarray, histograms: np.ndarray) -> None:
    """Add each standardised value z to its bin's count, sum and sum of squares.

    The top bits of |z| serve as a cheap logarithm, and signs alternate between bins. Working on one
    coordinate at a time keeps its histogram in the CPU cache.
    """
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
    """Points and weights that sum to 1. Each bin becomes two points that have its mean and variance."""
    counts, sums, squares = histogram[histogram[:, 0] > 0].T
    means = sums / counts
    deviations = np.sqrt(np.maximum(squares / counts - means**2, 0))
    return np.concatenate([means - deviations, means + deviations]), np.tile(counts / (2 * counts.sum()), 2)

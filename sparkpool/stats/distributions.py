"""A generalised Gaussian for each coordinate of the transformed vectors, and its Fisher scores."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.errors import SparkpoolError
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.moments import Additive, Moments
from sparkpool.stats.transforms import Transform

SHAPE_BOUNDS = (0.6, 8.0)  # The location's Fisher information is finite only for p > 1/2.
_POLE_FLOOR = 1e-3  # For p < 1 the score has a pole at z = 0, so it is capped at its value here.
_MAX_ITERATIONS = 30
_CUSPS = 256  # How many nearby points are tried as the location when p < 1.
_EVEN_BELOW = 2.0**-8  # Closer to zero than this, a histogram's bins have equal widths.
_BINS_A_SIDE = 20 * 16  # These reach 4,096, and the last bin takes everything beyond.
_SPARE_BITS = 48  # Shifting these out of a float64 leaves its exponent and four more bits.
_FIRST_BIN = int(np.float64(_EVEN_BELOW).view(np.int64)) >> _SPARE_BITS


@dataclass(frozen=True, eq=False)
class GeneralizedGaussians:
    """density(x) = exp(-|x - m|^p / (p s^p)) / (2 s p^(1/p) Gamma(1 + 1/p)); p = 2 is the Gaussian."""

    location: np.ndarray  # (dim,): m
    scale: np.ndarray  # (dim,): s, which is 0 for a constant coordinate
    shape: np.ndarray  # (dim,): p

    def fisher_rows(self, x: np.ndarray) -> np.ndarray:
        """(rows, 2 * dim): the gradients of the log-likelihood in m, then in s, scaled to unit variance.

        A constant coordinate says nothing about a word, and gives zeros.
        """
        p, varies = self.shape, self.scale > 0
        z = (x - self.location) / np.where(varies, self.scale, np.inf)
        size = np.abs(z)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = size if (p == 2).all() else size ** (p - 1)
            power = np.where(size > 0, slope * size, 0)
        slope = np.minimum(slope, np.where(p < 1, _POLE_FLOOR ** (p - 1), np.inf))
        return np.hstack(
            [np.sign(z) * slope / np.sqrt(location_information(p)), (power - varies) / np.sqrt(p)]
        )


def location_information(shape: np.ndarray) -> np.ndarray:
    """The Fisher information about the location m, for each shape p and the scale 1."""
    return np.array([p ** (2 - 2 / p) * math.gamma(2 - 1 / p) / math.gamma(1 / p) for p in shape.tolist()])


def fit_gaussian(matrix: SharedMatrix, transform: Transform) -> GeneralizedGaussians:
    source, axes = matrix.moments, transform.matrix  # Transforming the moments saves another pass.
    scatter = source.scatter if axes is None else axes.T @ source.scatter @ axes
    moments = Moments(source.weight, transform.apply(source.mean), scatter)
    varies = moments.varying_coordinates()
    if not varies.any():
        raise SparkpoolError(
            "The vectors are all the same, so no distribution can be fitted. Give more words."
        )
    scale = np.sqrt(np.where(varies, np.diag(moments.covariance), 0))
    return GeneralizedGaussians(moments.mean, scale, np.full(len(scale), 2.0))


def fit_generalized_gaussian(matrix: SharedMatrix, transform: Transform) -> GeneralizedGaussians:
    """Fit by maximum likelihood, in two passes that each summarise the data as histograms.

    The bins are finest at the histogram's centre. The first pass centres it on the mean. The second centres
    it on the location just found, where precision matters most because the likelihood has cusps if p < 1.
    """
    fitted = fit_gaussian(matrix, transform)
    for label in ("Fitting the distributions", "Refining the distributions"):
        unit = np.where(fitted.scale > 0, fitted.scale, 1)
        histograms = matrix.fold(partial(_histograms, transform, fitted.location, unit), label).bins
        found = np.array(
            [
                _maximum_likelihood(*_as_points(histogram)) if scale else (0, 0, 2)
                for histogram, scale in zip(histograms, fitted.scale, strict=True)
            ]
        )
        fitted = GeneralizedGaussians(fitted.location + unit * found[:, 0], unit * found[:, 1], found[:, 2])
    return fitted


def _maximum_likelihood(points: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Fit (m, s, p) to weighted points. m and p are optimised in turn, and s has a closed form given both."""
    from scipy.optimize import minimize_scalar

    def spread(m: float, p: float) -> float:
        """The mean of |x - m|^p, which equals s^p at the best s."""
        return np.abs(points - m) ** p @ weights

    def loss(m: float, p: float) -> float:
        """The mean negative log-likelihood, minus the constant log 2."""
        return (1 + math.log(p * spread(m, p))) / p + math.lgamma(1 + 1 / p)

    def best_location(p: float) -> float:
        bounds = (points.min(), points.max())
        m = minimize_scalar(spread, bounds=bounds, args=(p,), options={"xatol": 1e-7}).x
        if p >= 1:
            return m
        # For p < 1 every data point is a local optimum, so compare the nearest ones directly.
        cusps = points[np.argsort(np.abs(points - m))[:_CUSPS]]
        return cusps[np.argmin(np.abs(points - cusps[:, None]) ** p @ weights)]

    location, least = 0.0, math.inf
    for _ in range(_MAX_ITERATIONS):
        best = minimize_scalar(partial(loss, location), bounds=SHAPE_BOUNDS, options={"xatol": 1e-7})
        shape, gain, least = best.x, least - best.fun, best.fun
        if gain < 1e-10:
            break
        location = min(location, best_location(shape), key=partial(spread, p=shape))
    return location, spread(location, shape) ** (1 / shape), shape


@dataclass(frozen=True, eq=False)
class _Histograms(Additive):
    """A histogram of each coordinate, precise enough to maximise a likelihood on.

    Bins are logarithmic, with 16 for each doubling of the distance from zero. Each keeps its count, mean and
    variance, so the sum of a smooth function over the data is exact to second order in the bin's width.
    """

    bins: np.ndarray  # (dimensions, bins, 3): the sums of 1, z and z^2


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


def _histograms(
    transform: Transform, location: np.ndarray, unit: np.ndarray, rows: np.ndarray
) -> _Histograms:
    """The histograms of z = (transformed - location) / unit."""
    histograms = np.zeros((transform.dimensions, 2 * _BINS_A_SIDE, 3))
    _fill(transform.apply(rows), np.ascontiguousarray(location), unit, histograms)
    return _Histograms(histograms)


def _as_points(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that sum to 1. Each bin becomes two points that have its mean and variance."""
    counts, sums, squares = histogram[histogram[:, 0] > 0].T
    means = sums / counts
    deviations = np.sqrt(np.maximum(squares / counts - means**2, 0))
    return np.concatenate([means - deviations, means + deviations]), np.tile(counts / (2 * counts.sum()), 2)

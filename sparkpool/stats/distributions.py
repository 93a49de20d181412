"""A generalised Gaussian for each coordinate of the transformed vectors, and its Fisher scores."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.histograms import as_points, histograms_of
from sparkpool.stats.transforms import Transform

SHAPE_BOUNDS = (0.6, 8.0)  # The location's Fisher information is finite only for p > 1/2.
_POLE_FLOOR = 1e-3  # For p < 1 the score has a pole at z = 0, so it is capped at its value here.
_MAX_ITERATIONS = 30
_CUSPS = 256  # How many nearby points are tried as the location when p < 1.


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
    moments = transform.moments_after(matrix.moments)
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
        (histograms,) = matrix.fold(partial(histograms_of, transform, fitted.location, unit), label).arrays
        found = np.array(
            [
                _maximum_likelihood(*as_points(histogram)) if scale else (0, 0, 2)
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

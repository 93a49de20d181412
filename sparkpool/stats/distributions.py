"""A distribution for each coordinate of the transformed vectors, and its Fisher terms."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.histograms import as_points, histograms_of
from sparkpool.stats.transforms import Transform

SHAPE_BOUNDS = (0.6, 8.0)  # the location's Fisher information is finite only above 1/2
_POLE_FLOOR = 1e-3
_MAX_TURNS = 30
_CUSPS = 256


@dataclass(frozen=True, eq=False)
class GeneralizedGaussians:
    """density(x) = exp(-|x - m|^p / (p s^p)) / (2 s p^(1/p) Gamma(1 + 1/p)); p = 2 is the Gaussian."""

    location: np.ndarray  # (dim,): m
    scale: np.ndarray  # (dim,): s, which is 0 for a constant coordinate
    shape: np.ndarray  # (dim,): p

    def fisher_rows(self, x: np.ndarray) -> np.ndarray:
        """(rows, 2 dim): the log-likelihood's gradients in m, then in s, each with unit variance.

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
    """I(p), the Fisher information about m where s = 1."""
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
    """Maximum likelihood in two passes, each of which gathers histograms that stand for the data.

    The bins are finest at their centre. The first pass centres them on the mean, and the second on
    the location just found, where the likelihood has its cusps if p < 1.
    """
    fitted = fit_gaussian(matrix, transform)
    for label in ("Fitting the distributions", "Refining the distributions"):
        unit = np.where(fitted.scale > 0, fitted.scale, 1)
        (histograms,) = matrix.fold(partial(histograms_of, transform, fitted.location, unit), label).arrays
        found = np.array(
            [
                _most_likely(*as_points(histogram)) if scale else (0, 0, 2)
                for histogram, scale in zip(histograms, fitted.scale, strict=True)
            ]
        )
        fitted = GeneralizedGaussians(fitted.location + unit * found[:, 0], unit * found[:, 1], found[:, 2])
    return fitted


def _most_likely(points: np.ndarray, shares: np.ndarray) -> tuple[float, float, float]:
    """m, s and p for weighted points. s follows from m and p, and those two are improved in turn."""
    from scipy.optimize import minimize_scalar

    def spread(m: float, p: float) -> float:
        """s^p."""
        return np.abs(points - m) ** p @ shares

    def loss(m: float, p: float) -> float:
        """The mean negative log-likelihood, less log 2."""
        return (1 + math.log(p * spread(m, p))) / p + math.lgamma(1 + 1 / p)

    def best_location(p: float) -> float:
        bounds = (points.min(), points.max())
        m = minimize_scalar(spread, bounds=bounds, args=(p,), options={"xatol": 1e-7}).x
        if p >= 1:
            return m
        cusps = points[np.argsort(np.abs(points - m))[:_CUSPS]]  # below 1, every point is a local optimum
        return cusps[np.argmin(np.abs(points - cusps[:, None]) ** p @ shares)]

    location, least = 0.0, math.inf
    for _ in range(_MAX_TURNS):
        best = minimize_scalar(partial(loss, location), bounds=SHAPE_BOUNDS, options={"xatol": 1e-7})
        shape, gain, least = best.x, least - best.fun, best.fun
        if gain < 1e-10:
            break
        location = min(location, best_location(shape), key=partial(spread, p=shape))
    return location, spread(location, shape) ** (1 / shape), shape

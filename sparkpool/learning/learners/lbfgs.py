"""Minimising |W|² / 2 + C * (sum of losses) for all classes at once, in few passes over the rows.

The objectives are scikit-learn's. Coefficients are float64 (terms + width + 1, outputs): those of the
sparse features, if the rows have any, then those of the dense ones, and last the intercepts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from sparkpool.learning.data.rows import TERMS, Examples
from sparkpool.progress import log

MAX_PASSES = 200
MAX_COEFFICIENTS = 1 << 24
_TOLERANCE = 2e-5  # of the objective, gained in one step

# From scores (rows, outputs) and targets: each row's loss, and its first and second derivatives.
Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


def squared_hinge(scores: np.ndarray, targets: np.ndarray) -> Derivatives:
    """Each class against the rest."""
    signs = np.where(
        targets if targets.ndim == 2 else targets[:, None] == np.arange(scores.shape[1]), 1.0, -1.0
    )
    shortfall = np.maximum(1 - signs * scores, 0)
    return np.einsum("ij,ij->i", shortfall, shortfall), -2 * signs * shortfall, 2.0 * (shortfall > 0)


def cross_entropy(scores: np.ndarray, targets: np.ndarray) -> Derivatives:
    logarithms, own = log_softmax(scores, axis=1), targets[:, None] == np.arange(scores.shape[1])
    chances = np.exp(logarithms)
    # With two classes scikit-learn penalises one vector w, and we penalise w/2 and -w/2: half as much.
    scale = 0.5 if scores.shape[1] == 2 else 1.0
    return -scale * logarithms[own], scale * (chances - own), scale * chances * (1 - chances)


def squared_error(scores: np.ndarray, targets: np.ndarray) -> Derivatives:
    errors = scores - targets[:, None]
    return errors[:, 0] ** 2 / 2, errors, np.ones_like(errors)


@dataclass(frozen=True)
class Loss:
    derivatives: Callable[[np.ndarray, np.ndarray], Derivatives]
    penalises_intercept: bool = False  # liblinear does


@dataclass(frozen=True, eq=False)
class Gradient:
    """Weighted sums over rows."""

    loss: float
    slope: np.ndarray  # of the coefficients' shape
    curvature: np.ndarray  # (outputs,): second derivatives in the scores

    def merge(self, other: "Gradient") -> "Gradient":
        return Gradient(self.loss + other.loss, self.slope + other.slope, self.curvature + other.curvature)


# Runs a task on every block of the training rows, wherever they are, and merges the results.
Passes = Callable[[Callable[[Examples], Gradient]], Gradient]


def gradient_of(loss: Loss, coefficients: np.ndarray, block: Examples) -> Gradient:
    """Products are float32, over slices that stay in the cache for both of them; sums are float64."""
    terms = len(coefficients) - block.rows.features.shape[1] - 1
    weights = coefficients[terms:-1].astype(np.float32)
    # Each row's score from its sparse features, and once that is used, its first derivatives.
    by_row = np.zeros((len(block), block.outputs), np.float32)
    if terms:
        sparse = block.rows.terms(terms)
        by_row = sparse @ coefficients[:terms].astype(np.float32)
    total, slope, curvature = 0.0, np.zeros_like(coefficients), np.zeros(block.outputs)
    for start in range(0, len(block), 1024):
        rows = slice(start, start + 1024)
        features, importance = block.rows.features[rows], block.weights[rows]
        scores = features @ weights + by_row[rows] + coefficients[-1]
        losses, first, second = loss.derivatives(scores, block.targets[rows])
        first *= importance[:, None]
        total += float(importance @ losses)
        by_row[rows] = first
        slope[terms:-1] += (by_row[rows].T @ features).T
        slope[-1] += first.sum(axis=0)
        curvature += importance @ second
    if terms:
        slope[:terms] = sparse.T @ by_row
    return Gradient(total, slope, curvature)


class Solver:
    """L-BFGS in coordinates that whiten the features of a `sample`, where the objective is nearly round.

    Sparse features are only scaled. Their rarest, past the last that the sample holds or past what
    MAX_COEFFICIENTS allows, get no coefficient.
    """

    def __init__(self, loss: Loss, sample: Examples) -> None:
        self.loss, self.sample = loss, sample
        width = sample.rows.features.shape[1]
        moments = np.zeros((width + 1, width + 1))
        step = max(1, len(sample) // (20 * width))  # 20 rows a dimension show the shape well enough
        for start in range(0, len(sample), 4096 * step):
            rows = slice(start, start + 4096 * step, step)
            block = np.pad(sample.rows.features[rows], ((0, 0), (0, 1)), constant_values=1)
            block *= np.sqrt(sample.weights[rows, None]).astype(np.float32)
            moments += block.T @ block
        spreads, self._axes = np.linalg.eigh(moments / moments[-1, -1])
        squares = np.empty(0)
        if TERMS in sample.rows.columns:
            squares = sample.weights @ sample.rows.terms().power(2) / sample.weights.sum()
        squares = squares[: MAX_COEFFICIENTS // sample.outputs]
        self.terms = len(squares)
        self._spreads = np.append(squares, np.maximum(spreads, 0))[:, None]
        self._penalised = np.append(np.ones(self.terms + width), float(loss.penalises_intercept))[:, None]

    def _turned(self, axes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([coefficients[: self.terms], axes @ coefficients[self.terms :]])

    def on_sample(self, c: float, start: np.ndarray | None = None) -> np.ndarray:
        if start is None:
            start = np.zeros((len(self._spreads), self.sample.outputs))
            if self.sample.outputs == 1:  # or else a large mean would hide all progress from the tolerance
                start[-1] = self.sample.targets.mean()
        return self.minimise(lambda task: task(self.sample), c, start)

    def minimise(self, passes: Passes, c: float, start: np.ndarray) -> np.ndarray:
        from scipy.optimize import minimize

        def objective(coefficients: np.ndarray, sums: Gradient) -> tuple[float, np.ndarray]:
            penalised = coefficients * self._penalised
            return c * sums.loss + np.sum(penalised**2) / 2, c * sums.slope + penalised

        first = passes(partial(gradient_of, self.loss, start))
        first_value, first_slope = objective(start, first)
        scales = 1 / np.sqrt(1 + c * self._spreads * first.curvature)
        # SciPy's first step has length 1. In these units, that is Newton's step.
        scales *= np.linalg.norm(scales * self._turned(self._axes.T, first_slope))
        if not (scales.any() and first_value > 0):
            return start
        magnify = 1e9 / first_value  # SciPy's tolerance is relative only for values above 1

        def coefficients_at(point: np.ndarray) -> np.ndarray:
            return start + self._turned(self._axes, scales * point.reshape(start.shape))

        def whitened(point: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = coefficients_at(point)
            sums = passes(partial(gradient_of, self.loss, coefficients)) if point.any() else first
            value, slope = objective(coefficients, sums)
            return magnify * value, magnify * (scales * self._turned(self._axes.T, slope)).ravel()

        memory = 4 if self.terms else 20  # each step remembered is two copies of the coefficients
        options = {"ftol": _TOLERANCE, "gtol": 0, "maxfun": MAX_PASSES, "maxls": 8, "maxcor": memory}
        result = minimize(whitened, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        if result.nfev >= MAX_PASSES:
            log.warning(
                "With C = %g the fit was still improving after %d passes, and stops there.", c, MAX_PASSES
            )
        return coefficients_at(result.x)

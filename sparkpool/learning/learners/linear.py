"""Linear SVM, logistic regression and ridge regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from sparkpool.compiled import compiled
from sparkpool.learning.data.rows import Examples, FeatureBatch
from sparkpool.learning.learners.lbfgs import (
    Loss,
    Passes,
    Solver,
    cross_entropy,
    squared_error,
    squared_hinge,
)
from sparkpool.learning.learners.learner import Learner


@compiled
def _dot_rows(features: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = features @ weights.T`, one dot product at a time.

    BLAS rounds a row differently depending on the size of its batch. This does not, so a text near a tie
    gets the same answer however the input is cut.
    """
    for row in range(len(features)):
        for output in range(len(weights)):
            total = np.float32(0)
            for column in range(weights.shape[1]):
                total += features[row, column] * weights[output, column]
            out[row, output] = total


@dataclass(frozen=True, eq=False)
class Linear:
    kind: ClassVar[str] = "linear"

    weights: np.ndarray  # float32 (outputs, width)
    intercepts: np.ndarray  # float64 (outputs,)
    softmax: bool
    term_weights: np.ndarray | None = None  # float32 (terms, outputs), for the sparse features

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        scores = np.empty((len(rows), len(self.weights)))
        _dot_rows(np.ascontiguousarray(rows.features), self.weights, scores)
        scores += self.intercepts
        if self.term_weights is not None:
            scores += rows.terms(len(self.term_weights)) @ self.term_weights
        return softmax(scores, axis=1) if self.softmax else scores


class LinearLearner(Learner):
    """One L-BFGS solver serves tuning, fitting in memory and fitting in passes. Only the loss differs."""

    parameter = "C"
    grid: ClassVar[Sequence[float]] = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
    default = 0.3
    loss: ClassVar[Loss]
    softmax: ClassVar[bool] = False

    def fit(self, train: Examples, value: float, passes: Passes | None = None) -> Linear:
        """With `passes` over more rows than fit in memory, `train` is a sample of them to start from."""
        solver = Solver(self.loss, train)
        coefficients = solver.on_sample(value)
        if passes:
            coefficients = solver.minimise(passes, value, coefficients)
        return self._linear(coefficients, solver.terms)

    def try_values(
        self, train: Examples, held: FeatureBatch, values: Sequence[float]
    ) -> Iterator[np.ndarray]:
        solver, coefficients = Solver(self.loss, train), None
        for c in values:
            coefficients = solver.on_sample(c, coefficients)
            yield self._linear(coefficients, solver.terms).scores(held)

    def _linear(self, coefficients: np.ndarray, terms: int) -> Linear:
        weights = np.ascontiguousarray(coefficients[terms:-1].T, np.float32)
        term_weights = coefficients[:terms].astype(np.float32) if terms else None
        return Linear(weights, coefficients[-1].astype(np.float64), self.softmax, term_weights)


class Svm(LinearLearner):
    loss = Loss(squared_hinge, penalises_intercept=True)


class Logistic(LinearLearner):
    grid = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
    default = 3.0
    loss = Loss(cross_entropy)
    softmax = True


class Ridge(LinearLearner):
    regression = True
    default = 1.0
    loss = Loss(squared_error)

"""Linear SVM, logistic regression and ridge regression."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.learning.data.rows import TERMS, Examples, FeatureBatch
from sparkpool.learning.learners.lbfgs import Loss, Solver, cross_entropy, squared_error, squared_hinge
from sparkpool.learning.learners.learner import Passes, ScalableLearner


@compiled
def _dot_rows(features: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Unlike BLAS, this rounds a row the same way in any batch, so that a near tie always falls one way."""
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
        if self.softmax:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return scores


class LinearLearner(ScalableLearner):
    """scikit-learn fits rows in memory. The solver, which can start from an earlier answer, does the rest."""

    parameter = "C"
    grid: ClassVar[Sequence[float]] = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
    default = 0.3
    loss: ClassVar[Loss]
    softmax: ClassVar[bool] = False

    @abstractmethod
    def estimator(self, c: float) -> Any: ...

    def fit(self, train: Examples, value: float) -> Linear:
        # scikit-learn would need the dense features as sparse ones too, and a fit for each of several labels.
        if TERMS in train.rows.columns or train.targets.ndim == 2:
            solver = Solver(self.loss, train)
            return self._linear(solver.on_sample(value), solver.terms)
        fitted = self.estimator(value).fit(train.rows.features, train.targets, sample_weight=train.weights)
        coefficients = np.column_stack([np.atleast_2d(fitted.coef_), np.atleast_1d(fitted.intercept_)]).T
        if train.outputs == 2:  # scikit-learn scores only the second of two classes
            coefficients = coefficients * ([-0.5, 0.5] if self.softmax else [-1.0, 1.0])
        return self._linear(coefficients)

    def try_values(
        self, train: Examples, held: FeatureBatch, values: Sequence[float]
    ) -> Iterator[np.ndarray]:
        solver, coefficients = Solver(self.loss, train), None
        for c in values:
            coefficients = solver.on_sample(c, coefficients)
            yield self._linear(coefficients, solver.terms).scores(held)

    def fit_in_passes(self, passes: Passes, sample: Examples, value: float) -> Linear:
        solver = Solver(self.loss, sample)
        return self._linear(solver.minimise(passes, value, solver.on_sample(value)), solver.terms)

    def _linear(self, coefficients: np.ndarray, terms: int = 0) -> Linear:
        weights = np.ascontiguousarray(coefficients[terms:-1].T, np.float32)
        term_weights = coefficients[:terms].astype(np.float32) if terms else None
        return Linear(weights, coefficients[-1].astype(np.float64), self.softmax, term_weights)


class Svm(LinearLearner):
    loss = Loss(squared_hinge, penalises_intercept=True)

    def estimator(self, c: float) -> Any:
        from sklearn.svm import LinearSVC

        return LinearSVC(C=c, dual=True, tol=1e-2, random_state=0)

    def fit(self, train: Examples, value: float) -> Linear:
        # liblinear's time grows with C times the rows' squared length: to minutes, for the solver's second.
        squared_lengths = np.einsum("ij,ij->i", train.rows.features, train.rows.features)
        if TERMS not in train.rows.columns and value * squared_lengths.mean() > 1.5:
            return self._linear(Solver(self.loss, train).on_sample(value))
        return super().fit(train, value)


class Logistic(LinearLearner):
    grid = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
    default = 3.0
    loss = Loss(cross_entropy)
    softmax = True

    def estimator(self, c: float) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=c, tol=1e-5, max_iter=2000)


class Ridge(LinearLearner):
    regression = True
    default = 1.0
    loss = Loss(squared_error)

    def estimator(self, c: float) -> Any:
        from sklearn.linear_model import Ridge as Estimator

        return Estimator(alpha=1 / c)

    def fit(self, train: Examples, value: float) -> Linear:
        if TERMS not in train.rows.columns:  # scikit-learn would round the labels to the features' float32
            train = train.with_features(train.rows.features.astype(np.float64))
        return super().fit(train, value)

"""Linear models on pooled features and tf-idf terms, fitted by dual coordinate descent.

The objective is the sum of the rows' weighted losses, plus |W|² / 2C for each part of the features (pooled,
words, characters), where each part has its own C. At the optimum W / C is the sum of the rows times their
dual variables. The solver stores that sum and not W, so a fit can continue from where it is when a C changes
or rows are added. These warm starts make tuning cheap.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkpool.compiled import uncounted
from sparkpool.learning.learners.weight_blocks import (
    LANES,
    add_scaled,
    from_blocks,
    row_scores,
    scores_of,
    zero_blocks,
)
from sparkpool.tokens.grams import TermRows

_MAX_EPOCHS = 60
_INTERCEPT_C = 0.1
_MAX_SKIPPED_EPOCHS = 4
# A hinge's gradient is in units of the margin. An error in a probability or a target must be smaller.
_SMOOTH_TOLERANCE_FACTOR = 0.2


@uncounted
def _add_row(block: np.ndarray, dense: np.ndarray, terms: Any, row: int, steps: np.ndarray) -> None:
    """Add the outer product of one row's features and `steps[0]` to a weight block."""
    (bounds, columns, values), width = terms, dense.shape[1]
    add_scaled(block, 0, steps, 0, np.float32(1))
    for column in range(width):
        add_scaled(block, 1 + column, steps, 0, dense[row, column])
    for at in range(np.uint64(bounds[2 * row]), np.uint64(bounds[2 * row + 2])):
        add_scaled(block, 1 + width + columns[at], steps, 0, values[at])


@uncounted
def _descend_hinge(
    block: np.ndarray,
    duals: np.ndarray,
    data: Any,
    orders: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    scratch: Any,
) -> None:
    """Fit one weight block of a one-against-the-rest SVM with the squared hinge (Hsieh et al., 2008).

    Each visit to a row updates its dual variables for all the block's classes at once, since reading the
    row's weights costs far more than the arithmetic. A row that is well beyond every margin is skipped for
    a few epochs, as in liblinear's shrinking. The fit stops when the root mean square of the gradient, over
    the variables that moved, is below `tolerance`.
    """
    (dense, terms, truths, weights), (sums, steps, next_visit) = data, scratch
    squared_length = scales[0] + scales[1] + scales[2] + scales[3]  # No part of a row is longer than 1.
    for epoch in range(_MAX_EPOCHS):
        squares, moved = 0.0, 0
        for place in range(orders.shape[1]):
            row = orders[epoch % len(orders), place]
            if next_visit[row] > epoch:
                continue
            row_scores(block, dense, terms, row, scales, sums)
            diagonal = 0.5 / weights[row]
            curvature, moved_before, least_gradient = squared_length + diagonal, moved, 1.0
            for lane in range(truths.shape[1]):
                sign = 1.0 if truths[row, lane] else -1.0
                gradient = sign * sums[0, lane] - 1 + diagonal * duals[row, lane]
                step = max(-gradient / curvature, -duals[row, lane])
                duals[row, lane] = max(duals[row, lane] + step, 0)
                steps[0, lane], least_gradient = sign * step, min(least_gradient, gradient)
                squares += (step * curvature) ** 2
                moved += step != 0
            if moved == moved_before:
                next_visit[row] = epoch + 1 + min(int(least_gradient * 20), _MAX_SKIPPED_EPOCHS, epoch)
            else:
                _add_row(block, dense, terms, row, steps)
        if squares <= tolerance**2 * moved:
            break


@uncounted
def _softmax(scores: np.ndarray) -> None:
    """Turn scores into probabilities, in place, since the caller may not allocate."""
    highest, total = scores[0], 0.0
    for score in scores:
        highest = max(highest, score)
    for output in range(len(scores)):
        scores[output] = np.exp(scores[output] - highest)
        total += scores[output]
    for output in range(len(scores)):
        scores[output] /= total


@uncounted
def _descend_smooth(
    blocks: np.ndarray,
    duals: np.ndarray,
    data: Any,
    orders: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    scratch: Any,
) -> None:
    """Fit a ridge regression if there is one output, and else a multinomial logistic regression.

    At the optimum of both, a row's dual variables are its weight times its residuals. Each visit moves them
    towards that, as far as the loss's curvature allows without overshooting (Shalev-Shwartz and Zhang,
    2013). A softmax needs the scores of all classes, so this visits every weight block for each row. The fit
    stops when the root mean square of the remaining gaps is below `tolerance`.
    """
    (dense, terms, targets, weights), (sums, steps, predicted) = data, scratch
    squared_length, outputs = scales[0] + scales[1] + scales[2] + scales[3], targets.shape[1]
    for epoch in range(_MAX_EPOCHS):
        squares = 0.0
        for place in range(orders.shape[1]):
            row = orders[epoch % len(orders), place]
            for number in range(len(blocks)):
                row_scores(blocks[number], dense, terms, row, scales, sums)
                for lane in range(min(LANES, outputs - number * LANES)):
                    predicted[number * LANES + lane] = sums[0, lane]
            weight, curvature = weights[row], 1.0
            if outputs > 1:
                _softmax(predicted)
                # The step ends between the predicted probabilities and those that the duals imply. On the
                # way, the curvature is at most twice the largest p (1 - p).
                curvature = 0.0
                for output in range(outputs):
                    implied = targets[row, output] - duals[output // LANES, row, output % LANES] / weight
                    low, high = min(implied, predicted[output]), max(implied, predicted[output])
                    nearest_half = min(max(0.5, low), high)
                    curvature = max(curvature, 2 * nearest_half * (1 - nearest_half))
            rate = 1 / (1 + weight * squared_length * curvature)
            for number in range(len(blocks)):
                for lane in range(LANES):
                    output, gap = number * LANES + lane, 0.0
                    if output < outputs:
                        gap = weight * (targets[row, output] - predicted[output]) - duals[number, row, lane]
                    steps[0, lane] = rate * gap
                    duals[number, row, lane] += steps[0, lane]
                    squares += gap * gap / weight
                _add_row(blocks[number], dense, terms, row, steps)
        if squares <= tolerance**2 * orders.shape[1]:
            break


@dataclass(frozen=True, eq=False)
class TextMatrix:
    """A block of training rows in memory."""

    dense: np.ndarray  # float32 (rows, width), each of length 1 or 0
    terms: TermRows
    targets: np.ndarray  # (rows, outputs): booleans for classes, or one column of float64
    weights: np.ndarray  # float64 (rows,), above 0


class Descent:
    """A fit that can be continued. `cs` are always the C of the dense part and of each part of the terms.

    Data that does not fit in memory comes as several matrices. Each is fitted on top of the weights that the
    last one left, and the result is the mean of the weights after each.
    """

    def __init__(self, matrix: TextMatrix, terms: int, learner: str = "svm") -> None:
        """`learner` is "svm", "logistic" or "ridge"."""
        self._learner, self._outputs = learner, matrix.targets.shape[1]
        self._blocks = zero_blocks(self._outputs, 1 + matrix.dense.shape[1] + terms)
        self._absorbed, self._absorbed_sum = 0, zero_blocks(self._outputs, self._blocks.shape[1])
        self._start(matrix)

    def _start(self, matrix: TextMatrix) -> None:
        self._matrix, self._duals = matrix, zero_blocks(self._outputs, len(matrix.dense))

    def absorb(self, matrix: TextMatrix, cs: Sequence[float], tolerance: float) -> None:
        """Fit all rows of `matrix`, keep their effect on the weights, and let go of the rows."""
        self._start(matrix)
        self.fit(np.arange(len(matrix.dense)), cs, tolerance)
        self._absorbed += 1
        self._absorbed_sum += self._blocks
        del self._matrix, self._duals

    def fork(self, matrix: TextMatrix) -> "Descent":
        """A new fit of `matrix` on top of what this one has absorbed. This one is left as it is."""
        other = copy.copy(self)
        other._blocks = zero_blocks(self._outputs, self._blocks.shape[1])
        if self._absorbed:
            other._blocks[:] = self._blocks
        other._start(matrix)
        return other

    def fit(self, rows: np.ndarray, cs: Sequence[float], tolerance: float) -> None:
        """`rows` must include every row of the matrix that an earlier call has fitted."""
        matrix, scales, random = self._matrix, _scales(cs), np.random.default_rng(0)
        orders = np.array([random.permutation(rows) for _ in range(7)])  # The epochs take these in turn.
        if self._learner != "svm":
            data = matrix.dense, matrix.terms, matrix.targets, matrix.weights
            scratch = zero_blocks(1, 4)[0], zero_blocks(1, 1)[0], np.zeros(self._outputs)
            tolerance *= _SMOOTH_TOLERANCE_FACTOR
            _descend_smooth(self._blocks, self._duals, data, orders, scales, tolerance, scratch)
            return
        for number, (block, duals) in enumerate(zip(self._blocks, self._duals, strict=True)):
            truths = np.ascontiguousarray(matrix.targets[:, number * LANES :][:, :LANES])
            data = matrix.dense, matrix.terms, truths, matrix.weights
            scratch = zero_blocks(1, 4)[0], zero_blocks(1, 1)[0], np.zeros(len(duals), np.int8)
            _descend_hinge(block, duals, data, orders, scales, tolerance, scratch)

    def _mean_blocks(self) -> np.ndarray:
        return (self._absorbed_sum + self._blocks) / (self._absorbed + 1) if self._absorbed else self._blocks

    def scores(self, rows: np.ndarray, cs: Sequence[float]) -> np.ndarray:
        matrix = self._matrix
        return scores_of(self._mean_blocks(), matrix.dense, matrix.terms, rows, _scales(cs), self._outputs)

    def coefficients(self, cs: Sequence[float], term_parts: np.ndarray) -> np.ndarray:
        """W, as float32 (1 + width + terms, outputs). `term_parts` says which part each term belongs to."""
        parts = np.concatenate([[0], np.ones(self._matrix.dense.shape[1], int), 2 + term_parts])
        weights = from_blocks(self._mean_blocks(), self._outputs)
        weights *= _scales(cs)[parts, None]
        return weights


def _scales(cs: Sequence[float]) -> np.ndarray:
    return np.array([_INTERCEPT_C, *cs], np.float32)

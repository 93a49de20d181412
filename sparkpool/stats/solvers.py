"""Fitting embedding rows so that sparse sums of them match targets, by least squares or by cosine."""

from typing import Any

import numpy as np

from sparkpool.compiled import compiled, uncounted
from sparkpool.engine.pools import stop_if_cancelled

_MAX_ROUNDS = 60
_EPOCHS = 5
_LEARNING_RATE = 0.2
_MIN_LENGTH = 0.05  # A floor on a sum's length, typically 1, which bounds the gradient.


@uncounted
def _add_products(
    indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    """Add a CSR matrix times `dense` to `out`. The inner loop runs along a row, so it vectorises."""
    for row in range(len(out)):
        total = out[row]
        for at in range(indptr[row], indptr[row + 1]):
            value, added = values[at], dense[columns[at]]
            for j in range(len(total)):
                total[j] += value * added[j]


def _times(matrix: Any, dense: np.ndarray) -> np.ndarray:
    """`matrix @ dense` for a CSR matrix. SciPy's own product takes up to twice as long."""
    out = np.zeros((matrix.shape[0], dense.shape[1]), dense.dtype)
    _add_products(matrix.indptr, matrix.indices, matrix.data, dense, out)
    return out


def solve_ridge(
    design: Any, targets: np.ndarray, penalty: float, tolerance: float, guess: np.ndarray | None = None
) -> np.ndarray:
    """Find the x that minimises |design @ x - targets|^2 + penalty * |x|^2, starting from `guess`.

    This runs conjugate gradients with a diagonal preconditioner on all targets at once. It stops when the
    gradient has shrunk to `tolerance` times its size at x = 0.
    """
    transposed = design.T.tocsr()
    preconditioner = 1 / (np.asarray(transposed.power(2).sum(axis=1)).reshape(-1, 1) + penalty)

    def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        # A solved target gives 0 / 0.
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)

    residual = _times(transposed, targets)
    goal = tolerance**2 * dots(residual, preconditioner * residual).sum()
    solution = np.zeros_like(residual) if guess is None else guess.copy()
    residual -= _times(transposed, _times(design, solution)) + penalty * solution
    direction = preconditioner * residual
    size = dots(residual, direction)
    for _ in range(_MAX_ROUNDS):
        if size.sum() <= goal:
            break
        stop_if_cancelled()
        product = _times(transposed, _times(design, direction))
        product += penalty * direction
        step = ratio(size, dots(direction, product))
        solution += step * direction
        residual -= step * product
        scaled = preconditioner * residual
        before, size = size, dots(residual, scaled)
        direction *= ratio(size, before)
        direction += scaled
    return solution


def raise_cosines(
    counts: Any, rows: np.ndarray, start: np.ndarray, targets: np.ndarray, penalty: float
) -> None:
    """Minimise sum(1 - cos(counts @ rows, targets)) + penalty * |rows - start|^2 / 2, in place.

    `counts` is a CSR matrix (texts, rows), and `targets` have unit length. The method is stochastic gradient
    descent, with one AdaGrad step size for each row. Unlike least squares, this loss does not constrain the
    length of a text's sum.
    """
    # A row's penalty is divided among the texts that use it, so that one epoch applies it once.
    users = np.maximum(np.bincount(counts.indices, minlength=len(rows)), 1)
    row_penalties = (penalty / users).astype(np.float32)
    squared_gradients, random = np.ones(len(rows), np.float32), np.random.default_rng(0)
    texts = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data
    for epoch in range(_EPOCHS):
        rate = _LEARNING_RATE / np.sqrt(2 * penalty) * min(1, 2 - (2 * epoch + 1) / _EPOCHS)
        order = random.permutation(len(targets))
        _run_epoch(*texts, order, targets, rows, start, row_penalties, squared_gradients, rate)


@compiled
def _run_epoch(
    indptr: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    start: np.ndarray,
    row_penalties: np.ndarray,
    squared_gradients: np.ndarray,
    rate: float,
) -> None:
    """Take one gradient step for each text, in the given order.

    A step sums the text's rows, computes the gradient of the loss with respect to that sum, and updates only
    those rows. Each step depends on the one before, so this is a compiled loop rather than matrix products.
    """
    width = rows.shape[1]
    total, gradient = np.empty(width, np.float32), np.empty(width, np.float32)
    for text in order:
        total[:] = 0
        for at in range(indptr[text], indptr[text + 1]):
            row, count = rows[indices[at]], counts[at]
            for j in range(width):
                total[j] += count * row[j]
        square = dot = gradient_square = np.float32(0)
        for j in range(width):
            square += total[j] * total[j]
            dot += total[j] * targets[text, j]
        scale = np.float32(1 / max(np.sqrt(square), _MIN_LENGTH))
        for j in range(width):
            gradient[j] = (total[j] * (dot * scale * scale) - targets[text, j]) * scale
            gradient_square += gradient[j] * gradient[j]
        for at in range(indptr[text], indptr[text + 1]):
            index = indices[at]
            squared_gradients[index] += gradient_square * counts[at] * counts[at]
            step = rate / np.sqrt(squared_gradients[index])
            gradient_step = np.float32(step * counts[at])
            penalty_step = np.float32(min(step * row_penalties[index], 1))
            row, origin = rows[index], start[index]
            for j in range(width):
                row[j] -= gradient_step * gradient[j] + penalty_step * (row[j] - origin[j])

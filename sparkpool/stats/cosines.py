"""Fitting embedding rows so that each text's sum has a high cosine with its target.

Unlike least squares, this loss does not constrain the length of the sum.
"""

from typing import Any

import numpy as np

from sparkpool.compiled import compiled

_EPOCHS = 5
_LEARNING_RATE = 0.2
_MIN_LENGTH = 0.05  # A floor on a sum's length, typically 1, which bounds the gradient.


def raise_cosines(
    counts: Any, rows: np.ndarray, start: np.ndarray, targets: np.ndarray, penalty: float
) -> None:
    """Minimise sum(1 - cos(counts @ rows, targets)) + penalty * |rows - start|^2 / 2, in place.

    `counts` is a CSR matrix (texts, rows), and `targets` have unit length. The method is stochastic gradient
    descent, with one AdaGrad step size for each row.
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

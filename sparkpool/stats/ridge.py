"""Ridge regression with a sparse design matrix and many targets."""

from functools import partial
from typing import Any

import numpy as np

from sparkpool.compiled import uncounted
from sparkpool.engine.pools import stop_if_cancelled

_MAX_ROUNDS = 60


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
    times_design, times_transposed = partial(_times, design), partial(_times, transposed)

    def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.divide(
            top, bottom, out=np.zeros_like(top), where=bottom > 0
        )  # A solved target gives 0 / 0.

    residual = times_transposed(targets)
    goal = tolerance**2 * dots(residual, preconditioner * residual).sum()
    solution = np.zeros_like(residual) if guess is None else guess.copy()
    residual -= times_transposed(times_design(solution)) + penalty * solution
    direction = preconditioner * residual
    size = dots(residual, direction)
    for _ in range(_MAX_ROUNDS):
        if size.sum() <= goal:
            break
        stop_if_cancelled()
        product = times_transposed(times_design(direction))
        product += penalty * direction
        step = ratio(size, dots(direction, product))
        solution += step * direction
        residual -= step * product
        scaled = preconditioner * residual
        before, size = size, dots(residual, scaled)
        direction *= ratio(size, before)
        direction += scaled
    return solution

"""Sparse least squares with a penalty, for many targets at once."""

from functools import partial
from typing import Any

import numpy as np

from sparkpool.compiled import uncounted
from sparkpool.engine.pools import stop_if_cancelled

_MAX_ROUNDS = 60


@uncounted
def _add_products(
    firsts: np.ndarray, columns: np.ndarray, values: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        total = out[row]
        for at in range(firsts[row], firsts[row + 1]):
            value, added = values[at], dense[columns[at]]
            for j in range(len(total)):
                total[j] += value * added[j]


def _times(matrix: Any, dense: np.ndarray) -> np.ndarray:
    """SciPy's own product takes up to twice as long."""
    out = np.zeros((matrix.shape[0], dense.shape[1]), dense.dtype)
    _add_products(matrix.indptr, matrix.indices, matrix.data, dense, out)
    return out


def solve_ridge(
    design: Any, targets: np.ndarray, penalty: float, tolerance: float, guess: np.ndarray | None = None
) -> np.ndarray:
    """The x with the least |design x - targets|^2 + penalty |x|^2, by conjugate gradients with a diagonal
    preconditioner. It stops when the gradient is `tolerance` of its size at zero."""
    transposed = design.T.tocsr()
    scales = 1 / (np.asarray(transposed.power(2).sum(axis=1)).reshape(-1, 1) + penalty)
    forth, back = partial(_times, design), partial(_times, transposed)

    def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)  # a target may be constant

    residual = back(targets)
    goal = tolerance**2 * dots(residual, scales * residual).sum()
    solution = np.zeros_like(residual) if guess is None else guess.copy()
    residual -= back(forth(solution)) + penalty * solution
    direction = scales * residual
    size = dots(residual, direction)
    for _ in range(_MAX_ROUNDS):
        if size.sum() <= goal:
            break
        stop_if_cancelled()
        bent = back(forth(direction))
        bent += penalty * direction
        step = ratio(size, dots(direction, bent))
        solution += step * direction
        residual -= step * bent
        scaled = scales * residual
        before, size = size, dots(residual, scaled)
        direction *= ratio(size, before)
        direction += scaled
    return solution

"""Sparse least squares with a penalty, for many targets at once."""

from typing import Any

import numpy as np

from sparkpool.engine.pools import stop_if_cancelled

_MAX_ROUNDS = 60


def solve_ridge(
    design: Any, targets: np.ndarray, penalty: float, guess: np.ndarray | None = None, tolerance: float = 1e-3
) -> np.ndarray:
    """The x with the least |design x - targets|^2 + penalty |x|^2, by conjugate gradients with a diagonal
    preconditioner. It stops when the gradient is `tolerance` of its size at zero."""
    transposed = design.T.tocsr()
    scales = 1 / (np.asarray(transposed.power(2).sum(axis=1)).reshape(-1, 1) + penalty)

    def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)  # a target may be constant

    residual = transposed @ targets
    goal = tolerance**2 * dots(residual, scales * residual).sum()
    solution = np.zeros_like(residual) if guess is None else guess.copy()
    residual -= transposed @ (design @ solution) + penalty * solution
    direction = scales * residual
    size = dots(residual, direction)
    for _ in range(_MAX_ROUNDS):
        if size.sum() <= goal:
            break
        stop_if_cancelled()
        bent = transposed @ (design @ direction)
        bent += penalty * direction
        step = ratio(size, dots(direction, bent))
        solution += step * direction
        residual -= step * bent
        scaled = scales * residual
        before, size = size, dots(residual, scaled)
        direction *= ratio(size, before)
        direction += scaled
    return solution

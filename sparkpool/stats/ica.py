"""FastICA (symmetric, log cosh), with one pass over the vectors for each round."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkpool.progress import advance
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.moments import Sums

# On real tables a few nearly Gaussian axes wander for ever, long after the sources have stopped improving.
_PATIENCE, _LEAST_GAIN = 10, 2e-3


@dataclass(frozen=True, eq=False)
class Rotation:
    matrix: np.ndarray  # orthogonal (k, k): whitened vectors times this are the sources
    rounds: int
    change: float  # 1 - |cos| of the axis that moved most in the last round
    was_cut_short: bool


def _round_sums(centre: np.ndarray, unmixing: np.ndarray, vectors: np.ndarray) -> Sums:
    """The sums of outer(x, g) and of g^2, where g = tanh(source).

    One block's products are float32, which halves the work. Blocks are the same under any
    partitioning, and are added up in float64.
    """
    centred = vectors - centre
    g = centred @ unmixing
    np.tanh(g, out=g)
    return Sums(((centred.T @ g).astype(np.float64), np.einsum("ij,ij->j", g, g).astype(np.float64)))


def _nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def find_rotation(
    matrix: SharedMatrix, whitening: np.ndarray, seed: int, max_rounds: int, tolerance: float
) -> Rotation:
    """`whitening` is (dim, k). It is folded into each round, so whitened vectors are never stored."""
    count, centre, size = matrix.moments.weight, matrix.moments.mean.astype(np.float32), whitening.shape[1]
    rotation = _nearest_orthogonal(np.random.default_rng(seed).standard_normal((size, size)))
    contrasts, changes, is_done = list[float](), list[float](), False
    while not is_done and len(changes) < max_rounds:
        unmixing = (whitening @ rotation).astype(np.float32)
        products, squares = matrix.fold(partial(_round_sums, centre, unmixing)).arrays
        step = whitening.T @ products / count - rotation * (1 - squares / count)
        moved = _nearest_orthogonal(step)
        contrasts.append(float(((step * rotation).sum(axis=0) ** 2).sum()))  # 0 for Gaussian sources
        changes.append(float(np.abs(1 - np.abs((moved * rotation).sum(axis=0))).max()))
        rotation, is_done = moved, changes[-1] < tolerance or _has_stalled(contrasts, changes)
        advance("ICA rounds", len(changes), len(changes) if is_done else max_rounds)
    return Rotation(rotation, len(changes), changes[-1], not is_done)


def _has_stalled(contrasts: list[float], changes: list[float]) -> bool:
    """Whether the last rounds have neither made the sources less Gaussian nor begun to converge."""
    return (
        len(changes) > _PATIENCE
        and max(contrasts[-_PATIENCE:]) < (1 + _LEAST_GAIN) * max(contrasts[:-_PATIENCE])
        and changes[-1] > changes[-1 - _PATIENCE] / 2
    )

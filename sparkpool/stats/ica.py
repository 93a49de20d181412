"""FastICA (symmetric, log cosh), with one pass over the vectors for each round."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sparkpool.progress import advance
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.moments import Sums


@dataclass(frozen=True, eq=False)
class Rotation:
    matrix: np.ndarray  # orthogonal (k, k): whitened vectors times this are the sources
    rounds: int
    change: float  # 1 - |cos| of the axis that moved most in the last round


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
    for done in range(1, max_rounds + 1):
        unmixing = (whitening @ rotation).astype(np.float32)
        products, squares = matrix.fold(partial(_round_sums, centre, unmixing)).arrays
        moved = _nearest_orthogonal(whitening.T @ products / count - rotation * (1 - squares / count))
        change = float(np.abs(1 - np.abs((moved * rotation).sum(axis=0))).max())
        rotation = moved
        advance("ICA rounds", done, done if change < tolerance else max_rounds)
        if change < tolerance:
            break
    return Rotation(rotation, done, change)

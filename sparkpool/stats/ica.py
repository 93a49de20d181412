"""Symmetric FastICA with the log cosh contrast. Each round is one parallel pass over the vectors."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkpool.progress import advance, log
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.moments import Additive

# With real word vectors, a few nearly Gaussian axes keep moving long after the sources have stopped
# improving. So the fit also stops when the contrast has gained less than this fraction in this many rounds.
_PATIENCE, _MIN_GAIN = 10, 2e-3


@dataclass(frozen=True, eq=False)
class _RoundSums(Additive):
    products: np.ndarray  # the sum of outer(x, g), where x is a centred vector and g = tanh(sources)
    squares: np.ndarray  # the sum of g^2


def _round_sums(centre: np.ndarray, unmixing: np.ndarray, vectors: np.ndarray) -> _RoundSums:
    """Products within a block are float32, which is twice as fast. Blocks are summed in float64.

    That is reproducible because the blocks do not depend on the partitioning.
    """
    centred = vectors - centre
    g = centred @ unmixing
    np.tanh(g, out=g)
    return _RoundSums((centred.T @ g).astype(np.float64), np.einsum("ij,ij->j", g, g).astype(np.float64))


def _nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def find_rotation(
    matrix: SharedMatrix, whitening: np.ndarray, seed: int, max_rounds: int, tolerance: float
) -> tuple[np.ndarray, dict[str, Any]]:
    """Find the rotation of the whitened vectors that makes their coordinates most independent, and its facts.

    `whitening` is (dim, k). It is multiplied into each round's matrix, so whitened vectors are never stored.
    """
    count, centre, size = matrix.moments.weight, matrix.moments.mean.astype(np.float32), whitening.shape[1]
    rotation = _nearest_orthogonal(np.random.default_rng(seed).standard_normal((size, size)))
    contrasts, changes, is_done = list[float](), list[float](), False
    while not is_done and len(changes) < max_rounds:
        unmixing = (whitening @ rotation).astype(np.float32)
        sums = matrix.fold(partial(_round_sums, centre, unmixing))
        step = whitening.T @ sums.products / count - rotation * (1 - sums.squares / count)
        moved = _nearest_orthogonal(step)
        contrasts.append(float(((step * rotation).sum(axis=0) ** 2).sum()))  # 0 for Gaussian sources
        # A change is 1 - |cos| of the axis that moved most.
        changes.append(float(np.abs(1 - np.abs((moved * rotation).sum(axis=0))).max()))
        rotation, is_done = moved, changes[-1] < tolerance or _has_stalled(contrasts, changes)
        advance("ICA rounds", len(changes), len(changes) if is_done else max_rounds)
    if not is_done:
        log.warning(
            f"ICA had not settled after {max_rounds} rounds: the last one still moved an axis by "
            f"{changes[-1]:.1e}, and the aim is {tolerance:.0e}. "
            "The model can be used, and --ica-rounds allows more."
        )
    return rotation, {
        "rounds": len(changes),
        "last_change": changes[-1],
        "converged": changes[-1] < tolerance,
    }


def _has_stalled(contrasts: list[float], changes: list[float]) -> bool:
    """Whether the last rounds have neither made the sources less Gaussian nor begun to converge."""
    return (
        len(changes) > _PATIENCE
        and max(contrasts[-_PATIENCE:]) < (1 + _MIN_GAIN) * max(contrasts[:-_PATIENCE])
        and changes[-1] > changes[-1 - _PATIENCE] / 2
    )

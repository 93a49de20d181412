"""The 255 values of compact features: even near zero, and growing by a fixed ratio far from it."""

from functools import lru_cache

import numpy as np

from sparkpool.compiled import uncounted

Levels = tuple[float, ...]  # rising float32 values, symmetric about 0
_STEPS = 127
_MOST_SPREAD = 9.0  # then neighbours differ by 7%, and rounding moves a value by 2% on average


def levels_for(largest: float, small: float) -> Levels:
    """No value exceeds `largest`, and those below about `small` add little to a row."""
    spread = np.clip(round(float(np.arcsinh(largest / small)), 2), 2.0, _MOST_SPREAD)
    levels = largest * np.sinh(spread * np.arange(-_STEPS, _STEPS + 1) / _STEPS) / np.sinh(spread)
    return tuple(levels.astype(np.float32).tolist())


def rounded(matrix: np.ndarray, levels: Levels) -> np.ndarray:
    """A copy of float32 `matrix` with each value at its nearest level."""
    out, values = np.empty(matrix.shape, np.float32), np.ascontiguousarray(matrix).reshape(-1)
    _round(values, values.view(np.uint32), *_tables(levels), out.reshape(-1))
    return out


@lru_cache(maxsize=8)
def _tables(levels: Levels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Floats that share their first 16 bits differ by under 1%, so at most two levels are nearest to them."""
    values = np.array(levels, np.float32)
    borders = np.append((values[:-1] + values[1:]) / 2, np.float32(np.inf))
    starts = np.arange(1 << 16, dtype=np.uint32) << 16
    lowest = np.where(starts >> 31, starts | 0xFFFF, starts).astype(np.uint32).view(np.float32)
    return np.searchsorted(borders[:-1], np.nan_to_num(lowest)).astype(np.uint8), borders, values


@uncounted
def _round(
    values: np.ndarray,
    bits: np.ndarray,
    first: np.ndarray,
    borders: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(values)):
        level = np.uint32(first[bits[i] >> np.uint32(16)])
        out[i] = levels[level + np.uint32(values[i] > borders[level])]

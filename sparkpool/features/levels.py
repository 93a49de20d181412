"""Quantising features to 255 levels, which are evenly spaced near zero and geometric far from it."""

from functools import lru_cache

import numpy as np

from sparkpool.compiled import uncounted

Levels = tuple[float, ...]  # float32 values in increasing order, symmetric about 0
_STEPS = 127
_MAX_SPREAD = 9.0  # At this spread, adjacent levels differ by 7%, and the mean rounding error is 2%.


def levels_for(largest: float, small: float) -> Levels:
    """Levels on a sinh curve from -`largest` to `largest`, evenly spaced below about `small`."""
    spread = np.clip(round(float(np.arcsinh(largest / small)), 2), 2.0, _MAX_SPREAD)
    levels = largest * np.sinh(spread * np.arange(-_STEPS, _STEPS + 1) / _STEPS) / np.sinh(spread)
    return tuple(levels.astype(np.float32).tolist())


def rounded(matrix: np.ndarray, levels: Levels) -> np.ndarray:
    """A copy of float32 `matrix` with each value at its nearest level."""
    out, values = np.empty(matrix.shape, np.float32), np.ascontiguousarray(matrix).reshape(-1)
    _round(values, values.view(np.uint32), *_lookup_arrays(levels), out.reshape(-1))
    return out


@lru_cache(maxsize=8)
def _lookup_arrays(levels: Levels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lowest level for each 16-bit prefix of a float, the borders, and the levels.

    Floats with the same first 16 bits differ by less than 1%, so they round to one of two adjacent levels.
    """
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
    """Write each value's nearest level to `out`. `bits` is the same array as `values`, viewed as uint32.

    One look-up and one comparison replace a binary search, whose branches would be mispredicted.
    """
    for i in range(len(values)):
        level = np.uint32(first[bits[i] >> np.uint32(16)])
        out[i] = levels[level + np.uint32(values[i] > borders[level])]

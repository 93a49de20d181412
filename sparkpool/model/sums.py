"""The kernel of encoding: summing the embedding table's rows for each text.

Reading whole rows would be limited by memory bandwidth. So the table is processed in strips of LANES columns.
For each strip, the rows that the batch uses are copied into one compact buffer, in which common words stay in
the fastest CPU caches, and each text's sum is kept in registers. A text's sum does not depend on the other
texts in its batch.
"""

from typing import Any

import numpy as np

from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import LANES, add_lanes, load_lanes, prefetch, scale_lanes, store_lanes, zero_lanes
from sparkpool.tokens.memo import Tokens

_FLOAT32_ROWS = 256  # Longer sums are accumulated in float64, this many rows at a time.
_AHEAD = 16  # How many rows ahead to prefetch.
_FLOATS_PER_LINE = 16  # A cache line is 64 bytes.


def add_rows(
    table: np.ndarray, tokens: Tokens, out: np.ndarray, scales: np.ndarray | None = None
) -> np.ndarray:
    """Write the sums to `out`, contiguous float32 (texts, width). Return the counts of known tokens.

    An int8 table has float32 `scales`, by which its rows are multiplied.
    """
    texts, width = out.shape
    positions, firsts = np.empty(len(tokens.ids) + 3 * texts, np.uint32), np.zeros(texts + 1, np.int64)
    known, used = np.empty(texts, np.int64), np.empty(min(len(table), len(tokens.ids)), np.int64)
    position_of = np.zeros(tokens.ids.max(initial=0) + 1, np.uint32)
    used = used[: _assign_positions(tokens.ids, tokens.offsets, position_of, used, positions, firsts, known)]
    buffer = np.zeros((len(used) + 2) * LANES, np.float32)
    # Align the strip with a cache line, so that no load straddles two.
    strip = buffer[-buffer.ctypes.data // buffer.itemsize % _FLOATS_PER_LINE :]
    sums, scales = out, None if scales is None else scales[used]
    if width < LANES:
        table, used = np.pad(table[used], ((0, 0), (0, LANES - width))), np.arange(len(used))
        sums = np.empty((texts, LANES), np.float32)
    _add_strips(table.ravel(), used, scales, positions, firsts, strip, np.empty(LANES), sums.reshape(-1))
    if sums is not out:
        out[:] = sums[:, :width]
    return known


@uncounted
def _assign_positions(
    ids: np.ndarray,
    offsets: np.ndarray,
    position_of: np.ndarray,
    used: np.ndarray,
    positions: np.ndarray,
    firsts: np.ndarray,
    known: np.ndarray,
) -> int:
    """Give each distinct row a position in the strip buffer, and return how many rows there are.

    The rows are listed in `used`. `positions[firsts[t]:firsts[t + 1]]` receives the positions of text t's
    known tokens. Each text is padded to a multiple of four tokens with position 0, which holds zeros, so
    that the summing loop needs no remainder.
    """
    count = 0
    for text in range(len(known)):
        listed = np.uint64(firsts[text])
        for row in ids[offsets[text] : offsets[text + 1]]:
            if row >= 0:
                if not position_of[row]:
                    used[count] = row
                    count += 1
                    position_of[row] = count * LANES
                positions[listed] = position_of[row]
                listed += np.uint64(1)
        for spare in range(3):
            positions[listed + np.uint64(spare)] = 0
        known[text] = np.int64(listed) - firsts[text]
        firsts[text + 1] = np.int64(listed) + 3 & ~3
    return count


@inlined
def _prefetch_lanes(array: np.ndarray, start: int) -> None:
    for lane in range(0, LANES + 1, _FLOATS_PER_LINE):
        prefetch(array, start + lane)


@inlined
def _token_lanes(strip: np.ndarray, positions: np.ndarray, token: int) -> Any:
    return load_lanes(strip, positions[np.uint64(token)])


@inlined
def _sum_tokens(strip: np.ndarray, positions: np.ndarray, start: int, stop: int) -> Any:
    """Sum a range of tokens four at a time, in pairs, so that fewer additions wait for each other."""
    total = zero_lanes()
    for i in range(start, stop, 4):
        first = add_lanes(_token_lanes(strip, positions, i), _token_lanes(strip, positions, i + 1))
        second = add_lanes(_token_lanes(strip, positions, i + 2), _token_lanes(strip, positions, i + 3))
        total = add_lanes(total, add_lanes(first, second))
    return total


@uncounted
def _add_strips(
    table: np.ndarray,
    used: np.ndarray,
    scales: np.ndarray | None,
    positions: np.ndarray,
    firsts: np.ndarray,
    strip: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each strip, copy the used rows into `strip`, and then sum each text from it.

    `table` and `out` are flattened matrices with at least LANES columns. `scales` are those of the used rows.
    """
    texts = len(firsts) - 1
    width = len(out) // max(texts, 1)
    for next_column in range(0, width, LANES):
        column = min(next_column, width - LANES)  # The last strip may overlap the one before.
        for i in range(len(used)):
            _prefetch_lanes(table, used[min(i + _AHEAD, len(used) - 1)] * width + column)
            lanes = load_lanes(table, used[i] * width + column)
            store_lanes(strip, (i + 1) * LANES, lanes if scales is None else scale_lanes(lanes, scales[i]))
        for text in range(texts):
            start, stop, at = firsts[text], firsts[text + 1], text * width + column
            _prefetch_lanes(out, at + 3 * width)
            if stop - start <= _FLOAT32_ROWS:
                store_lanes(out, at, _sum_tokens(strip, positions, start, stop))
                continue
            for lane in range(LANES):
                totals[lane] = 0
            for chunk in range(start, stop, _FLOAT32_ROWS):
                store_lanes(out, at, _sum_tokens(strip, positions, chunk, min(chunk + _FLOAT32_ROWS, stop)))
                for lane in range(LANES):
                    totals[lane] += out[np.uint64(at + lane)]
            for lane in range(LANES):
                out[np.uint64(at + lane)] = totals[lane]

"""The kernel of encoding: summing the embedding table's rows for each text.

Reading whole rows would be limited by memory bandwidth. So the table is processed in strips of LANES columns.
For each strip, the rows that the batch uses are copied into one compact buffer, in which common words stay in
the fastest CPU caches, and each text's sum is kept in registers. A text's sum does not depend on the other
texts in its batch. An int8 table needs no strips, and its rows are read directly.
"""

from typing import Any

import numpy as np

from sparkpool.arrays import aligned_zeros
from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import add_lanes, load_lanes, prefetch, scale_lanes, store_lanes, zero_lanes
from sparkpool.tokens.memo import Tokens

LANES = 32
_BYTE_LANES = 64  # This many columns of an int8 table fill a cache line.
_FLOAT32_ROWS = 256  # Longer sums are accumulated in float64, this many rows at a time.
_AHEAD = 16  # How many rows ahead to prefetch.
_FLOATS_PER_LINE = 16  # A cache line is 64 bytes.


def add_rows(
    table: np.ndarray, tokens: Tokens, out: np.ndarray, scales: np.ndarray | None = None, mean: bool = False
) -> np.ndarray:
    """Write the sums or means to `out`, contiguous float32 (texts, width). Return the counts of known tokens.

    An int8 table has float32 `scales`, by which its rows are multiplied.
    """
    (texts, width), known, table = out.shape, np.empty(len(out), np.int64), np.ascontiguousarray(table)
    if scales is not None and width >= _BYTE_LANES:
        totals = np.empty(_BYTE_LANES)
        _add_rounded(table, scales, tokens.ids, tokens.offsets, mean, totals, known, out)
        return known
    positions, firsts = np.empty(len(tokens.ids) + 3 * texts, np.uint32), np.zeros(texts + 1, np.int64)
    used = np.empty(min(len(table), len(tokens.ids)), np.int64)
    position_of = np.zeros(tokens.ids.max(initial=0) + 1, np.uint32)
    used = used[: _assign_positions(tokens.ids, tokens.offsets, position_of, used, positions, firsts, known)]
    strip, sums = aligned_zeros((len(used) + 1) * LANES, np.float32), out
    if scales is not None:
        table, used = table[used] * scales[used, None], np.arange(len(used))
    if width < LANES:
        table, used = np.pad(table[used], ((0, 0), (0, LANES - width))), np.arange(len(used))
        sums = np.empty((texts, LANES), np.float32)
    _add_strips(table, used, positions, firsts, known, mean, strip, np.empty(LANES), sums)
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
    return load_lanes(strip, positions[np.uint64(token)], LANES)


@inlined
def _sum_tokens(strip: np.ndarray, positions: np.ndarray, start: int, stop: int) -> Any:
    """Sum a range of tokens four at a time, in pairs, so that fewer additions wait for each other."""
    total = zero_lanes(LANES)
    for i in range(start, stop, 4):
        first = add_lanes(_token_lanes(strip, positions, i), _token_lanes(strip, positions, i + 1))
        second = add_lanes(_token_lanes(strip, positions, i + 2), _token_lanes(strip, positions, i + 3))
        total = add_lanes(total, add_lanes(first, second))
    return total


@inlined
def _factor_for(known: int, mean: bool) -> np.float32:
    return np.float32(1 / known if mean and known else 1)


@inlined
def _carry(sums: np.ndarray, totals: np.ndarray, is_first: bool) -> None:
    """Add a part of a long text's sums to its float64 totals, and leave those in `sums`."""
    for lane in range(len(totals)):
        totals[lane] = sums[lane] + (0 if is_first else totals[lane])
        sums[lane] = totals[lane]


@uncounted
def _add_strips(
    table: np.ndarray,
    used: np.ndarray,
    positions: np.ndarray,
    firsts: np.ndarray,
    known: np.ndarray,
    mean: bool,
    strip: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each strip, copy the used rows into `strip`, and then sum each text from it.

    `table` and `out` are contiguous, and have at least LANES columns.
    """
    texts, width = out.shape
    for next_column in range(0, width, LANES):
        column = min(next_column, width - LANES)  # The last strip may overlap the one before.
        for i in range(len(used)):
            _prefetch_lanes(table, used[min(i + _AHEAD, len(used) - 1)] * width + column)
            store_lanes(strip, (i + 1) * LANES, load_lanes(table, used[i] * width + column, LANES))
        for text in range(texts):
            start, stop, at = firsts[text], firsts[text + 1], text * width + column
            _prefetch_lanes(out, at + 3 * width)
            if stop - start <= _FLOAT32_ROWS:
                total = _sum_tokens(strip, positions, start, stop)
            else:
                for part in range(start, stop, _FLOAT32_ROWS):
                    store_lanes(out, at, _sum_tokens(strip, positions, part, min(part + _FLOAT32_ROWS, stop)))
                    _carry(out[text, column:], totals, part == start)
                total = load_lanes(out, at, LANES)
            store_lanes(out, at, scale_lanes(total, _factor_for(known[text], mean)))


@inlined
def _sum_rounded(table: Any, scales: Any, ids: np.ndarray, start: int, stop: int, column: int) -> Any:
    """Sum some columns for a range of tokens, and prefetch them for as many of the tokens that follow."""
    total, width = zero_lanes(_BYTE_LANES), table.shape[1]
    for i in range(start, stop):
        prefetch(table, ids[np.uint64(min(i + stop - start, len(ids) - 1))] * width + column)
        row = ids[np.uint64(i)]
        if row >= 0:
            lanes = load_lanes(table, row * width + column, _BYTE_LANES)
            total = add_lanes(total, scale_lanes(lanes, scales[np.uint32(row)]))
    return total


@uncounted
def _add_rounded(
    table: np.ndarray,
    scales: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    mean: bool,
    totals: np.ndarray,
    known: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum one text after another. An int8 table's rows are so short that copying strips would not pay."""
    texts, width = out.shape
    for text in range(texts):
        start, stop, count = offsets[text], offsets[text + 1], 0
        for row in ids[start:stop]:
            count += row >= 0
        known[text] = count
        for next_column in range(0, width, _BYTE_LANES):
            column = min(next_column, width - _BYTE_LANES)
            at = text * width + column
            if stop - start <= _FLOAT32_ROWS:
                total = _sum_rounded(table, scales, ids, start, stop, column)
            else:
                for part in range(start, stop, _FLOAT32_ROWS):
                    end = min(part + _FLOAT32_ROWS, stop)
                    store_lanes(out, at, _sum_rounded(table, scales, ids, part, end, column))
                    _carry(out[text, column:], totals, part == start)
                total = load_lanes(out, at, _BYTE_LANES)
            store_lanes(out, at, scale_lanes(total, _factor_for(count, mean)))

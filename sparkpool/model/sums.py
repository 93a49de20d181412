"""Adding up each text's table rows.

Whole rows would come from the slowest cache or from memory. So the sums are made a strip of columns at a
time: the strip of just the rows that a batch uses is copied side by side, where the common words stay in
the fastest caches, and a text's sum stays in registers. A sum does not depend on the other texts.
"""

from typing import Any

import numpy as np

from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import LANES, add_lanes, load_lanes, prefetch, store_lanes, zero_lanes
from sparkpool.tokens.memo import Tokens

_RUN = 256  # float32 sums of more rows than this are carried on in float64
_AHEAD = 16
_FLOATS_PER_LINE = 16  # of the cache


def add_rows(table: np.ndarray, tokens: Tokens, out: np.ndarray) -> np.ndarray:
    """Write the sum of each text's rows to `out`, contiguous (texts, width); return how many it has."""
    texts, width = out.shape
    places, firsts = np.empty(len(tokens.ids) + 3 * texts, np.uint32), np.zeros(texts + 1, np.int64)
    known, used = np.empty(texts, np.int64), np.empty(min(len(table), len(tokens.ids)), np.int64)
    place_of = np.zeros(tokens.ids.max(initial=0) + 1, np.uint32)
    used = used[: _place_rows(tokens.ids, tokens.offsets, place_of, used, places, firsts, known)]
    room = np.zeros((len(used) + 2) * LANES, np.float32)
    strip = room[-room.ctypes.data // room.itemsize % _FLOATS_PER_LINE :]  # no load straddles two lines
    sums = out
    if width < LANES:
        table, used = np.pad(table[used], ((0, 0), (0, LANES - width))), np.arange(len(used))
        sums = np.empty((texts, LANES), np.float32)
    _add_strips(table.ravel(), used, places, firsts, strip, np.empty(LANES), sums.reshape(-1))
    if sums is not out:
        out[:] = sums[:, :width]
    return known


@uncounted
def _place_rows(
    ids: np.ndarray,
    offsets: np.ndarray,
    place_of: np.ndarray,
    used: np.ndarray,
    places: np.ndarray,
    firsts: np.ndarray,
    known: np.ndarray,
) -> int:
    """Give each row that is used a place in the strip, and list the places of the known tokens.
    Place 0 holds zeros, and fills a text up to whole fours."""
    count = 0
    for text in range(len(known)):
        listed = np.uint64(firsts[text])
        for row in ids[offsets[text] : offsets[text + 1]]:
            if row >= 0:
                if not place_of[row]:
                    used[count] = row
                    count += 1
                    place_of[row] = count * LANES
                places[listed] = place_of[row]
                listed += np.uint64(1)
        for spare in range(3):
            places[listed + np.uint64(spare)] = 0
        known[text] = np.int64(listed) - firsts[text]
        firsts[text + 1] = np.int64(listed) + 3 & ~3
    return count


@inlined
def _prefetch_lanes(array: np.ndarray, start: int) -> None:
    for lane in range(0, LANES + 1, _FLOATS_PER_LINE):
        prefetch(array, start + lane)


@inlined
def _at(strip: np.ndarray, places: np.ndarray, token: int) -> Any:
    return load_lanes(strip, places[np.uint64(token)])


@inlined
def _sum_run(strip: np.ndarray, places: np.ndarray, start: int, stop: int) -> Any:
    total = zero_lanes()
    for i in range(start, stop, 4):
        first = add_lanes(_at(strip, places, i), _at(strip, places, i + 1))
        second = add_lanes(_at(strip, places, i + 2), _at(strip, places, i + 3))
        total = add_lanes(total, add_lanes(first, second))
    return total


@uncounted
def _add_strips(
    table: np.ndarray,
    used: np.ndarray,
    places: np.ndarray,
    firsts: np.ndarray,
    strip: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """`table` and `out` are flat, and at least LANES wide."""
    texts = len(firsts) - 1
    width = len(out) // max(texts, 1)
    for next_column in range(0, width, LANES):
        column = min(next_column, width - LANES)  # the last strip overlaps the one before
        for i in range(len(used)):
            _prefetch_lanes(table, used[min(i + _AHEAD, len(used) - 1)] * width + column)
            store_lanes(strip, (i + 1) * LANES, load_lanes(table, used[i] * width + column))
        for text in range(texts):
            start, stop, at = firsts[text], firsts[text + 1], text * width + column
            _prefetch_lanes(out, at + 3 * width)
            if stop - start <= _RUN:
                store_lanes(out, at, _sum_run(strip, places, start, stop))
                continue
            for lane in range(LANES):
                totals[lane] = 0
            for run in range(start, stop, _RUN):
                store_lanes(out, at, _sum_run(strip, places, run, min(run + _RUN, stop)))
                for lane in range(LANES):
                    totals[lane] += out[np.uint64(at + lane)]
            for lane in range(LANES):
                out[np.uint64(at + lane)] = totals[lane]

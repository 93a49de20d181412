"""Adding up each text's table rows.

Whole rows would come from the slowest cache or from memory. So the sums are made a strip of columns at a
time: the strip of just the rows that a batch uses is copied side by side, where the common words stay in
the fastest caches, and a text's sum stays in registers. A sum does not depend on the other texts.
"""

from typing import Any

import numpy as np

from sparkpool.compiled import inlined, uncounted
from sparkpool.encoding.intrinsics import LANES, add_lanes, load_lanes, prefetch, store_lanes, zero_lanes
from sparkpool.encoding.pieces import Tokens

_RUN = 256  # float32 sums of more rows than this are carried on in float64
_AHEAD = 16
_FLOATS_PER_LINE = 16  # of the cache


def add_rows(table: np.ndarray, tokens: Tokens, out: np.ndarray) -> np.ndarray:
    """Write the sum of each text's rows to `out`, contiguous (texts, width); return how many it has."""
    places, firsts = np.empty(len(tokens.ids), np.uint32), np.zeros(len(tokens.offsets), np.int64)
    used = np.empty(min(len(table), len(tokens.ids)), np.int64)
    place_of = np.zeros(tokens.ids.max(initial=0) + 1, np.uint32)
    count = _place_rows(tokens.ids, tokens.offsets, place_of, used, places, firsts)
    room = np.zeros((count + 2) * LANES, np.float32)
    strip = room[-room.ctypes.data // room.itemsize % _FLOATS_PER_LINE :]  # no load straddles two lines
    _add_strips(table.ravel(), used[:count], places, firsts, strip, np.empty(LANES), out.reshape(-1))
    return np.diff(firsts)


@uncounted
def _place_rows(
    ids: np.ndarray,
    offsets: np.ndarray,
    place_of: np.ndarray,
    used: np.ndarray,
    places: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """Give each row that is used a place in the strip, and list the places of the known tokens."""
    count, known = 0, np.uint64(0)
    for text in range(len(offsets) - 1):
        for row in ids[offsets[text] : offsets[text + 1]]:
            if row >= 0:
                if not place_of[row]:
                    used[count] = row
                    count += 1
                    place_of[row] = count * LANES  # place 0 takes the sums
                places[known] = place_of[row]
                known += np.uint64(1)
        firsts[text + 1] = known
    return count


@inlined
def _copy(source: np.ndarray, start: int, target: np.ndarray, place: int, count: int) -> None:
    if count == LANES:
        store_lanes(target, place, load_lanes(source, start))
    else:
        for lane in range(count):
            target[np.uint64(place + lane)] = source[np.uint64(start + lane)]


@inlined
def _prefetch_lanes(array: np.ndarray, start: int) -> None:
    for lane in range(0, LANES + 1, _FLOATS_PER_LINE):
        prefetch(array, start + lane)


@inlined
def _at(strip: np.ndarray, places: np.ndarray, token: int) -> Any:
    return load_lanes(strip, places[np.uint64(token)])


@inlined
def _sum_run(strip: np.ndarray, places: np.ndarray, start: int, stop: int) -> None:
    total, fours = zero_lanes(), stop - (stop - start) % 4
    for i in range(start, fours, 4):
        first = add_lanes(_at(strip, places, i), _at(strip, places, i + 1))
        second = add_lanes(_at(strip, places, i + 2), _at(strip, places, i + 3))
        total = add_lanes(total, add_lanes(first, second))
    for i in range(fours, stop):
        total = add_lanes(total, _at(strip, places, i))
    store_lanes(strip, 0, total)


@inlined
def _sum_runs(strip: np.ndarray, places: np.ndarray, start: int, stop: int, totals: np.ndarray) -> None:
    for lane in range(LANES):
        totals[lane] = 0
    for run in range(start, stop, _RUN):
        _sum_run(strip, places, run, min(run + _RUN, stop))
        for lane in range(LANES):
            totals[lane] += strip[lane]
    for lane in range(LANES):
        strip[lane] = totals[lane]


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
    """`table` and `out` are flat."""
    texts = len(firsts) - 1
    width = len(out) // max(texts, 1)
    for column in range(0, width, LANES):
        count = min(LANES, width - column)
        for i in range(len(used)):
            _prefetch_lanes(table, used[min(i + _AHEAD, len(used) - 1)] * width + column)
            _copy(table, used[i] * width + column, strip, (i + 1) * LANES, count)
        for text in range(texts):
            _prefetch_lanes(out, (text + 2) * width + column)
            start, stop = firsts[text], firsts[text + 1]
            if stop - start <= _RUN:
                _sum_run(strip, places, start, stop)
            else:
                _sum_runs(strip, places, start, stop, totals)
            _copy(strip, 0, out, text * width + column, count)

"""Adding up table rows and finishing the sums: the part that every method shares."""

import numpy as np

from sparkpool.compiled import compiled, inlined
from sparkpool.encoding.intrinsics import prefetch
from sparkpool.encoding.pieces import Tokens

_RUN = 256  # float32 sums of more rows than this are carried on in float64
_AHEAD = 8
_FLOATS_PER_CACHE_LINE = 16


@compiled
def _drop_unknown(ids: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known, firsts = np.zeros(len(ids) + _AHEAD + 4, np.uint32), np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        for row in ids[offsets[text] : offsets[text + 1]]:
            known[count] = max(row, 0)
            count += row >= 0
        firsts[text + 1] = count
    return known, firsts


@inlined
def _add_run(table: np.ndarray, rows: np.ndarray, start: int, stop: int, out: np.ndarray, text: int) -> None:
    width = table.shape[1]
    for j in range(width):
        out[text, j] = 0
    fours = start + (stop - start) // 4 * 4
    for i in range(start, fours, 4):  # four rows for each trip through the sum
        for ahead in range(i + _AHEAD, i + _AHEAD + 4):
            for j in range(0, width, _FLOATS_PER_CACHE_LINE):
                prefetch(table, np.int64(rows[ahead]) * width + j)
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(width):
            out[text, j] += (table[a, j] + table[b, j]) + (table[c, j] + table[d, j])
    for i in range(fours, stop):
        a = rows[i]
        for j in range(width):
            out[text, j] += table[a, j]


@compiled
def _add_rows(table: np.ndarray, rows: np.ndarray, firsts: np.ndarray, out: np.ndarray) -> None:
    total = np.empty(table.shape[1], np.float64)
    for text in range(len(out)):
        start, stop = firsts[text], firsts[text + 1]
        if stop - start <= _RUN:
            _add_run(table, rows, start, stop, out, text)
            continue
        total[:] = 0
        for run in range(start, stop, _RUN):
            _add_run(table, rows, run, min(run + _RUN, stop), out, text)
            for j in range(len(total)):
                total[j] += out[text, j]
        for j in range(len(total)):
            out[text, j] = total[j]


def add_rows(table: np.ndarray, tokens: Tokens, out: np.ndarray) -> np.ndarray:
    """Write the sum of each text's rows to `out`, float32 (texts, width); return how many it has."""
    rows, firsts = _drop_unknown(tokens.ids, tokens.offsets)
    _add_rows(table, rows, firsts, out)
    return np.diff(firsts)


@compiled
def sum_weights(weights: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(offsets) - 1)
    for text in range(len(sums)):
        for row in ids[offsets[text] : offsets[text + 1]]:
            if row >= 0:
                sums[text] += weights[row]
    return sums


@compiled
def divide_rows(out: np.ndarray, divisors: np.ndarray) -> None:
    for text in range(len(out)):
        if divisors[text] > 0:
            factor = np.float32(1 / divisors[text])
            for j in range(out.shape[1]):
                out[text, j] *= factor


@compiled
def _lengths(out: np.ndarray) -> np.ndarray:
    lengths = np.empty(len(out))
    for text in range(len(out)):
        squares = 0.0
        for j in range(out.shape[1]):
            squares += np.float64(out[text, j]) ** 2
        lengths[text] = np.sqrt(squares)
    return lengths


def scale_to_unit_length(out: np.ndarray) -> None:
    divide_rows(out, _lengths(out))


def raise_to_power(out: np.ndarray, exponents: np.ndarray) -> None:
    """f becomes sign(f) |f|^exponent, by column.

    NumPy's log and exp are vectorised on every CPU; its power is not.
    """
    for start in range(0, len(out), 64):  # a block stays in the cache through all the passes
        block = out[start : start + 64]
        size = np.abs(block)
        with np.errstate(divide="ignore"):
            np.log(size, out=size)
        size *= exponents
        np.copysign(np.exp(size, out=size), block, out=block)

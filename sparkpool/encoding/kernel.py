"""Adding up table rows and finishing the sums: the part that every method shares."""

import math

import numpy as np

from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.encoding.intrinsics import bits_of, float_from, prefetch
from sparkpool.encoding.pieces import Tokens

_RUN = 256  # float32 sums of more rows than this are carried on in float64
_AHEAD = 16
_FLOATS_PER_CACHE_LINE = 16
_COMMON_ROWS = 4000  # rows are in order of frequency, and the first ones are in the cache anyway

# Taylor series, highest term first, that are exact to float32.
_LOG_SERIES = tuple(np.float32(2 / math.log(2) / n) for n in (7, 5, 3, 1))
_EXP_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
_BITS_OF_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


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
            if rows[ahead] >= _COMMON_ROWS:
                for j in range(0, width, _FLOATS_PER_CACHE_LINE):
                    prefetch(table, np.int64(rows[ahead]) * width + j)
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(width):
            out[text, j] += (table[a, j] + table[b, j]) + (table[c, j] + table[d, j])
    for i in range(fours, stop):
        a = rows[i]
        for j in range(width):
            out[text, j] += table[a, j]


@uncounted
def _add_rows(
    table: np.ndarray, rows: np.ndarray, firsts: np.ndarray, out: np.ndarray, total: np.ndarray
) -> None:
    for text in range(len(out)):
        start, stop = firsts[text], firsts[text + 1]
        if stop - start <= _RUN:
            _add_run(table, rows, start, stop, out, text)
            continue
        for j in range(len(total)):
            total[j] = 0
        for run in range(start, stop, _RUN):
            _add_run(table, rows, run, min(run + _RUN, stop), out, text)
            for j in range(len(total)):
                total[j] += out[text, j]
        for j in range(len(total)):
            out[text, j] = total[j]


def add_rows(table: np.ndarray, tokens: Tokens, out: np.ndarray) -> np.ndarray:
    """Write the sum of each text's rows to `out`, float32 (texts, width); return how many it has."""
    rows, firsts = _drop_unknown(tokens.ids, tokens.offsets)
    _add_rows(table, rows, firsts, out, np.empty(table.shape[1], np.float64))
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


@inlined
def _log2(size: np.float32) -> np.float32:
    """size = 2^whole * (1 + t) / (1 - t) with |t| < 0.172, and that ratio's logarithm is a series in t."""
    whole = np.int32(np.int32(bits_of(size) - _BITS_OF_ROOT_HALF) >> 23)
    near_one = float_from(bits_of(size) - (whole << 23))
    t = (near_one - np.float32(1)) / (near_one + np.float32(1))
    series = np.float32(0)
    for term in _LOG_SERIES:
        series = series * (t * t) + term
    return np.float32(whole) + t * series


@inlined
def _exp2(power: np.float32) -> np.float32:
    power = min(max(power, np.float32(-126)), np.float32(126))
    biased = np.int32(power + np.float32(127.5))
    rest, series = power - np.float32(np.int32(biased - 127)), np.float32(0)
    for term in _EXP_SERIES:
        series = series * rest + term
    return series * float_from(biased << 23)


@compiled
def raise_to_power(out: np.ndarray, exponents: np.ndarray) -> None:
    """f becomes sign(f) |f|^exponent, by column. Written out, since a call of `pow` would not vectorise."""
    logs = np.empty_like(exponents)
    for text in range(len(out)):
        for j in range(len(logs)):  # two short loops keep more of the processor busy than one long one
            logs[j] = exponents[j] * _log2(abs(out[text, j]))
        for j in range(len(logs)):
            out[text, j] = np.copysign(_exp2(logs[j]) * np.float32(out[text, j] != 0), out[text, j])

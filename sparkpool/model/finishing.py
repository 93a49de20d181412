"""Finishing the sums of table rows: dividing, raising to a power, scaling to unit length."""

import math

import numpy as np

from sparkpool.compiled import compiled, inlined
from sparkpool.intrinsics import bits_of, float_from

# Taylor series, highest term first, that are exact to float32.
_LOG_SERIES = tuple(np.float32(2 / math.log(2) / n) for n in (7, 5, 3, 1))
_EXP_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
_BITS_OF_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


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

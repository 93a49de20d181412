"""The steps after a text's rows are summed: dividing, power normalisation and scaling to unit length.

They work in place on float32 (texts, width), so that no batch is copied.
"""

import math

import numpy as np

from sparkpool.compiled import compiled, inlined
from sparkpool.intrinsics import bits_of, float_from

# Taylor coefficients, highest power first, with enough terms for float32 precision.
_LOG_SERIES = tuple(np.float32(2 / math.log(2) / n) for n in (7, 5, 3, 1))
_EXP_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))
_BITS_OF_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


@compiled
def sum_weights(weights: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """float64 (texts,): the sum of the weights of each text's known tokens."""
    sums = np.zeros(len(offsets) - 1)
    for text in range(len(sums)):
        for row in ids[offsets[text] : offsets[text + 1]]:
            if row >= 0:
                sums[text] += weights[row]
    return sums


@inlined
def _divide_row(out: np.ndarray, text: int, divisor: float) -> None:
    """A divisor of 0 leaves the row alone, so empty texts stay zeros."""
    if divisor > 0:
        factor = np.float32(1 / divisor)
        for j in range(out.shape[1]):
            out[text, j] *= factor


@compiled
def divide_rows(out: np.ndarray, divisors: np.ndarray) -> None:
    for text in range(len(out)):
        _divide_row(out, text, divisors[text])


@compiled
def scale_to_unit_length(out: np.ndarray) -> None:
    for text in range(len(out)):
        squares = 0.0  # In float64 they cannot overflow.
        for j in range(out.shape[1]):
            squares += np.float64(out[text, j]) ** 2
        _divide_row(out, text, np.sqrt(squares))


@inlined
def _log2(size: np.float32) -> np.float32:
    """log2 of a positive number, written as 2^whole * (1 + t) / (1 - t) with |t| < 0.172.

    `whole` comes from the float's exponent bits, and the logarithm of the ratio is a short series in t.
    """
    whole = np.int32(np.int32(bits_of(size) - _BITS_OF_ROOT_HALF) >> 23)
    near_one = float_from(bits_of(size) - (whole << 23))
    t = (near_one - np.float32(1)) / (near_one + np.float32(1))
    series = np.float32(0)
    for term in _LOG_SERIES:
        series = series * (t * t) + term
    return np.float32(whole) + t * series


@inlined
def _exp2(power: np.float32) -> np.float32:
    """2^power. The nearest integer goes into a float's exponent bits, and a series covers the remainder."""
    power = min(max(power, np.float32(-126)), np.float32(126))
    biased = np.int32(power + np.float32(127.5))
    rest, series = power - np.float32(np.int32(biased - 127)), np.float32(0)
    for term in _EXP_SERIES:
        series = series * rest + term
    return series * float_from(biased << 23)


@compiled
def raise_to_power(out: np.ndarray, exponents: np.ndarray) -> None:
    """Replace each f by sign(f) * |f|^exponent, with one exponent for each column.

    The logarithm and the exponential are written out because calls to `pow` would not vectorise.
    """
    logs = np.empty_like(exponents)
    for text in range(len(out)):
        # Two short loops pipeline better than one long one.
        for j in range(len(logs)):
            logs[j] = exponents[j] * _log2(abs(out[text, j]))
        for j in range(len(logs)):
            out[text, j] = np.copysign(_exp2(logs[j]) * np.float32(out[text, j] != 0), out[text, j])

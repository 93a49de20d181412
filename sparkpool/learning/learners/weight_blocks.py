"""Sixteen classes at a time: their weights for one feature fill a cache line, and one vector register."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparkpool.compiled import uncounted
from sparkpool.intrinsics import intrinsic, prefetch

WIDTH = 16
_RUN = 8
_AHEAD = np.uint64(24)
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


def zero_sheets(outputs: int, rows: int) -> np.ndarray:
    """float32 (sheets, rows, WIDTH), with each row at the start of a cache line."""
    size = -(-outputs // WIDTH) * rows * WIDTH
    room = np.zeros(size + WIDTH, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(-(-outputs // WIDTH), rows, WIDTH)


def to_sheets(matrix: np.ndarray, rows: int) -> np.ndarray:
    """From a column for each output, with zeros below it up to `rows`."""
    sheets = zero_sheets(matrix.shape[1], rows)
    for number, sheet in enumerate(sheets):
        own = matrix[:, number * WIDTH :][:, :WIDTH]
        sheet[: len(own), : own.shape[1]] = own
    return sheets


def from_sheets(sheets: np.ndarray, outputs: int) -> np.ndarray:
    return np.hstack([sheet[:, : outputs - number * WIDTH] for number, sheet in enumerate(sheets)])


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _generate_addition(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def start(place: int, kind: Any = _VECTOR) -> Any:
        data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
        return builder.gep(builder.bitcast(data, kind.as_pointer()), [arguments[place + 1]])

    def load(place: int, step: int = 0, kind: Any = _VECTOR) -> Any:
        return builder.load(builder.gep(start(place, kind), [cgutils.int32_t(step)]), align=4)

    def plus(total: Any, factor: Any, lanes: Any) -> Any:
        product = builder.fmul(_spread(builder, factor), lanes, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    source = load(2) if len(arguments) == 5 else _VECTOR(None)
    for step in range(_RUN if len(arguments) > 5 else 0):
        source = plus(source, load(5, step, ir.FloatType()), load(2, step))
    builder.store(plus(load(0), arguments[4], source), start(0), align=4)
    return context.get_dummy_value()


@intrinsic
def add_scaled(_: Any, target: Any, row: Any, source: Any, source_row: Any, factor: Any) -> Any:
    """`target[row] += factor * source[source_row]`, of contiguous float32 arrays with WIDTH columns."""
    return types.void(target, types.int64, source, types.int64, types.float32), _generate_addition


@intrinsic
def _add_run(
    _: Any, target: Any, row: Any, source: Any, first: Any, factor: Any, numbers: Any, at: Any
) -> Any:
    """The same for the sum of _RUN rows from `first` on, each times one of the `numbers` from `at` on."""
    own = target, types.int64, source, types.int64, types.float32, numbers, types.int64
    return types.void(*own), _generate_addition


@uncounted
def add_products(
    sheet: np.ndarray, dense: np.ndarray, terms: Any, row: int, scales: np.ndarray, sums: np.ndarray
) -> None:
    """Set `sums[0]` to a row's scores. `scales` weighs the intercept, the dense part and each part of terms.

    A sheet has a row for the intercept, for each dense feature and for each term. `sums` is (4, WIDTH): four
    running sums hide the time that an addition takes.
    """
    bounds, columns, values = terms
    width, last = dense.shape[1], np.uint64(bounds[2 * row + 2] - 1)
    for place in range(4):
        for lane in range(WIDTH):
            sums[place, lane] = 0
    add_scaled(sums, 0, sheet, 0, scales[0])
    scale = scales[1]
    for column in range(0, width - _RUN + 1, _RUN):
        _add_run(sums, column // _RUN & 3, sheet, 1 + column, scale, dense, row * width + column)
    for column in range(width - width % _RUN, width):
        add_scaled(sums, column & 3, sheet, 1 + column, scale * dense[row, column])
    for part in range(2):
        scale = scales[2 + part]
        for at in range(np.uint64(bounds[2 * row + part]), np.uint64(bounds[2 * row + part + 1])):
            prefetch(sheet, WIDTH * (1 + width + columns[min(at + _AHEAD, last)]))
            add_scaled(sums, np.int64(at) & 3, sheet, 1 + width + columns[at], scale * values[at])
    for other in range(1, 4):
        add_scaled(sums, 0, sums, other, np.float32(1))


@uncounted
def _write_scores(
    sheet: np.ndarray,
    dense: np.ndarray,
    terms: Any,
    rows: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for place in range(len(rows)):
        add_products(sheet, dense, terms, rows[place], scales, sums)
        add_scaled(out, place, sums, 0, np.float32(1))


def scores_of(
    sheets: np.ndarray, dense: np.ndarray, terms: Any, rows: np.ndarray, scales: np.ndarray, outputs: int
) -> np.ndarray:
    """float32 (len(rows), outputs). A row is rounded the same way in any batch."""
    scores, sums = zero_sheets(outputs, len(rows)), zero_sheets(1, 4)[0]
    for sheet, out in zip(sheets, scores, strict=True):
        _write_scores(sheet, dense, terms, rows, scales, sums, out)
    return from_sheets(scores, outputs)

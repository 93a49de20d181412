"""A weight matrix laid out for fast products with sparse rows.

The matrix has a row for each feature and a column for each class. It is cut into weight blocks of sixteen
classes, so that one feature's weights in a block fill exactly one cache line and one vector register.
A term then costs one memory access and one multiply-add for sixteen classes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparkpool.arrays import aligned_zeros
from sparkpool.compiled import uncounted
from sparkpool.intrinsics import broadcast, intrinsic, prefetch

LANES = 16
_RUN = 8  # dense features that are added in one step
_PREFETCH_AHEAD = np.uint64(24)  # terms
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def zero_blocks(outputs: int, rows: int) -> np.ndarray:
    """float32 (blocks, rows, LANES), with each row at the start of a cache line."""
    blocks = -(-outputs // LANES)
    return aligned_zeros(blocks * rows * LANES, np.float32).reshape(blocks, rows, LANES)


def from_blocks(blocks: np.ndarray, outputs: int) -> np.ndarray:
    return np.hstack([block[:, : outputs - number * LANES] for number, block in enumerate(blocks)])


def _generate_addition(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the LLVM code of `add_scaled` or `_add_run`. It uses vector types, which numba cannot express."""

    def start(place: int, kind: Any = _VECTOR) -> Any:
        data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
        return builder.gep(builder.bitcast(data, kind.as_pointer()), [arguments[place + 1]])

    def load(place: int, step: int = 0, kind: Any = _VECTOR) -> Any:
        return builder.load(builder.gep(start(place, kind), [cgutils.int32_t(step)]), align=4)

    def plus(total: Any, factor: Any, lanes: Any) -> Any:
        product = builder.fmul(broadcast(builder, factor, LANES), lanes, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    source = load(2) if len(arguments) == 5 else _VECTOR(None)
    for step in range(_RUN if len(arguments) > 5 else 0):
        source = plus(source, load(5, step, ir.FloatType()), load(2, step))
    builder.store(plus(load(0), arguments[4], source), start(0), align=4)
    return context.get_dummy_value()


@intrinsic
def add_scaled(_: Any, target: Any, row: Any, source: Any, source_row: Any, factor: Any) -> Any:
    """`target[row] += factor * source[source_row]`, of contiguous float32 arrays with LANES columns."""
    return types.void(target, types.int64, source, types.int64, types.float32), _generate_addition


@intrinsic
def _add_run(
    _: Any, target: Any, row: Any, source: Any, first: Any, factor: Any, numbers: Any, at: Any
) -> Any:
    """`target[row] += factor * (numbers.flat[at : at + _RUN] @ source[first : first + _RUN])`."""
    own = target, types.int64, source, types.int64, types.float32, numbers, types.int64
    return types.void(*own), _generate_addition


@uncounted
def row_scores(
    block: np.ndarray, dense: np.ndarray, terms: Any, row: int, scales: np.ndarray, sums: np.ndarray
) -> None:
    """Set `sums[0]` to one row's scores under one weight block.

    The block has a row for the intercept, for each dense feature and for each term. `scales` multiplies the
    intercept, the dense part and each part of the terms. `sums` is (4, LANES), because with four running
    sums an addition need not wait for the one before it. The terms' weights lie scattered over the block,
    so they are prefetched.
    """
    bounds, columns, values = terms
    width, first, last = dense.shape[1], bounds[2 * row], np.uint64(bounds[2 * row + 2] - 1)
    for place in range(4):
        for lane in range(LANES):
            sums[place, lane] = 0
    add_scaled(sums, 0, block, 0, scales[0])
    scale = scales[1]
    for column in range(0, width - _RUN + 1, _RUN):
        _add_run(sums, column // _RUN & 3, block, 1 + column, scale, dense, row * width + column)
    for column in range(width - width % _RUN, width):
        add_scaled(sums, column & 3, block, 1 + column, scale * dense[row, column])
    for part in range(2):
        scale = scales[2 + part]
        for at in range(np.uint64(bounds[2 * row + part]), np.uint64(bounds[2 * row + part + 1])):
            prefetch(block, LANES * (1 + width + columns[min(at + _PREFETCH_AHEAD, last)]))
            # Counting from the row's own start keeps its rounding the same wherever it is in a batch.
            add_scaled(sums, (np.int64(at) - first) & 3, block, 1 + width + columns[at], scale * values[at])
    for other in range(1, 4):
        add_scaled(sums, 0, sums, other, np.float32(1))


@uncounted
def _write_scores(
    block: np.ndarray,
    dense: np.ndarray,
    terms: Any,
    rows: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the scores of the chosen rows under one weight block to `out`."""
    for place in range(len(rows)):
        row_scores(block, dense, terms, rows[place], scales, sums)
        add_scaled(out, place, sums, 0, np.float32(1))


def scores_of(
    blocks: np.ndarray, dense: np.ndarray, terms: Any, rows: np.ndarray, scales: np.ndarray, outputs: int
) -> np.ndarray:
    """float32 (len(rows), outputs). A row's rounding does not depend on the batch that it is in."""
    scores, sums = zero_blocks(outputs, len(rows)), zero_blocks(1, 4)[0]
    for block, out in zip(blocks, scores, strict=True):
        _write_scores(block, dense, terms, rows, scales, sums, out)
    return from_blocks(scores, outputs)

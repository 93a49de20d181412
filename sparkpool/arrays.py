"""Arrow arrays built from buffers. `pyarrow.array` would import pandas, which slows a task's start."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def list_type(element: pa.DataType) -> pa.DataType:
    """A list of non-null elements, under the field name that Parquet gives them."""
    return pa.list_(pa.field("element", element, nullable=False))


FLOAT_LIST = list_type(pa.float32())


def as_number_array(numbers: np.ndarray) -> pa.Array:
    """Wrap a contiguous one-dimensional NumPy array without copying it."""
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)]
    )


def as_list_array(matrix: np.ndarray, offsets: np.ndarray | None = None) -> pa.ListArray:
    """One list for each row of `matrix` or, given int32 `offsets`, for each range between them."""
    if offsets is None:
        offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    values = as_number_array(np.ascontiguousarray(matrix).reshape(-1))
    return pa.ListArray.from_arrays(as_number_array(offsets), values, list_type(values.type))


def integers(numbers: np.ndarray) -> pa.Array:
    return as_number_array(np.ascontiguousarray(numbers, np.int64))


def booleans(flags: np.ndarray) -> pa.Array:
    return as_number_array(flags.astype(np.uint8)).cast(pa.bool_())


def strings(values: np.ndarray | bytes, offsets: np.ndarray) -> pa.Array:
    """String i is values[offsets[i]:offsets[i + 1]]. Nothing is copied or checked."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def repeated(text: str | None, count: int) -> pa.Array:
    """An array of `count` copies of `text`."""
    if text is None:
        return pa.nulls(count, pa.string())
    encoded = text.encode(errors="backslashreplace")
    return strings(encoded * count, np.arange(count + 1) * len(encoded))


def is_utf8(data: np.ndarray) -> bool:
    try:
        strings(data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def row_groups(
    batches: Iterable[pa.RecordBatch], max_rows: int, max_bytes: float = np.inf
) -> Iterator[list[pa.RecordBatch]]:
    """Regroup batches of any size into groups that end at either limit."""
    group, rows, size = [], 0, 0
    for batch in batches:
        while batch.num_rows:
            count = min(max_rows - rows, batch.num_rows)
            group.append(batch.slice(0, count))
            batch, rows, size = batch.slice(count), rows + count, size + group[-1].nbytes
            if rows == max_rows or size >= max_bytes:
                yield group
                group, rows, size = [], 0, 0
    if group:
        yield group


def aligned_zeros(count: int, dtype: type) -> np.ndarray:
    """A flat array that starts at a line of the processor's cache, so that no vector load straddles two."""
    memory: np.ndarray = np.zeros(count + 64, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:count]

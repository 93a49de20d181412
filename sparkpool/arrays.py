"""Arrow arrays from buffers. `pyarrow.array` would import pandas, which slows the start of a task."""

import numpy as np
import pyarrow as pa


def list_type(element: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", element, nullable=False))


FLOAT_LIST = list_type(pa.float32())


def as_number_array(numbers: np.ndarray) -> pa.Array:
    """A contiguous NumPy array, without a copy."""
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)]
    )


def as_list_array(matrix: np.ndarray, offsets: np.ndarray | None = None) -> pa.ListArray:
    """A list for each row of `matrix`, or for each run between the int32 `offsets`, without a copy."""
    if offsets is None:
        offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    values = as_number_array(np.ascontiguousarray(matrix).reshape(-1))
    return pa.ListArray.from_arrays(as_number_array(offsets), values, list_type(values.type))


def integers(numbers: np.ndarray) -> pa.Array:
    return as_number_array(np.ascontiguousarray(numbers, np.int64))


def strings(values: np.ndarray | bytes, offsets: np.ndarray) -> pa.Array:
    """String i is values[offsets[i]:offsets[i + 1]]. Nothing is copied or checked."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def repeated(text: str | None, count: int) -> pa.Array:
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

"""Arrow arrays from buffers. `pyarrow.array` would import pandas, which slows the start of a task."""

import numpy as np
import pyarrow as pa


def integers(numbers: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(numbers, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, buffer])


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

"""Converts values to a column's type, but only where the conversion loses nothing."""

import json
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import types

from sparkpool.sources.files.column_types import TEXT, common_type, plain_type

SCALARS = {type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: TEXT}
Column = Any  # an Arrow array, or a list of Python values

_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, ArithmeticError, RecursionError)


def cast_column(column: Column, target: pa.DataType, encoding: str, rejected: dict[int, Any]) -> pa.Array:
    """Cast to `target`. A value that does not fit becomes null, and is added to `rejected` by its index."""
    if isinstance(column, pa.Array) and (cast := _cast_with_arrow(column, target)) is not None:
        return cast
    values = []
    for index, value in enumerate(column):
        try:
            value = value.as_py() if isinstance(value, pa.Scalar) else value
            values.append(_cast_value(value, target, encoding))
        except MemoryError:  # Arrow's own is among its other errors, but is no fault of the value
            raise
        except _CONVERSION_ERRORS:
            values.append(None)
            # A value that is still a scalar has no Python form, so its type stands in for it in messages.
            rejected[index] = value.type if isinstance(value, pa.Scalar) else value
    return pa.array(values, target)


def _cast_with_arrow(column: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The fast path. Returns None unless Arrow can cast the whole column without changing a value."""
    if column.type == target:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    with suppress(pa.ArrowException):
        source = plain_type(column.type)
        if common_type(target, source, pa.null()) == target:
            cast = column.cast(target)
            cast.validate()  # pyarrow can make an invalid array out of a list view
            if source == target or cast.cast(source).equals(column.cast(source)):
                return cast
    return None


def _cast_value(value: Any, target: pa.DataType, encoding: str) -> Any:
    """Convert one value, or raise. Other values become strings as JSON, and strings are parsed as JSON."""
    if value is None or value != value:  # pandas stores a missing value as NaN
        return value if types.is_floating(target) else None
    if SCALARS.get(type(value)) == target and not (isinstance(value, int) and value.bit_length() > 63):
        return value
    if target == TEXT:
        if isinstance(value, bytes):
            return value.decode(encoding).encode().decode()  # the round trip rejects lone surrogates
        is_json = isinstance(value, int | float | list | dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)
    if isinstance(value, str):
        if value and (types.is_temporal(target) or types.is_binary(target)):
            return pa.scalar(value).cast(target).as_py()
        if types.is_integer(target):  # read as a float, a long id that ends in .0 would become its neighbour
            value = re.sub(r"(?<=\d)\.0+\s*$", "", value)
        value = json.loads(value or "null")  # CSV stores a missing value as an empty field
        json.dumps(value, ensure_ascii=False).encode()  # raises if a \u escape left a lone surrogate
        return _cast_value(value, target, encoding)
    if types.is_struct(target) and isinstance(value, dict):
        return {field.name: _cast_value(value.get(field.name), field.type, encoding) for field in target}
    if types.is_map(target) and isinstance(value, list | dict):
        pairs = [
            (_cast_value(key, target.key_type, encoding), _cast_value(item, target.item_type, encoding))
            for key, item in (value.items() if isinstance(value, dict) else value)
        ]
        return pa.scalar(pairs, target).as_py()
    if types.is_list(target) and isinstance(value, list):
        return [_cast_value(item, target.value_type, encoding) for item in value]
    scalar = pa.scalar(value, pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
    cast = scalar.cast(target)
    if types.is_temporal(scalar.type) != types.is_temporal(target) or cast.cast(scalar.type) != scalar:
        raise ValueError("The cast would change the value.")
    return cast.as_py()

"""Values into a column's type, without loss or not at all."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import types

from sparkpool.sources.files.column_types import TEXT, common_type, plain_type

SCALARS = {type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: TEXT}
Column = Any  # an Arrow array, or a list of Python's values

_UNFIT = (pa.ArrowException, ValueError, TypeError, ArithmeticError, RecursionError)


def cast_column(column: Column, kind: pa.DataType, encoding: str, unfit: dict[int, Any]) -> pa.Array:
    """A value that does not fit becomes null, and is put into `unfit` under its place."""
    if isinstance(column, pa.Array):
        if column.type == kind:
            return column
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        with suppress(pa.ArrowException):
            own = plain_type(column.type)
            if common_type(kind, own, pa.null()) == kind:
                (cast := column.cast(kind)).validate()  # pyarrow miscasts list views
                if own == kind or cast.cast(own).equals(column.cast(own)):
                    return cast
    values = []
    for place, value in enumerate(column):
        try:
            value = value.as_py() if isinstance(value, pa.Scalar) else value
            values.append(_fitted(value, kind, encoding))
        except _UNFIT:
            values.append(None)
            unfit[place] = value.type if isinstance(value, pa.Scalar) else value  # Python cannot even show it
    return pa.array(values, kind)


def _fitted(value: Any, kind: pa.DataType, encoding: str) -> Any:
    """A string column holds anything else as its JSON text, and a text fits wherever its JSON does."""
    if value is None or value != value:  # NaN is how pandas holds a gap
        return value if types.is_floating(kind) else None
    if SCALARS.get(type(value)) == kind and not (isinstance(value, int) and value.bit_length() > 63):
        return value
    if kind == TEXT:
        if isinstance(value, bytes):
            return value.decode(encoding).encode().decode()
        is_json = isinstance(value, int | float | list | dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)
    if isinstance(value, str):
        if value and (types.is_temporal(kind) or types.is_binary(kind)):
            return pa.scalar(value).cast(kind).as_py()
        value = json.loads(value or "null")  # an empty field is how CSV holds a gap
        json.dumps(value, ensure_ascii=False).encode()  # an escape may stand for half of a character
        return _fitted(value, kind, encoding)
    if types.is_struct(kind) and isinstance(value, dict):
        return {field.name: _fitted(value.get(field.name), field.type, encoding) for field in kind}
    if types.is_map(kind) and isinstance(value, list | dict):
        own = value.items() if isinstance(value, dict) else value
        pairs = [(_fitted(k, kind.key_type, encoding), _fitted(v, kind.item_type, encoding)) for k, v in own]
        return pa.scalar(pairs, kind).as_py()
    if types.is_list(kind) and isinstance(value, list):
        return [_fitted(item, kind.value_type, encoding) for item in value]
    scalar = pa.scalar(value, pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
    cast = scalar.cast(kind)
    if types.is_temporal(scalar.type) != types.is_temporal(kind) or cast.cast(scalar.type) != scalar:
        raise ValueError
    return cast.as_py()

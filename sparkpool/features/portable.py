"""Converting Arrow types to those that Parquet files and Spark can both handle."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types

_SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
}


def portable_type(kind: pa.DataType, for_jvm: bool = False) -> pa.DataType:
    """The nearest type that Spark reads from Parquet or, with `for_jvm`, accepts from a Python task."""
    if isinstance(kind, pa.BaseExtensionType):
        return portable_type(kind.storage_type, for_jvm)
    if types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if for_jvm and kind.tz else kind.tz)
    if types.is_time(kind) or types.is_null(kind):
        return pa.string()
    if types.is_date(kind):
        return pa.date32()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_map(kind):
        return pa.map_(portable_type(kind.key_type, for_jvm), portable_type(kind.item_type, for_jvm))
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(portable_type(kind.value_type, for_jvm))
    if types.is_struct(kind):
        return pa.struct([(field.name, portable_type(field.type, for_jvm)) for field in kind])
    if for_jvm and types.is_duration(kind):
        return pa.duration("us")
    if for_jvm and types.is_fixed_size_binary(kind):
        return pa.binary()
    return _SIGNED.get(kind, kind) if for_jvm else kind


def has_nanoseconds(kind: pa.DataType) -> bool:
    return "timestamp[ns" in str(kind)


def as_batch(columns: Sequence[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    """Cast `columns` to `schema`. Timestamps may lose their nanoseconds, and any other loss is an error."""
    cast = [
        column if column.type == kind else column.cast(kind, safe=not has_nanoseconds(column.type))
        for column, kind in zip(columns, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(cast, schema=schema)

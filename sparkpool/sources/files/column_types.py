"""Normalises Arrow types, and finds the type that holds a column's values from several files."""

from collections.abc import Callable, Iterable

import pyarrow as pa
from pyarrow import types

from sparkpool.columns import loose_name

TEXT = pa.string()
# Two marker types carry extra knowledge to `common_type`. They are dictionary types, because no normalised
# type is one, and because `plain_type` then turns them into int64 and string.
WIDE_INTEGER = pa.dictionary(pa.int8(), pa.int64())  # integers that a double would round
ONE_LABEL = pa.dictionary(pa.int8(), TEXT)  # fastText labels, which become lists if another file has lists

_PLAIN = {pa.large_string(): TEXT, pa.string_view(): TEXT}
_PLAIN |= {pa.large_binary(): pa.binary(), pa.binary_view(): pa.binary()}
_UNSTORABLE = (types.is_null, types.is_duration, types.is_interval, types.is_union)
_MAX_DEPTH = 24  # pandas and Spark fail on types that are nested about twice as deep


def plain_type(
    kind: pa.DataType, transform: Callable[[pa.DataType, int], pa.DataType] | None = None, depth: int = 0
) -> pa.DataType:
    """Replace the types that differ only in how they are stored, such as large_string, by the basic one.

    `transform`, if given, is then applied to the type and to each type nested in it, with its depth.
    """
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, transform, depth)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type, transform, depth)
    if types.is_map(kind):
        kind = pa.map_(*(plain_type(part, transform, depth + 1) for part in (kind.key_type, kind.item_type)))
    elif types.is_struct(kind):
        kind = pa.struct([(field.name, plain_type(field.type, transform, depth + 1)) for field in kind])
    elif hasattr(kind, "value_type"):  # any of the list types
        kind = pa.list_(plain_type(kind.value_type, transform, depth + 1))
    elif types.is_timestamp(kind) and str(kind.tz)[0] in "+-":  # Polars cannot read a zone such as +05:30
        kind = pa.timestamp(kind.unit, "UTC")
    kind = _PLAIN.get(kind, kind)
    return transform(kind, depth) if transform else kind


def storable(kind: pa.DataType, depth: int) -> pa.DataType:
    """A type that Spark, pandas, Polars and DuckDB all read back alike from Parquet: if need be, string."""
    if types.is_struct(kind):
        distinct_names = set(map(loose_name, kind.names)) - {""}
        if not distinct_names or len(distinct_names) < kind.num_fields:
            return TEXT
    if types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if 0 <= kind.scale <= kind.precision <= 38 else TEXT
    if types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz)
    is_too_deep = types.is_nested(kind) and depth >= _MAX_DEPTH
    return TEXT if is_too_deep or any(test(kind) for test in _UNSTORABLE) else kind


def common_type(one: pa.DataType, other: pa.DataType, fallback: pa.DataType = TEXT) -> pa.DataType:
    """A type that holds the values of both types, or `fallback` where there is none."""
    if one == other or types.is_null(one) or types.is_null(other):
        return other if types.is_null(one) else one
    if types.is_struct(one) and types.is_struct(other):
        return pa.struct(common_fields([*one, *other], fallback))
    if types.is_list(one) and types.is_list(other):
        return pa.list_(common_type(one.value_type, other.value_type, fallback))
    for first, second in (one, other), (other, one):
        if first == WIDE_INTEGER:
            return first if types.is_integer(second) else fallback
        if first == ONE_LABEL:
            return second if types.is_list(second) else fallback
    try:
        schemas = [pa.schema([("column", kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return fallback


def common_fields(fields: Iterable[pa.Field], fallback: pa.DataType = TEXT) -> list[tuple[str, pa.DataType]]:
    """Merge the fields that share a name. Names stay in the order in which they first appear."""
    kinds: dict[str, pa.DataType] = {}
    for field in fields:
        kinds[field.name] = common_type(kinds.get(field.name, field.type), field.type, fallback)
    return list(kinds.items())

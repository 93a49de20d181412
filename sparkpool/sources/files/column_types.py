"""Column types: one spelling for each, the type that two files have in common, and one that can be stored."""

from collections.abc import Callable, Iterable

import pyarrow as pa
from pyarrow import types

from sparkpool.columns import loose_name

TEXT = pa.string()
# Two types that only a survey gives. No plain type is a dictionary, and `plain_type` unwraps them.
WIDE_INTEGER = pa.dictionary(pa.int8(), pa.int64())  # a double would round it
ONE_LABEL = pa.dictionary(pa.int8(), TEXT)  # other files may have lists of them

_PLAIN = {pa.large_string(): TEXT, pa.string_view(): TEXT}
_PLAIN |= {pa.large_binary(): pa.binary(), pa.binary_view(): pa.binary()}
_UNSTORABLE = (types.is_null, types.is_duration, types.is_interval, types.is_union)
_MAX_LEVELS = 24  # pandas and Spark fail at about twice as many


def plain_type(
    kind: pa.DataType, change: Callable[[pa.DataType, int], pa.DataType] | None = None, level: int = 0
) -> pa.DataType:
    """Without the variants that differ only in storage. `change` gets each type in it, and its level."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, change, level)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type, change, level)
    if types.is_map(kind):
        kind = pa.map_(*(plain_type(part, change, level + 1) for part in (kind.key_type, kind.item_type)))
    elif types.is_struct(kind):
        kind = pa.struct([(field.name, plain_type(field.type, change, level + 1)) for field in kind])
    elif hasattr(kind, "value_type"):
        kind = pa.list_(plain_type(kind.value_type, change, level + 1))
    elif types.is_timestamp(kind) and str(kind.tz)[0] in "+-":  # Polars reads no such zone
        kind = pa.timestamp(kind.unit, "UTC")
    return change(_PLAIN.get(kind, kind), level) if change else _PLAIN.get(kind, kind)


def storable(kind: pa.DataType, level: int) -> pa.DataType:
    """Text in place of what Spark, pandas, Polars and DuckDB would not all read back alike from Parquet."""
    if types.is_struct(kind) and not 0 < len(set(map(loose_name, kind.names)) - {""}) == kind.num_fields:
        return TEXT
    if types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if 0 <= kind.scale <= kind.precision <= 38 else TEXT
    if types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz)
    is_deep = types.is_nested(kind) and level >= _MAX_LEVELS
    return TEXT if is_deep or any(test(kind) for test in _UNSTORABLE) else kind


def common_type(one: pa.DataType, other: pa.DataType, otherwise: pa.DataType = TEXT) -> pa.DataType:
    """A type that holds both."""
    if one == other or types.is_null(one) or types.is_null(other):
        return other if types.is_null(one) else one
    if types.is_struct(one) and types.is_struct(other):
        return pa.struct(common_fields([*one, *other], otherwise))
    if types.is_list(one) and types.is_list(other):
        return pa.list_(common_type(one.value_type, other.value_type, otherwise))
    for marked, rest in (one, other), (other, one):
        if marked == WIDE_INTEGER:
            return marked if types.is_integer(rest) else otherwise
        if marked == ONE_LABEL:
            return rest if types.is_list(rest) else otherwise
    try:
        schemas = [pa.schema([("column", kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return otherwise


def common_fields(fields: Iterable[pa.Field], otherwise: pa.DataType = TEXT) -> list[tuple[str, pa.DataType]]:
    """One field for each name, in the order of first sight."""
    kinds: dict[str, pa.DataType] = {}
    for field in fields:
        kinds[field.name] = common_type(kinds.get(field.name, field.type), field.type, otherwise)
    return list(kinds.items())

"""Column types: one spelling for each, and the type that two files have in common."""

from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

_STRINGS = (pa.large_string(), pa.string_view())
_BINARIES = (pa.large_binary(), pa.binary_view())


def plain_type(kind: pa.DataType, null: pa.DataType | None = None) -> pa.DataType:
    """Without the variants that differ only in storage. `null` replaces the type of what is always null."""
    if types.is_dictionary(kind):
        return plain_type(kind.value_type, null)
    if kind in _STRINGS:
        return pa.string()
    if kind in _BINARIES:
        return pa.binary()
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type, null))
    if types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type, null))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct([(field.name, plain_type(field.type, null)) for field in kind])
    if null and (types.is_null(kind) or types.is_struct(kind)):  # Parquet cannot store a struct of nothing
        return null
    return kind


def common_type(one: pa.DataType, other: pa.DataType, or_text: bool) -> pa.DataType:
    """A type that holds both. If there is none: string with `or_text`, and otherwise a TypeError."""
    if one == other or types.is_null(other):
        return one
    if types.is_struct(one) and types.is_struct(other):
        return pa.struct(common_fields([*one, *other], or_text))
    if types.is_list(one) and types.is_list(other):
        return pa.list_(common_type(one.value_type, other.value_type, or_text))
    try:
        schemas = [pa.schema([("column", kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        if or_text:
            return pa.string()
        raise TypeError(f"{one} and {other}") from None


def common_fields(fields: Iterable[pa.Field], or_text: bool) -> list[tuple[str, pa.DataType]]:
    """One field for each name, in the order of first sight."""
    kinds: dict[str, pa.DataType] = {}
    for field in fields:
        kinds[field.name] = common_type(kinds.get(field.name, field.type), field.type, or_text)
    return list(kinds.items())


def fits(kind: pa.DataType, pinned: pa.DataType) -> bool:
    """Whether values of one type can be stored as another without changing their meaning."""
    if types.is_struct(kind) and not kind.num_fields and pinned == pa.string():
        return True
    if types.is_struct(kind) and types.is_struct(pinned):
        return all(
            fits(f.type, pinned.field(f.name).type) for f in kind if pinned.get_field_index(f.name) >= 0
        )
    if types.is_list(kind) and types.is_list(pinned):
        return fits(kind.value_type, pinned.value_type)
    try:
        return common_type(pinned, kind, or_text=False) == pinned
    except TypeError:
        return False

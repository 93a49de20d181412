"""Matches the columns of many files by name, and finds the ones that the user named."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa

from sparkpool.columns import find_column, loose_name
from sparkpool.progress import log
from sparkpool.sources.files.column_types import TEXT, common_type, plain_type, storable

FieldPath = tuple[str, ...]  # a column and the nested fields that lead to a value: ("post", "body")


def paths_in(fields: Iterable[pa.Field], through_lists: bool = True) -> dict[FieldPath, pa.DataType]:
    """The path and type of every field, top-level ones first.

    A field inside a list has the type string, because the reader joins the list's items into one text.
    """
    paths = {(field.name,): field.type for field in fields}
    for (name,), kind in list(paths.items()):
        if not kind.num_fields:
            continue
        inner = kind
        while through_lists and pa.types.is_list(inner):
            inner = inner.value_type
        below = paths_in(inner, through_lists) if pa.types.is_struct(inner) else {}
        paths |= {(name, *path): leaf if inner is kind else TEXT for path, leaf in below.items()}
    return paths  # type: ignore[return-value]


def find_path(name: str, schema: pa.Schema, flag: str, through_lists: bool = False) -> FieldPath:
    """The path that `name` means. A column called "a.b" wins over the field b nested in a column a."""
    dotted: dict[str, FieldPath] = {}
    for path in paths_in(schema, through_lists):
        dotted.setdefault(".".join(path), path)
    return dotted[find_column(name, list(dotted), flag)]


def type_at(path: Sequence[str], schema: pa.Schema) -> pa.DataType:
    return paths_in([schema.field(path[0])])[tuple(path)]


class Columns:
    """The columns of a corpus. Each file adds its own and widens their types, unless the schema is pinned."""

    def __init__(self, pinned: pa.Schema | None) -> None:
        self._is_pinned = pinned is not None
        self._types: dict[str, pa.DataType] = {field.name: field.type for field in pinned or ()}
        self._seen = set(paths_in(pinned or ()))

    def types(self) -> dict[str, pa.DataType]:
        if self._is_pinned:
            return dict(self._types)
        return {name: plain_type(kind, storable) for name, kind in self._types.items()}

    def add(self, file: str, schema: pa.Schema) -> dict[str, FieldPath]:
        """Add a file's columns. Returns the path in this file of each of the corpus's columns that it has.

        A name that differs from a known one only in case or padding is the same column, unless the file
        itself has both spellings.
        """
        file_names = set(schema.names)
        spellings = Counter(map(loose_name, file_names))
        unmatched = {loose_name(name): name for name in self._types if name not in file_names}
        names: dict[str, FieldPath] = {}
        for field in schema:
            name = field.name
            if name not in self._types and spellings[loose_name(name)] == 1:
                name = unmatched.get(loose_name(name), name)
            if self._is_pinned:
                self._warn_of_new(file, field.with_name(name))
            else:
                self._types[name] = common_type(self._types.get(name, field.type), field.type)
            if name in self._types:
                names[name] = (field.name,)
        return names

    def _warn_of_new(self, file: str, field: pa.Field) -> None:
        new = [path for path in paths_in([field]) if path not in self._seen]
        self._seen.update(new)
        if new and self._types.get(field.name) != TEXT:  # a string column keeps nested fields, as JSON
            advice = " With --add-columns, later rows keep it." if len(new[0]) == 1 else ""
            message = "Column %r of %s is left out: the output's columns are fixed.%s"
            log.warning(message, ".".join(new[0]), file, advice)

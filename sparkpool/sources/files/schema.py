"""Matches the columns of many files by name, and finds the ones that the user named."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa

from sparkpool.columns import find_column, loose_name
from sparkpool.progress import log
from sparkpool.sources.files.column_types import TEXT, common_type, plain_type, storable

FieldPath = tuple[str, ...]  # a column, and the fields below it


def paths_in(fields: Iterable[pa.Field], through_lists: bool = True) -> dict[FieldPath, pa.DataType]:
    """Each field with its type, and then those below them. What lies in a list is joined into one text."""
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


def find_path(name: str, schema: pa.Schema, through_lists: bool = False) -> FieldPath:
    """The column called `name`, or else a column and the fields below it that a dotted name leads through."""
    dotted: dict[str, FieldPath] = {}
    for path in paths_in(schema, through_lists):
        dotted.setdefault(".".join(path), path)
    return dotted[find_column(name, list(dotted), "--text or --id")]


def type_at(path: Sequence[str], schema: pa.Schema) -> pa.DataType:
    return paths_in([schema.field(path[0])])[tuple(path)]


class Columns:
    """The columns of a corpus, which grow with each file unless they are pinned."""

    def __init__(self, pinned: pa.Schema | None) -> None:
        self._is_pinned = pinned is not None
        self._types: dict[str, pa.DataType] = {field.name: field.type for field in pinned or ()}
        self._seen = set(paths_in(pinned or ()))

    def types(self) -> dict[str, pa.DataType]:
        return {name: k if self._is_pinned else plain_type(k, storable) for name, k in self._types.items()}

    def add(self, file: str, schema: pa.Schema) -> dict[str, FieldPath]:
        """Take in a file's columns. Returns the file's name for each column of the corpus that it has."""
        own = set(schema.names)
        spellings = Counter(map(loose_name, own))
        unclaimed = {loose_name(name): name for name in self._types if name not in own}
        names: dict[str, FieldPath] = {}
        for field in schema:
            name = field.name
            if name not in self._types and spellings[loose_name(name)] == 1:
                name = unclaimed.get(loose_name(name), name)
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
        if new and self._types.get(field.name) != TEXT:  # a text holds all that is below it
            said = "Column %r of %s is left out: the output's columns are fixed.%s"
            log.warning(
                said, ".".join(new[0]), file, " With --add-columns, later rows keep it." * (len(new[0]) == 1)
            )

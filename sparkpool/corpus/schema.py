"""Matches the columns of many files by name, and finds the ones that the user named."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from sparkpool.columns import find_column, loose_name
from sparkpool.corpus.column_types import common_type, fits, plain_type
from sparkpool.errors import SparkpoolError
from sparkpool.progress import log

_FLAGS = "--text or --id"


def find_path(name: str, schema: pa.Schema) -> tuple[str, ...]:
    """The column called `name`, or else a column and the fields below it that a dotted name leads through."""
    return _path_in(name, pa.struct(schema)) or (find_column(name, _dotted_names(pa.struct(schema)), _FLAGS),)


def _path_in(name: str, kind: pa.DataType) -> tuple[str, ...] | None:
    if not pa.types.is_struct(kind):
        return None
    for cut in [len(name), *(place for place, letter in enumerate(name) if letter == ".")]:
        try:
            head = find_column(name[:cut], kind.names, _FLAGS)
        except SparkpoolError:
            continue
        below = () if cut == len(name) else _path_in(name[cut + 1 :], kind.field(head).type)
        if below is not None:
            return (head, *below)
    return None


def _dotted_names(kind: pa.DataType) -> list[str]:
    if not pa.types.is_struct(kind):
        return []
    return [*kind.names, *(f"{field.name}.{name}" for field in kind for name in _dotted_names(field.type))]


def spellings_of(name: str, schema: pa.Schema) -> list[str]:
    """The columns and nested fields that `name` may mean."""
    return [other for other in _dotted_names(pa.struct(schema)) if loose_name(other) == loose_name(name)]


def type_at(path: Sequence[str], schema: pa.Schema) -> pa.DataType:
    kind = pa.struct(schema)
    for name in path:
        kind = kind.field(name).type
    return kind


class Columns:
    """The columns of a corpus, which grow with each file unless they are pinned."""

    def __init__(self, pinned: pa.Schema | None, or_text: bool) -> None:
        self._is_pinned = pinned is not None
        self._or_text = or_text
        self._types: dict[str, pa.DataType] = {field.name: field.type for field in pinned or ()}
        self._left_out: set[str] = set()

    @property
    def schema(self) -> pa.Schema:
        if self._is_pinned:
            return pa.schema(self._types.items())
        return pa.schema([(name, plain_type(kind, null=pa.string())) for name, kind in self._types.items()])

    def add(self, file: str, schema: pa.Schema) -> dict[str, str]:
        """Take in a file's columns. Returns the file's name for each column of the corpus that it has."""
        own = set(schema.names)
        spellings = Counter(map(loose_name, own))
        unclaimed = {loose_name(name): name for name in self._types if name not in own}
        names = {}
        for field in schema:
            name = field.name
            if name not in self._types and spellings[loose_name(name)] == 1:
                name = unclaimed.get(loose_name(name), name)
            if name in self._types or not self._is_pinned:
                self._merge(file, name, field.type)
                names[name] = field.name
            elif name not in self._left_out:
                self._left_out.add(name)
                log.warning("Column %r of %s is left out: the output's columns are fixed.", name, file)
        return names

    def _merge(self, file: str, name: str, kind: pa.DataType) -> None:
        known = self._types.setdefault(name, kind)
        try:
            if not self._is_pinned:
                self._types[name] = common_type(known, kind, self._or_text)
            elif not fits(kind, known):
                raise TypeError
        except TypeError:
            raise SparkpoolError(
                f"Column {name!r} has the type {kind} in {file}, but {known} in earlier files. "
                "Save the file again with that type, or move it out of the input."
            ) from None

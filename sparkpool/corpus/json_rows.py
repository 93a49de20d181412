"""Rows of JSON Lines and of a JSON array.

pyarrow parses whole batches. A batch that it rejects, for one bad row or a column of mixed types, goes row by
row through the json module.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json
from pyarrow import types

from sparkpool.arrays import integers, strings
from sparkpool.columns import loose_name
from sparkpool.corpus import scanners
from sparkpool.corpus.column_types import common_fields, common_type
from sparkpool.corpus.content import read_head
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.read_options import BATCH_ROWS, MAX_COLUMNS, BadFile
from sparkpool.corpus.records import Records, TextLayout

_SCALARS = {type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class JsonLayout(TextLayout):
    by_line: bool
    is_array: bool
    parents: frozenset[str]  # what the user's dotted names lead through, in loose spelling

    @classmethod
    def of(cls, file: CorpusFile, encoding: str, wanted: Sequence[str]) -> "JsonLayout":
        names = map(loose_name, wanted)
        parents = frozenset(name[: dot.start()] for name in names for dot in re.finditer(r"\.", name))
        head, offset = read_head(file, encoding)
        if opening := re.match(rb"\s*\[", head):
            return cls(offset + opening.end(), encoding, by_line=False, is_array=True, parents=parents)
        is_indented = re.match(rb'\s*\{([^\r\n]*[,:{\[])?[ \t]*[\r\n]\s*"', head)
        return cls(offset, encoding, by_line=not is_indented, is_array=False, parents=parents)

    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        spans, flaws = np.empty((BATCH_ROWS, 2), np.int64), np.empty(BATCH_ROWS, np.int64)
        count, end = scanners.scan_json(data, final, self.by_line, spans, flaws)
        if not self.by_line and scanners.UNFINISHED in flaws[:count]:
            raise BadFile("Its JSON is cut off, or its quotes or brackets do not pair up. Save it again.")
        return Records(data[:end], spans[:count], flaws[:count])

    def check_ending(self, last_byte: bytes) -> None:
        if self.is_array and last_byte != b"]":
            raise BadFile("Its JSON array is cut off: it does not end with `]`.")

    def explain(self, flaw: int, raw: np.ndarray) -> str:
        if flaw == scanners.TOO_DEEP:
            return f"It is nested deeper than the limit of {scanners.MAX_DEPTH} levels."
        if flaw == scanners.UNFINISHED:
            return "Its JSON is cut off, or goes on in the next line. Save one object a line, or an array."
        return 'It is not one whole JSON object, such as {"text": "..."}.'

    def parse(
        self, records: Records, chosen: np.ndarray, schema: pa.Schema
    ) -> tuple[dict[str, pa.Array], dict[int, str]]:
        table = _parse_batch(records, chosen, schema)
        if table is not None:
            return {name: table[name].combine_chunks() for name in schema.names}, {}
        rows, reasons = _parse_each(records, chosen, self.parents)
        return {
            field.name: pa.array([_as_type(row.get(field.name), field.type) for row in rows], field.type)
            for field in schema
        }, reasons


class SchemaFinder:
    """The keys of all the records that it is shown, each with a type that holds all its values."""

    def __init__(self, parents: frozenset[str]) -> None:
        self._parents = parents
        self._kind = pa.struct([])

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._kind)

    def see(self, records: Records) -> Records:
        records.mark_invalid_bytes()
        chosen = np.flatnonzero(records.flaws == scanners.SOUND)
        # pyarrow makes a column for every key, so keys that are data would take quadratic memory.
        for part in np.split(chosen, [500]):
            table = _parse_batch(records, part, None)
            if (
                table is None
                or any(map(_may_be_rounded, table.columns))
                or _childless(pa.struct(table.schema), self._parents)
            ):
                self._add(_distinct_types(_parse_each(records, part, self._parents)[0]))
            else:
                self._add([_without_dates(pa.struct(table.schema))])
        return records

    def _add(self, kinds: Iterable[pa.DataType]) -> None:
        self._kind = pa.struct(common_fields([*self._kind, *(f for kind in kinds for f in kind)], True))
        if _count_keys(self._kind) > MAX_COLUMNS:
            raise BadFile(
                f"It has more than {MAX_COLUMNS:,} different keys, which is the limit. "
                "Save one object for each row, with the same keys in each."
            )


def _distinct_types(values: Iterable[Any]) -> list[pa.DataType]:
    return list(dict.fromkeys(map(_type_of, values)))


def _parse_batch(records: Records, chosen: np.ndarray, schema: pa.Schema | None) -> pa.Table | None:
    """None if pyarrow cannot do it."""
    if not len(chosen):
        return None
    objects = strings(records.data, records.spans.ravel()).take(integers(2 * chosen))
    text = objects.buffers()[2][: int(np.diff(records.spans[chosen]).sum())]
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(
                explicit_schema=schema,
                newlines_in_values=True,
                unexpected_field_behavior="infer" if schema is None else "ignore",
            ),
        )
        table.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError):
        return None
    return table if table.num_rows == len(chosen) else None


def _parse_each(
    records: Records, chosen: np.ndarray, parents: frozenset[str]
) -> tuple[list[dict[str, Any]], dict[int, str]]:
    rows, reasons = [], {}
    for record in chosen.tolist():
        text = str(records.raw(record).data, "utf-8")
        try:
            row = json.loads(text)
            if _SURROGATE_ESCAPE.search(text):
                json.dumps(row, ensure_ascii=False).encode()
            if parents and (key := _childless(_type_of(row), parents)):
                reasons[record] = f"Its {key!r} is not an object, so it has no fields."
            else:
                rows.append(row)
        except UnicodeError:
            reasons[record] = "It has half of a character: a \\u escape that lacks its pair."
        except ValueError as error:
            reasons[record] = f"It is not valid JSON: {error}."
    return rows, reasons


def _childless(kind: pa.StructType, parents: frozenset[str], above: str = "") -> str | None:
    """One of `parents` that is no object. It would make its whole column strings, and hide the fields."""
    for field in kind:
        name = above + loose_name(field.name)
        is_flat = any(other.startswith(f"{field.name}.") for other in kind.names)
        if name not in parents or is_flat or types.is_null(field.type):
            continue
        if key := (_childless(field.type, parents, f"{name}.") if types.is_struct(field.type) else name):
            return key
    return None


def _type_of(value: Any) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct([(key, _type_of(item)) for key, item in value.items()])
    if isinstance(value, list):
        return pa.list_(
            reduce(lambda a, b: common_type(a, b, or_text=True), _distinct_types(value), pa.null())
        )
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return pa.string()  # most likely an id, whose digits all count
    return _SCALARS[type(value)]


def _as_type(value: Any, kind: pa.DataType) -> Any:
    """A value as a column of that type holds it: in a string column, anything else is its JSON text."""
    if value is None:
        return None
    if types.is_struct(kind):
        return {field.name: _as_type(value.get(field.name), field.type) for field in kind}
    if types.is_list(kind):
        return [_as_type(item, kind.value_type) for item in value]
    if types.is_string(kind) and not isinstance(value, str):
        is_missing = isinstance(value, float) and math.isnan(value)  # as pandas holds a missing text
        return None if is_missing else json.dumps(value, ensure_ascii=False)
    return float(value) if types.is_floating(kind) else value


def _without_dates(kind: pa.DataType) -> pa.DataType:
    """pyarrow takes strings that look like dates for timestamps."""
    if types.is_struct(kind):
        return pa.struct([(field.name, _without_dates(field.type)) for field in kind])
    if types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type))
    return pa.string() if types.is_timestamp(kind) else kind


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """pyarrow turns integers beyond 64 bits into floats."""
    if types.is_struct(column.type):
        return any(map(_may_be_rounded, column.flatten()))
    if types.is_list(column.type):
        return _may_be_rounded(pc.list_flatten(column))
    return types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2.0**63


def _count_keys(kind: pa.DataType) -> int:
    return sum(types.is_struct(kind) + _count_keys(kind.field(i).type) for i in range(kind.num_fields))

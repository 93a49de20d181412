"""Rows of JSON Lines and of a JSON array.

pyarrow parses whole batches. A batch that it rejects, for one bad row or a column of mixed types, goes row by
row through the json module.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json
from pyarrow import types

from sparkpool.arrays import integers, strings
from sparkpool.columns import loose_name
from sparkpool.sources.files.casting import SCALARS
from sparkpool.sources.files.column_types import TEXT, WIDE_INTEGER, common_fields, common_type, plain_type
from sparkpool.sources.files.content import read_head
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.formats.conversions import rows_of_columns
from sparkpool.sources.files.formats.records import Parsed, Records, TextLayout
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.files.schema import paths_in
from sparkpool.sources.read_options import BATCH_ROWS, MAX_COLUMNS, BadFile, ReadOptions

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_INDENTED = re.compile(rb'\s*\{([^\r\n]*[,:{\[])?[ \t]*[\r\n]\s*"|\s*\{\s*"[^"]*"\s*:\s*\[\s*[\r\n]')
_EXACT = 2**53  # doubles hold every integer below this
_INFERRED_ROWS = 700  # pyarrow makes a column for every key, so keys that are data take quadratic memory


@dataclass(frozen=True)
class JsonLayout(TextLayout):
    by_line: bool = True

    @classmethod
    def of(cls, file: CorpusFile, options: ReadOptions, wanted: Sequence[str]) -> "JsonLayout":
        whole = cls(0, replace(options, conversion="json"))
        if options.rows_at:
            return whole
        head, offset = read_head(file, options)
        if opening := re.match(rb"\s*\[(?=\s*([\[\]{]|$))", head):  # else each line may be an array
            return cls(offset + opening.end(), options, by_line=False, closing=b"]")
        layout = cls(offset, options, by_line=not _INDENTED.match(head))
        if re.match(rb'\s*\{\s*"[^"]*"\s*:\s*[\[{]', head) and not re.search(r"\.(jsonl|ndjson)", file.name):
            first, *more = islice(filter(len, layout.records(file, offset, None)), 2)
            if len(first) == 1 and not more:  # a lone object may be a row, or all the columns
                for table in layout.parse_each(first, np.flatnonzero(first.are_sound()))[0]:
                    is_flat = all(name in table or "." not in name for name in wanted)
                    return whole if is_flat and rows_of_columns(table) is not None else layout
        return layout

    def scan(self, data: np.ndarray, final: bool, split: bool) -> Records:
        found = np.empty((BATCH_ROWS, 3), np.int64)
        count, end = scanners.scan_json(data, final, self.by_line, found)
        if not self.by_line and scanners.UNFINISHED in found[:count, 2]:
            raise BadFile("Its JSON is cut off, or its quotes or brackets do not pair up. Save it again.")
        return Records(data[:end], found[:count, :2], found[:count, 2])

    def explain(self, flaw: int, raw: np.ndarray) -> str:
        if flaw == scanners.TOO_DEEP:
            return f"It is nested deeper than the limit of {scanners.MAX_DEPTH} levels."
        if flaw == scanners.UNFINISHED:
            return "Its JSON is cut off, or goes on in the next line. Save one object a line, or an array."
        return 'It is not one whole JSON object, such as {"text": "..."}.'

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        if (parsed := _parse_batch(records, chosen, schema)) and plain_type(parsed[1]) == pa.struct(schema):
            return {name: parsed[0][name].combine_chunks() for name in schema.names}, {}
        rows, reasons = self.parse_each(records, chosen)
        return {name: [row.get(name) for row in rows] for name in schema.names}, reasons

    def parse_each(self, records: Records, chosen: np.ndarray) -> tuple[list[dict[str, Any]], dict[int, str]]:
        rows, reasons, names = [], {}, self.options.columns or ()
        for record in chosen.tolist():
            text = str(records.raw(record).data, "utf-8")
            try:
                row = json.loads(text)
                if _SURROGATE_ESCAPE.search(text):
                    json.dumps(row, ensure_ascii=False).encode()
                if isinstance(row, list) and len(row) != len(names):
                    reasons[record] = f"It is an array of {len(row):,} values. Name each with --columns."
                else:
                    rows.append(dict(zip(names, row, strict=True)) if isinstance(row, list) else row)
            except UnicodeError:
                reasons[record] = "It has half of a character: a \\u escape that lacks its pair."
            except ValueError as error:
                reasons[record] = f"It is not valid JSON: {error}."
        return rows, reasons


class KeyFinder:
    """The keys of all the records that it is shown, each with a type that holds all its values."""

    def __init__(self, layout: JsonLayout, wanted: Sequence[str]) -> None:
        self._layout, self._dotted = layout, [loose_name(name) for name in wanted if "." in name]
        self.schema = pa.schema([])

    def see(self, records: Records) -> Records:
        chosen = np.flatnonzero(records.are_sound())
        for part in np.split(chosen, [] if self.schema else [_INFERRED_ROWS]):
            if parsed := _parse_batch(records, part, pa.schema(plain_type(pa.struct(self.schema))), "error"):
                self._add([parsed[1]])
                continue
            for few in np.split(part, range(_INFERRED_ROWS, len(part), _INFERRED_ROWS)):
                parsed = _parse_batch(records, few, None, "infer")
                self._add([parsed[1]] if parsed else map(_type_of, self._layout.parse_each(records, few)[0]))
        return records

    def _add(self, kinds: Iterable[pa.DataType]) -> None:
        fields = (field for kind in dict.fromkeys(kinds) for field in self._without_strays(kind, ""))
        self.schema = pa.schema(common_fields([*self.schema, *fields]))
        if len(paths_in(self.schema)) > MAX_COLUMNS:
            raise BadFile(f"It has more than {MAX_COLUMNS:,} different keys. Give all rows the same ones.")

    def _without_strays(self, kind: pa.DataType, above: str) -> pa.DataType:
        """A value where a dotted name needs an object would make its column strings, and hide the fields."""
        if not any(name.startswith(above) for name in self._dotted):
            return kind
        if types.is_list(kind):
            return pa.list_(self._without_strays(kind.value_type, above))
        if not types.is_struct(kind):
            return pa.null()
        flat = {name.rpartition(".")[0] for name in kind.names}
        inner = (self._without_strays(f.type, f"{above}{loose_name(f.name)}.") for f in kind)
        return pa.struct([f if f.name in flat else (f.name, own) for f, own in zip(kind, inner, strict=True)])


def fault_of_keys(schema: pa.Schema, wanted: Sequence[str]) -> BadFile | None:
    if not schema:
        return BadFile(
            "None of its rows is a JSON object. If they are arrays, name each of their values with "
            "--columns. Else check --format and --encoding."
        )
    keys = [".".join(path) for path in paths_in(schema)]
    for name in wanted:  # the rows with the other spelling would come out as nulls
        if len(same := [key for key in keys if loose_name(key) == loose_name(name)]) > 1:
            flat = " (one nested, one not)" * (same[0] == same[1])
            return BadFile(f"It has both {same[0]!r} and {same[1]!r}{flat}. Use one key in all rows.")
    return None


def _parse_batch(
    records: Records, chosen: np.ndarray, schema: pa.Schema | None, other_keys: str = "ignore"
) -> tuple[pa.Table, pa.DataType] | None:
    """The rows and their type, or None if pyarrow cannot do it exactly."""
    if not len(chosen):
        return None
    objects = strings(records.data, records.spans.ravel()).take(integers(2 * chosen))
    text = objects.buffers()[2][: int(np.diff(records.spans[chosen]).sum())]
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior=other_keys),
        )
        table.validate(full=True)
        kind = pa.struct(list(zip(table.schema.names, map(_type_in, table.columns), strict=True)))
    except (pa.ArrowNotImplementedError, ValueError):
        return None
    return (table, kind) if table.num_rows == len(chosen) else None


def _type_in(column: pa.ChunkedArray) -> pa.DataType:
    """As `_type_of` has it. pyarrow takes some strings for dates, and rounds integers among fractions."""
    kind = column.type
    if types.is_struct(kind):
        return pa.struct(list(zip(kind.names, map(_type_in, column.flatten()), strict=True)))
    if types.is_list(kind):
        return pa.list_(_type_in(pc.list_flatten(column)))
    ends = pc.min_max(column).as_py().values() if kind in (pa.int64(), pa.float64()) else ()
    if any(abs(end or 0) >= _EXACT for end in ends):
        if kind == pa.float64():
            raise ValueError
        return WIDE_INTEGER
    return kind if kind in SCALARS.values() else TEXT


def _type_of(value: Any) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct([(key, _type_of(item)) for key, item in value.items()])
    if isinstance(value, list):
        return pa.list_(reduce(common_type, dict.fromkeys(map(_type_of, value)), pa.null()))
    if isinstance(value, int) and abs(value) >= _EXACT:  # most likely an id, whose digits all count
        return WIDE_INTEGER if -(2**63) <= value < 2**63 else TEXT
    return SCALARS[type(value)]

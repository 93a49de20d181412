"""Reads JSON Lines and JSON arrays, and infers their schema.

pyarrow parses a whole batch at a time. If it rejects a batch, because of one bad row or a column of mixed
types, the json module parses that batch row by row.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
# An object that goes on past its first line, as pretty-printers write it.
_INDENTED = re.compile(rb'\s*\{([^\r\n]*[,:{\[])?[ \t]*[\r\n]\s*"|\s*\{\s*"[^"]*"\s*:\s*\[\s*[\r\n]')
_EXACT_IN_DOUBLE = 2**53  # a double holds every integer below this exactly
# pyarrow makes a column for every key, so rows that each have new keys need memory quadratic in their number.
_INFERENCE_ROWS = 700


@dataclass(frozen=True)
class JsonLayout(TextLayout):
    by_line: bool = True  # whether each line is one record

    @classmethod
    def detect(cls, file: CorpusFile, options: ReadOptions, wanted: Sequence[str]) -> "JsonLayout":
        """Tell an array of rows, a sequence of rows and a single object of columns apart."""
        converted = cls(0, replace(options, conversion="json"))
        if options.rows_at:
            return converted
        head, offset = read_head(file, options)
        # An array of rows holds objects or arrays. One that starts with a plain value is itself a row.
        if opening := re.match(rb"\s*\[(?=\s*([\[\]{]|$))", head):
            return cls(offset + opening.end(), options, by_line=False, closing=b"]")
        layout = cls(offset, options, by_line=not _INDENTED.match(head))
        first_value_is_nested = re.match(rb'\s*\{\s*"[^"]*"\s*:\s*[\[{]', head)
        if first_value_is_nested and not re.search(r"\.(jsonl|ndjson)", file.name):
            first, *more = islice(filter(len, layout.records(file, offset, None)), 2)
            if len(first) == 1 and not more:  # a single object is either one row or a table by columns
                for table in layout.parse_each(first, np.flatnonzero(first.validate()))[0]:
                    is_flat = all(name in table or "." not in name for name in wanted)
                    return converted if is_flat and rows_of_columns(table) is not None else layout
        return layout

    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        found = np.empty((BATCH_ROWS, 3), np.int64)
        count, end = scanners.scan_json(data, final, self.by_line, found)
        if not self.by_line and scanners.UNFINISHED in found[:count, 2]:
            raise BadFile("Its JSON is cut off, or its quotes or brackets do not pair up. Save it again.")
        return Records(data[:end], found[:count, :2], found[:count, 2])

    def explain(self, status: int, raw: np.ndarray) -> str:
        if status == scanners.TOO_DEEP:
            return f"It is nested deeper than the limit of {scanners.MAX_DEPTH} levels."
        if status == scanners.UNFINISHED and int(raw[0]) in b"{[":
            return "Its JSON is cut off, or goes on in the next line. Save one object a line, or an array."
        return 'It is not one whole JSON object, such as {"text": "..."}.'

    def values_in(self, raw: np.ndarray) -> dict[str, str | None]:
        with suppress(ValueError, AttributeError, RecursionError):  # It is no JSON object.
            row = json.loads(str(raw.data, "utf-8", "surrogateescape"), parse_int=str, parse_float=str)
            return {name: value for name, value in row.items() if isinstance(value, str | None)}
        return {}

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        if (parsed := _parse_with_arrow(records, chosen, schema)) and plain_type(parsed[1]) == pa.struct(
            schema
        ):
            return {name: parsed[0][name].combine_chunks() for name in schema.names}, {}
        rows, reasons = self.parse_each(records, chosen)
        return {name: [row.get(name) for row in rows] for name in schema.names}, reasons

    def parse_each(self, records: Records, chosen: np.ndarray) -> tuple[list[dict[str, Any]], dict[int, str]]:
        """The slow path. Returns the rows that are valid JSON, and the reason for each that is not."""
        rows, reasons, names = [], {}, self.options.columns or ()
        for record in chosen.tolist():
            text = str(records.raw(record).data, "utf-8")
            try:
                row = json.loads(text)
                if _SURROGATE_ESCAPE.search(text):
                    json.dumps(row, ensure_ascii=False).encode()  # raises on a lone surrogate
                if isinstance(row, list) and len(row) != len(names):
                    reasons[record] = f"It is an array of {len(row):,} values. Name each with --columns."
                else:
                    rows.append(dict(zip(names, row, strict=True)) if isinstance(row, list) else row)
            except UnicodeError:
                reasons[record] = "It has half of a character: a \\u escape that lacks its pair."
            except ValueError as error:
                reasons[record] = f"It is not valid JSON: {error}."
        return rows, reasons


class SchemaInference:
    """Collects the keys of all the records that it observes, each with a type that holds all its values."""

    def __init__(self, layout: JsonLayout, wanted: Sequence[str]) -> None:
        self._layout, self._dotted = layout, [loose_name(name) for name in wanted if "." in name]
        self.schema = pa.schema([])

    def observe(self, records: Records) -> Records:
        """Widen the schema to hold `records`, and pass them on.

        Most batches fit the schema so far, which one parse confirms. Others are inferred in small parts.
        """
        chosen = np.flatnonzero(records.validate())
        for part in np.split(chosen, [] if self.schema else [_INFERENCE_ROWS]):
            so_far = pa.schema(plain_type(pa.struct(self.schema)))
            if parsed := _parse_with_arrow(records, part, so_far, "error"):
                self._add([parsed[1]])
                continue
            for few in np.split(part, range(_INFERENCE_ROWS, len(part), _INFERENCE_ROWS)):
                parsed = _parse_with_arrow(records, few, None, "infer")
                if parsed:
                    self._add([parsed[1]])
                else:
                    self._add(map(_value_type, self._layout.parse_each(records, few)[0]))
        return records

    def _add(self, kinds: Iterable[pa.DataType]) -> None:
        fields = (field for kind in dict.fromkeys(kinds) for field in self._ignore_scalar_parents(kind, ""))
        self.schema = pa.schema(common_fields([*self.schema, *fields]))
        if len(paths_in(self.schema)) > MAX_COLUMNS:
            raise BadFile(f"It has more than {MAX_COLUMNS:,} different keys. Give all rows the same ones.")

    def _ignore_scalar_parents(self, kind: pa.DataType, prefix: str) -> pa.DataType:
        """Give the null type to a plain value that stands where a wanted dotted name needs an object.

        With `--text post.body`, one row of `"post": "deleted"` would otherwise turn `post` into a column of
        strings, which has no `body`. This way only that row is bad. `prefix` is the path to `kind`.
        """
        if not any(name.startswith(prefix) for name in self._dotted):
            return kind
        if types.is_list(kind):
            return pa.list_(self._ignore_scalar_parents(kind.value_type, prefix))
        if not types.is_struct(kind):
            return pa.null()
        # Beside a key that is spelt "post.body", the key "post" is no parent, and may hold anything.
        not_parents = {name.rpartition(".")[0] for name in kind.names}
        fields = []
        for field in kind:
            inner = self._ignore_scalar_parents(field.type, f"{prefix}{loose_name(field.name)}.")
            fields.append(field if field.name in not_parents else field.with_type(inner))
        return pa.struct(fields)


def check_keys(schema: pa.Schema, wanted: Sequence[str]) -> BadFile | None:
    """Return what is wrong if a file has no keys, or spells a wanted key in two ways."""
    if not schema:
        return BadFile(
            "None of its rows is a JSON object. If they are arrays, name each of their values with "
            "--columns. Else check --format and --encoding."
        )
    keys = [".".join(path) for path in paths_in(schema)]
    for name in wanted:  # the rows with the other spelling would come out as nulls
        if len(same := [key for key in keys if loose_name(key) == loose_name(name)]) > 1:
            detail = " (one nested, one not)" if same[0] == same[1] else ""
            return BadFile(f"It has both {same[0]!r} and {same[1]!r}{detail}. Use one key in all rows.")
    return None


def _parse_with_arrow(
    records: Records, chosen: np.ndarray, schema: pa.Schema | None, other_keys: str = "ignore"
) -> tuple[pa.Table, pa.DataType] | None:
    """The fast path. Returns the rows and their struct type, or None if pyarrow cannot parse them exactly."""
    if not len(chosen):
        return None
    # Taken as offsets, the spans give records and the gaps between them in turn. `take` joins the records.
    objects = strings(records.data, records.spans.ravel()).take(integers(2 * chosen))
    text = objects.buffers()[2][: int(np.diff(records.spans[chosen]).sum())]
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior=other_keys),
        )
        table.validate(full=True)
        kind = pa.struct(list(zip(table.schema.names, map(_column_type, table.columns), strict=True)))
    except (pa.ArrowNotImplementedError, ValueError):
        return None
    return (table, kind) if table.num_rows == len(chosen) else None


def _column_type(column: pa.ChunkedArray) -> pa.DataType:
    """The type that `_value_type` would give to the values of a column that pyarrow has parsed.

    Unlike that function, pyarrow takes some strings for dates, and rounds large integers among fractions.
    """
    kind = column.type
    if types.is_struct(kind):
        return pa.struct(list(zip(kind.names, map(_column_type, column.flatten()), strict=True)))
    if types.is_list(kind):
        return pa.list_(_column_type(pc.list_flatten(column)))
    extremes = pc.min_max(column).as_py().values() if kind in (pa.int64(), pa.float64()) else ()
    if any(abs(value or 0) >= _EXACT_IN_DOUBLE for value in extremes):
        if kind == pa.float64():
            raise ValueError("An integer may have been rounded.")
        return WIDE_INTEGER
    return kind if kind in SCALARS.values() else TEXT


def _value_type(value: Any) -> pa.DataType:
    if isinstance(value, dict):
        return pa.struct([(key, _value_type(item)) for key, item in value.items()])
    if isinstance(value, list):
        return pa.list_(reduce(common_type, dict.fromkeys(map(_value_type, value)), pa.null()))
    if isinstance(value, int) and abs(value) >= _EXACT_IN_DOUBLE:  # probably an id, which must not be rounded
        return WIDE_INTEGER if -(2**63) <= value < 2**63 else TEXT
    return SCALARS[type(value)]

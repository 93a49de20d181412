"""Reads one split inside a task, and casts each file's columns to the corpus's schema."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers, repeated
from sparkpool.columns import TRACE, loose_name
from sparkpool.sources.files.casting import cast_column
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.content import check_unchanged
from sparkpool.sources.files.layout import ParsedRows
from sparkpool.sources.files.splits import FileColumns, FileSpan, Split
from sparkpool.sources.read_options import (
    BATCH_BYTES,
    CONTENT_BYTES,
    ENCODING_ADVICE,
    VALUE_LETTERS,
    BadFile,
    BadRow,
    ReadOptions,
)
from sparkpool.sources.source import Tally
from sparkpool.sources.value_keys import as_keys

Rows = Iterator[pa.RecordBatch | BadRow]
Types = dict[str, pa.DataType]


@dataclass(frozen=True)
class SplitReader:
    schema: pa.Schema  # the columns of all the files, and then the nested fields that the user named
    options: ReadOptions

    def read(self, split: Split, columns: Sequence[str], tally: Tally | None = None) -> Rows:
        """Yield batches of `columns`, source_file and source_row, and count blank rows in `tally`.

        A bad row or file is yielded too if there is a quarantine, and raises otherwise.
        """
        types = {name: self.schema.field(name).type for name in columns}
        items = (item for span in split.file_spans for item in self._read_span(span, types, tally or Tally()))
        for item in chain(split.bad_files, items):
            if not isinstance(item, BadRow):
                yield from _limit_size(item)
            elif self.options.quarantines:
                yield item
            else:
                raise item.as_error()

    def _read_span(self, file_span: FileSpan, types: Types, tally: Tally) -> Rows:
        source, span = file_span.source, file_span.span
        taken = source.file.rows_taken  # an earlier run has read the rows up to this number
        file_types = _types_in_file(source, types)
        stored = pa.schema([field for field in file_types.items() if field[0] not in source.constants])
        try:
            for rows in source.layout.read(source.file, span, stored):
                tally.blank_rows += sum(above > taken or not taken for above in rows.blank)
                for bad in (bad for bad in rows.bad if (bad.row or 0) > taken):
                    yield _with_values(bad, bad.values | source.constants, types)
                first_new = int(rows.numbers.searchsorted(taken, "right"))
                if first_new < len(rows.numbers):
                    columns = {name: column[first_new:] for name, column in rows.columns.items()}
                    new_rows = ParsedRows(columns, rows.numbers[first_new:])
                    yield from self._cast(source, new_rows, types, file_types)
        except BadFile as fault:
            check_unchanged(source.file)  # a file that is still being written only looks damaged
            if 0 in span.shards or not self.options.quarantines:  # all shards see the damage; one reports it
                yield BadRow(source.file.name, None, str(fault))
        check_unchanged(source.file)

    def _cast(self, source: FileColumns, rows: ParsedRows, types: Types, file_types: Types) -> Rows:
        """Yield a BadRow for each row with a value that does not fit, and then a batch of the other rows."""
        file, count, encoding = source.file.name, len(rows.numbers), self.options.encoding
        columns = rows.columns | {
            name: _constant(value, types.get(name, TEXT), count) for name, value in source.constants.items()
        }
        arrays, bad, unread = [], dict[int, BadRow](), set[tuple[int, str]]()
        for name, kind in types.items():
            if name not in source.paths:
                arrays.append(pa.nulls(count, kind))
                continue
            root, *fields = source.paths[name]
            column, rejected = columns[root], dict[int, Any]()
            if fields:
                parent = cast_column(column, file_types[root], encoding, rejected)
                column = _nested_field(parent, fields, encoding, rejected)
            arrays.append(cast_column(column, kind, encoding, rejected))
            for index, value in rejected.items():
                bad[index] = _rejected_row(file, int(rows.numbers[index]), name, kind, value)
                unread.add((index, name))
        arrays += [repeated(file, count), integers(rows.numbers)]
        batch = pa.RecordBatch.from_arrays(arrays, [*types, *TRACE])
        flat = [name for name, kind in types.items() if bad and not _is_composite(kind)]
        texts = {
            name: as_keys(batch[name].take(integers(np.array(sorted(bad))))).to_pylist() for name in flat
        }
        for position, index in enumerate(sorted(bad)):
            values = {name: texts[name][position] for name in flat if (index, name) not in unread}
            yield _with_values(bad[index], values, types)
        if len(bad) < count:
            yield batch.take(integers(np.delete(np.arange(count), list(bad)))) if bad else batch


def _constant(value: str | None, kind: pa.DataType, count: int) -> pa.Array:
    """A column from a folder's name. Its value is cast once, unless that fails and so makes each row bad."""
    if kind != TEXT and (cast := cast_column([value], kind, "utf-8", {})[0]).is_valid:
        return pa.repeat(cast, count)
    return repeated(value, count)


def _types_in_file(source: FileColumns, types: Types) -> Types:
    """The file's top-level columns that are needed for `types`, each with the type to read it in."""
    roots = {source.paths[name][0]: kind for name, kind in types.items() if name in source.paths}
    return roots | {root: plain_type(kind) for root, kind in source.parents.items() if root in roots}


def _is_composite(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)


def _with_values(bad: BadRow, values: dict[str, str | None], types: Types) -> BadRow:
    """Only the columns that the job reads are kept, and only where their values are short and valid text."""
    wanted = set(map(loose_name, types))
    kept = {
        name: value
        for name, value in values.items()
        if loose_name(name) in wanted and (not value or (len(value) <= VALUE_LETTERS and value.isprintable()))
    }
    return replace(bad, values=kept)


def _rejected_row(file: str, row: int, name: str, kind: pa.DataType, value: Any) -> BadRow:
    reason = f"It does not fit the column {name!r}, which holds {str(kind)[:200]} in other rows."
    if kind == TEXT and isinstance(value, bytes):
        reason = f"Its {name!r} is not valid text. {ENCODING_ADVICE}"
    return BadRow(file, row, reason, repr(value)[:CONTENT_BYTES])


def _nested_field(column: pa.Array, path: Sequence[str], encoding: str, rejected: dict[int, Any]) -> pa.Array:
    """Follow `path` into a column. The items of a list, such as a chat's turns, become lines of one text."""
    if not path:
        return column
    if pa.types.is_struct(column.type):
        field = column.flatten()[column.type.get_field_index(path[0])]
        return _nested_field(field, path[1:], encoding, rejected)
    rejected_items: dict[int, Any] = {}
    items = _nested_field(column.flatten(), path, encoding, rejected_items)
    lines = cast_column(items, TEXT, encoding, rejected_items).fill_null("")
    row_ends = np.cumsum(column.value_lengths().fill_null(0).to_numpy())
    rejected |= {int(row_ends.searchsorted(item, "right")): value for item, value in rejected_items.items()}
    return pc.binary_join(pa.ListArray.from_arrays(np.append(0, row_ends), lines), "\n")


def _limit_size(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Halve a batch until each part fits BATCH_BYTES. A huge text ends up in a batch of its own."""
    if batch.num_rows == 1 or batch.nbytes <= BATCH_BYTES:
        yield batch
    else:
        yield from _limit_size(batch.slice(0, batch.num_rows // 2))
        yield from _limit_size(batch.slice(batch.num_rows // 2))

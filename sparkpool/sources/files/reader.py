"""Reads one split, inside a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers, repeated
from sparkpool.columns import TRACE
from sparkpool.sources.files.casting import cast_column
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.content import check_unchanged
from sparkpool.sources.files.layout import ParsedRows
from sparkpool.sources.files.splits import FileColumns, FileSpan, Split
from sparkpool.sources.read_options import (
    BATCH_BYTES,
    CONTENT_BYTES,
    ENCODING_ADVICE,
    BadFile,
    BadRow,
    ReadOptions,
)
from sparkpool.sources.source import Tally

Rows = Iterator[pa.RecordBatch | BadRow]
Kinds = dict[str, pa.DataType]


@dataclass(frozen=True)
class SplitReader:
    schema: pa.Schema
    options: ReadOptions

    def read(self, split: Split, columns: Sequence[str], tally: Tally | None = None) -> Rows:
        """Batches of `columns`, then source_file and source_row; in quarantine, the bad rows too.
        `tally` gets the number of blank rows."""
        kinds = {name: self.schema.field(name).type for name in columns}
        spans = (item for span in split.file_spans for item in self._read_span(span, kinds, tally or Tally()))
        for item in chain(split.bad_files, spans):
            if not isinstance(item, BadRow):
                yield from _bounded(item)
            elif self.options.quarantines:
                yield item
            else:
                raise item.as_error()

    def _read_span(self, file_span: FileSpan, kinds: Kinds, tally: Tally) -> Rows:
        source, span, taken = file_span.source, file_span.span, file_span.source.file.rows_taken
        roots = ((source.paths[name][0], kind) for name, kind in kinds.items() if name in source.paths)
        wish = {root: plain_type(source.parents[root]) if root in source.parents else k for root, k in roots}
        stored = pa.schema([field for field in wish.items() if field[0] not in source.constants])
        try:
            for rows in source.layout.read(source.file, span, stored):
                tally.blank_rows += sum(above > taken or not taken for above in rows.blank)
                yield from (bad for bad in rows.bad if (bad.row or 0) > taken)
                if (first := int(rows.numbers.searchsorted(taken, "right"))) < len(rows.numbers):
                    columns = {name: column[first:] for name, column in rows.columns.items()}
                    yield from self._batch(source, ParsedRows(columns, rows.numbers[first:]), kinds, wish)
        except BadFile as fault:
            check_unchanged(source.file)  # else it is not damaged, but still being written
            if span.own.start == 0 or not self.options.quarantines:  # every share meets the same damage
                yield BadRow(source.file.name, None, str(fault))
        check_unchanged(source.file)

    def _batch(self, source: FileColumns, rows: ParsedRows, kinds: Kinds, wish: Kinds) -> Rows:
        file, count, encoding = source.file.name, len(rows.numbers), self.options.encoding
        own = rows.columns | {name: repeated(value, count) for name, value in source.constants.items()}
        arrays, bad = [], dict[int, BadRow]()
        for name, kind in kinds.items():
            root, *below = source.paths.get(name, (None,))
            column, unfit = own[root] if root is not None else pa.nulls(count), dict[int, Any]()
            if root is not None and below:
                column = _field_at(cast_column(column, wish[root], encoding, unfit), below, encoding, unfit)
            arrays.append(cast_column(column, kind, encoding, unfit))
            bad |= {at: _misfit(file, int(rows.numbers[at]), name, kind, unfit[at]) for at in unfit}
        arrays += [repeated(file, count), integers(rows.numbers)]
        batch = pa.RecordBatch.from_arrays(arrays, [*kinds, *TRACE])
        yield from (bad[place] for place in sorted(bad))
        if len(bad) < count:
            yield batch.take(integers(np.delete(np.arange(count), list(bad)))) if bad else batch


def _misfit(file: str, row: int, name: str, kind: pa.DataType, value: Any) -> BadRow:
    reason = f"It does not fit the column {name!r}, which holds {str(kind)[:200]} in other rows."
    if kind == TEXT and isinstance(value, bytes):
        reason = f"Its {name!r} is not valid text. {ENCODING_ADVICE}"
    return BadRow(file, row, reason, repr(value)[:CONTENT_BYTES])


def _field_at(column: pa.Array, path: Sequence[str], encoding: str, unfit: dict[int, Any]) -> pa.Array:
    """The values below a list, such as the turns of a chat, become the lines of one text."""
    if not path:
        return column
    if pa.types.is_struct(column.type):
        return _field_at(column.flatten()[column.type.get_field_index(path[0])], path[1:], encoding, unfit)
    inner: dict[int, Any] = {}
    turns = cast_column(_field_at(column.flatten(), path, encoding, inner), TEXT, encoding, inner)
    ends = np.cumsum(column.value_lengths().fill_null(0).to_numpy())
    unfit |= {int(ends.searchsorted(place, "right")): value for place, value in inner.items()}
    return pc.binary_join(pa.ListArray.from_arrays(np.append(0, ends), turns.fill_null("")), "\n")


def _bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Halve until small enough, which leaves a huge text in a batch of its own."""
    if batch.num_rows == 1 or batch.nbytes <= BATCH_BYTES:
        yield batch
    else:
        yield from _bounded(batch.slice(0, batch.num_rows // 2))
        yield from _bounded(batch.slice(batch.num_rows // 2))

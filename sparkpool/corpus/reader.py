"""Reads one split, inside a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers, repeated
from sparkpool.columns import TRACE
from sparkpool.corpus.layout import ParsedRows
from sparkpool.corpus.read_options import BATCH_BYTES, BadFile, BadRow, Unreachable
from sparkpool.corpus.splits import FileColumns, FileSpan, Split
from sparkpool.errors import SparkpoolError


@dataclass(frozen=True)
class SplitReader:
    schema: pa.Schema
    paths: dict[str, tuple[str, ...]]  # from each dotted column to its column and the fields below that
    quarantines: bool

    def read(self, split: Split, columns: Sequence[str]) -> Iterator[pa.RecordBatch | BadRow]:
        """Batches of `columns`, then source_file and source_row; in quarantine, the bad rows too."""
        spans = (item for file_span in split.file_spans for item in self._read_span(file_span, columns))
        for item in chain(split.bad_files, spans):
            if not isinstance(item, BadRow):
                yield from _bounded(item)
            elif self.quarantines:
                yield item
            else:
                raise item.as_error()

    def _read_span(self, file_span: FileSpan, columns: Sequence[str]) -> Iterator[pa.RecordBatch | BadRow]:
        source, span = file_span.source, file_span.span
        taken = source.file.rows_taken
        roots = (self._path(source, name)[0] for name in columns)
        stored = {source.names[root]: self.schema.field(root).type for root in roots if root in source.names}
        try:
            for rows in source.layout.read(source.file, span, pa.schema(stored.items())):
                yield from (bad for bad in rows.bad if (bad.row or 0) > taken)
                if (first := int(rows.numbers.searchsorted(taken, "right"))) < len(rows.numbers):
                    yield self._batch(source, rows, columns).slice(first)
        except Unreachable as fault:  # planning could read it, so a retry may; quarantine would lose it
            raise SparkpoolError(f"Cannot read {source.file.name}. {fault}") from fault
        except BadFile as fault:
            if span.own.start == 0 or not self.quarantines:  # every share meets the same damage
                yield BadRow(source.file.name, None, str(fault))

    def _path(self, source: FileColumns, name: str) -> tuple[str, ...]:
        return (name,) if name in source.names else self.paths.get(name, (name,))

    def _batch(self, source: FileColumns, rows: ParsedRows, columns: Sequence[str]) -> pa.RecordBatch:
        arrays = [self._column(source, rows, name) for name in columns]
        arrays += [repeated(source.file.name, len(rows.numbers)), integers(rows.numbers)]
        return pa.RecordBatch.from_arrays(arrays, [*columns, *TRACE])

    def _column(self, source: FileColumns, rows: ParsedRows, name: str) -> pa.Array:
        root, *below = self._path(source, name)
        if root in source.names:
            column = rows.columns[source.names[root]]
        elif root in source.partitions:
            column = repeated(source.partitions[root], len(rows.numbers))
        else:
            column = pa.nulls(len(rows.numbers))
        try:
            column = _cast(column, self.schema.field(root).type)
            return _cast(pc.struct_field(column, below), self.schema.field(name).type) if below else column
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise SparkpoolError(
                f"Column {name!r} of {source.file.name} does not fit the type that it has in other files: "
                f"{error}. Save the files with the same types, or read them separately."
            ) from error


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    if pa.types.is_struct(column.type) and pa.types.is_struct(kind):  # files differ in fields and their order
        own = dict(zip(column.type.names, column.flatten(), strict=True))
        children = [_cast(own.get(field.name, pa.nulls(len(column))), field.type) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=column.is_null())
    return column.cast(kind)


def _bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Halve until small enough, which leaves a huge text in a batch of its own."""
    if batch.num_rows == 1 or batch.nbytes <= BATCH_BYTES:
        yield batch
    else:
        yield from _bounded(batch.slice(0, batch.num_rows // 2))
        yield from _bounded(batch.slice(batch.num_rows // 2))

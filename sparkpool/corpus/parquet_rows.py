"""Rows of Parquet files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.arrays import integers
from sparkpool.corpus.column_types import plain_type
from sparkpool.corpus.content import open_stored
from sparkpool.corpus.layout import ParsedRows, RecordRange, Segment
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.read_options import BATCH_BYTES, BATCH_ROWS, BadFile

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@contextmanager
def _open(file: CorpusFile) -> Iterator[pq.ParquetFile]:
    """Reads page by page, so that memory does not grow with a row group."""
    with open_stored(file) as stream:
        if file.codec and stream.read(4) != b"PAR1":  # pandas' own example is `df.parquet.gzip`
            raise BadFile("It is Parquet compressed once more as a whole. Decompress it first.")
        yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)


def _range_index(parquet: pq.ParquetFile) -> dict[str, range]:
    """pandas saves a named index of evenly spaced integers as a note, not as a column."""
    with suppress(KeyError, TypeError, ValueError):  # no such note
        (index,) = parquet.schema_arrow.pandas_metadata["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        is_current = len(values) == parquet.metadata.num_rows  # pyarrow keeps the note when it filters rows
        if is_current and index["name"] not in (None, *parquet.schema_arrow.names):
            return {str(index["name"]): values}
    return {}


def read_footer(file: CorpusFile) -> tuple["ParquetLayout", pa.Schema, list[Segment]]:
    with _open(file) as parquet:
        index = _range_index(parquet)
        fields = [field for field in parquet.schema_arrow if not _PANDAS_INDEX.fullmatch(field.name)]
        fields += [pa.field(name, pa.int64()) for name in index]
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        segments = [
            Segment(i, i + 1, group.num_rows, group.total_byte_size) for i, group in enumerate(groups)
        ]
    if len({field.name for field in fields}) < len(fields):
        raise BadFile("Two of its columns have the same name. Rename one of them.")
    return (
        ParquetLayout(index),
        pa.schema([(field.name, plain_type(field.type)) for field in fields]),
        segments,
    )


@dataclass(frozen=True)
class ParquetLayout:
    index: dict[str, range]  # a column that is not stored

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        first = span.rows_before + 1
        stored = [name for name in schema.names if name not in self.index]
        try:
            for number, batch in enumerate(_batches(file, span, stored)):
                own = span.own_rows(number, batch.num_rows)
                if len(own):
                    columns = {name: _rows_at(batch[name], own) for name in stored}
                    for name, values in self.index.items():
                        columns[name] = integers(values.start + values.step * (first - 1 + own))
                    yield ParsedRows(columns, first + own)
                first += batch.num_rows
        except BadFile as fault:
            raise fault.at_row(first) from fault


def _batches(file: CorpusFile, span: RecordRange, names: list[str]) -> Iterator[pa.RecordBatch]:
    with _open(file) as parquet:
        for index in range(parquet.num_row_groups)[span.start : span.stop]:
            group = parquet.metadata.row_group(index)
            rows = np.clip(BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1, BATCH_ROWS)
            for batch in parquet.iter_batches(int(rows), [index], names, use_threads=False):
                batch.validate(full=True)  # Parquet does not check that strings are UTF-8
                yield batch


def _rows_at(column: pa.Array, places: np.ndarray) -> pa.Array:
    if len(places) == len(column):
        return column
    return column.cast(plain_type(column.type)).take(integers(places))  # string views have no `take`

"""Rows of Parquet files, and of Arrow's own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkpool.arrays import integers
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.content import open_stored
from sparkpool.sources.files.layout import ParsedRows, RecordRange, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import BATCH_BYTES, BATCH_ROWS, BadFile

_FEW_BYTES = 100
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@contextmanager
def _open(file: CorpusFile) -> Iterator[Any]:
    with open_stored(file) as stream:
        if file.codec and stream.read(4) != b"PAR1":  # pandas' own example is `df.parquet.gzip`
            raise BadFile("It is compressed once more as a whole. Decompress it first.")
        yield stream


def _open_arrow(stream: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """A file, as Feather is, or a stream, as Hugging Face caches data sets."""
    is_file, _ = stream.read(6) == b"ARROW1", stream.seek(0)
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def _columns(schema: pa.Schema) -> list[tuple[str, pa.DataType]]:
    if len(set(schema.names)) < len(schema):
        raise BadFile("Two of its columns have the same name. Rename one of them.")
    return [(each.name, plain_type(each.type)) for each in schema if not _PANDAS_INDEX.fullmatch(each.name)]


def _range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas saves a named index of evenly spaced integers as a note, not as a column."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # no such note
        (index,) = schema.pandas_metadata["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        if len(values) == rows and index["name"] not in (None, *schema.names):  # a filter leaves it stale
            return {str(index["name"]): values}
    return {}


def _as_spark_reads(kind: pa.DataType, _: int) -> pa.DataType:
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(kind) and kind.unit == "s" else kind


def read_footer(file: CorpusFile) -> tuple["ParquetLayout", pa.Schema, list[Segment]]:
    with _open(file) as stream:
        parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="s")  # a unit that marks them
        index = _range_index(parquet.schema_arrow, parquet.metadata.num_rows)
        columns = _columns(parquet.schema_arrow)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        segments = [Segment(i, i + 1, each.num_rows, each.total_byte_size) for i, each in enumerate(groups)]
    int96 = {name: zoned for name, kind in columns if (zoned := plain_type(kind, _as_spark_reads)) != kind}
    schema = pa.schema((dict(columns) | int96 | dict.fromkeys(index, pa.int64())).items())
    return ParquetLayout(index, int96), schema, segments


def read_arrow_schema(file: CorpusFile) -> tuple["ArrowLayout", pa.Schema, list[Segment]]:
    with _open(file) as stream:
        schema = pa.schema(_columns(_open_arrow(stream)[0]))
    return ArrowLayout(), schema, [Segment(0, None, 0, file.stored.size)]


@dataclass(frozen=True)
class ParquetLayout:
    index: dict[str, range] = field(default_factory=dict)  # a column that is not stored
    int96: dict[str, pa.DataType] = field(default_factory=dict)  # pyarrow drops the zone of these

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        first, stored = span.rows_before + 1, [name for name in schema.names if name not in self.index]
        with _open(file) as stream:
            for number, batch in enumerate(self._batches(stream, span, stored)):
                if len(own := span.own_rows(number, batch.num_rows)):
                    batch.validate(full=True)  # neither format checks that strings are UTF-8
                    runs = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1) if span.shares > 1 else [own]
                    columns = {name: self._rows_at(name, batch[name], runs) for name in stored}
                    for name, values in self.index.items():
                        columns[name] = integers(values.start + values.step * (first - 1 + own))
                    yield ParsedRows(columns, first + own)
                first += batch.num_rows

    def _rows_at(self, name: str, column: pa.Array, runs: list[np.ndarray]) -> pa.Array:
        parts = [column[run[0] : run[-1] + 1] for run in runs]  # views have no `take`
        column = pa.concat_arrays(parts) if parts[1:] else parts[0]
        return column.cast(self.int96[name]) if name in self.int96 else column

    def _batches(self, stream: Any, span: RecordRange, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Reads page by page, so that memory does not grow with a row group."""
        paged = partial(pq.ParquetFile, stream, buffer_size=1 << 20, pre_buffer=False)
        parquet = paged(coerce_int96_timestamp_unit="us")
        kinds = dict(_columns(parquet.schema_arrow))
        coded = [name for name in names if kinds[name] in (TEXT, pa.binary())]
        is_tiny = 4 * stream.seek(0, 2) < _FEW_BYTES * parquet.metadata.num_rows
        for index in range(parquet.num_row_groups)[span.start : span.stop]:
            group = parquet.metadata.row_group(index)
            size = group.total_byte_size // max(group.num_rows, 1)
            # A dictionary stores a text once, however often it occurs, so few bytes for each row may swell.
            # A column's metadata would tell more, but pyarrow aborts where that is damaged.
            if coded and group.num_rows > 100 and (is_tiny or size < _FEW_BYTES):
                probe = paged(metadata=parquet.metadata, read_dictionary=coded)
                first = next(probe.iter_batches(1, [index], coded, use_threads=False), pa.table({}))
                texts = (column.dictionary for column in first.columns if pa.types.is_dictionary(column.type))
                size += sum(pc.max(pc.binary_length(each)).as_py() or 0 for each in texts) // 4
            rows = min(BATCH_BYTES // max(size, 1) + 1, BATCH_ROWS)
            yield from parquet.iter_batches(rows, [index], names, use_threads=False)


class ArrowLayout(ParquetLayout):
    def _batches(self, stream: Any, span: RecordRange, names: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in _open_arrow(stream)[1]:
            batch.validate()
            yield from (batch.select(names).slice(at, BATCH_ROWS) for at in range(0, len(batch), BATCH_ROWS))

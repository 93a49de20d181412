"""Reads Parquet files, and Arrow's own files and streams."""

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
from sparkpool.sources.class_names import hugging_face_class_names, with_class_names
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.content import open_stored
from sparkpool.sources.files.layout import ParsedRows, RecordRange, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import BATCH_BYTES, BATCH_ROWS, BadFile

_SMALL_ROW_BYTES = 100
_END_OF_STREAM = (b"\xff" * 4 + bytes(4), bytes(4))  # the second is from before Arrow 0.15
_UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@contextmanager
def _open(file: CorpusFile) -> Iterator[Any]:
    with open_stored(file) as stream:
        # A name such as `df.parquet.gz` usually means plain Parquet whose pages are compressed inside it.
        if file.codec and stream.read(4) != b"PAR1":
            raise BadFile("It is compressed once more as a whole. Decompress it first.")
        yield stream


def _open_arrow(stream: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Open either of Arrow's formats: a file, as Feather is, or a stream, as Hugging Face's caches are."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = pa.ipc.open_stream(stream)
    return reader.schema, _whole_stream(reader, stream)


def _whole_stream(reader: pa.RecordBatchReader, stream: Any) -> Iterator[pa.RecordBatch]:
    """pyarrow accepts a stream that is cut between two batches, and ignores whatever follows a stream."""
    end = stream.tell()
    for batch in reader:
        end = stream.tell()
        yield batch
    stream.seek(end)
    if stream.read(9) not in _END_OF_STREAM:
        raise BadFile(
            "It is cut off, or is several Arrow streams joined: its batches are not followed by the end "
            "marker alone. Copy it again, or have the program that writes it close its writer."
        )


def _column_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    if len(set(schema.names)) < len(schema):
        raise BadFile("Two of its columns have the same name. Rename one of them.")
    return {f.name: plain_type(f.type) for f in schema if not _UNNAMED_PANDAS_INDEX.fullmatch(f.name)}


def _range_index(schema: pa.Schema, row_count: int) -> dict[str, range]:
    """pandas saves a named RangeIndex in the file's metadata, not as a column. Return it, if there is one."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # the metadata describes no RangeIndex
        (index,) = schema.pandas_metadata["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        # The length differs if another tool filtered the rows and copied the metadata.
        if len(values) == row_count and index["name"] not in (None, *schema.names):
            return {str(index["name"]): values}
    return {}


def _int96_as_utc(kind: pa.DataType, _: int) -> pa.DataType:
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(kind) and kind.unit == "s" else kind


def survey_parquet(file: CorpusFile) -> tuple["ParquetLayout", pa.Schema, list[Segment]]:
    """Read the footer. Each row group is a segment."""
    with _open(file) as stream:
        # Spark's INT96 timestamps are in UTC, but pyarrow drops the zone. No other Parquet timestamp is in
        # seconds, so asking for that unit shows which columns need their zone back.
        parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="s")
        index = _range_index(parquet.schema_arrow, parquet.metadata.num_rows)
        types = _column_types(parquet.schema_arrow)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        segments = [Segment(i, i + 1, each.num_rows, each.total_byte_size) for i, each in enumerate(groups)]
    int96 = {name: utc for name, kind in types.items() if (utc := plain_type(kind, _int96_as_utc)) != kind}
    schema = pa.schema(types | int96 | dict.fromkeys(index, pa.int64()))
    names = hugging_face_class_names(parquet.schema_arrow)
    return ParquetLayout(index, int96), with_class_names(schema, names), segments


def survey_arrow(file: CorpusFile) -> tuple["ArrowLayout", pa.Schema, list[Segment]]:
    with _open(file) as stream:
        stored, _ = _open_arrow(stream)
    schema = with_class_names(pa.schema(_column_types(stored)), hugging_face_class_names(stored))
    return ArrowLayout(), schema, [Segment(0, None, 0, file.stored.size)]


@dataclass(frozen=True)
class ParquetLayout:
    index: dict[str, range] = field(default_factory=dict)  # a pandas RangeIndex, by its name
    int96: dict[str, pa.DataType] = field(default_factory=dict)  # the types of columns with INT96 timestamps

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        rows_before, stored = span.rows_before, [name for name in schema.names if name not in self.index]
        with _open(file) as stream:
            for batch_number, batch in enumerate(self._batches(stream, span, stored)):
                if len(own := span.own_rows(batch_number, batch.num_rows)):
                    batch.validate(full=True)  # neither format's reader checks that strings are UTF-8
                    runs = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)
                    columns = {name: self._take(name, batch[name], runs) for name in stored}
                    for name, values in self.index.items():
                        columns[name] = integers(values.start + values.step * (rows_before + own))
                    yield ParsedRows(columns, rows_before + own + 1)
                rows_before += batch.num_rows

    def _take(self, name: str, column: pa.Array, runs: list[np.ndarray]) -> pa.Array:
        """Select runs of consecutive rows. They are sliced, because Arrow's view types have no `take`."""
        parts = [column[run[0] : run[-1] + 1] for run in runs]
        column = pa.concat_arrays(parts) if len(parts) > 1 else parts[0]
        return column.cast(self.int96[name]) if name in self.int96 else column

    def _batches(self, stream: Any, span: RecordRange, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Read page by page, so that memory does not grow with the size of a row group."""
        open_parquet = partial(pq.ParquetFile, stream, buffer_size=1 << 20, pre_buffer=False)
        parquet = open_parquet(coerce_int96_timestamp_unit="us", page_checksum_verification=True)
        types = _column_types(parquet.schema_arrow)
        texts = [name for name in names if types[name] in (TEXT, pa.binary())]
        is_very_compressed = 4 * stream.seek(0, 2) < _SMALL_ROW_BYTES * parquet.metadata.num_rows
        for index in range(parquet.num_row_groups)[span.start : span.stop]:
            group = parquet.metadata.row_group(index)
            row_bytes = group.total_byte_size // max(group.num_rows, 1)
            # Dictionary encoding stores a repeated text once, so rows that look small may be huge when
            # decoded. The columns' metadata would tell, but pyarrow aborts the process if that is damaged.
            if texts and group.num_rows > 100 and (is_very_compressed or row_bytes < _SMALL_ROW_BYTES):
                probe = open_parquet(metadata=parquet.metadata, read_dictionary=texts)
                row_bytes += _longest_dictionary_entries(probe, index, texts) // 4
            batch_rows = min(BATCH_BYTES // max(row_bytes, 1) + 1, BATCH_ROWS)
            missing = group.num_rows
            for batch in parquet.iter_batches(batch_rows, [index], names, use_threads=False):
                missing -= batch.num_rows
                yield batch
            if missing:  # pyarrow skips a page whose damaged header gives it an unknown type
                raise BadFile("It is damaged: its pages do not hold the rows that its footer counts.")


def _longest_dictionary_entries(parquet: pq.ParquetFile, group: int, names: list[str]) -> int:
    """The bytes in each column's longest dictionary entry, summed. Reading one row loads the dictionaries."""
    first = next(parquet.iter_batches(1, [group], names, use_threads=False), pa.table({}))
    dictionaries = (column.dictionary for column in first.columns if pa.types.is_dictionary(column.type))
    return sum(pc.max(pc.binary_length(entries)).as_py() or 0 for entries in dictionaries)


class ArrowLayout(ParquetLayout):
    def _batches(self, stream: Any, span: RecordRange, names: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in _open_arrow(stream)[1]:
            batch.validate()
            yield from (batch.select(names).slice(at, BATCH_ROWS) for at in range(0, len(batch), BATCH_ROWS))

"""One Parquet file of an output."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.features.column import FEW_VALUES
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location

ROW_GROUP_BYTES = 16 << 20
MAX_FILE_BYTES = 1 << 30  # well below what an object store copies in one request


def attempt_name(task: int, suffix: str = ".parquet") -> str:
    """Two attempts at one task never write to one file, and only the one that the engine accepts is kept."""
    return f"part-{task:05d}-{uuid.uuid4().hex[:16]}{suffix}"


class PartFile:
    """Its `schema` holds n_tokens and n_known."""

    def __init__(self, folder: Location, name: str, schema: pa.Schema) -> None:
        self.entry = FileEntry(name=name, rows=0, tokens=0, known_tokens=0, empty_rows=0)
        # Dictionaries, statistics and compression gain nothing on exact floats, and triple the time.
        flat = [column.name for column in schema if not pa.types.is_nested(column.type)]
        few = [f"{column.name}.list.element" for column in schema if column.metadata == FEW_VALUES]
        (folder / name).parent.make_folder()
        self._stream = (folder / name).create()
        self._writer = pq.ParquetWriter(
            self._stream,
            schema,
            use_dictionary=flat + few,
            write_statistics=flat,
            compression=dict.fromkeys(flat, "snappy"),
            write_batch_size=1 << 18,  # counts floats, not rows; the default costs a third more time
        )

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)
        self.entry["rows"] += table.num_rows
        self.entry["tokens"] += pc.sum(table[N_TOKENS], min_count=0).as_py()
        self.entry["known_tokens"] += pc.sum(table[N_KNOWN], min_count=0).as_py()
        self.entry["empty_rows"] += (
            table.num_rows - pc.sum(table[N_KNOWN].cast(pa.bool_()), min_count=0).as_py()
        )

    @property
    def is_full(self) -> bool:
        return self._stream.tell() >= MAX_FILE_BYTES

    def close(self) -> None:
        if not self._stream.closed:
            with self._stream:
                self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def row_groups(
    batches: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int = ROW_GROUP_BYTES
) -> Iterator[list[pa.RecordBatch]]:
    """Large batches cut, and small ones gathered."""
    group, rows, size = [], 0, 0
    for batch in batches:
        while batch.num_rows:
            count = min(most_rows - rows, batch.num_rows)
            group.append(batch.slice(0, count))
            batch, rows, size = batch.slice(count), rows + count, size + group[-1].nbytes
            if rows == most_rows or size >= most_bytes:
                yield group
                group, rows, size = [], 0, 0
    if group:
        yield group

"""One Parquet file of an output."""

import uuid
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.features.column import FEW_VALUES
from sparkpool.features.counters import ColumnCounter
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors

ROW_GROUP_BYTES = 16 << 20
MAX_FILE_BYTES = 1 << 30  # well below what an object store copies in one request


def attempt_name(task: int, suffix: str = ".parquet") -> str:
    """A name that is unique to one attempt at a task, so that a retry never writes into the same file."""
    return f"part-{task:05d}-{uuid.uuid4().hex[:16]}{suffix}"


class PartFile:
    """An open Parquet file. `entry` is its record for the manifest, with the counts so far."""

    def __init__(
        self, folder: Location, name: str, schema: pa.Schema, counters: Sequence[ColumnCounter] = ()
    ) -> None:
        self.entry, self._counters = FileEntry(name=name, rows=0), counters
        self._add_counts({counter.name: 0 for counter in counters})
        # Dictionaries, statistics and compression gain nothing on exact floats, and triple the time.
        flat = [column.name for column in schema if not pa.types.is_nested(column.type)]
        rounded = [f"{column.name}.list.element" for column in schema if column.metadata == FEW_VALUES]
        (folder / name).parent.make_folder()
        self._stream = (folder / name).create()
        self._writer = pq.ParquetWriter(
            self._stream,
            schema,
            use_dictionary=flat + rounded,
            write_statistics=flat,
            compression=dict.fromkeys(flat, "snappy"),
            write_batch_size=1 << 18,  # counts floats, not rows; the default costs a third more time
        )

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)
        counts = {counter.name: counter.count(table) for counter in self._counters}
        self._add_counts({"rows": table.num_rows, **counts})

    def _add_counts(self, counts: dict[str, int]) -> None:
        entry: Any = self.entry  # A computation names its own counters, so they are not in the entry's type.
        entry.update({name: entry.get(name, 0) + count for name, count in counts.items()})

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


def write_empty_file(staging: Location, schema: pa.Schema, counters: Sequence[ColumnCounter]) -> FileEntry:
    """An output with no rows still needs a file, from which readers learn its columns."""
    with (
        storage_errors(f"write to {staging.parent}"),
        PartFile(staging, attempt_name(0), schema, counters) as empty,
    ):
        return empty.entry

"""One Parquet file of an output."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa

from sparkpool.destinations.parquet_writer import ParquetWriter
from sparkpool.features.counters import ColumnCounter
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors

ROW_GROUP_BYTES = 16 << 20
_FLUSH_BYTES = 4 << 20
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
        (folder / name).parent.make_folder()
        self._stream = (folder / name).create()
        self._flush_offset = 0  # The system has been asked to write the bytes before it.
        self._writer = ParquetWriter(self._stream, schema)

    def write(self, table: pa.Table) -> None:
        self._writer.write(table)
        if self._writer.size - self._flush_offset >= _FLUSH_BYTES:
            self._start_flush()
        counts = {counter.name: counter.count(table) for counter in self._counters}
        self._add_counts({"rows": table.num_rows, **counts})

    def _start_flush(self) -> None:
        """Have Linux write a local file's new bytes in the background, so that publishing waits less.

        POSIX_FADV_DONTNEED starts that write. It drops only pages that are already on the disk.
        """
        if isinstance(self._stream, pa.OSFile) and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self._stream.fileno(), self._flush_offset, 0, os.POSIX_FADV_DONTNEED)
            self._flush_offset = self._writer.size

    def _add_counts(self, counts: dict[str, int]) -> None:
        entry: Any = self.entry  # A computation names its own counters, so they are not in the entry's type.
        entry.update({name: entry.get(name, 0) + count for name, count in counts.items()})

    @property
    def is_full(self) -> bool:
        return self._writer.size >= MAX_FILE_BYTES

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

"""Writing one part of an output inside a task, and saying what was written."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.sources.corpus import BadRow, Split, SplitReader
from sparkpool.spark.computation import Plan
from sparkpool.spark.rows import read_split
from sparkpool.spark.runner import task_number
from sparkpool.spark.types import as_batch
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import total_counts
from sparkpool.store.partitions import check_count, folder_name

QUARANTINE = "_quarantine"
DRIVER_MARK = "_driver"  # a file that the driver puts into the staging folder, for tasks to look for
ROW_GROUP_BYTES = 16 << 20
_MOST_OPEN_FILES = 400


@dataclass(frozen=True)
class Written:
    """Entries for the manifest's list of files, each with its counts."""

    files: list[dict[str, Any]] = field(default_factory=list)

    def merge(self, other: "Written") -> "Written":
        return Written(self.files + other.files)

    @property
    def counts(self) -> dict[str, Any]:
        return total_counts(self.files)


def check_shared(folder: Location) -> None:
    if folder.is_local and not (folder / DRIVER_MARK).exists():
        raise SparkpoolError(
            f"An executor cannot see the driver's {folder.parent}. "
            "Choose an output that the driver and all executors share."
        )


def attempt_name(suffix: str) -> str:
    """Two attempts at one task never write to one file, and only the one that Spark accepts is kept."""
    return f"part-{task_number():05d}-{uuid.uuid4().hex[:16]}{suffix}"


class PartFile:
    """One Parquet file of `schema`, which holds n_tokens and n_known."""

    def __init__(self, folder: Location, name: str, schema: pa.Schema) -> None:
        self.entry: dict[str, Any] = {
            "name": name,
            "rows": 0,
            "tokens": 0,
            "known_tokens": 0,
            "empty_rows": 0,
        }
        # Dictionaries, statistics and compression gain nothing on floats, and triple the time to write them.
        flat = [column.name for column in schema if not pa.types.is_nested(column.type)]
        self._stream = (folder / name).create()
        self._writer = pq.ParquetWriter(
            self._stream,
            schema,
            use_dictionary=flat,
            write_statistics=flat,
            compression=dict.fromkeys(flat, "snappy"),
            write_batch_size=1 << 18,  # counts floats, not rows; the default costs a third more time
        )

    def write(self, table: pa.Table) -> None:
        import pyarrow.compute as pc

        self._writer.write_table(table)
        self.entry["rows"] += table.num_rows
        self.entry["tokens"] += pc.sum(table[N_TOKENS], min_count=0).as_py()
        self.entry["known_tokens"] += pc.sum(table[N_KNOWN], min_count=0).as_py()
        self.entry["empty_rows"] += (
            table.num_rows - pc.sum(table[N_KNOWN].cast(pa.bool_()), min_count=0).as_py()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stream:
            self._writer.close()


class PartFiles(ExitStack):
    """A task's one file or, with `plan.partition_by`, a file for each value that it meets."""

    def __init__(self, folder: Location, plan: Plan) -> None:
        super().__init__()
        self._folder, self._column = folder, plan.partition_by
        self._open: dict[str | None, PartFile] = {}
        self._met: set[str | None] = set()
        self.entries: list[dict[str, Any]] = []

    def write(self, table: pa.Table) -> None:
        if self._column is None:
            return self._file(None, table.schema).write(table)
        values = table[self._column].cast(pa.string()).combine_chunks().dictionary_encode("encode")
        self._met.update(names := values.dictionary.to_pylist())
        check_count(self._column, len(self._met))
        table, codes = table.drop_columns(self._column), values.indices.to_numpy()
        places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for value, own in zip(names, places, strict=True):
            self._file(value, table.schema).write(table.take(own) if len(names) > 1 else table)

    def _file(self, value: str | None, schema: pa.Schema) -> PartFile:
        if value not in self._open:
            if len(self._open) == _MOST_OPEN_FILES:
                self.close()
                self._open.clear()
            name, partition = attempt_name(".parquet"), {}
            if self._column is not None:
                name, partition = f"{folder_name(self._column, value)}/{name}", {"partition": value}
                (self._folder / name).parent.make_folder()
            self._open[value] = self.enter_context(PartFile(self._folder, name, schema))
            self._open[value].entry |= partition
            self.entries.append(self._open[value].entry)
        return self._open[value]


def write_part(plan: Plan, folder: Location, batches: Iterator[pa.RecordBatch]) -> Written:
    """`batches` hold `plan.columns`. Without rows, nothing is written."""
    check_shared(folder)
    schema, kept = plan.schema, len(plan.kept)
    with storage_errors(f"write to {folder.parent}"), PartFiles(folder, plan) as files:
        for group in row_groups(batches, max(1, ROW_GROUP_BYTES // plan.computation.row_bytes)):
            rows = [as_batch([*b.columns[:kept], *plan.computation(b.columns[kept:])], schema) for b in group]
            files.write(pa.Table.from_batches(rows))
    return Written(files.entries)


def write_split(plan: Plan, folder: Location, reader: SplitReader, split: Split) -> Written:
    """Read, compute and write in one go."""
    with Quarantine(folder) as quarantine:
        written = write_part(plan, folder, read_split(reader, plan.columns, split, quarantine.add))
    return written.merge(quarantine.written)


def quarantine_split(plan: Plan, folder: Location, reader: SplitReader, split: Split) -> Written:
    """Only the bad rows, for when the good ones go through the JVM."""
    with Quarantine(folder) as quarantine:
        for _ in read_split(reader, plan.columns, split, quarantine.add):
            pass
    return quarantine.written


def row_groups(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Large batches cut, and small ones gathered."""
    group, rows, size = [], 0, 0
    for batch in batches:
        while batch.num_rows:
            taken, batch = (
                batch.slice(0, most_rows - rows),
                batch.slice(min(most_rows - rows, batch.num_rows)),
            )
            group.append(taken)
            rows, size = rows + taken.num_rows, size + taken.nbytes
            if rows == most_rows or size >= ROW_GROUP_BYTES:
                yield group
                group, rows, size = [], 0, 0
    if group:
        yield group


class Quarantine(ExitStack):
    """Bad rows, as JSON Lines, which no reader of `**/*.parquet` picks up."""

    def __init__(self, folder: Location) -> None:
        super().__init__()
        self._folder, self._stream = folder, None
        name = f"{QUARANTINE}/{attempt_name('.jsonl')}"
        self._entry: dict[str, Any] = {"name": name, "quarantined_rows": 0, "quarantined_files": 0}

    def add(self, bad: BadRow) -> None:
        with storage_errors(f"write to {self._folder.parent}"):
            if self._stream is None:
                check_shared(self._folder)
                (self._folder / QUARANTINE).make_folder()
                self._stream = self.enter_context((self._folder / self._entry["name"]).create())
            self._stream.write(json.dumps(asdict(bad)).encode() + b"\n")
        self._entry["quarantined_files" if bad.row is None else "quarantined_rows"] += 1

    @property
    def written(self) -> Written:
        return Written([] if self._stream is None else [self._entry])

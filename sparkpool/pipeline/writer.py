"""Writing rows to files in a staging folder, from inside the tasks. `spark.jvm_writer` is the other way."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers, row_groups
from sparkpool.destinations.json_lines_file import JSON_LINES_SUFFIX, JsonLinesFile
from sparkpool.destinations.parquet_file import ROW_GROUP_BYTES, PartFile, attempt_name
from sparkpool.errors import SparkpoolError
from sparkpool.features.partition_names import check_count, folder_name
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.quarantine import Quarantine
from sparkpool.sources.files import BadRow
from sparkpool.sources.source import Source
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors

DRIVER_MARK = "_driver"  # The driver creates this file in the staging folder, and tasks look for it.
_MOST_OPEN_FILES = 400
# Input is sorted by partition in blocks of this size. It exceeds a split, so a task meets each value once.
_SORTED_BYTES = 96 << 20


@dataclass
class Written:
    """What one task, or all of them, wrote."""

    files: list[FileEntry] = field(default_factory=list)
    row_counts: Counter[str] = field(default_factory=Counter)  # of rows that computations dropped or added
    partitions: set[str | None] = field(default_factory=set)  # the values that the input had
    resumed_rows: int = 0

    @classmethod
    def total(cls, parts: Iterable["Written"]) -> "Written":
        total = cls()
        for part in parts:
            total.files += part.files
            total.row_counts += part.row_counts
            total.partitions |= part.partitions
            total.resumed_rows += part.resumed_rows
        return total


class Writer(Protocol):
    @property
    def name(self) -> str: ...

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> Written:
        """Apply the plan to every row once, and leave `source.tally` at what was read.

        Failed tasks may leave files in `staging` too. Only those in the result count.
        """


class ArrowWriter:
    name = "arrow"

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> Written:
        return Written.total(source.map(plan.columns, partial(write_rows, plan, staging), label))


def check_shared(staging: Location) -> None:
    if staging.on_disk and not (staging / DRIVER_MARK).exists():
        raise SparkpoolError(
            f"An executor cannot see the driver's {staging.parent}. "
            "Choose an output that the driver and all executors share."
        )


def write_rows(plan: Plan, staging: Location, task: int, rows: Iterator[pa.RecordBatch | BadRow]) -> Written:
    """One task: compute and write its rows. A task with no rows writes no file."""
    check_shared(staging)
    written, group_rows = Written(), max(1, ROW_GROUP_BYTES // plan.row_bytes)
    with (
        storage_errors(f"write to {staging.parent}"),
        Quarantine(staging, task, plan.redaction) as quarantine,
        _TaskFiles(staging, task, plan) as files,
    ):
        for value, batches in _by_partition(plan, quarantine.divert_bad_rows(rows)):
            # A task stores these values for resuming, and an erased one may be a person's name.
            if plan.partition_by is not None and not plan.erases_partition(value):
                written.partitions.add(value)
            for group in row_groups(batches, group_rows, ROW_GROUP_BYTES):
                table = pa.Table.from_batches(
                    plan.apply(each, written.row_counts) for each in _combined(group)
                )
                if table.num_rows:
                    files.write(value, table)
    written.files = files.entries + quarantine.entries
    return written


def _combined(group: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """One large batch is encoded faster than many small ones. A huge text is not worth copying for that."""
    table = pa.Table.from_batches(group)
    return group if table.nbytes > 2 * ROW_GROUP_BYTES else table.combine_chunks().to_batches()


def _by_partition(
    plan: Plan, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[str | None, Iterable[pa.RecordBatch]]]:
    """The rows of each partition value. Sorting them now is cheaper than once they have features."""
    if plan.partition_by is None:
        yield None, batches
        return
    place, met = plan.kept.get_field_index(plan.partition_by), set()
    for table in map(pa.Table.from_batches, row_groups(batches, 1 << 22, _SORTED_BYTES)):
        texts = table.column(place).cast(plan.kept.field(place).type).cast(pa.string())
        values = texts.combine_chunks().dictionary_encode("encode")
        met.update(names := values.dictionary.to_pylist())
        check_count(plan.partition_by, len(met))
        codes, start = values.indices.to_numpy(), 0
        if len(names) > 1:
            table = table.take(integers(np.argsort(codes, kind="stable")))
        for value, count in zip(names, np.bincount(codes).tolist(), strict=True):
            yield value, table.slice(start, count).to_batches()
            start += count


class _TaskFiles(ExitStack):
    """A task's open files: one for each partition value, or a single one under None."""

    def __init__(self, folder: Location, task: int, plan: Plan) -> None:
        super().__init__()
        self._folder, self._task = folder, task
        self._column, self._counters = plan.partition_by, plan.counters
        self._json_lines = plan.json_lines
        self._open: dict[str | None, PartFile | JsonLinesFile] = {}
        self.entries: list[FileEntry] = []

    def write(self, value: str | None, table: pa.Table) -> None:
        table = table if self._column is None else table.drop_columns(self._column)
        if value not in self._open:
            if len(self._open) == _MOST_OPEN_FILES:
                self._open.popitem()[1].close()
            subfolder = "" if self._column is None else f"{folder_name(self._column, value)}/"
            file = self._new_file(subfolder, table.schema)
            if subfolder:
                file.entry["partition"] = value
            self._open[value] = file
            self.entries.append(file.entry)
        self._open[value].write(table)
        if self._open[value].is_full:
            self._open.pop(value).close()

    def _new_file(self, subfolder: str, schema: pa.Schema) -> PartFile | JsonLinesFile:
        if self._json_lines:
            name = subfolder + attempt_name(self._task, JSON_LINES_SUFFIX)
            return self.enter_context(JsonLinesFile(self._folder, name))
        name = subfolder + attempt_name(self._task)
        return self.enter_context(PartFile(self._folder, name, schema, self._counters))

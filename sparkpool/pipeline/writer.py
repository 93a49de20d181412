"""Rows to Parquet in a staging folder. Here tasks write it; `spark.jvm_writer` has Spark do it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers
from sparkpool.destinations.parquet_file import ROW_GROUP_BYTES, PartFile, attempt_name, row_groups
from sparkpool.errors import SparkpoolError
from sparkpool.features.partition_names import check_count, folder_name
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.quarantine import Quarantine
from sparkpool.sources.files import BadRow
from sparkpool.sources.source import Source
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors

DRIVER_MARK = "_driver"  # a file that the driver puts into the staging folder, for tasks to look for
_MOST_OPEN_FILES = 400
_SORTED_BYTES = 96 << 20  # of input rows; more than a split's, so that a task meets each partition once


class Writer(Protocol):
    name: str

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> list[FileEntry]:
        """Write every row once, and leave `source.tally` at what was read. `staging` may end up with files
        of failed tasks too: only those in the result count."""


class ArrowWriter:
    name = "arrow"

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> list[FileEntry]:
        written = source.map(plan.columns, partial(write_rows, plan, staging), label)
        return [entry for entries in written for entry in entries]


def check_shared(staging: Location) -> None:
    if staging.on_disk and not (staging / DRIVER_MARK).exists():
        raise SparkpoolError(
            f"An executor cannot see the driver's {staging.parent}. "
            "Choose an output that the driver and all executors share."
        )


def write_rows(
    plan: Plan, staging: Location, task: int, rows: Iterator[pa.RecordBatch | BadRow]
) -> list[FileEntry]:
    """A task: compute and write in one go. Without rows, nothing is written."""
    check_shared(staging)
    most_rows = max(1, ROW_GROUP_BYTES // plan.computation.row_bytes)
    with (
        storage_errors(f"write to {staging.parent}"),
        Quarantine(staging, task) as quarantine,
        _TaskFiles(staging, task, plan.partition_by) as files,
    ):
        for value, batches in _by_partition(plan, quarantine.sifted(rows)):
            for group in row_groups(batches, most_rows):
                files.write(value, pa.Table.from_batches(map(plan.apply, _joined(group))))
    return files.entries + quarantine.entries


def _joined(group: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Texts that are pooled together share the fetching of their words' rows. A huge text is not copied."""
    table = pa.Table.from_batches(group)
    return group if table.nbytes > 2 * ROW_GROUP_BYTES else table.combine_chunks().to_batches()


def _by_partition(
    plan: Plan, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[str | None, Iterable[pa.RecordBatch]]]:
    """Rows are sorted before they are encoded, while they are small."""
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
    """A file for each partition that a task meets, or for None where there are no partitions."""

    def __init__(self, folder: Location, task: int, column: str | None) -> None:
        super().__init__()
        self._folder, self._task, self._column = folder, task, column
        self._open: dict[str | None, PartFile] = {}
        self.entries: list[FileEntry] = []

    def write(self, value: str | None, table: pa.Table) -> None:
        table = table if self._column is None else table.drop_columns(self._column)
        if value not in self._open:
            if len(self._open) == _MOST_OPEN_FILES:
                self._open.popitem()[1].close()
            inside = "" if self._column is None else f"{folder_name(self._column, value)}/"
            file = self.enter_context(PartFile(self._folder, inside + attempt_name(self._task), table.schema))
            if inside:
                file.entry["partition"] = value
            self._open[value] = file
            self.entries.append(file.entry)
        self._open[value].write(table)
        if self._open[value].is_full:
            self._open.pop(value).close()

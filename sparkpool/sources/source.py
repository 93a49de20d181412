"""A source: the rows of a corpus as tasks see them, whether they come from files or from a DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW, find_column
from sparkpool.engine.interface import BatchTask, Engine, Result, State
from sparkpool.sources.read_options import BadRow

# How a source offers a row's origin, beside any input columns that are called source_file and source_row.
TRACE_COLUMNS = {SOURCE_FILE: "__sparkpool_file", SOURCE_ROW: "__sparkpool_row"}
TRACE_SCHEMA = pa.schema(zip(TRACE_COLUMNS.values(), (pa.string(), pa.int64()), strict=True))

# Gets its number among the tasks, and its share of the rows, good and bad.
RowTask = Callable[[int, Iterator[pa.RecordBatch | BadRow]], Result]


@dataclass
class Tally:
    """What a pass read, counted apart from what its tasks made of it."""

    rows: int = 0
    bad_rows: int = 0
    bad_files: int = 0
    blank_rows: int = 0

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            *(own + others for own, others in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def counting(self, rows: Iterator[pa.RecordBatch | BadRow]) -> Iterator[pa.RecordBatch | BadRow]:
        for item in rows:
            if isinstance(item, BadRow):
                self.bad_rows += item.row is not None
                self.bad_files += item.row is None
            else:
                self.rows += item.num_rows
            yield item


class Source(Protocol):
    schema: pa.Schema  # every column that can be asked for
    own_columns: list[str]  # the input's, without nested fields and TRACE_COLUMNS
    folder_columns: list[str]  # those whose values come from the names of folders, in every file
    tally: Tally  # of the last pass

    @property
    def engine(self) -> Engine: ...

    @property
    def file_schema(self) -> pa.Schema | None:
        """The columns that later files must fit, if sparkpool reads the files."""

    def map(self, columns: Sequence[str], task: RowTask[Result], label: str = "") -> list[Result]:
        """Every row reaches the task of exactly one result. `columns` may repeat."""

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        """Over the good rows."""

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        """At most `count` rows, on the driver."""


@dataclass(frozen=True)
class Selection:
    """Some columns of a source, as the `Batches` that fitting takes."""

    source: Source
    columns: Sequence[str]

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        return self.source.fold(self.columns, task, label)


def column_named(name: str, source: Source, flag: str) -> str:
    """The column that a user means by `name`. A nested one must have been asked for on opening the source."""
    if source.schema.get_field_index(name) >= 0:  # spares wide tables a search for each column
        return name
    return find_column(name, without_trace(source.schema).names, flag)


def without_trace(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field for field in schema if field.name not in TRACE_SCHEMA.names])

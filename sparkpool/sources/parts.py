"""A source whose rows are already Arrow data, so that nothing is parsed and no row can be bad."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pyarrow as pa

from sparkpool.engine.interface import BatchTask, Engine, InlineEngine, Result, State
from sparkpool.sources.source import RowTask, Tally


class Part(Protocol):
    """The rows that one task reads. A part is pickled into its task."""

    def __len__(self) -> int: ...

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...


class PartSource:
    """A `Source` that runs one task for each of its parts. `size` estimates their bytes, for the engine."""

    file_schema = None

    def __init__(self, parts: Sequence[Part], schema: pa.Schema, engine: Engine, size: int = 0) -> None:
        self.parts, self.schema, self.engine, self.size = parts, schema, engine, size
        self.own_columns = list(schema.names)
        self.tally = Tally(rows=sum(map(len, parts)))

    def map(self, columns: Sequence[str], task: RowTask[Result], label: str = "") -> list[Result]:
        run = partial(_on_numbered_part, columns, task)
        return self.engine.map(list(enumerate(self.parts)), run, label, self.size)

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        return self.engine.fold(self.parts, partial(_on_part, columns, task), label, self.size)

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        first = next(filter(len, self.batches(columns)), None)
        return [] if first is None else [first.slice(0, count)]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """All rows, read by this process."""
        return (batch for part in self.parts for batch in part.batches(columns))


def _on_part(columns: Sequence[str], task: BatchTask[Result], part: Part) -> Result:
    return task(part.batches(columns))


def _on_numbered_part(columns: Sequence[str], task: RowTask[Result], numbered: tuple[int, Part]) -> Result:
    number, part = numbered
    return task(number, part.batches(columns))


@dataclass(frozen=True)
class _TablePart:
    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return iter(self.table.select(columns).to_batches(max_chunksize=10_000))


def memory_source(table: pa.Table) -> PartSource:
    """An Arrow table of this process as a source."""
    return PartSource([_TablePart(table)], table.schema, InlineEngine())

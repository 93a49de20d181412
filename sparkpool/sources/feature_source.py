"""Sources whose rows are already Arrow data and cannot be bad: a feature folder, or a table in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import BatchTask, Engine, InlineEngine, Result, State
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.sources.class_names import with_class_names
from sparkpool.sources.files.schema import FieldPath, paths_in
from sparkpool.sources.source import RowTask, Tally
from sparkpool.store.location import storage_errors

_BATCH_ROWS = 2048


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
        self.folder_columns: list[str] = []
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


@dataclass(frozen=True)
class _FilePart:
    file: FeatureFile
    paths: dict[str, FieldPath]  # where each column of the source lies in the file
    packed_mask: bytes | None  # the rows to read, as `np.packbits` gives them; None reads all

    def __len__(self) -> int:
        return self.file.rows if self.packed_mask is None else int.from_bytes(self.packed_mask).bit_count()

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        mask = None if self.packed_mask is None else self.file.unpack(self.packed_mask)
        paths = [self.paths[name] for name in columns]
        with storage_errors(f"read {self.file.location}"):
            for stored in self.file.batches(sorted({path[0] for path in paths}), _BATCH_ROWS, mask):
                arrays = [
                    pc.struct_field(stored[top], below) if below else stored[top] for top, *below in paths
                ]
                yield pa.record_batch(arrays, list(columns))


class FeatureSource(PartSource):
    """The rows of a feature folder. The field of a struct is a column too, under its dotted name.

    `masks` has a packed bit mask for each file, and limits the source to the rows that it marks.
    """

    def __init__(self, folder: FeatureFolder, engine: Engine, masks: Sequence[bytes] | None = None) -> None:
        types, paths = paths_in(folder.schema, through_lists=False), dict[str, FieldPath]()
        for path in types:
            paths.setdefault(".".join(path), path)
        parts = [_FilePart(file, paths, masks[n] if masks else None) for n, file in enumerate(folder.files)]
        schema = pa.schema([(name, types[path]) for name, path in paths.items()])
        schema = with_class_names(schema, folder.manifest.get("class_names", {}))
        super().__init__(parts, schema, engine, folder.rows * folder.column.row_bytes)
        self.folder, self.own_columns = folder, folder.schema.names

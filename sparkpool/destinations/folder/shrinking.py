"""A published partition never loses or doubles rows unasked: the checks that a rebuilt one must pass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW
from sparkpool.destinations.destination import StagedOutput
from sparkpool.destinations.folder.changes import Value
from sparkpool.destinations.folder.rewriting import without_rows
from sparkpool.errors import WaitingError, count_of
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location
from sparkpool.store.manifest import in_threads

_WAITING_SHOWN = 20
_IDS_AT_ONCE = 4_000_000  # Of published partitions, which are all searched for the ids that are new.
_ENOUGH_ROWS = 5  # Two files that share this many distinct rows do not share them by chance.


class PartitionFiles:
    """The Parquet files of a folder, published or staged, by partition."""

    def __init__(self, folder: Location, files: Sequence[FileEntry]) -> None:
        self.folder, self.entries = folder, defaultdict[Value, list[FileEntry]](list)
        for file in (file for file in files if "partition" in file and file["rows"]):
            self.entries[file["partition"]].append(file)

    def count(self, value: Value) -> int:
        return sum(entry["rows"] for entry in self.entries.get(value, ()))

    def open(self, entry: FileEntry) -> FeatureFile:
        return FeatureFile(self.folder / entry["name"], entry["rows"])

    def read(self, entries: Sequence[FileEntry], column: pa.Field) -> pa.ChunkedArray:
        files = in_threads(lambda entry: [b[0] for b in self.open(entry).batches([column.name])], entries)
        return pa.chunked_array([chunk.cast(column.type) for chunk in chain(*files)], column.type)

    def column(self, value: Value, column: pa.Field) -> pa.ChunkedArray:
        return self.read(self.entries.get(value, []), column)

    def batches(self, value: Value, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return chain(*(self.open(entry).batches(columns) for entry in self.entries.get(value, ())))

    def rows_by_source(self, value: Value) -> Counter[str]:
        """How many rows each input file gave to a partition."""
        return Counter(self.column(value, pa.field(SOURCE_FILE, pa.string())).to_pylist())

    def hashed_rows(
        self, value: Value, columns: Sequence[str], sources: Collection[str]
    ) -> Iterator[tuple[str, int]]:
        """The input file and a hash of `columns`, for each row that came from one of `sources`."""
        names = pa.array(list(sources), pa.string())
        for batch in self.batches(value, [SOURCE_FILE, *columns]):
            yield from _hashed_rows(batch.filter(pc.is_in(batch[0].cast(pa.string()), names)))


@dataclass(frozen=True)
class Rebuild:
    """The partitions `values`, as they are published and as this run has staged them."""

    values: Sequence[Value]
    published: PartitionFiles
    staged: PartitionFiles
    id: pa.Field | None  # The column of --id, if rows can be looked up by it.
    is_traced: bool  # Whether the rows have source_file and source_row instead.

    @classmethod
    def of(
        cls,
        values: Sequence[Value],
        published: PartitionFiles,
        staged: StagedOutput,
        manifest: OutputManifest,
    ) -> "Rebuild":
        keys = [staged.schema.field(name) for name in manifest["key_columns"]]
        is_id = len(keys) == 1 and keys[0].name != manifest["partition_by"] and not keys[0].type.num_fields
        staged_files = PartitionFiles(staged.folder, staged.files)
        return cls(values, published, staged_files, keys[0] if is_id else None, is_traced=len(keys) == 2)

    def objections(self) -> dict[Value, str]:
        """The partitions that must wait, each with a reason that completes a sentence about it."""
        found = {value: harm for value in self.values if (harm := self._loss(value) or self._repeat(value))}
        for value, (id, other) in self._doubled_ids().items():
            found.setdefault(value, f"would share the id {id!r} with {other!r}")
        return {value: found[value] for value in self.values if value in found}

    def _loss(self, value: Value) -> str | None:
        before, now = self.published.count(value), self.staged.count(value)
        lost = before - now
        if before and self.id:
            ids = self.published.column(value, self.id)
            lost = max(lost, len(_not_among(ids, self.staged.column(value, self.id))))
        elif before and self.is_traced:
            lost = max(lost, self._rows_of_missing_files(value))
        return f"would lose {lost:,} of its {count_of(before, 'row')}" if lost > 0 else None

    def _rows_of_missing_files(self, value: Value) -> int:
        """Without an id, a large late file could hide that the earlier files have been cleaned up.

        So the rows of each file that now gives fewer, or none, must be found under another file's name.
        """
        before, now = self.published.rows_by_source(value), self.staged.rows_by_source(value)
        if not (shrunk := set(before - now)):
            return 0
        columns = self._compared_columns(value)
        missing = Counter(row for _, row in self.published.hashed_rows(value, columns, shrunk))
        missing.subtract(row for _, row in self.staged.hashed_rows(value, columns, now) if row in missing)
        return (+missing).total()

    def _compared_columns(self, value: Value) -> list[str]:
        """Without an id, two rows are the same if all but their place in the input is."""
        schema = self.published.open(self.published.entries[value][0]).schema()
        return [name for name in schema.names if name not in (SOURCE_FILE, SOURCE_ROW)]

    def _repeat(self, value: Value) -> str | None:
        """A backup, or an export that overlaps the one before, brings published rows a second time."""
        if not self.published.count(value):
            return None
        if self.id:
            ids = self.published.column(value, self.id)
            repeated = _repeated(self.staged.column(value, self.id))
            doubled = repeated.filter(pc.is_in(repeated, ids.combine_chunks()))
            # Where published ids repeat already, --id is no key, and one more repeat means nothing.
            if len(doubled) and not len(_repeated(ids)):
                return f"would have the id {doubled[0].as_py()!r} twice"
        elif self.is_traced and (file := self._file_that_comes_again(value)):
            return f"would have the rows of {file} twice"
        return None

    def _file_that_comes_again(self, value: Value) -> str | None:
        """A file that still gives its rows to the partition, while new files bring all of them too."""
        before, now = self.published.rows_by_source(value), self.staged.rows_by_source(value)
        old_files, new_files = now.keys() & before.keys(), now.keys() - before.keys()
        if not old_files or not new_files:
            return None
        columns, old_rows = self._compared_columns(value), defaultdict[str, set[int]](set)
        new_rows = {row for _, row in self.staged.hashed_rows(value, columns, new_files)}
        new_count = sum(now[file] for file in new_files)
        possible = [file for file in old_files if now[file] <= new_count]  # Hashing rows is slow.
        for file, row in self.staged.hashed_rows(value, columns, possible):
            old_rows[file].add(row)
        again = (file for file, rows in old_rows.items() if len(rows) >= _ENOUGH_ROWS and rows <= new_rows)
        return min(again, default=None)

    def _doubled_ids(self) -> dict[Value, tuple[Any, Value]]:
        """For each partition that gains an id which another has or gains too: that id, and the other one."""
        holders, doubled = self._holders_of_new_ids, dict[Value, tuple[Any, Value]]()
        gainers = defaultdict[Any, list[Value]](list)
        for value, ids in self._new_ids.items():
            for id in ids.filter(pc.is_in(ids, self._repeated_new_ids)).to_pylist():
                gainers[id].append(value)
        for id, values in gainers.items() if not self._ids_repeat_already else ():
            for value in values:
                others = (other for other in chain(holders.get(id, ()), values) if other != value)
                doubled.setdefault(value, (id, next(others)))
        return doubled

    def without_moved_ids(
        self, in_input: Callable[[set[Value]], dict[Any, set[Value]]], staging: Location
    ) -> dict[str, FileEntry]:
        """For --allow-shrink: copies of other partitions' files without the rows that have moved out.

        They are given by the names of the files that they replace. `in_input` tells where the input now has
        each id of some partitions. A row that it still has in its old partition stays there.
        """
        holders = {} if self._ids_repeat_already else self._holders_of_new_ids
        others, copies = {value for values in holders.values() for value in values} - set(self.values), {}
        now = in_input(others)
        for value in others:
            assert self.id is not None
            moved = [id for id, values in holders.items() if value in values and value not in now.get(id, ())]
            for entry in self.published.entries[value]:
                ids = self.published.read([entry], self.id)
                if (mask := np.asarray(pc.is_in(ids, pa.array(moved, self.id.type)))).any():
                    copies[entry["name"]] = without_rows(self.published.folder, entry, mask, staging)
        return copies

    @cached_property
    def _new_ids(self) -> dict[Value, pa.Array]:
        """The distinct ids that each rebuilt partition gains."""
        if not (id := self.id):
            return {}
        return {
            value: _not_among(self.staged.column(value, id), self.published.column(value, id))
            .drop_null()
            .unique()
            for value in self.values
        }

    @cached_property
    def _holders_of_new_ids(self) -> dict[Any, list[Value]]:
        """The published partitions that hold each of those ids, if any does."""
        holders = defaultdict[Any, list[Value]](list)
        if not self.id or not any(map(len, self._new_ids.values())):
            return holders
        wanted = pa.concat_arrays(list(self._new_ids.values()))
        for entries in _in_groups(list(chain(*self.published.entries.values()))):
            ids, ends = self.published.read(entries, self.id), np.cumsum([entry["rows"] for entry in entries])
            places = np.flatnonzero(pc.is_in(ids, wanted))
            for id, file in zip(
                ids.take(places).to_pylist(), ends.searchsorted(places, "right"), strict=True
            ):
                if entries[file]["partition"] not in holders[id]:
                    holders[id].append(entries[file]["partition"])
        return holders

    @cached_property
    def _repeated_new_ids(self) -> pa.Array:
        """The ids that a partition gains, and that another one holds or gains too."""
        gained_twice = _repeated(pa.chunked_array(list(self._new_ids.values())))
        return pa.concat_arrays([gained_twice, pa.array(list(self._holders_of_new_ids), gained_twice.type)])

    @property
    def _ids_repeat_already(self) -> bool:
        """Then --id is no key across partitions, as when each day counts from 1, and a repeat is no move."""
        return any(len(values) > 1 for values in self._holders_of_new_ids.values())


def waiting_error(column: str, waiting: dict[Value, str]) -> WaitingError:
    lines = [f"{column} = {value!r} {reason}." for value, reason in islice(waiting.items(), _WAITING_SHOWN)]
    subject = "One partition waits" if len(waiting) == 1 else f"{len(waiting):,} partitions wait"
    advice = (
        "Put missing rows back into the input and take repeated ones out, or run once with --allow-shrink to "
        "publish what the input now holds. A row whose --id has moved to another partition then leaves the "
        "old one."
    )
    return WaitingError("\n".join([f"{subject} for a decision. All others are published.", *lines, advice]))


def _not_among(values: pa.ChunkedArray, others: pa.ChunkedArray) -> pa.ChunkedArray:
    return values.filter(pc.invert(pc.is_in(values, others.combine_chunks())))


def _repeated(values: pa.ChunkedArray) -> pa.Array:
    """The distinct values that occur more than once."""
    counts = values.drop_null().value_counts()
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def _in_groups(entries: list[FileEntry]) -> list[list[FileEntry]]:
    """Each search builds a hash table of the wanted ids, so one search serves many files."""
    groups, rows = defaultdict[int, list[FileEntry]](list), 0
    for entry in entries:
        groups[rows // _IDS_AT_ONCE].append(entry)
        rows += entry["rows"]
    return list(groups.values())


def _hashed_rows(batch: pa.RecordBatch) -> Iterator[tuple[str, int]]:
    """The first column, and a hash of the others that holds within this process."""

    def values(column: pa.Array) -> list[Any]:
        if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):  # The features.
            return [None if row is None else row.tobytes() for row in column.to_numpy(zero_copy_only=False)]
        return list(map(repr, column.to_pylist()))

    rows = zip(*map(values, batch.columns[1:]), strict=True)
    return zip(batch[0].to_pylist(), map(hash, rows), strict=True)

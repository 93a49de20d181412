"""`--changed-only`: which partitions to rebuild, and from which files.

A partition is rebuilt if a file that is new or changed holds rows of it. A file that was only moved, touched,
emptied or removed changes nothing. `shrinking` then decides whether a rebuilt partition may be published.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sparkpool.destinations.folder.erased import Erased
from sparkpool.engine.interface import Engine
from sparkpool.features.partition_names import check_column
from sparkpool.features.portable import portable_type
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import TRACE_SCHEMA, column_named
from sparkpool.sources.taken.fingerprints import Fingerprint, fingerprints
from sparkpool.sources.taken.record import Taken, WorkRecord, stamp
from sparkpool.store.formats import InputNote, OutputManifest

Value = str | None  # A partition's value, as text.


@dataclass(frozen=True)
class PartitionedInput:
    """The files that the input holds now."""

    files: Sequence[CorpusFile]
    column: str
    where: str | None
    engine: Engine
    open_files: Callable[[Sequence[CorpusFile]], FileSource]

    def partitions_by(self, files: Sequence[CorpusFile], key: str) -> dict[Any, set[Value]]:
        """For each value of the column `key` in `files`, the partitions that its rows belong to."""
        if not files:
            return {}
        source = self.open_files(files)
        field = source.schema.field(column_named(self.column, source, "--partition-by"))
        check_column(field.with_type(portable_type(field.type)))
        columns, found = [column_named(key, source, "--id"), field.name], dict[Any, set[Value]]()
        for own, value in source.fold(columns, _distinct_pairs, "Looking for changes").pairs:
            found.setdefault(own, set()).add(value)
        return found


@dataclass(frozen=True)
class Changes:
    input: PartitionedInput
    values: set[Value]  # The partitions to rebuild.
    entries: dict[str, Taken]  # One for each file of the input, by its path.
    changed: set[str]  # The paths of the new and changed files.

    @property
    def files(self) -> list[CorpusFile]:
        """The files to read. A changed one that gave no row is among them, to reach the quarantine."""
        barren = {path for path in self.changed if not self.entries[path].partitions}
        holding = set(self._holding(self.values))
        return [file for file in self.input.files if file in holding or _path(file) in barren]

    def partitions_by_id(self, id: str, values: set[Value]) -> dict[Any, set[Value]]:
        """Where the input now has each id, going by the files that hold the partitions `values`."""
        return self.input.partitions_by(self._holding(values), id)

    def _holding(self, values: set[Value]) -> list[CorpusFile]:
        return [f for f in self.input.files if values.intersection(self.entries[_path(f)].partitions)]

    def notes(self, waiting: Container[Value] = ()) -> dict[str, InputNote]:
        """The record to store. A changed file of a waiting partition is left out, so it is read again."""
        return {
            path: _as_note(entry)
            for path, entry in self.entries.items()
            if not (path in self.changed and any(value in waiting for value in entry.partitions))
        }


def find_changes(input: PartitionedInput, manifest: OutputManifest | None, erased: Erased) -> Changes:
    """The record has full paths, since each run may have another --input."""
    record, listed = _stored_record(manifest, input.where), {_path(file): file for file in input.files}
    entries = {
        path: entry
        for path, file in listed.items()
        if (entry := record.named(path)) and stamp(entry) == stamp(file.stored)
    }
    unknown = [file for path, file in listed.items() if path not in entries]
    changed: dict[CorpusFile, Fingerprint] = {}
    for file, content in zip(unknown, fingerprints(input.engine, unknown), strict=True):
        if earlier := _same_file(file, content or Fingerprint(), record, listed):
            entries[_path(file)] = moved = earlier.found_as(_path(file), file.stored)
            record.update([moved])  # So a second copy cannot claim the same entry.
        else:
            changed[file] = content or Fingerprint()

    found, values = input.partitions_by(list(changed), TRACE_SCHEMA.names[0]), set[Value]()
    read_by = _inputs_by_partition(manifest)
    for file, content in changed.items():
        own = [value for value in found.get(file.name, ()) if not erased.has_partition(value)]
        entries[_path(file)] = Taken(
            _path(file), *stamp(file.stored), sha256=content.sha256, partitions=tuple(own), where=input.where
        )
        # A run without --changed-only, or one in which another partition waited, may have read this file.
        reading = (_path(file), *stamp(file.stored), input.where)
        values.update(value for value in own if reading not in read_by.get(value, ()))
    # A file whose rows all belong to dropped partitions needs no reading.
    dropped = {_path(file) for file in changed if file.name in found and not entries[_path(file)].partitions}
    return Changes(input, values, entries, set(map(_path, changed)) - dropped)


def _same_file(
    file: CorpusFile, content: Fingerprint, record: WorkRecord, listed: Container[str]
) -> Taken | None:
    """The entry of a file that was only touched or moved. With no hash, its name, size and time tell."""
    by_path = replace(file, name=_path(file))
    unhashed = record.with_size_and_time(by_path, file.stored.size)
    candidates = record.with_content(by_path, content.sha256)
    candidates += [entry for entry in unhashed if entry.name.endswith(f"/{file.name}")]
    for entry in sorted(candidates, key=lambda entry: entry.name != by_path.name):
        if entry.partitions and (entry.name == by_path.name or entry.name not in listed):
            return replace(entry, sha256=content.sha256)
    return None


def _stored_record(manifest: OutputManifest | None, where: str | None) -> WorkRecord:
    """A file that was read under another --where gave other rows. Earlier releases marked missing files."""
    return WorkRecord(
        Taken(
            path,
            note["size"],
            note["modified_ns"],
            key=path,
            sha256=note.get("sha256", ""),
            partitions=tuple(note["values"]),
            where=where,
        )
        for path, note in (manifest.get("input_partitions", {}) if manifest else {}).items()
        if note.get("where") == where and not note.get("lost")
    )


def _as_note(entry: Taken) -> InputNote:
    values = sorted(entry.partitions, key=str)
    return InputNote(
        size=entry.size, modified_ns=entry.modified_ns, sha256=entry.sha256, values=values, where=entry.where
    )


def without_values(notes: Mapping[str, InputNote], values: Container[Value]) -> dict[str, InputNote]:
    return {
        path: {**note, "values": [value for value in note["values"] if value not in values]}
        for path, note in notes.items()
    }


def _inputs_by_partition(manifest: OutputManifest | None) -> dict[Value, set[tuple]]:
    """For each published partition, the path, size, time and --where of every file that its run read."""
    if manifest is None:
        return {}
    inputs = {
        run["id"]: {(s.get("path"), s.get("size"), s.get("modified_ns"), run["where"]) for s in run["inputs"]}
        for run in manifest["runs"]
    }
    return {f["partition"]: inputs[f["run"]] for f in manifest["files"] if "partition" in f and f["rows"]}


def _path(file: CorpusFile) -> str:
    return str(file.stored.location)


@dataclass(frozen=True)
class _Pairs:
    pairs: set[tuple[Any, Value]]

    def merge(self, other: "_Pairs") -> "_Pairs":
        return _Pairs(self.pairs | other.pairs)


def _distinct_pairs(batches: Iterator[pa.RecordBatch]) -> _Pairs:
    pairs: set[tuple[Any, Value]] = set()
    for batch in batches:
        key, value = (column.cast(portable_type(column.type)) for column in batch.columns)
        table = pa.table({"key": key, "value": value.cast(pa.string())})
        pairs.update(zip(*table.group_by(["key", "value"]).aggregate([]).to_pydict().values(), strict=True))
    return _Pairs(pairs)

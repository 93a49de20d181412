"""`--changed-only`: which partitions of a growing input are new, or have files that have changed."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.destinations.folder.erased import Erased
from sparkpool.errors import SparkpoolError
from sparkpool.features.partition_names import check_column
from sparkpool.features.portable import portable_type
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import TRACE_SCHEMA, column_named
from sparkpool.store.formats import InputNote, OutputManifest

Value = str | None
_State = tuple[int | None, int | None, str | None]  # a file's size and time, and the --where that read it
# The manifest stores a record of a file's earlier versions under the file's path with this ending.
_SUPERSEDED = " as it was before"


@dataclass(frozen=True)
class Changes:
    values: set[Value]  # the partitions to write again
    files: list[CorpusFile]  # every file that holds a row of one of them
    index: dict[str, InputNote]  # for the manifest, so that the next run opens no unchanged file


@dataclass
class _InputIndex:
    """The partitions that each input file has rows of, by the file's path."""

    current: dict[str, InputNote]
    # An export may hold other days each night. The days that only its earlier versions held stay published.
    superseded: dict[str, InputNote]

    @classmethod
    def from_manifest(cls, stored: dict[str, InputNote]) -> "_InputIndex":
        index = cls({}, {})
        for key, note in stored.items():
            notes = index.superseded if key.endswith(_SUPERSEDED) else index.current
            notes[key.removesuffix(_SUPERSEDED)] = note
        return index

    def for_manifest(self) -> dict[str, InputNote]:
        return self.current | {path + _SUPERSEDED: note for path, note in self.superseded.items()}

    def supersede(self, path: str, values: set[Value]) -> None:
        """Record that the file at `path` no longer holds these partitions."""
        values = values.union(self.superseded[path]["values"] if path in self.superseded else ())
        if values:
            self.superseded[path] = {**self.current[path], "values": sorted(values, key=str), "lost": True}

    def mark_missing(self, listed: set[str], column: str) -> set[Value]:
        """Mark the files that are no longer `listed` as lost, and return the partitions to write again.

        A folder such as `day=1` that still has other files is taken as a new delivery of its partition.
        """
        folders, values = {_folder_of(path, column)[0] for path in listed} - {""}, set[Value]()
        for path in self.current.keys() - listed:
            if _folder_of(path, column)[0] in folders and not self.current[path].get("lost"):
                values.update(self.current.pop(path)["values"])
            else:
                self.current[path] = {**self.current[path], "lost": True}
        return values

    def lost_rows(self) -> Iterator[tuple[Value, str]]:
        """Each partition with rows that cannot be read again, and the file that they came from."""
        for path, note in self.current.items():
            if note.get("lost"):
                yield from ((value, path) for value in note["values"])
        for path, note in self.superseded.items():
            yield from ((value, f"{path} as it was before") for value in note["values"])


def find_changes(
    files: Sequence[CorpusFile],
    column: str,
    where: str | None,
    existing: OutputManifest | None,
    erased: Erased,
    open_files: Callable[[Sequence[CorpusFile]], FileSource],
) -> Changes:
    """A partition is rebuilt from the files that hold it now, so this refuses if one of those is missing."""
    stored = existing.get("input_partitions", {}) if existing else {}
    index, published = _InputIndex.from_manifest(stored), _inputs_by_partition(existing)
    notes, listed = index.current, {str(file.stored.location): file for file in files}
    seen = {path: _stored_state(note) for path, note in notes.items() if not note.get("lost")}
    modified = {path: file for path, file in listed.items() if seen.get(path) != _state_of(file, where)}
    found, unreadable = _values_in(open_files(list(modified.values())), column) if modified else ({}, set())

    changed, no_longer_held = set[Value](), dict[str, set[Value]]()
    for path, file in modified.items():
        holds, held = found.get(file.name, set()), set(notes[path]["values"] if path in notes else ())
        note = InputNote(size=file.stored.size, modified_ns=file.stored.modified_ns, values=[], where=where)
        if file.name in unreadable:  # Its published rows stay until it can be read again.
            holds, note["lost"] = held, bool(held)
        else:
            state = _state_of(file, where)
            changed |= held | {value for value in holds if published.get(value, {}).get(path) != state}
            no_longer_held[path] = set() if _folder_of(path, column)[0] else held - holds
        note["values"] = sorted((value for value in holds if not erased.has_partition(value)), key=str)
        notes[path] = note
    in_input = {value for path in listed for value in notes[path]["values"]}
    for path, values in no_longer_held.items():
        index.supersede(path, values - in_input)
    changed = (changed | index.mark_missing(set(listed), column)) & in_input

    replaced = {value: published[value] for value in changed & published.keys()}
    _check_none_lost(replaced, index, notes.keys() | stored.keys(), column)
    to_read = [
        file
        for path, file in listed.items()
        # A modified file with no good row is read too, so that its bad rows are reported.
        if changed.intersection(notes[path]["values"]) or (path in modified and not found.get(file.name))
    ]
    return Changes(changed, to_read, index.for_manifest())


def without_values(index: dict[str, InputNote], values: Container[Value]) -> dict[str, InputNote]:
    return {
        path: {**note, "values": [value for value in note["values"] if value not in values]}
        for path, note in index.items()
    }


def _check_none_lost(
    replaced: dict[Value, dict[str, _State]], index: _InputIndex, indexed: set[str], column: str
) -> None:
    # A file that only a run without --changed-only has read may have given rows to any of its partitions.
    unindexed = (
        (value, path)
        for value, inputs in replaced.items()
        for path in inputs.keys() - indexed
        if not (folder := _folder_of(path, column))[0] or folder[1] == value
    )
    for value, path in chain(index.lost_rows(), unindexed):
        if value in replaced:
            raise SparkpoolError(
                f"The input has new rows of {column} = {value!r}, but {path}, which gave some of its earlier "
                "rows, is gone or unreadable. Put it back or, to keep only the rows that are in the input "
                "now, run once with --overwrite in place of --changed-only."
            )


def _stored_state(stamp: Mapping[str, Any]) -> _State:
    return stamp.get("size"), stamp.get("modified_ns"), stamp.get("where")


def _state_of(file: CorpusFile, where: str | None) -> _State:
    return file.stored.size, file.stored.modified_ns, where


def _folder_of(path: str, column: str) -> tuple[str, str]:
    """The folder on `path` that is named for a value of `column`, and that value; or two empty strings."""
    parts = path.split("/")[:-1]
    for depth, (name, sign, value) in enumerate(part.partition("=") for part in parts):
        if sign and loose_name(unquote(name)) == loose_name(column):
            return "/".join(parts[: depth + 1]), unquote(value)
    return "", ""


def _inputs_by_partition(manifest: OutputManifest | None) -> dict[Value, dict[str, _State]]:
    """For each published partition, the files that its run read."""
    if manifest is None:
        return {}
    inputs = {
        run["id"]: {
            stamp.get("path", "a table"): _stored_state({**stamp, "where": run["where"]})
            for stamp in run["inputs"]
        }
        for run in manifest["runs"]
    }
    return {f["partition"]: inputs[f["run"]] for f in manifest["files"] if "partition" in f and f["rows"]}


@dataclass(frozen=True)
class _Pairs:
    """The distinct pairs of a file's name and a partition value, as a mergeable state."""

    pairs: set[tuple[str, Value]]

    def merge(self, other: "_Pairs") -> "_Pairs":
        return _Pairs(self.pairs | other.pairs)


def _distinct_pairs(batches: Iterator[pa.RecordBatch]) -> _Pairs:
    pairs: set[tuple[str, Value]] = set()
    for batch in batches:
        table = pa.table(
            {"file": batch[0], "value": batch[1].cast(portable_type(batch[1].type)).cast(pa.string())}
        )
        pairs.update(zip(*table.group_by(table.column_names).aggregate([]).to_pydict().values(), strict=True))
    return _Pairs(pairs)


def _values_in(source: FileSource, column: str) -> tuple[dict[str, set[Value]], set[str]]:
    """The partition values in each file, by its name, and the names of the files that cannot be read."""
    field = source.schema.field(column_named(column, source, "--partition-by"))
    check_column(field.with_type(portable_type(field.type)))
    found: dict[str, set[Value]] = {}
    for name, value in source.fold(
        [TRACE_SCHEMA.names[0], field.name], _distinct_pairs, "Looking for changes"
    ).pairs:
        found.setdefault(name, set()).add(value)
    return found, source.bad_files

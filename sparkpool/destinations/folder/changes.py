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
_FORMER = " as it was before"


@dataclass(frozen=True)
class Changes:
    values: set[Value]  # the partitions to write again
    files: list[CorpusFile]  # all that hold a row of one of them
    index: dict[str, InputNote]  # for the manifest, so that the next run opens no unchanged file


def find_changes(
    files: Sequence[CorpusFile],
    column: str,
    where: str | None,
    earlier: OutputManifest | None,
    erased: Erased,
    open_files: Callable[[Sequence[CorpusFile]], FileSource],
) -> Changes:
    """A partition is written again from the files that hold it now, so none may be missing."""
    index = dict(earlier.get("input_partitions", {}) if earlier else {})
    listed, written = {str(file.stored.location): file for file in files}, _runs_by_partition(earlier)
    seen = {path: _state(note) for path, note in index.items() if not note.get("lost")}
    fresh = {path: file for path, file in listed.items() if seen.get(path) != _now(file, where)}
    found, bad = _values_in(open_files(list(fresh.values())), column) if fresh else ({}, set())
    values, left = set[Value](), dict[str, set[Value]]()
    for path, file in fresh.items():
        own, had = found.get(file.name, set()), set(index[path]["values"] if path in index else ())
        note = InputNote(size=file.stored.size, modified_ns=file.stored.modified_ns, values=[], where=where)
        if file.name in bad:  # what it gave before stays, until it can be read again
            own, note["lost"] = had, bool(had)
        else:
            values |= had | {v for v in own if v not in written or written[v].get(path) != _now(file, where)}
            left[path] = set() if _folder_of(path, column)[0] else had - own
        note["values"] = sorted((value for value in own if not erased.has_partition(value)), key=str)
        index[path] = note
    present = {value for path in listed for value in index[path]["values"]}
    for path, passed in left.items():
        _note_passed(index, path, passed - present)
    values = (values | _note_vanished(index, set(listed), column)) & present
    known = index.keys() | (earlier.get("input_partitions", {}).keys() if earlier else ())
    _check_none_lost({value: written[value] for value in values & written.keys()}, index, known, column)
    chosen = [
        file
        for path, file in listed.items()
        if values.intersection(index[path]["values"]) or (path in fresh and not found.get(file.name))
    ]
    return Changes(values, chosen, index)


def _note_passed(index: dict[str, InputNote], path: str, passed: set[Value]) -> None:
    """An export may hold other days each night. Those that it no longer holds stay in the output."""
    if passed := passed.union(index.get(path + _FORMER, {"values": []})["values"]):
        index[path + _FORMER] = {**index[path], "values": sorted(passed, key=str), "lost": True}


def _note_vanished(index: dict[str, InputNote], listed: set[str], column: str) -> set[Value]:
    """A day's folder that is delivered again is the truth, so the days that have lost a file there are
    returned to be written again. Any other file that has gone is marked as lost."""
    folders, values = {_folder_of(path, column)[0] for path in listed} - {""}, set[Value]()
    for path in index.keys() - listed:
        if _folder_of(path, column)[0] in folders and not index[path].get("lost"):
            values.update(index.pop(path)["values"])
        else:
            index[path] = {**index[path], "lost": True}
    return values


def without_values(index: dict[str, InputNote], values: Container[Value]) -> dict[str, InputNote]:
    return {
        path: {**note, "values": [value for value in note["values"] if value not in values]}
        for path, note in index.items()
    }


def _check_none_lost(
    replaced: dict[Value, dict[str, _State]], index: dict[str, InputNote], known: set[str], column: str
) -> None:
    """A file that only a run without --changed-only has read may have given rows to any of its partitions."""
    noted = ((v, path) for path, note in index.items() if note.get("lost") for v in note["values"])
    unnoted = (
        (value, path)
        for value, inputs in replaced.items()
        for path in inputs.keys() - known
        if not (folder := _folder_of(path, column))[0] or folder[1] == value
    )
    for value, path in (pair for pair in chain(noted, unnoted) if pair[0] in replaced):
        raise SparkpoolError(
            f"The input has new rows of {column} = {value!r}, but {path}, which gave some of its earlier "
            "rows, is gone or unreadable. Put it back or, to keep only the rows that are in the input now, "
            "run once with --overwrite in place of --changed-only."
        )


def _state(stamp: Mapping[str, Any]) -> _State:
    return stamp.get("size"), stamp.get("modified_ns"), stamp.get("where")


def _now(file: CorpusFile, where: str | None) -> _State:
    return file.stored.size, file.stored.modified_ns, where


def _folder_of(path: str, column: str) -> tuple[str, str]:
    """The folder on `path` that is named for a value of `column`, and that value; else empty texts."""
    parts = path.split("/")[:-1]
    for depth, (name, sign, value) in enumerate(part.partition("=") for part in parts):
        if sign and loose_name(unquote(name)) == loose_name(column):
            return "/".join(parts[: depth + 1]), unquote(value)
    return "", ""


def _runs_by_partition(earlier: OutputManifest | None) -> dict[Value, dict[str, _State]]:
    """For each partition, the files that its run read."""
    if earlier is None:
        return {}
    inputs = {
        run["id"]: {s.get("path", "a table"): _state({**s, "where": run["where"]}) for s in run["inputs"]}
        for run in earlier["runs"]
    }
    return {f["partition"]: inputs[f["run"]] for f in earlier["files"] if "partition" in f and f["rows"]}


@dataclass(frozen=True)
class _Pairs:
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
    """By file name, and the files that cannot be read."""
    field = source.schema.field(column_named(column, source, "--partition-by"))
    check_column(field.with_type(portable_type(field.type)))
    found: dict[str, set[Value]] = {}
    for name, value in source.fold(
        [TRACE_SCHEMA.names[0], field.name], _distinct_pairs, "Looking for changes"
    ).pairs:
        found.setdefault(name, set()).add(value)
    return found, source.bad_files

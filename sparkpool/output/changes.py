"""`--changed-only`: which partitions of a growing input are new, or have files that have changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.corpus import CorpusFile
from sparkpool.corpus.file_source import FileSource
from sparkpool.corpus.source import TRACE_SCHEMA, column_named
from sparkpool.errors import SparkpoolError
from sparkpool.features.partition_names import check_column
from sparkpool.features.portable import portable_type
from sparkpool.output.erased import Erased
from sparkpool.store.formats import InputNote, OutputManifest

Value = str | None


@dataclass(frozen=True)
class Changes:
    values: set[Value]  # the partitions to write again
    files: list[CorpusFile]  # all that hold a row of one of them
    index: dict[str, InputNote]  # for the manifest, so that the next run opens no unchanged file


def find_changes(
    files: Sequence[CorpusFile],
    column: str,
    earlier: OutputManifest | None,
    erased: Erased,
    open_files: Callable[[Sequence[CorpusFile]], FileSource],
) -> Changes:
    old = earlier.get("input_partitions", {}) if earlier else {}
    listed = {str(file.stored.location): file for file in files}
    stamps = {path: (file.stored.size, file.stored.modified_ns) for path, file in listed.items()}
    fresh = [
        path
        for path in listed
        if path not in old or (old[path]["size"], old[path]["modified_ns"]) != stamps[path]
    ]
    found, bad = _values_in(open_files([listed[path] for path in fresh]), column) if fresh else ({}, set())
    index, values, written = dict(old), set(), _written_from(earlier)
    for path in fresh:
        own, had = found.get(listed[path].name, set()), set(old[path]["values"] if path in old else ())
        if listed[path].name in bad:  # what it gave before stays, until it can be read again
            own = had
        else:
            values |= had | {value for value in own if (path, *stamps[path]) not in written.get(value, ())}
        index[path] = InputNote(
            size=stamps[path][0], modified_ns=stamps[path][1], values=sorted(own, key=str)
        )
    present = {value for path in listed for value in index[path]["values"]}
    by_folder = all(loose_name(column) in map(loose_name, file.partitions) for file in files)
    for path in old.keys() - listed.keys():
        if by_folder:  # a folder that still has files is the truth of its day; one that is gone has expired
            values |= present.intersection(index.pop(path)["values"])
        elif shared := [v for v in index[path]["values"] if v in values and v in written]:
            raise SparkpoolError(
                f"The input has new rows of {column} = {shared[0]!r}, but {path}, which gave some of its "
                "earlier rows, is gone. Put that file back or, to keep only the rows that are still in the "
                "input, run once with --overwrite in place of --changed-only."
            )
    values = {value for value in values if not erased.has_partition(value)}
    chosen = [
        f
        for path, f in listed.items()
        if values.intersection(index[path]["values"]) or (path in fresh and not found.get(f.name))
    ]
    return Changes(values, chosen, index)


def _written_from(earlier: OutputManifest | None) -> dict[Value, set[tuple]]:
    """For each partition, the files that its run read."""
    if earlier is None:
        return {}
    inputs = {run["id"]: {tuple(stamp.values()) for stamp in run["inputs"]} for run in earlier["runs"]}
    return {
        file["partition"]: inputs[file["run"]]
        for file in earlier["files"]
        if "partition" in file and file["rows"]
    }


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

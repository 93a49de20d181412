"""Rewriting an output's files: without some of their rows, or merged into larger ones."""

import json
import posixpath
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.arrays import row_groups
from sparkpool.destinations.parquet_file import ROW_GROUP_BYTES, PartFile
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.features.counters import counters_in
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import MANIFESTS, FileEntry, OutputManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import check_files, damaged, read_manifest
from sparkpool.store.publish import Publisher


@contextmanager
def open_output(path: str, lock: bool = True) -> Iterator[tuple[Publisher[OutputManifest], OutputManifest]]:
    """A whole folder of features or predictions that is to be changed, with its manifest."""
    publisher = Publisher[OutputManifest](path, "features")
    folder = publisher.folder
    with storage_errors(f"rewrite {folder}"):
        # Read before locking, which would create a mistyped path's parents. A killed job may have left the
        # folder under its retired name, and locking puts it back.
        found = publisher.retired if publisher.retired.exists() and not folder.exists() else folder
        head = read_manifest(found, with_batches=False)
        publisher.kind = head["kind"]
        if head.get("settings", {}).get("output_format") == "jsonl":
            raise SparkpoolError(
                f"{folder} holds JSON Lines, and only Parquet is changed in place. "
                "Change the input, and write the folder again with --overwrite."
            )
        if MANIFESTS[publisher.kind] is not OutputManifest:
            raise SparkpoolError(
                f"{folder} is a {publisher.kind} folder, which has no rows. Give features or predictions."
            )
        with publisher if lock else nullcontext():
            check_files(folder, manifest := publisher.existing or read_manifest(folder))
            yield publisher, manifest


def reaching(engine: Engine, folder: Location) -> Engine:
    """`engine` if its tasks can open the files in `folder`, and otherwise one that runs on the driver."""
    return engine if folder.storage.reached_by_tasks else InlineEngine()


def _new_name(entry: FileEntry) -> str:
    """A name in the old file's folder. No name is used twice, so every change shows in the manifest."""
    folder, ending = posixpath.dirname(entry["name"]), posixpath.splitext(entry["name"])[1]
    return posixpath.join(folder, f"part-rewritten-{uuid.uuid4().hex[:16]}{ending}")


def small_groups(files: Sequence[FileEntry], max_bytes: float) -> list[list[FileEntry]]:
    """Groups of small files to merge. A file of half the limit is left alone, so merging comes to an end."""
    groups: list[list[FileEntry]] = [[]]
    size = 0
    for file in (file for file in files if file["size"] < max_bytes / 2):
        if size + file["size"] > max_bytes:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file["size"]
    return [group for group in groups if len(group) > 1]


def merge_groups(
    engine: Engine, folder: Location, groups: Sequence[Sequence[FileEntry]], staging: Location
) -> list[FileEntry]:
    """Stage one merged file for each group of files in `folder`. A group's files must share a schema."""
    return reaching(engine, folder).map(groups, partial(_merge, folder, staging), "Merging")


def _merge(folder: Location, staging: Location, group: Sequence[FileEntry]) -> FileEntry:
    """The merged file goes into the group's partition, or into the newest batch among its files."""
    newest = max(group, key=lambda entry: (len(name := posixpath.dirname(entry["name"])), name))
    merged = _copy_rows(folder, group, None, staging, _new_name(newest))
    return {**merged, "partition": newest["partition"]} if "partition" in newest else merged


def without_rows(
    folder: Location,
    entry: FileEntry,
    removed: np.ndarray,
    staging: Location,
    table_schema: pa.Schema | None = None,
) -> FileEntry:
    """Stage a copy of a Parquet file without the rows for which the mask `removed` is True."""
    return entry | _copy_rows(folder, [entry], ~removed, staging, _new_name(entry), table_schema)


def _copy_rows(
    folder: Location,
    entries: Sequence[FileEntry],
    mask: np.ndarray | None,
    staging: Location,
    name: str,
    table_schema: pa.Schema | None = None,
) -> FileEntry:
    """Stage one file with all rows of `entries`, or with those that `mask` marks in a single entry."""
    files = [
        FeatureFile(folder / entry["name"], entry["rows"], table_schema=table_schema) for entry in entries
    ]
    rows = sum(file.rows for file in files)
    batch_rows = max(1, ROW_GROUP_BYTES * rows // sum(entry["size"] for entry in entries))
    with (
        storage_errors(f"rewrite the files of {folder}"),
        PartFile(staging, name, schema := files[0].schema(), counters_in(entries[0])) as part,
    ):
        try:
            batches = (each for file in files for each in file.batches(schema.names, batch_rows, mask))
            for group in row_groups(batches, batch_rows, ROW_GROUP_BYTES):
                part.write(pa.Table.from_batches(group, schema))
        except pa.ArrowInvalid as error:
            raise damaged(folder, f"a file cannot be read ({error})") from error
    if mask is None and part.entry["rows"] != rows:
        raise damaged(folder, f"files that should hold {rows:,} rows hold {part.entry['rows']:,}")
    return part.entry


def with_bad_rows_changed(
    folder: Location,
    entry: FileEntry,
    change: Callable[[dict[str, Any]], dict[str, Any] | None],
    staging: Location,
) -> FileEntry | None:
    """Stage a changed copy of a quarantine file, or return None if `change` alters nothing.

    `change` maps a bad row's record to a new one, or to None to remove it.
    """
    before = [json.loads(line) for line in (folder / entry["name"]).read_bytes().splitlines()]
    if (after := list(filter(None, map(change, before)))) == before:
        return None
    (file := staging / (name := _new_name(entry))).parent.make_folder()
    file.write_bytes(b"".join(json.dumps(bad).encode() + b"\n" for bad in after))
    files = sum(bad["row"] is None for bad in after)
    copy = entry | {"name": name, "quarantined_rows": len(after) - files, "quarantined_files": files}
    if (withheld := sum("withheld" in bad for bad in after)) or "withheld_rows" in entry:
        copy["withheld_rows"] = withheld
    return copy

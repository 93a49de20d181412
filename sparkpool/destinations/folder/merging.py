"""Merging small Parquet files into large ones."""

import posixpath
import uuid
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from sparkpool.destinations.folder.removal import reaching
from sparkpool.destinations.parquet_file import ROW_GROUP_BYTES, PartFile, row_groups
from sparkpool.engine.interface import Engine
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.features.counters import counters_in
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import damaged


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
    files = [FeatureFile(folder / file["name"], file["rows"]) for file in group]
    rows = sum(file.rows for file in files)
    batch_rows = max(1, ROW_GROUP_BYTES * rows // sum(file["size"] for file in group))
    subfolder = max((posixpath.dirname(file["name"]) for file in group), key=lambda name: (len(name), name))
    name = f"{subfolder}/part-merged-{uuid.uuid4().hex[:16]}.parquet"
    with (
        storage_errors(f"merge the files of {folder}"),
        PartFile(staging, name, schema := files[0].schema(), counters_in(group[0])) as part,
    ):
        try:
            batches = (each for file in files for each in file.batches(schema.names, batch_rows))
            for gathered in row_groups(batches, batch_rows):
                stop_if_cancelled()
                part.write(pa.Table.from_batches(gathered, schema))
        except pa.ArrowInvalid as error:
            raise damaged(folder, f"a file cannot be read ({error})") from error
    if part.entry["rows"] != rows:
        raise damaged(folder, f"files that should hold {rows:,} rows hold {part.entry['rows']:,}")
    return {**part.entry, "partition": group[0]["partition"]} if "partition" in group[0] else part.entry

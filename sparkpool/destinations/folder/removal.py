"""Copies of an output's files without some of their rows."""

import json
import posixpath
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.destinations.parquet_file import ROW_GROUP_BYTES, PartFile
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.features.counters import counters_in
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location


def reaching(engine: Engine, folder: Location) -> Engine:
    """`engine` if its tasks can open the files in `folder`, and otherwise one that runs on the driver."""
    return engine if folder.storage.reached_by_tasks else InlineEngine()


def _new_name(entry: FileEntry) -> str:
    """A name in the old file's folder. No name is used twice, so every change shows in the manifest."""
    folder, ending = posixpath.dirname(entry["name"]), posixpath.splitext(entry["name"])[1]
    return posixpath.join(folder, f"part-rewritten-{uuid.uuid4().hex[:16]}{ending}")


def without_rows(folder: Location, entry: FileEntry, removed: np.ndarray, staging: Location) -> FileEntry:
    """Stage a copy of a Parquet file without the rows for which the mask `removed` is True."""
    file, start = FeatureFile(folder / entry["name"], entry["rows"]), 0
    schema, batch_rows = file.schema(), max(1, ROW_GROUP_BYTES * entry["rows"] // entry["size"])
    with PartFile(staging, _new_name(entry), schema, counters_in(entry)) as part:
        for batch in file.batches(schema.names, batch_rows) if not removed.all() else ():
            stop_if_cancelled()
            mask, start = removed[start : start + len(batch)], start + len(batch)
            part.write(pa.Table.from_batches([batch.filter(~mask) if mask.any() else batch], schema))
    return entry | part.entry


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
    return entry | {"name": name, "quarantined_rows": len(after) - files, "quarantined_files": files}

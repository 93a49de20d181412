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
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location


def reaching(engine: Engine, folder: Location) -> Engine:
    """`engine`, if its tasks can open the files in `folder`."""
    return engine if folder.storage.reached_by_tasks else InlineEngine()


def _new_name(entry: FileEntry) -> str:
    """Beside the old file. A name is never used twice, so that a manifest's list tells of every change."""
    folder, ending = posixpath.dirname(entry["name"]), posixpath.splitext(entry["name"])[1]
    return posixpath.join(folder, f"part-rewritten-{uuid.uuid4().hex[:16]}{ending}")


def without_rows(folder: Location, entry: FileEntry, gone: np.ndarray, staging: Location) -> FileEntry:
    """`gone` has a truth value for each row of the Parquet file."""
    file, start = FeatureFile(folder / entry["name"], entry["rows"]), 0
    schema, most_rows = file.schema(), max(1, ROW_GROUP_BYTES * entry["rows"] // entry["size"])
    with PartFile(staging, _new_name(entry), schema) as part:
        for batch in file.batches(schema.names, most_rows) if not gone.all() else ():
            stop_if_cancelled()
            own, start = gone[start : start + len(batch)], start + len(batch)
            part.write(pa.Table.from_batches([batch.filter(~own) if own.any() else batch], schema))
    return entry | part.entry


def with_bad_rows_changed(
    folder: Location,
    entry: FileEntry,
    change: Callable[[dict[str, Any]], dict[str, Any] | None],
    staging: Location,
) -> FileEntry | None:
    """A file of the quarantine. `change` gives None for a row that goes. None if nothing changes."""
    before = [json.loads(line) for line in (folder / entry["name"]).read_bytes().splitlines()]
    if (after := list(filter(None, map(change, before)))) == before:
        return None
    (file := staging / (name := _new_name(entry))).parent.make_folder()
    file.write_bytes(b"".join(json.dumps(bad).encode() + b"\n" for bad in after))
    files = sum(bad["row"] is None for bad in after)
    return entry | {"name": name, "quarantined_rows": len(after) - files, "quarantined_files": files}

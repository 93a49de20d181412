"""A stream's folder grows by one `batch=N` folder at a time, at a cost that does not grow with N."""

import re
from collections.abc import Callable
from typing import Any

from sparkpool.store.location import Location
from sparkpool.store.manifest import (
    BATCH_RECORD,
    MANIFEST,
    Manifest,
    batch_name,
    batch_records,
    flush,
    now,
    read_json,
    read_manifest,
    total_counts,
    write_json,
)

CHECKPOINT = "_checkpoint"
OWNER = f"{CHECKPOINT}/owner"  # names the query that may add batches; see `sparkpool.spark.stream`
_DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")


def first_manifest(header: Manifest, source: str) -> Manifest:
    """Of a stream with no batches yet. `source` is "files" or "dataframe"."""
    stream = {"source": source, "batches": 0, "compacted": 0, "history": None}
    return {**header, "counts": total_counts([]), "stream": stream}


def append_batch(
    folder: Location, staging: Location, record: dict[str, Any], header: Manifest, check: Callable[[], None]
) -> dict[str, Any]:
    """Make the staged `record["files"]` the next batch. `check` raises unless this job may still write.

    The batch exists once its folder holds its record. The manifest only catches up.
    """
    manifest = read_manifest(folder, with_batches=False)
    number = manifest["stream"]["batches"]
    record = {"batch": number, "written": now(), **record}
    target = folder / batch_name(number)
    if manifest | header != manifest:  # the first rows bring the columns
        check()
        write_json(folder / MANIFEST, manifest := manifest | header)
    if folder.is_object_store:
        check()
        for file in record["files"]:
            (staging / file["name"]).move_to(target / file["name"])
        check()
        write_json(target / BATCH_RECORD, record)
    else:
        write_json(staging / BATCH_RECORD, record)
        flush(staging)
        check()
        staging.move_to(target)
    _count_in(folder, manifest, record)
    return record


def _count_in(folder: Location, manifest: Manifest, record: dict[str, Any]) -> None:
    stream = {**manifest["stream"], "batches": record["batch"] + 1}
    counts = total_counts([manifest["counts"], record["counts"]])
    write_json(folder / MANIFEST, {**manifest, "counts": counts, "stream": stream})


def settle_batches(folder: Location) -> None:
    """Finish or undo the batch that a killed job was publishing. Call it with the lock held."""
    manifest = read_manifest(folder, with_batches=False)
    if "stream" not in manifest:
        return
    (folder / OWNER).delete()
    last = folder / batch_name(manifest["stream"]["batches"])
    if (last / BATCH_RECORD).exists():
        _count_in(folder, manifest, read_json(folder, f"{last.name}/{BATCH_RECORD}"))
    elif folder.is_object_store:
        last.delete()
    for child in [*folder.children(), *(folder / CHECKPOINT).children()]:
        if _DRAFT.fullmatch(child.name):
            child.delete()


def read_history(folder: Location, manifest: Manifest) -> list[dict[str, Any]]:
    """The record of every batch, without its list of output files."""
    older = read_json(folder, name) if (name := manifest["stream"]["history"]) else []
    recent = batch_records(folder, manifest)
    return older + [{key: value for key, value in record.items() if key != "files"} for record, _ in recent]

"""A stream's folder grows by one `batch=N` folder at a time, at a cost that does not grow with N."""

from collections.abc import Callable
from typing import Literal

from sparkpool.store.formats import BatchRecord, OutputManifest, StreamState, total_counts, with_version
from sparkpool.store.location import Location
from sparkpool.store.manifest import (
    BATCH_RECORD,
    MANIFEST,
    batch_name,
    batch_records,
    delete_drafts,
    read_json,
    read_manifest,
    write_json,
)

CHECKPOINT = "_checkpoint"
OWNER = f"{CHECKPOINT}/owner"  # names the query that may add batches; see `spark.streaming`


def first_manifest(header: OutputManifest, source: Literal["files", "dataframe"]) -> OutputManifest:
    """The manifest of a stream that has no batches yet."""
    stream = StreamState(source=source, batches=0, compacted=0, history=None)
    return with_version({**header, "counts": total_counts([]), "stream": stream})


def append_batch(
    folder: Location,
    staging: Location,
    record: BatchRecord,
    manifest: OutputManifest,
    check: Callable[[], None],
    by_rename: bool,
) -> None:
    """Make the staged `record["files"]` the next batch. `check` raises unless this job may still write.

    With `by_rename` the whole folder is renamed, and otherwise the files are moved in one by one.
    The batch is committed once its folder holds its record. The manifest's totals are updated afterwards,
    by `settle_batches` if this job dies first.
    """
    target = folder / batch_name(record["batch"])
    staging.flush()
    if by_rename:
        write_json(staging / BATCH_RECORD, record)
        check()
        staging.move_to(target)
    else:
        check()
        target.make_folder()
        for file in record["files"]:
            (target / file["name"]).parent.make_folder()
            (staging / file["name"]).move_to(target / file["name"])
        check()
        write_json(target / BATCH_RECORD, record)
    _add_to_manifest(folder, manifest, record)


def _add_to_manifest(folder: Location, manifest: OutputManifest, record: BatchRecord) -> None:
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
        _add_to_manifest(folder, manifest, read_json(folder, f"{last.name}/{BATCH_RECORD}"))
    else:
        last.delete()
    delete_drafts(folder / CHECKPOINT)


def read_history(folder: Location, manifest: OutputManifest) -> list[BatchRecord]:
    """The record of every batch, without its list of output files."""
    older = read_json(folder, name) if (name := manifest["stream"]["history"]) else []
    recent = batch_records(folder, manifest)
    return older + [{key: value for key, value in record.items() if key != "files"} for record, _ in recent]

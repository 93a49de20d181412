"""Taking rows out of a published folder of any layout, in one step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.changes import without_values
from sparkpool.destinations.folder.erased import Erased
from sparkpool.destinations.folder.keeping_out import erased_names, erased_paths, redact
from sparkpool.destinations.folder.rewriting import reaching, with_bad_rows_changed, without_rows
from sparkpool.destinations.parquet_file import write_empty_file
from sparkpool.engine.interface import Engine
from sparkpool.features.counters import counters_in
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.sources.taken.ledger import Ledger
from sparkpool.store.formats import (
    FileEntry,
    InputNote,
    OutputManifest,
    Stamp,
    left_out,
    total_counts,
    with_version,
)
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher


def delete_rows(
    publisher: Publisher[OutputManifest],
    manifest: OutputManifest,
    masks: dict[str, bytes | None],
    erased: Erased,
    engine: Engine,
) -> None:
    """Publish the folder without the masked rows, and with `erased` as its erasure record.

    `masks` maps a file's name to packed bits, set for the rows to delete, or to None to delete them all.
    """
    folder, staging, files = publisher.folder, publisher.staging, manifest["files"]
    to_rewrite = [(file, mask) for file in files if (mask := masks.get(file["name"]))]
    staged = reaching(engine, folder).map(to_rewrite, partial(_rewritten, folder, staging), "Rewriting")
    staged = [file for file in staged if file["rows"]]
    removed = {*masks, manifest.get("erased", "")}  # The erasure record is replaced too.

    # Only a partitioned folder has runs. One that loses its last rows goes, and its quarantine with it.
    runs_with_rows = {file.get("run") for file in [*staged, *_staying(files, removed)] if "partition" in file}
    affected_runs = {file.get("run") for file in files if file["name"] in masks}
    emptied_runs = affected_runs - runs_with_rows
    runs = [run for run in manifest.get("runs", ()) if run["id"] not in emptied_runs]
    for file in (file for file in files if "quarantined_rows" in file):
        if "run" in file and file["run"] in emptied_runs:
            removed.add(file["name"])
            continue
        may_be_expired = bool(erased.partitions) and file.get("run") in affected_runs
        change = partial(_redacted, erased, may_be_expired)
        if redacted := with_bad_rows_changed(folder, file, change, staging):
            removed.add(file["name"])
            staged.append(redacted)

    if masks and not any("rows" in file for file in [*staged, *_staying(files, removed)]):
        emptied = next(file for file in files if file["name"] in masks)
        staged.append(_file_without_rows(folder, manifest, emptied, staging))
    staged.append(record := erased.write(staging))
    manifest = with_version({**manifest, "erased": record["name"]})
    if "unknown_words" in manifest:
        manifest["unknown_words"] = []
    if notes := manifest.get("input_partitions"):
        manifest["input_partitions"] = _notes_without_erased(erased, notes)
    if "stream" in manifest:
        return replace_files(publisher, manifest, removed, staged, erased)
    manifest["inputs"] = _without_erased(erased, manifest["inputs"])
    kept, skipped = _staying(files, removed), [left_out(manifest["counts"])]
    if "runs" in manifest:
        manifest["runs"] = [{**run, "inputs": _without_erased(erased, run["inputs"])} for run in runs]
    counts = total_counts([*kept, *staged, *(runs if "runs" in manifest else skipped)])
    publisher.publish({**manifest, "counts": counts}, staged, kept)


def erase_from_checkpoint(folder: Location, manifest: OutputManifest, erased: Erased) -> None:
    """A step of its own after `delete_rows`. If a job is killed between them, its rerun finishes this one."""
    if (
        "stream" in manifest
        and manifest["stream"]["source"] == "files"
        and any(rule.in_paths for rule in erased.rules.values())
    ):
        Ledger(folder, manifest["stream"]["batches"]).forget_names(partial(erased_names, erased))


def _file_without_rows(
    folder: Location, manifest: OutputManifest, emptied: FileEntry, staging: Location
) -> FileEntry:
    """Readers need one file for the schema. In a partitioned folder it must belong to no partition."""
    if "runs" in manifest:
        return write_empty_file(staging, FeatureFolder(folder, manifest).schema, counters_in(emptied))
    return without_rows(folder, emptied, np.ones(emptied["rows"], bool), staging)


def _notes_without_erased(erased: Erased, notes: dict[str, InputNote]) -> dict[str, InputNote]:
    """The record of --changed-only, without erased paths and dropped partitions."""
    paths = erased_paths(erased, list(notes))
    dropped = {value for note in notes.values() for value in note["values"] if erased.has_partition(value)}
    return without_values({path: note for path, note in notes.items() if path not in paths}, dropped)


def _redacted(erased: Erased, may_be_expired: bool, bad: dict[str, Any]) -> dict[str, Any] | None:
    return None if erased_names(erased, [bad["file"]]) else redact(erased, bad, may_be_expired)


def _without_erased(erased: Erased, stamps: list[Stamp]) -> list[Stamp]:
    paths = erased_paths(erased, [stamp["path"] for stamp in stamps if "path" in stamp])
    return [stamp for stamp in stamps if stamp.get("path") not in paths]


def _staying(files: Sequence[FileEntry], removed: set[str]) -> list[FileEntry]:
    return [file for file in files if file["name"] not in removed]


def _rewritten(folder: Location, staging: Location, masked: tuple[FileEntry, bytes]) -> FileEntry:
    entry, bits = masked
    removed = FeatureFile(folder / entry["name"], entry["rows"]).unpack(bits)
    return without_rows(folder, entry, removed, staging)

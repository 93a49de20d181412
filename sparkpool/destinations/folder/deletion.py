"""Taking rows out of a published folder of any layout, in one step."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.changes import without_values
from sparkpool.destinations.folder.erased import Erased, without_contents
from sparkpool.destinations.folder.removal import reaching, without_rows
from sparkpool.destinations.parquet_file import PartFile, attempt_name
from sparkpool.engine.interface import Engine
from sparkpool.features.folder import FeatureFolder
from sparkpool.store.formats import FileEntry, OutputManifest, left_out, total_counts, with_version
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher


def delete_rows(
    publisher: Publisher[OutputManifest],
    manifest: OutputManifest,
    masks: dict[str, bytes | None],
    erased: Erased,
    engine: Engine,
) -> None:
    """`masks` has, for each file that holds such rows, a bit for each row, or None for all of them."""
    folder, staging, files = publisher.folder, publisher.staging, manifest["files"]
    partly = [(file, mask) for file in files if (mask := masks.get(file["name"]))]
    staged = reaching(engine, folder).map(partly, partial(_rewritten, folder, staging), "Rewriting")
    staged, gone = [file for file in staged if file["rows"]], {*masks, manifest.get("erased", "")}
    alive = {file.get("run") for file in [*staged, *_staying(files, gone)] if "partition" in file}
    hit = {file.get("run") for file in files if file["name"] in masks}
    runs = [run for run in manifest.get("runs", ()) if run["id"] in alive or run["id"] not in hit]
    for file in (file for file in files if "quarantined_rows" in file):
        if "run" in file and file["run"] in hit - alive:  # a run's quarantine stays as long as the run does
            gone.add(file["name"])
        elif (erased.rules or file.get("run") in hit) and (
            blanked := without_contents(folder, file, staging)
        ):
            gone.add(file["name"])
            staged.append(blanked)
    if masks and not any("rows" in file for file in [*staged, *_staying(files, gone)]):
        last = next(file for file in files if file["name"] in masks)  # readers learn the schema from a file
        if "runs" in manifest:
            with PartFile(staging, attempt_name(0), FeatureFolder(folder, manifest).schema) as empty:
                staged.append(empty.entry)
        else:
            staged.append(without_rows(folder, last, np.ones(last["rows"], bool), staging))
    staged.append(record := erased.write(staging))
    manifest = with_version({**manifest, "erased": record["name"]})
    if "unknown_words" in manifest:
        manifest["unknown_words"] = []
    if index := manifest.get("input_partitions"):
        dropped = {
            value for note in index.values() for value in note["values"] if erased.has_partition(value)
        }
        manifest["input_partitions"] = without_values(index, dropped)
    if "stream" in manifest:
        return replace_files(publisher, manifest, gone, staged)
    kept, unfiled = _staying(files, gone), [left_out(manifest["counts"])]
    if "runs" in manifest:
        manifest["runs"] = runs
    counts = total_counts([*kept, *staged, *(runs if "runs" in manifest else unfiled)])
    publisher.publish({**manifest, "counts": counts}, staged, kept)


def _staying(files: Sequence[FileEntry], gone: set[str]) -> list[FileEntry]:
    return [file for file in files if file["name"] not in gone]


def _rewritten(folder: Location, staging: Location, masked: tuple[FileEntry, bytes]) -> FileEntry:
    entry, bits = masked
    with storage_errors(f"rewrite a file of {folder}"):
        return without_rows(
            folder, entry, np.unpackbits(np.frombuffer(bits, np.uint8), count=entry["rows"]) > 0, staging
        )

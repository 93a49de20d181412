"""`sparkpool compact`: a stream's many small files into a few large ones. Needs no Spark."""

import posixpath
import time
import uuid
from collections.abc import Sequence
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field

from sparkpool.errors import SparkpoolError
from sparkpool.progress import advance
from sparkpool.spark.parts import ROW_GROUP_BYTES, PartFile, row_groups
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.settings import Settings, setting
from sparkpool.store.batches import read_history
from sparkpool.store.features import FeatureFile
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import BATCH_RECORD, check_files, damaged, read_manifest, write_json
from sparkpool.store.publish import Publisher

Entry = dict[str, Any]


class CompactSettings(Settings):
    path: str = setting(..., "DIR", "the folder of a stream, which must not be running", positional=True)
    file_mb: Annotated[float, Field(gt=0)] = setting(256, "MB", "how large a merged file may grow")


def compact(settings: CompactSettings, context: Context) -> Summary:
    started, publisher = time.monotonic(), Publisher(settings.path, "features")
    folder = publisher.folder
    if not folder.exists() and not publisher.retired.exists():
        read_manifest(folder, "features")  # refuses, before a mistyped path gets its parents made
    with publisher, storage_errors(f"compact {folder}"):
        manifest = publisher.existing or read_manifest(folder, "features")
        if "stream" not in manifest:
            raise SparkpoolError(f"{folder} is not a stream's folder, so it has no batches to merge.")
        check_files(folder, manifest)
        parquet = [file for file in manifest["files"] if "rows" in file]
        groups = _groups(folder, parquet, settings.file_mb * 1e6)
        merged = []
        for done, group in enumerate(groups):
            advance("Merging", done, len(groups))
            merged.append(_merge(folder, group, publisher.staging))
        gone = {file["name"] for group in groups for file in group}
        if groups:
            history, stream = f"_history-{uuid.uuid4().hex[:16]}.json", manifest["stream"]
            write_json(publisher.staging / history, read_history(folder, manifest), indent=None)
            kept = [
                file
                for file in manifest["files"]
                if file["name"] not in gone
                and posixpath.basename(file["name"]) not in (BATCH_RECORD, stream["history"])
            ]
            stream = {**stream, "compacted": stream["batches"], "history": history}
            publisher.publish({**manifest, "stream": stream}, [*merged, {"name": history}], kept)
    return {
        "status": "written" if groups else "up to date",
        "output": str(folder),
        "rows": manifest["counts"]["rows"],
        "files_before": len(parquet),
        "files_after": len(parquet) - len(gone) + len(merged),
        "seconds": round(time.monotonic() - started, 2),
    }


def _groups(folder: Location, files: Sequence[Entry], most_bytes: float) -> list[list[Entry]]:
    """Runs of small files of one schema. One of half the size stays, so none is rewritten for ever."""
    groups: list[list[Entry]] = []
    filling: dict[str, tuple[list[Entry], int]] = {}
    for file in (file for file in files if file["size"] < most_bytes / 2):
        schema = str(FeatureFile(folder / file["name"], file["rows"]).schema())  # writers may differ in it
        group, size = filling.get(schema, ([], 0))
        if not group or size + file["size"] > most_bytes:
            groups.append(group := [])
            size = 0
        group.append(file)
        filling[schema] = group, size + file["size"]
    return [group for group in groups if len(group) > 1]


def _merge(folder: Location, group: Sequence[Entry], staging: Location) -> Entry:
    """Into the folder of the newest batch among them."""
    files = [FeatureFile(folder / file["name"], file["rows"]) for file in group]
    schema, rows = files[0].schema(), sum(file.rows for file in files)
    most_rows = max(1, ROW_GROUP_BYTES * rows // sum(file["size"] for file in group))
    batch = max((posixpath.dirname(file["name"]) for file in group), key=lambda name: (len(name), name))
    (staging / batch).make_folder()
    with PartFile(staging, f"{batch}/part-merged-{uuid.uuid4().hex[:16]}.parquet", schema) as part:
        try:
            batches = (each for file in files for each in file.batches(schema.names, most_rows))
            for gathered in row_groups(batches, most_rows):
                part.write(pa.Table.from_batches(gathered, schema))
        except pa.ArrowInvalid as error:
            raise damaged(folder, f"a file cannot be read ({error})") from error
    if part.entry["rows"] != rows:
        raise damaged(folder, f"files that should hold {rows:,} rows hold {part.entry['rows']:,}")
    return part.entry


def describe(summary: Summary) -> list[str]:
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['output']} has no small files to merge."]
    return [
        f"Merged {summary['files_before']:,} files of {summary['output']} into {summary['files_after']:,} "
        f"({summary['rows']:,} rows) in {summary['seconds']:.1f} s."
    ]

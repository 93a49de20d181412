"""`sparkpool compact`: merge a stream's many small files into a few large ones, without Spark."""

import time
from typing import Annotated

from pydantic import Field

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.merging import merge_groups, small_groups
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import MANIFEST, check_files, read_manifest
from sparkpool.store.publish import Publisher


class CompactSettings(Settings):
    path: str = setting(..., "DIR", "the folder of a stream, which must not be running", positional=True)
    file_mb: Annotated[float, Field(gt=0)] = setting(256, "MB", "how large a merged file may grow")


def compact(settings: CompactSettings, context: Context) -> Summary:
    started, place = time.monotonic(), Location.of(settings.path)
    with storage_errors(f"read {place}"):
        is_result = (place / MANIFEST).exists()
        kind = read_manifest(place, with_batches=False)["kind"] if is_result else None
    publisher = Publisher[OutputManifest](place, "predictions" if kind == "predictions" else "features")
    folder = publisher.folder
    if not folder.exists() and not publisher.retired.exists():
        read_manifest(folder, "features")  # Raises now, before locking creates a mistyped path's parents.
    with publisher, storage_errors(f"compact {folder}"):
        manifest = publisher.existing or read_manifest(folder, "features")
        if "stream" not in manifest:
            raise SparkpoolError(f"{folder} is not a stream's folder, so it has no batches to merge.")
        check_files(folder, manifest)
        parquet = [file for file in manifest["files"] if "rows" in file]
        by_schema: dict[str, list[FileEntry]] = {}  # pyarrow and Spark may write different schemas.
        for file in (file for file in parquet if file["size"] < settings.file_mb * 1e6):
            by_schema.setdefault(str(FeatureFile(folder / file["name"], file["rows"]).schema()), []).append(
                file
            )
        groups = [
            group for files in by_schema.values() for group in small_groups(files, settings.file_mb * 1e6)
        ]
        merged = {file["name"] for group in groups for file in group}
        if groups:
            replace_files(
                publisher,
                manifest,
                merged,
                merge_groups(context.embedded_engine, folder, groups, publisher.staging),
            )
    return {
        "status": "written" if groups else "up to date",
        "output": str(folder),
        "rows": manifest["counts"]["rows"],
        "files_before": len(parquet),
        "files_after": len(parquet) - len(merged) + len(groups),
        "seconds": round(time.monotonic() - started, 2),
    }


def describe(summary: Summary) -> list[str]:
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['output']} has no small files to merge."]
    return [
        f"Merged {summary['files_before']:,} files of {summary['output']} into {summary['files_after']:,} "
        f"({summary['rows']:,} rows) in {summary['seconds']:.1f} s."
    ]

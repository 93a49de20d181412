"""`sparkpool compact`: merge a stream's many small files into a few large ones, without Spark."""

import time
from typing import Annotated

from pydantic import Field

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.rewriting import merge_groups, open_output, small_groups
from sparkpool.destinations.tables.table_rules import refuse_to_change_table
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry


class CompactSettings(Settings):
    path: str = setting(..., "DIR", "the folder of a stream, which must not be running", positional=True)
    file_mb: Annotated[float, Field(gt=0)] = setting(256, "MB", "how large a merged file may grow")


def compact(settings: CompactSettings, context: Context) -> Summary:
    started, max_bytes = time.monotonic(), settings.file_mb * 1e6
    refuse_to_change_table(settings.path, "OPTIMIZE")
    with open_output(settings.path) as (publisher, manifest):
        folder = publisher.folder
        if "stream" not in manifest:
            raise SparkpoolError(f"{folder} is not a stream's folder, so it has no batches to merge.")
        parquet = [file for file in manifest["files"] if "rows" in file]
        by_schema: dict[str, list[FileEntry]] = {}  # pyarrow and Spark may write different schemas.
        for entry in (entry for entry in parquet if entry["size"] < max_bytes):
            schema = FeatureFile(folder / entry["name"], entry["rows"]).schema()
            by_schema.setdefault(str(schema), []).append(entry)
        groups = [group for files in by_schema.values() for group in small_groups(files, max_bytes)]
        merged = {file["name"] for group in groups for file in group}
        if groups:
            engine = context.engine if folder.storage.needs_jvm else context.embedded_engine
            staged = merge_groups(engine, folder, groups, publisher.staging)
            replace_files(publisher, manifest, merged, staged)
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
        f"Merged {count_of(summary['files_before'], 'file')} of {summary['output']} "
        f"into {summary['files_after']:,} ({count_of(summary['rows'], 'row')}) in {summary['seconds']:.1f} s."
    ]

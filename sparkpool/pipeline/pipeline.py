"""The one way from a source, through a computation, to a destination."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkpool.destinations.destination import Destination
from sparkpool.destinations.parquet_file import PartFile, attempt_name
from sparkpool.errors import GateError, WorkerError
from sparkpool.features.folder import schema_as_text
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.quarantine import first_fault
from sparkpool.pipeline.writer import DRIVER_MARK, Writer
from sparkpool.sources.source import Source, Tally
from sparkpool.store.formats import Counts, FileEntry, OutputManifest, UnknownWord, total_counts
from sparkpool.store.location import Location, storage_errors

SAMPLE_ROWS = 2000
UNKNOWN_WORDS_SHOWN = 10


@dataclass(frozen=True)
class Delivery:
    content: OutputManifest  # of these rows alone
    seconds: float  # of writing them
    facts: dict[str, Any]  # what the destination adds to a summary


def write_output(
    source: Source,
    plan: Plan,
    destination: Destination,
    writer: Writer,
    gates: Gates,
    *,
    label: str = "",
    subject: str = "The output",
    input_files: int = 0,
    unknown_words: Callable[[list[pa.Array]], list[str]] | None = None,
) -> Delivery:
    """Write every row, prove that none is missing, pass the gates, and only then publish.

    `unknown_words` finds them in the text columns of some rows, for the manifest.
    """
    with destination.staging() as staging:
        started = time.monotonic()
        with storage_errors(f"write to {staging.parent}"):
            (staging / DRIVER_MARK).write_bytes(b"")
        files = writer.write(source, plan, staging, label)
        seconds, blank = time.monotonic() - started, source.tally.blank_rows
        _check_balance(source.tally, total_counts(files), staging)
        with storage_errors(f"write to {staging.parent}"):
            files, erased = destination.sift(files, plan.schema, staging, source.engine)
        counts = total_counts([*files, {"blank_rows": blank, "erased_rows": erased}])
        try:
            gates.check(counts, input_files, subject)
        except GateError as error:  # the quarantine is dropped with the rest
            raise GateError(f"{error}{first_fault(staging, files)}", error.facts) from None
        content = describe_output(source, plan, destination, writer, counts)
        if unknown_words:
            content["unknown_words"] = [] if "erased" in content else _commonest(unknown_words, source, plan)
        files += [] if counts["rows"] else [_empty_file(plan, staging)]
        return Delivery(content, seconds, destination.publish(content, files, staging))


def describe_output(
    source: Source, plan: Plan, destination: Destination, writer: Writer, counts: Counts
) -> OutputManifest:
    content: Any = {
        **destination.recipe,
        "model": plan.model,
        "schema": [{"name": field.name, "type": str(field.type)} for field in plan.schema],
        "key_columns": list(plan.key_columns),
        "writer": writer.name,
        "counts": counts,
        **destination.lasting(plan.schema),
    }
    if source.file_schema is not None:
        content["input_schema"] = schema_as_text(source.file_schema)
    return content | ({"partition_by": plan.partition_by} if plan.partition_by else {})


def _check_balance(read: Tally, counts: Counts, staging: Location) -> None:
    written = counts["rows"], counts["quarantined_rows"], counts["quarantined_files"]
    if written != (read.rows, read.bad_rows, read.bad_files):
        raise WorkerError(
            f"{read.rows:,} good and {read.bad_rows:,} bad rows were read, but {written[0]:,} and "
            f"{written[1]:,} arrived in {staging.parent}, so nothing is published. Check that the driver "
            "and all executors share that storage, and run the command again."
        )


def _empty_file(plan: Plan, staging: Location) -> FileEntry:
    """Readers learn the schema from a file."""
    with (
        storage_errors(f"write to {staging.parent}"),
        PartFile(staging, attempt_name(0), plan.schema) as empty,
    ):
        return empty.entry


def _commonest(find: Callable[[list[pa.Array]], list[str]], source: Source, plan: Plan) -> list[UnknownWord]:
    """Among the first rows that were written: those that --where left out must leave no word."""
    counts = Counter(word for batch in source.head(plan.texts, SAMPLE_ROWS) for word in find(batch.columns))
    return [{"word": word[:60], "count": count} for word, count in counts.most_common(UNKNOWN_WORDS_SHOWN)]

"""`encode` and `predict` into a table: a Delta table by path, or a Delta or Iceberg table in a catalog."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.destinations.tables.delta_destinations import DeltaDestination
from sparkpool.destinations.tables.table_rules import TableDestination, TableRequest
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.following import DeltaFollower, Follower
from sparkpool.pipeline.job import Job
from sparkpool.pipeline.writer import Writer
from sparkpool.sources.source import Source
from sparkpool.store.formats import total_counts
from sparkpool.store.location import Location


def write_table(corpus: Input, context: Context, job: Job) -> Summary:
    started = time.monotonic()
    if job.output.changed_only and not (corpus.is_table and job.columns.id):
        raise SparkpoolError(
            "Into a table, --changed-only needs --id, and a table to follow: a Delta table as --input, or "
            "--table. For files that arrive in a folder, use `sparkpool stream`."
        )
    request = job.table_request(corpus.name, corpus.stamps())
    with _open_table(job, request, corpus, context) as (table, writer, follower):
        summary = {"status": "up to date", "output": table.name, **total_counts([]), "unknown_words": []}
        if not table.is_up_to_date():
            summary |= _run(job, corpus, table, writer, follower)
        summary["table_rows"] = table.row_count()
    if summary["status"] == "up to date" and not request.follows:
        summary["rows"] = summary["rows_in"] = summary["table_rows"]
    if isinstance(model := job.operation.model, Encoder):
        described: Any = {"model": {"width": model.width}, **job.operation.recipe}
        summary["width"] = FeatureColumn.of(described).width
    return {**summary, "seconds": round(time.monotonic() - started, 2)}


@contextmanager
def _open_table(
    job: Job, request: TableRequest, corpus: Input, context: Context
) -> Iterator[tuple[TableDestination, Writer, Follower]]:
    if job.output.output_table:
        from sparkpool.spark.catalog_output import CatalogDestination

        in_catalog = CatalogDestination(context.spark_engine, job.output, request)
        try:
            yield in_catalog, in_catalog.writer, in_catalog
        finally:
            in_catalog.writer.release()
        return
    corpus.check_apart_from(Location.of(job.output.place).resolved())
    with job.open_delta(request, context.engine) as table:
        yield table, context.writer(job.output.writer, table.publisher.staging), DeltaFollower(table)


def _run(job: Job, corpus: Input, table: TableDestination, writer: Writer, follower: Follower) -> Summary:
    file_count, unchanged = len(corpus.files), _set_unchanged_files_apart(job, corpus, table)
    source = corpus.open(job.required_columns)
    pipeline, facts = job.pipeline(source, table, writer), {}
    if table.request.follows:
        pipeline, difference = follower.narrow(pipeline, source, unchanged)
        facts = difference.facts
        if difference.is_empty and not follower.must_record(source):
            return facts
    result = pipeline.run(source, input_files=file_count)
    counts, tokenizer = result.counts, job.operation.encoder.model.tokenizer
    # The sample is of the source's first rows, which a rerun may not have encoded.
    unknown = [] if facts.get("unchanged_rows") else job.unknown_words(source, pipeline)
    warn_of_coverage(
        counts["known_tokens"], counts["tokens"], tokenizer, lambda: [w["word"] for w in unknown]
    )
    speed = {"rows_per_second": round(counts["rows"] / result.seconds), "resumed_rows": 0}
    written = {"status": "written", "writer": writer.name, "unknown_words": unknown}
    return {**written, **counts, **facts, **result.facts, **speed}


def _set_unchanged_files_apart(job: Job, corpus: Input, table: TableDestination) -> Source | None:
    """Take the files that the last run has encoded in full out of `corpus`, and open them on the driver."""
    if not (isinstance(table, DeltaDestination) and table.is_as_last_run_left_it and table.existing):
        return None
    chooses_rows = job.read_settings["where"] or table.existing["settings"]["where"]
    if chooses_rows or table.has_bad_rows or not table.existing["inputs"]:
        return None
    return corpus.take_unchanged_since(table.existing["inputs"][0], job.required_columns)

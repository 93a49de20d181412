"""A catalog table as the destination of `write_stream`. Each batch is one commit, which names the batch."""

import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.destinations.destination import Destination, StagedOutput
from sparkpool.destinations.tables.table_rules import column_notes
from sparkpool.errors import SparkpoolError
from sparkpool.pipeline.job import Job
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.spark.catalog_writer import CHECK_THE_TABLE, CatalogWriter, OutputTable
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, OpenSource
from sparkpool.spark.jvm_writer import computed_rows, output_rows
from sparkpool.spark.tables import CatalogTable
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import new_manifest
from sparkpool.store.recipes import changed_keys

_BATCH_NOTE = "sparkpool-batch"


class _CatalogBatch(Destination):
    has_spark_types = True

    def __init__(self, table: OutputTable, stream_id: str = "", number: int = 0) -> None:
        self.table, self._stream_id, self._number, self.writer = table, stream_id, number, CatalogWriter()

    def begin(self) -> AbstractContextManager[Location]:
        return self.writer.staging()

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        number = str(self._number)
        options = {f"snapshot-property.{_BATCH_NOTE}": number}
        if self.table.format == "delta":  # Its transaction ids outlast its history, but SQL cannot read them.
            options = {
                "userMetadata": f"{_BATCH_NOTE} {number}",
                "txnAppId": self._stream_id,
                "txnVersion": number,
            }
        with user_errors(CHECK_THE_TABLE):
            self.writer.rows.writeTo(self.table.name).options(**options).append()
        return {}


@dataclass(frozen=True)
class EachCatalogBatch:
    """What `foreachBatch` calls. Only a query's first batch can be one that the table already has."""

    table: OutputTable
    stream_id: str
    last_batch: int  # that the table had when the query started, or -1
    pipeline: Pipeline
    open_source: OpenSource

    def __call__(self, frame: DataFrame, number: int) -> None:
        if number <= self.last_batch:  # A replay. It must still run, or a stateful query loses its state.
            frame.write.format("noop").mode("append").save()
            return
        batch = _CatalogBatch(self.table, self.stream_id, number)
        source = self.open_source(frame, self.pipeline.plan.columns)
        replace(self.pipeline, destination=batch, writer=batch.writer).run(source, subject="The batch")


def catalog_batches(
    job: Job, source: FrameSource, open_source: OpenSource, checkpoint: Location
) -> EachCatalogBatch:
    """Create the table if it is new, and otherwise check that this stream is the one that it records."""
    spark, name = source.engine.spark, str(job.output.output_table)
    if job.output.add_columns:
        raise SparkpoolError(
            "add_columns is for an output by path. A catalog table's stream keeps its columns."
        )
    table, found = OutputTable.find(spark, name, job.output.output_format)
    first = _CatalogBatch(table)
    pipeline = replace(job.pipeline(source, first, first.writer), label="")
    plan = pipeline.plan
    recipe: Any = {**job.stream_recipe([]), "kind": job.operation.kind, "schema": column_notes(plan.schema)}
    with user_errors(CHECK_THE_TABLE):
        if found is None or found.record is None:
            _check_checkpoint(checkpoint, name, has_rows=False, last_batch=-1, is_new=True)
            record = recipe | pipeline.metadata | {"stream_id": uuid.uuid4().hex, "format_version": 1}
            no_rows = spark.createDataFrame([], source.frame(plan.columns).schema)
            empty = output_rows(computed_rows(no_rows, plan), plan).limit(0)
            table.creating(empty, new_manifest(job.operation.kind, record, [])).create()
            return EachCatalogBatch(table, record["stream_id"], -1, pipeline, open_source)
        if "stream_id" not in found.record:
            raise SparkpoolError(
                f"{name} holds the result of a single run, which no stream joins. Choose a new table."
            )
        if changed := changed_keys(found.record, recipe):
            raise SparkpoolError(
                f"The rows in {name} were made with other {' and '.join(changed)}, and all must stay alike. "
                f"Go on with what `sparkpool inspect table:{name}` shows, or choose a new table."
            )
        last_batch = _last_batch(source.engine, found)
        _check_checkpoint(checkpoint, name, not found.frame.isEmpty(), last_batch, is_new=False)
    return EachCatalogBatch(table, found.record["stream_id"], last_batch, pipeline, open_source)


def _last_batch(engine: SparkEngine, table: CatalogTable) -> int:
    if table.provider == "delta":
        commits = engine.spark.sql(f"describe history {table.name}")
        numbers = commits.selectExpr(f"regexp_extract(userMetadata, '^{_BATCH_NOTE} ([0-9]+)$', 1) as batch")
    else:
        numbers = engine.spark.sql(f"select summary['{_BATCH_NOTE}'] as batch from {table.name}.snapshots")
    return numbers.selectExpr("coalesce(max(try_cast(batch as long)), -1)").collect()[0][0]


def _check_checkpoint(
    checkpoint: Location, table: str, has_rows: bool, last_batch: int, is_new: bool
) -> None:
    with storage_errors(f"read {checkpoint}"):
        started = [int(file.name) for file in (checkpoint / "offsets").children() if file.name.isdigit()]
    if (is_new and started) or (has_rows and not started) or last_batch > max(started, default=-1):
        raise SparkpoolError(
            f"The checkpoint {checkpoint} does not match {table}, so nothing tells which rows are encoded "
            "already. Give the checkpoint that the table's stream had, or a new table and a new checkpoint."
        )

"""A catalog table as the destination of one run, which replaces its rows or follows a source."""

import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkpool.columns import SOURCE_HASH
from sparkpool.destinations.destination import StagedOutput
from sparkpool.destinations.tables.table_rules import TableDestination, TableRequest
from sparkpool.errors import ConflictError
from sparkpool.pipeline.following import Difference, bad_id, id_field
from sparkpool.pipeline.job import OutputOptions
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.row_hashes import only_row_hashes, with_row_hashes
from sparkpool.sources.source import Source
from sparkpool.spark.catalog_writer import CHECK_THE_TABLE, CatalogWriter, OutputTable, as_frames
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, quoted
from sparkpool.spark.jvm_writer import computed_rows, output_rows
from sparkpool.spark.tables import CatalogTable
from sparkpool.store.location import Location


class CatalogDestination(TableDestination):
    """It is its own `Follower`. The rows change in one commit, and a second one records what was read.

    A run that is killed between the two leaves an older record, so the next one compares the tables again.
    """

    def __init__(self, engine: SparkEngine, output: OutputOptions, request: TableRequest) -> None:
        self._engine, self.writer = engine, CatalogWriter()
        self._table, self._found = OutputTable.find(
            engine.spark, str(output.output_table), output.output_format
        )
        existing: Any = self._found and self._found.record
        if self._found:
            if not request.overwrite:
                self._found.check_rows_match_record()
            is_untouched = existing.get("written_version", "") == self._found.last_change
            existing = existing | {"table": {"untouched": is_untouched}}
        super().__init__(self._table.name, request, existing)
        self._lost_ids: DataFrame | None = None  # Set if the commit keeps the unchanged rows.

    def row_count(self) -> int:
        return self._engine.spark.table(self.name).count()

    def column_names(self) -> list[str]:
        return self._engine.spark.table(self.name).columns

    def begin(self) -> AbstractContextManager[Location]:
        return self.writer.staging()

    def narrow(
        self, pipeline: Pipeline, source: Source, unchanged: Source | None
    ) -> tuple[Pipeline, Difference]:
        """The comparison that `pipeline.following` describes, as a join."""
        plan, column = with_row_hashes(pipeline.plan), id_field(pipeline.plan).name
        self.writer.frames = frames = as_frames(source, plan)
        keeps_rows, in_source = self.keeps_rows(plan.schema), F.col("copies").isNotNull()
        is_same = F.coalesce(F.col("hash") == F.col("stored_hash"), F.lit(False))
        with user_errors(), self._engine.watch("Looking for changes"):
            keys = self.writer.hold(self._joined_keys(frames, pipeline.plan, keeps_rows))
            found = keys.select(
                F.coalesce(F.sum("stored_copies"), F.lit(0)).alias("stored"),
                F.count_if(is_same).alias("unchanged"),
                F.count_if(in_source).alias("in_source"),
                F.count_if(~in_source).alias("lost"),
                F.count_if(in_source & F.col("id").isNull()).alias("null_ids"),
                F.min(F.when(F.col("copies") > 1, F.col("id"))).alias("repeated_id"),
                F.count_if(F.col("stored_copies") > 1).alias("stored_doubles"),
            ).collect()[0]
        if found.null_ids or found.repeated_id is not None:
            raise bad_id(column, None if found.null_ids else found.repeated_id)
        same = 0
        if keeps_rows and not found.stored_doubles:  # MERGE would keep both of another writer's doubles.
            self.writer.chosen_ids = keys.where(in_source & ~is_same).select("id")
            self.writer.unchanged_rows = same = found.unchanged
            self._lost_ids = keys.where(~in_source).select("id").toDF(column)
        difference = Difference(found.stored, same, changed=found.in_source - same, lost=found.lost)
        difference.check_shrinking(self)
        return replace(pipeline, plan=plan, gates=difference.gates(pipeline.gates)), difference

    def _joined_keys(self, frames: FrameSource, plan: Plan, keeps_rows: bool) -> DataFrame:
        """A row for each id of either table: its `copies` and `hash` in the source, and the stored ones."""
        column, hashing = plan.key_columns[0], only_row_hashes(plan)
        hashed = output_rows(computed_rows(frames.frame(plan.columns), hashing), hashing)
        keys = hashed.select(quoted(column), SOURCE_HASH)
        stored = keys.limit(0)
        if self.retained and self._found:
            stored_hash = F.col(SOURCE_HASH) if keeps_rows else F.lit(None).cast("long")
            stored_id = F.expr(f"try_cast({quoted(column)} as {keys.schema[0].dataType.simpleString()})")
            stored = self._found.frame.select(stored_id, stored_hash)

        def by_id(rows: DataFrame, prefix: str) -> DataFrame:
            totals = F.count("*").alias(f"{prefix}copies"), F.min("hash").alias(f"{prefix}hash")
            return rows.toDF("id", "hash").groupBy("id").agg(*totals)

        return by_id(keys, "").join(by_id(stored, "stored_"), "id", "full_outer")

    def must_record(self, source: Source) -> bool:
        return self.needs_new_record

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        record = dict(self.record_for(staged))
        with user_errors(CHECK_THE_TABLE), self._engine.watch("Committing"):
            if self._found and self._lost_ids is not None:
                return {"version": self._update(self._found, self._lost_ids, record)}
            return {"version": self._replace(record)}

    def _replace(self, record: dict[str, Any]) -> int | None:
        """Write every row, and return the new version."""
        record = record | {"rewritten": time.time_ns() // 10**6}
        writing = self._table.creating(self.writer.rows, record)
        if self._found:
            writing.createOrReplace()
        else:
            writing.create()
        version = CatalogTable(self._engine, self.name).last_change
        if self.request.follows:
            self._table.set_record(self._engine.spark, record | {"written_version": version})
        return version

    def _update(self, before: CatalogTable, lost_ids: DataFrame, record: dict[str, Any]) -> int | None:
        """Apply the difference, and return the new version. No lock has kept other writers out."""
        if (stored := self._table.read_record(self._engine.spark)) != before.record:
            raise ConflictError(self.name, "another run of sparkpool has written it")
        self._merge(self.writer.rows.unionByName(lost_ids, allowMissingColumns=True), lost_ids.columns[0])
        after, record = CatalogTable(self._engine, self.name), record | {"rewritten": stored.get("rewritten")}
        # The comparison has not seen a commit that came in between, so then the next run must compare again.
        if before.last_change in (after.last_change, after.change_before_last):
            record["written_version"] = after.last_change
        self._table.set_record(self._engine.spark, record)
        return after.last_change

    def _merge(self, changes: DataFrame, id_column: str) -> None:
        """A row of `changes` that has no hash stands for an id that is to be removed."""
        view, column = f"sparkpool_{uuid.uuid4().hex}", quoted(id_column)
        changes.createTempView(view)
        try:
            self._engine.spark.sql(
                f"""merge into {self.name} stored using {view} changed on stored.{column} <=> changed.{column}
                when matched and changed.{SOURCE_HASH} is null then delete
                when matched then update set *
                when not matched and changed.{SOURCE_HASH} is not null then insert *"""
            )
        finally:
            self._engine.spark.catalog.dropTempView(view)

"""Writing rows to a Delta or Iceberg table in Spark's catalog: what a single run and a stream share."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

from pyspark.sql import DataFrame, DataFrameWriterV2, SparkSession

from sparkpool.destinations.tables.table_rules import not_own_table
from sparkpool.errors import SparkpoolError
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import Written
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import Source
from sparkpool.spark.engine import SparkEngine, persisted
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.jvm_writer import ROWS_READ, computed_rows, counter_totals, output_rows, row_count_totals
from sparkpool.spark.tables import CatalogTable
from sparkpool.store.location import Location
from sparkpool.store.scratch import Scratch
from sparkpool.store.table_record import RECORD, as_property, from_property

CHECK_THE_TABLE = "Check --output-table."


@dataclass(frozen=True)
class OutputTable:
    """A table that sparkpool has created, or is about to. It holds no session, so it can be pickled."""

    name: str
    format: str

    @classmethod
    def find(
        cls, spark: SparkSession, name: str, format: str | None
    ) -> "tuple[OutputTable, CatalogTable | None]":
        """Also returns the table as it is now, if it exists. A missing jar is reported here."""
        with user_errors(CHECK_THE_TABLE):
            if not (found := CatalogTable.if_exists(SparkEngine(spark), name)):
                table = cls(name, format or _format_of_catalog(spark, name))
                _check_has_jar(spark, table.format)
                return table, None
            if found.record is None:
                raise not_own_table(name)
        if format not in (None, found.provider):
            raise SparkpoolError(
                f"{name} is a table of {found.provider}, not {format}. "
                "Leave --output-format out, or choose a new table."
            )
        return cls(name, found.provider), found

    def creating(self, rows: DataFrame, record: dict[str, Any]) -> DataFrameWriterV2:
        return rows.writeTo(self.name).using(self.format).tableProperty(RECORD, as_property(record))

    def read_record(self, spark: SparkSession) -> dict[str, Any]:
        """Opening a `CatalogTable` would refresh it, and so drop the rows that a run holds."""
        stored = spark.sql(f"show tblproperties {self.name} ('{RECORD}')").collect()[0]
        return from_property(stored.value, self.name)

    def set_record(self, spark: SparkSession, record: dict[str, Any]) -> None:
        spark.sql(f"alter table {self.name} set tblproperties ('{RECORD}' = '{as_property(record)}')")


def _check_has_jar(spark: SparkSession, format: str) -> None:
    """Otherwise only the commit would fail, after all rows were computed."""
    try:
        spark.read.format(format).load().schema  # noqa: B018  (With the jar, this fails for want of a path.)
    except Exception as error:
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            raise


def _format_of_catalog(spark: SparkSession, name: str) -> str:
    """Iceberg in a catalog that Iceberg's own class serves, and Delta in any other."""
    named = (
        spark.conf.get(f"spark.sql.catalog.{name.partition('.')[0].strip('`')}", "") if "." in name else ""
    )
    serving = named or spark.conf.get(f"spark.sql.catalog.{spark.catalog.currentCatalog()}", "")
    return "iceberg" if "iceberg" in str(serving).lower() else "delta"


def as_frames(source: Source, plan: Plan) -> FrameSource:
    if isinstance(source, FileSource):
        source = FrameSource.over(source, cast(SparkEngine, source.engine), plan.columns)
    assert isinstance(source, FrameSource)
    if source.has_bad_rows:
        raise SparkpoolError(
            "The input has bad rows, and a catalog table has no quarantine. "
            "Use --bad-rows fail to find them, or write a Delta table by path."
        )
    return source


class CatalogWriter:
    """Computes the rows and holds them on the executors' disks, so that gates can judge them first."""

    name = "spark"
    rows: DataFrame  # after `write`

    def __init__(self) -> None:
        self.frames: FrameSource | None = None  # the source, if it is open as a DataFrame already
        self.chosen_ids: DataFrame | None = None  # If set, only the rows with these ids are computed,
        self.unchanged_rows = 0  # and so many others are left out.
        self._held = ExitStack()

    def hold(self, frame: DataFrame) -> DataFrame:
        """Where Spark forbids keeping rows, each use of the frame computes them again."""
        self._held.enter_context(persisted(frame))
        return frame

    def release(self) -> None:
        self._held.close()

    @contextmanager
    def staging(self) -> Iterator[Location]:
        """The pipeline wants a folder. No row goes there."""
        scratch = Scratch()
        try:
            yield Location.of(scratch.path)
        finally:
            self.release()

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> Written:
        frames = self.frames or as_frames(source, plan)
        frame = frames.frame(plan.columns)
        if self.chosen_ids is not None:
            id_column = frame.columns[plan.kept.get_field_index(plan.key_columns[0])]
            frame = frame.join(self.chosen_ids.toDF(id_column), id_column, "left_semi").select(frame.columns)
        with user_errors(), frames.engine.watch(label):
            computed = self.hold(computed_rows(frame, plan))
            self.rows, totals = output_rows(computed, plan), computed.select(*row_count_totals(plan))
            counted = self.rows.select(*counter_totals(plan.counters)).crossJoin(totals).collect()[0]
        counts = {name: count or 0 for name, count in counted.asDict().items()}
        frames.map_bad_rows(lambda *_: None, counts.pop(ROWS_READ) + self.unchanged_rows)
        row_counts = Counter({name: counts.pop(name) for name in plan.row_count_names})
        entry: Any = {"name": "", **counts}  # Spark names the files, once the rows are committed.
        return Written([entry], row_counts + Counter(unchanged_rows=self.unchanged_rows))

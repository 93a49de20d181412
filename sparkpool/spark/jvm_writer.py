"""Writing with Spark's own Parquet writer. It is slower, since the rows pass through the JVM."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, DataFrameWriter, Observation
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import LongType, StructField, StructType

from sparkpool.arrays import integers
from sparkpool.destinations.parquet_file import MAX_FILE_BYTES, attempt_name
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FEW_VALUES
from sparkpool.features.counters import ColumnCounter
from sparkpool.features.partition_names import MAX_PARTITIONS, check_count, folder_name
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import DRIVER_MARK, ArrowWriter, Writer, Written, check_shared, write_rows
from sparkpool.sources.files import is_temporary
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import Source
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, quoted, spark_paths
from sparkpool.spark.session import session_setting
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import keep_only

_TAG = "sparkpool_partition"
ROWS_READ = "rows_read"


def choose_writer(name: str, staging: Location, engine: SparkEngine) -> Writer:
    """`auto` takes `arrow` wherever executors can write with pyarrow."""
    if not staging.storage.reached_by_tasks:
        if name == "arrow":
            raise SparkpoolError(f"Only Hadoop reaches {staging.parent}. Use --writer spark or auto.")
        return JvmWriter()
    if staging.query or "@" in staging.root:
        if name == "spark":
            raise SparkpoolError(
                f"Hadoop ignores the options and keys in the URI of {staging.parent}, and would write "
                "elsewhere. Use --writer arrow, or move them into Spark's fs.s3a settings."
            )
        return ArrowWriter()
    if name == "auto":
        name = "arrow" if staging.on_disk or engine.map([staging], _can_write)[0] else "spark"
    return ArrowWriter() if name == "arrow" else JvmWriter()


def _can_write(folder: Location) -> bool:
    try:
        (folder / "_trial").write_bytes(b"trial")  # An empty file would not reach a DataNode.
    except OSError:
        return False
    return True


class JvmWriter:
    name = "spark"

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> Written:
        if plan.json_lines:
            raise SparkpoolError(
                f"Only Spark's writer reaches {staging.parent}, and it writes Parquet. "
                "Leave out --output-format jsonl, or choose another output."
            )
        rows = source
        if isinstance(source, FileSource):
            rows = FrameSource.over(source, cast(SparkEngine, source.engine), plan.columns)
        assert isinstance(rows, FrameSource)
        if rows.has_bad_rows and not staging.storage.reached_by_tasks:
            raise SparkpoolError(
                f"The input has bad rows, and tasks cannot write a quarantine to {staging.parent}. "
                "Use --bad-rows fail to find them, or another output."
            )
        with storage_errors(f"write to {staging.parent}"):
            keep_only(staging, [{"name": DRIVER_MARK}])  # Files of a killed run would be counted too.
        frame, observation = rows.frame(plan.columns), Observation()
        result = _apply_plan(frame, plan, staging, observation)
        with user_errors(), _portable_timestamps(rows.engine, plan), rows.engine.watch(label):
            if plan.partition_by is None:
                _parquet_writer(result, plan).save(staging.spark_uri)
                written = Written(_count_files(rows.engine, staging, plan.counters))
            else:
                written = _write_partitions(rows.engine, frame, result, plan, staging)
            # Spark skips a query that it knows to be empty, and its observation would never arrive.
            if written.files or not frame.isEmpty():
                written.row_counts += Counter({name: count or 0 for name, count in observation.get.items()})
        rows_read = written.row_counts.pop(ROWS_READ, 0)
        if isinstance(source, FileSource):
            rows_read = source.tally.rows
        return Written.total([written, *rows.map_bad_rows(partial(write_rows, plan, staging), rows_read)])


def _apply_plan(frame: DataFrame, plan: Plan, staging: Location, observation: Observation) -> DataFrame:
    """The plan's output rows. Once they are written, `observation` holds the tasks' row counts."""
    computed = computed_rows(frame, plan, staging)
    return output_rows(computed.observe(observation, *row_count_totals(plan)), plan)


def computed_rows(frame: DataFrame, plan: Plan, staging: Location | None = None) -> DataFrame:
    """The plan's output rows, and from each task one last row that holds nothing but its row counts.

    Tasks can return only rows here. Unlike an accumulator, this works under Spark Connect too.
    """
    names = [ROWS_READ, *plan.row_count_names]
    types = [field.dataType for field in frame.schema.fields[: len(plan.kept)]]
    types += [*map(from_arrow_type, plan.added.types), *[LongType()] * len(names)]
    schema = StructType([StructField(f"c{position}", kind) for position, kind in enumerate(types)])
    return frame.mapInArrow(partial(_computed_batches, plan, staging, names), schema)


def output_rows(computed: DataFrame, plan: Plan) -> DataFrame:
    """`computed_rows` without the counts, and under the output's names."""
    width = len(plan.schema)
    return (
        computed.where(F.col(f"c{width}").isNull()).select(computed.columns[:width]).toDF(*plan.schema.names)
    )


def row_count_totals(plan: Plan) -> list[Column]:
    """The sums of the counts in `computed_rows`."""
    names = enumerate([ROWS_READ, *plan.row_count_names], len(plan.schema))
    return [F.sum(f"c{position}").alias(name) for position, name in names]


def counter_totals(counters: Sequence[ColumnCounter]) -> list[Column]:
    """The number of output rows, and what the counters count of them."""
    totals = [F.count("*").alias("rows")]
    for counter in counters:
        values = F.col(quoted(counter.column)).cast("long")
        totals.append(
            (F.sum(values) if counter.aggregate == "sum" else F.count_if(values == 0)).alias(counter.name)
        )
    return totals


def _computed_batches(
    plan: Plan, staging: Location | None, count_names: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    # Spark's writer would silently lose what an executor writes to a disk that the driver cannot see.
    if staging:
        check_shared(staging)
    names = [f"c{position}" for position in range(len(plan.schema) + len(count_names))]
    row_counts, columns = Counter[str](), list[pa.Array]()
    for batch in batches:
        row_counts[ROWS_READ] += batch.num_rows
        columns = plan.compute(batch.columns, row_counts)
        no_counts = [pa.nulls(len(columns[0]), pa.int64())] * len(count_names)
        yield pa.RecordBatch.from_arrays([*columns, *no_counts], names)
    if columns:
        counts = [integers(np.array([row_counts[name]])) for name in count_names]
        yield pa.RecordBatch.from_arrays([*(pa.nulls(1, column.type) for column in columns), *counts], names)


def _portable_timestamps(engine: SparkEngine, plan: Plan) -> AbstractContextManager[None]:
    """By default Spark writes timestamps in a type that loses their zone, and only a setting changes that.

    It is left alone unless there is such a column, since Databricks serverless forbids it.
    """
    if "tz=" not in "".join(map(str, plan.kept.types)):
        return nullcontext()
    return session_setting(engine.spark, "spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")


def _parquet_writer(result: DataFrame, plan: Plan) -> DataFrameWriter:
    is_rounded = any(field.metadata == FEW_VALUES for field in plan.schema)
    options = {
        "compression": "uncompressed",
        "parquet.enable.dictionary": str(is_rounded).lower(),
        "maxRecordsPerFile": str(MAX_FILE_BYTES // plan.row_bytes),
    }
    # The mode is append only because the folder already holds the driver's mark.
    return result.write.format("parquet").mode("append").options(**options)


def _write_partitions(
    engine: SparkEngine, frame: DataFrame, result: DataFrame, plan: Plan, staging: Location
) -> Written:
    """Spark writes folders named by a hash, since its own names would turn an empty text into a null."""
    column = str(plan.partition_by)
    values = frame.select(frame[plan.kept.get_field_index(column)].cast("string"))
    found = [row[0] for row in values.distinct().limit(MAX_PARTITIONS + 1).collect()]
    check_count(column, len(found))
    tags = {
        "null" if v is None else hashlib.sha256(v.encode()).hexdigest(): (v, folder_name(column, v))
        for v in found
    }
    tag = F.coalesce(F.sha2(F.col(quoted(column)).cast("string"), 256), F.lit("null"))
    tagged = result.select(*(quoted(name) for name in result.columns if name != column), tag.alias(_TAG))
    _parquet_writer(tagged, plan).partitionBy(_TAG).save(staging.spark_uri)
    entries = _count_files(engine, staging, plan.counters)
    with storage_errors(f"write to {staging.parent}"):
        for entry in entries:
            file = staging / entry["name"]
            if (hashed := file.parent.name.removeprefix(f"{_TAG}=")) not in tags:
                raise SparkpoolError(f"Column {column!r} got a new value during the run. Run it again.")
            entry["partition"], folder = tags[hashed]
            entry["name"] = f"{folder}/{attempt_name(0)}"
            (staging / folder).make_folder()
            file.move_to(staging / entry["name"])
    return Written(entries, partitions=set(found))


def _count_files(
    engine: SparkEngine, staging: Location, counters: Sequence[ColumnCounter]
) -> list[FileEntry]:
    """Counted from the files themselves, so that a retried task cannot count twice."""
    found = [file.location for file in staging.files() if file.location.name.endswith(".parquet")]
    paths = spark_paths(file for file in found if not is_temporary(file.relative_to(staging)))
    if not paths:
        return []
    files = engine.spark.read.parquet(*paths)
    counted = files.groupBy(F.input_file_name().alias("name")).agg(*counter_totals(counters))
    entries = [
        {**row.asDict(), "name": row.name.rpartition(f"{staging.name[-32:]}/")[2]}
        for row in counted.collect()
    ]
    return cast(list[FileEntry], sorted(entries, key=lambda entry: entry["name"]))

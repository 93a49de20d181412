"""Spark's own Parquet writer, which takes the vectors back through the JVM."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import pyarrow as pa
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.destinations.parquet_file import MAX_FILE_BYTES, attempt_name
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FEW_VALUES
from sparkpool.features.partition_names import MAX_PARTITIONS, check_count, folder_name
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import DRIVER_MARK, ArrowWriter, Writer, check_shared, write_rows
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import Source
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.quoting import escape_glob, quoted
from sparkpool.spark.session import session_setting
from sparkpool.spark.udfs import with_computed
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import keep_only

_TAG = "sparkpool_partition"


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
        (folder / "_trial").write_bytes(b"")
    except OSError:
        return False
    return True


class JvmWriter:
    name = "spark"

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> list[FileEntry]:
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
            keep_only(staging, [{"name": DRIVER_MARK}])  # every file counts here, also those of a killed run
        frame, handed = rows.frame(plan.columns), Observation()
        files = _write_frame(rows.engine, frame, handed, plan, staging, label)
        if isinstance(source, FileSource):
            read = source.tally.rows
        else:  # Spark reports nothing of a plan that it finds to be empty
            with user_errors():
                read = handed.get["rows"] if files else frame.count()
        return files + [
            entry for bad in rows.map_bad_rows(partial(write_rows, plan, staging), read) for entry in bad
        ]


@dataclass(frozen=True)
class _OnSharedFolder:
    """Spark's writer would lose, without a word, what executors write to a disk of their own."""

    inner: Computation
    staging: Location

    @property
    def fields(self) -> pa.Schema:
        return self.inner.fields

    @property
    def row_bytes(self) -> int:
        return self.inner.row_bytes

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        check_shared(self.staging)
        return self.inner(columns)


def _write_frame(
    engine: SparkEngine, frame: DataFrame, handed: Observation, plan: Plan, staging: Location, label: str
) -> list[FileEntry]:
    inputs = frame.columns[len(plan.kept) :]
    computation = _OnSharedFolder(plan.computation, staging)
    result = (
        with_computed(frame, list(map(F.col, inputs)), computation).drop(*inputs).toDF(*plan.schema.names)
    )
    result = result.observe(handed, F.count("*").alias("rows"))
    micros = session_setting(engine.spark, "spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
    with user_errors(), micros, engine.watch(label):
        # Append, since the folder holds the driver's mark; it is new, so there is nothing to double.
        few = any(field.metadata == FEW_VALUES for field in plan.schema)
        options = {"compression": "uncompressed", "parquet.enable.dictionary": str(few).lower()}
        options["maxRecordsPerFile"] = str(MAX_FILE_BYTES // plan.computation.row_bytes)
        if plan.partition_by is not None:
            values = frame.select(frame[plan.kept.get_field_index(plan.partition_by)].cast("string"))
            return _write_partitions(engine, result, plan.partition_by, values, staging, options)
        result.write.mode("append").options(**options).parquet(staging.spark_uri)
        return _count_files(engine, staging)


def _write_partitions(
    engine: SparkEngine, result: DataFrame, column: str, values: DataFrame, staging: Location, options: dict
) -> list[FileEntry]:
    """Spark writes folders named by a hash, since its own names would turn an empty text into a null."""
    found = [row[0] for row in values.distinct().limit(MAX_PARTITIONS + 1).collect()]
    check_count(column, len(found))
    tags = {
        "null" if v is None else hashlib.sha256(v.encode()).hexdigest(): (v, folder_name(column, v))
        for v in found
    }
    tag = F.coalesce(F.sha2(F.col(quoted(column)).cast("string"), 256), F.lit("null"))
    tagged = result.select(*(quoted(name) for name in result.columns if name != column), tag.alias(_TAG))
    tagged.write.mode("append").options(**options).partitionBy(_TAG).parquet(staging.spark_uri)
    entries = _count_files(engine, staging)
    with storage_errors(f"write to {staging.parent}"):
        for entry in entries:
            file = staging / entry["name"]
            if (own := file.parent.name.removeprefix(f"{_TAG}=")) not in tags:
                raise SparkpoolError(f"Column {column!r} got a new value during the run. Run it again.")
            entry["partition"], folder = tags[own]
            entry["name"] = f"{folder}/{attempt_name(0)}"
            (staging / folder).make_folder()
            file.move_to(staging / entry["name"])
    return entries


def _count_files(engine: SparkEngine, staging: Location) -> list[FileEntry]:
    """Counted from the files themselves, so that a retried task cannot count twice."""
    paths = [file.location.spark_uri for file in staging.files() if _is_committed(file.location, staging)]
    if not paths:
        return []
    reader = engine.spark.read.schema(f"{N_TOKENS} int, {N_KNOWN} int")
    counted = (
        reader.parquet(*map(escape_glob, paths))
        .groupBy(F.input_file_name().alias("name"))
        .agg(
            F.count("*").alias("rows"),
            F.sum(N_TOKENS).alias("tokens"),
            F.sum(N_KNOWN).alias("known_tokens"),
            F.count_if(F.col(N_KNOWN) == 0).alias("empty_rows"),
        )
    )
    entries = [
        {**row.asDict(), "name": row.name.rpartition(f"{staging.name[-32:]}/")[2]}
        for row in counted.collect()
    ]
    return cast(list[FileEntry], sorted(entries, key=lambda entry: entry["name"]))


def _is_committed(file: Location, staging: Location) -> bool:
    parts = file.relative_to(staging).split("/")
    return parts[-1].endswith(".parquet") and not any(part.startswith(("_", ".")) for part in parts)

"""Rows to Parquet in a staging folder, by either writer. Publishing them is the caller's step."""

import hashlib
import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.spark.computation import Computation, Plan
from sparkpool.spark.failures import user_errors
from sparkpool.spark.parts import (
    DRIVER_MARK,
    PartFile,
    Written,
    attempt_name,
    check_shared,
    quarantine_split,
    write_part,
    write_split,
)
from sparkpool.spark.rows import FileRows, Rows
from sparkpool.spark.runner import SparkRunner
from sparkpool.spark.session import session_setting
from sparkpool.spark.types import quoted
from sparkpool.spark.udfs import with_computed
from sparkpool.store.gates import Gates
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.partitions import MAX_PARTITIONS, check_count, folder_name

_TAG = "sparkpool_partition"


def choose_writer(writer: str, staging: Location, runner: SparkRunner) -> str:
    """`auto` takes `arrow` wherever executors can write with pyarrow."""
    if staging.needs_hadoop and writer == "arrow":
        raise SparkpoolError(f"Only Hadoop reaches {staging.parent}. Use --writer spark or auto.")
    if writer != "auto":
        return writer
    works = staging.is_local or (staging.is_object_store and runner.map([staging], _can_write)[0])
    return "arrow" if works else "spark"


def _can_write(folder: Location) -> bool:
    try:
        (folder / "_trial").write_bytes(b"")
    except OSError:
        return False
    return True


def write_rows(
    rows: Rows, plan: Plan, staging: Location, writer: str, label: str, source: FileRows | None = None
) -> Written:
    """Write every row once. `source` is the files behind `rows`, whose bad rows are set aside.

    `staging` may end up with files of failed tasks too: only those in the result count.
    """
    runner, files = rows.runner, source.corpus if source else None
    if files and files.reader.quarantines and staging.needs_hadoop:
        raise SparkpoolError(f"Tasks cannot write a quarantine to {staging.parent}. Use --bad-rows fail.")
    with storage_errors(f"write to {staging.parent}"):
        (staging / DRIVER_MARK).write_bytes(b"")
    if files and rows is source and writer == "arrow":
        parts = runner.map(files.splits, partial(write_split, plan, staging, files.reader), label)
    else:
        if writer == "arrow":
            parts = rows.map(plan.columns, partial(write_part, plan, staging), label)
        else:
            parts = [_write_with_spark(rows, plan, staging, label)]
        if files and files.reader.quarantines:
            task = partial(quarantine_split, plan, staging, files.reader)
            parts += runner.map(files.splits, task, "Setting bad rows aside")
    written = reduce(Written.merge, parts, Written())
    if not written.counts["rows"]:  # readers learn the schema from a file
        with storage_errors(f"write to {staging.parent}"):
            name = f"part-00000-{staging.name[-16:]}.parquet"
            with PartFile(staging, name, plan.schema) as empty:
                written = written.merge(Written([empty.entry]))
    return written


def check_gates(
    gates: Gates, written: Written, staging: Location, files: int, subject: str = "The output"
) -> None:
    """The quarantine is dropped with the rest, so the error quotes its first entry."""
    try:
        gates.check(written.counts, files, subject)
    except GateError as error:
        if not (names := [file["name"] for file in written.files if "quarantined_rows" in file]):
            raise
        with (staging / names[0]).open() as file:
            bad = json.loads(file.read(1 << 20).partition(b"\n")[0])
        place = f"row {bad['row']} of {bad['file']}" if bad["row"] else bad["file"]
        raise GateError(f"{error} The first fault is in {place}: {bad['reason']}", error.facts) from None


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


def _write_with_spark(rows: Rows, plan: Plan, staging: Location, label: str) -> Written:
    spark, frame = rows.runner.spark, rows.frame(plan.columns)
    inputs = frame.columns[len(plan.kept) :]
    computation = _OnSharedFolder(plan.computation, staging)
    result = (
        with_computed(frame, list(map(F.col, inputs)), computation).drop(*inputs).toDF(*plan.schema.names)
    )
    micros = session_setting(spark, "spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
    with user_errors(), micros, rows.runner.watch(label):
        # Append, since the folder holds the driver's mark; it is new, so there is nothing to double.
        options = {"compression": "uncompressed", "parquet.enable.dictionary": "false"}
        if plan.partition_by is not None:
            values = frame.select(frame[plan.kept.get_field_index(plan.partition_by)].cast("string"))
            return _write_partitions(rows.runner, result, plan.partition_by, values, staging, options)
        result.write.mode("append").options(**options).parquet(staging.spark_uri)
        return _count_files(rows.runner, staging)


def _write_partitions(
    runner: SparkRunner, result: DataFrame, column: str, values: DataFrame, staging: Location, options: dict
) -> Written:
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
    placed = {}
    with storage_errors(f"write to {staging.parent}"):
        for file in (file.location for file in staging.files() if _is_committed(file.location, staging)):
            if (own := file.parent.name.removeprefix(f"{_TAG}=")) not in tags:
                raise SparkpoolError(f"Column {column!r} got a new value during the run. Run it again.")
            (value, folder), name = tags[own], attempt_name(".parquet")
            (staging / folder).make_folder()
            file.move_to(staging / folder / name)
            placed[name] = {"name": f"{folder}/{name}", "partition": value}
    return Written([entry | placed[entry["name"]] for entry in _count_files(runner, staging).files])


def _count_files(runner: SparkRunner, staging: Location) -> Written:
    """Counted from the files themselves, so that a retried task cannot count twice."""
    paths = [file.location.spark_uri for file in staging.files() if _is_committed(file.location, staging)]
    if not paths:
        return Written()
    reader = runner.spark.read.schema(f"{N_TOKENS} int, {N_KNOWN} int")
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
    entries = [{**row.asDict(), "name": unquote(posixpath.basename(row.name))} for row in counted.collect()]
    return Written(sorted(entries, key=lambda entry: entry["name"]))


def _is_committed(file: Location, staging: Location) -> bool:
    parts = file.relative_to(staging).split("/")
    return parts[-1].endswith(".parquet") and not any(part.startswith(("_", ".")) for part in parts)


def escape_glob(uri: str) -> str:
    """Spark's readers take every path as a pattern."""
    return "".join(f"\\{letter}" if letter in "*?[]{}\\" else letter for letter in uri)

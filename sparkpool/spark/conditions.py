"""Finding the rows or the partitions of a feature folder that meet a Spark SQL condition."""

from collections.abc import Collection, Iterator
from functools import partial
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from sparkpool.columns import N_TOKENS
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.features.portable import as_batch, portable_type
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import quoted, spark_paths, text_frame, with_file_columns

# A row's file and position in it, under the names that Spark's own Parquet reader uses.
_POSITION = ("_metadata", pa.struct([("file_path", pa.string()), ("row_index", pa.int64())]))


def matching_values(
    engine: SparkEngine, condition: str, column: pa.Field, values: Collection[str | None]
) -> set[str | None]:
    """The partition values that meet `condition`. A manifest stores them as text, so each is cast first."""
    with user_errors("Check --where."):
        frame = text_frame(engine.spark, ["__sparkpool_text"], [(value,) for value in values])
        typed = frame.withColumn(column.name, frame[0].cast(from_arrow_type(column.type)))
        return {row[0] for row in typed.where(condition).collect()}


def choose_rows(engine: SparkEngine, condition: str, folder: FeatureFolder) -> list[bytes]:
    """A packed bit mask of the matching rows for each file. Only the condition's columns are read."""
    sizes = {file.location.relative_to(folder.location): file.rows for file in folder.files}
    masks = {name: np.packbits(np.zeros(rows, bool)) for name, rows in sizes.items()}
    with user_errors():
        frame = (
            _frame(engine.spark, folder)
            if _spark_can_read(folder)
            else _frame_from_tasks(engine, folder, condition)
        )
        chosen = frame.where(condition).select("_metadata.file_path", "_metadata.row_index")
    for found in engine.map_partitions(chosen, partial(_masks, sizes), "Choosing rows"):
        for name, bits in found.items():
            masks[name] |= bits
    return [mask.tobytes() for mask in masks.values()]


def _spark_can_read(folder: FeatureFolder) -> bool:
    """Local files need ASCII names, since Java cannot open others under the C locale that cron uses."""
    is_ascii = all(file.location.path.isascii() for file in folder.files)
    return folder.location.storage.read_by_spark and (is_ascii or not folder.location.on_disk)


def _frame(spark: SparkSession, folder: FeatureFolder) -> DataFrame:
    """Read with Spark, taking the files and partition values from the manifest, not from folder names."""
    files = [file for file in folder.files if file.rows] or folder.files
    paths = spark_paths(file.location for file in files)
    frame = spark.read.parquet(
        *paths, recursiveFileLookup=True, mergeSchema=bool(folder.added or folder.table_schema)
    )
    if not (partition := files[0].partition):
        return frame
    name, kind = partition[1].name, from_arrow_type(partition[1].type)
    values = {file.location.path: file.partition[2:] for file in files if file.partition}
    return with_file_columns(frame, [name], values).withColumn(name, F.col(quoted(name)).cast(kind))


def _frame_from_tasks(engine: SparkEngine, folder: FeatureFolder, condition: str) -> DataFrame:
    """Read with pyarrow in the tasks, for files that Spark cannot open, such as S3's without a connector."""
    lowered = condition.replace("``", "`").casefold()
    fields = [field for field in folder.schema if field.name.casefold() in lowered or field.name == N_TOKENS]
    schema = pa.schema([*((field.name, portable_type(field.type, True)) for field in fields), _POSITION])
    spark_schema = from_arrow_schema(schema, prefer_timestamp_ntz=True)
    return engine.spread(folder.files, partial(_rows_with_positions, schema), spark_schema, len(folder.files))


def _rows_with_positions(schema: pa.Schema, files: Iterator[FeatureFile]) -> Iterator[pa.RecordBatch]:
    for file in files:
        start = 0
        for batch in file.batches(schema.names[:-1]):
            positions = [pa.repeat(quote(file.location.path), len(batch)), start + np.arange(len(batch))]
            yield as_batch(
                [*batch.columns, pa.StructArray.from_arrays(positions, fields=_POSITION[1])], schema
            )
            start += len(batch)


def _masks(sizes: dict[str, int], batches: Iterator[pa.RecordBatch]) -> dict[str, np.ndarray]:
    """Turn batches of (file path, row index) into a packed bit mask for each file that they name."""
    masks: dict[str, np.ndarray] = {}
    for batch in batches:
        paths, positions = batch[0].dictionary_encode(), batch[1].to_numpy()
        for number, path in enumerate(paths.dictionary.to_pylist()):
            name = max((name for name in sizes if unquote(path).endswith(f"/{name}")), key=len)
            mask = masks.setdefault(name, np.zeros(sizes[name], bool))
            mask[positions[paths.indices.to_numpy() == number]] = True
    return {name: np.packbits(mask) for name, mask in masks.items()}

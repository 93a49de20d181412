"""Finding the partitions that meet a condition on the partition column, without reading any file."""

from collections.abc import Collection

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors

_TEXT = "__sparkpool_text"


def matching_values(
    engine: SparkEngine, condition: str, column: pa.Field, values: Collection[str | None]
) -> set[str | None]:
    """Those `values` that meet `condition` when cast to the column's type. A manifest stores them as text."""
    spark = engine.spark  # this starts Spark, without which no column expression can be built
    with user_errors("Check --where."):
        texts = F.array(*(F.lit(value).cast("string") for value in values)).cast("array<string>")
        frame = spark.range(1).select(F.explode(texts).alias(_TEXT))
        typed = frame.select(_TEXT, F.col(_TEXT).cast(from_arrow_type(column.type)).alias(column.name))
        return {row[0] for row in typed.where(condition).collect()}

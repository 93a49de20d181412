"""Which of a folder's partitions a condition on the partition column chooses, with no file read."""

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
    """The values are text, as the manifest has them."""
    with user_errors("Check --where."):
        texts = F.array(*(F.lit(value).cast("string") for value in values)).cast("array<string>")
        frame = engine.spark.range(1).select(F.explode(texts).alias(_TEXT))
        typed = frame.select(_TEXT, F.col(_TEXT).cast(from_arrow_type(column.type)).alias(column.name))
        return {row[0] for row in typed.where(condition).collect()}

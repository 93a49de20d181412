"""Filtering and matching DataFrames. These drop or repeat rows, so they run in partitions, not as UDFs."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.errors import SparkpoolError
from sparkpool.learning.filtering import FilterOptions, filtering_operation
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.job import Operation
from sparkpool.pipeline.plan import ColumnChoice, plan_columns
from sparkpool.progress import log
from sparkpool.spark.api import as_predictor, computation_on, source_for, text_for
from sparkpool.spark.jvm_writer import computed_rows, output_rows
from sparkpool.store.location import PathLike


def filter(
    df: DataFrame,
    predictor: Predictor | PathLike,
    text: str | Sequence[str] | None = None,
    *,
    keep_share: float | None = None,
    min_score: float | None = None,
    score_class: Any = None,
    id: str | None = None,
    pair_text: str | None = None,
) -> DataFrame:
    """The rows that `sparkpool filter` would keep, with `filter_score`. The keywords are its flags.

    `keep_share` reads `df` at once to find the threshold. With `min_score`, `df` may be a stream.
    """
    options = FilterOptions(min_score, keep_share, score_class, pair_text)
    if keep_share and df.isStreaming:
        raise SparkpoolError("keep_share needs a batch DataFrame. For a stream, give min_score.")
    predictor = as_predictor(predictor)
    operation = filtering_operation(predictor, options)
    return _with_rows_of(df, operation, operation.columns(text_for(predictor, df, text), id))


def _with_rows_of(df: DataFrame, operation: Operation, columns: ColumnChoice) -> DataFrame:
    source = source_for(df, columns)
    plan = plan_columns(source, columns, computation_on(df.sparkSession, operation))
    log.info(
        "%s: %s", operation.label, ", ".join(f"{name} = {found}" for name, found in plan.findings.items())
    )
    return output_rows(computed_rows(source.frame(plan.columns), plan), plan)

"""A predictor applied to a DataFrame."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.spark.api import as_list, keep_alive, with_columns
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.udfs import first_field_udf
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin


def predict(
    df: DataFrame,
    predictor: Predictor | PathLike,
    text: str | Sequence[str] = "text",
    *,
    pair_text: str | None = None,
    keep: str | Sequence[str] | None = None,
    top: int | None = None,
) -> DataFrame:
    """The columns of `keep`, or else all but the text ones, and those that `sparkpool predict` adds.

    `df` may be a batch or a stream.
    """
    predictor = opened(predictor)
    predictor.check_pairs(pair_text is not None, "pair_text")
    kept = None if keep is None else as_list(keep)
    columns = ColumnChoice(as_list(text), None, kept, pair_text, predictor.input_options.given_columns)
    return with_columns(df, columns, predicting_on(df.sparkSession, predictor, top))


def predict_udf(predictor: Predictor | PathLike) -> Any:
    """A pandas UDF, for the active session, from one or more text columns to their prediction.

    For a predictor of pairs the second text follows, and then any columns that it blends in.
    """
    return first_field_udf(predicting_on(SparkSession.active(), opened(predictor)))


def opened(predictor: Predictor | PathLike) -> Predictor:
    return predictor if isinstance(predictor, Predictor) else Predictor.open(predictor)


def predicting_on(spark: SparkSession, predictor: Predictor, top: int | None = None) -> Computation:
    keep_alive(spark, f"predictor {id(predictor)}", predictor)
    return predictor.computation(SparkEngine(spark), TextJoin(), top)

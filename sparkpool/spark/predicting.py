"""A predictor applied to a DataFrame."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkpool.learning.prediction_job import predicting_operation
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.job import OperationOptions
from sparkpool.spark.api import computation_on, with_columns
from sparkpool.spark.udfs import first_field_udf
from sparkpool.store.location import PathLike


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
    operation = predicting_operation(predictor, OperationOptions(pair_text=pair_text, top=top))
    return with_columns(df, operation, operation.columns(text, keep=keep))


def predict_udf(predictor: Predictor | PathLike) -> Any:
    """A pandas UDF, for the active session, from one or more text columns to their prediction.

    For a predictor of pairs the second text follows, and then any columns that it blends in.
    """
    predictor = opened(predictor)
    # A UDF takes its columns by position, so the name of the second text is never used.
    options = OperationOptions(pair_text="second text" if predictor.input_options.pairing else None)
    return first_field_udf(computation_on(SparkSession.active(), predicting_operation(predictor, options)))


def opened(predictor: Predictor | PathLike) -> Predictor:
    return predictor if isinstance(predictor, Predictor) else Predictor.open(predictor)

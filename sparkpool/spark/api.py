"""Fitting and encoding for people who already hold a DataFrame."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.encoding import encoding_operation
from sparkpool.pipeline.job import Operation, OperationOptions, as_list
from sparkpool.pipeline.plan import ColumnChoice, plan_columns, text_columns
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, arrow_schema
from sparkpool.spark.udfs import first_field_udf, with_computed
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin, check_text_types

# A DataFrame runs lazily, and needs its model's temporary file even if the caller has dropped the Encoder.
_IN_USE: "WeakKeyDictionary[SparkSession, dict[tuple[str, str], Operation]]" = WeakKeyDictionary()


def fit(
    df: DataFrame | None = None,
    vectors: PathLike | None = None,
    method: str = "sif",
    text: str | Sequence[str] = "text",
    *,
    counts: PathLike | None = None,
    **options: Any,
) -> Encoder:
    """Fit a model on Spark. `df` may be None for a method that needs no corpus.

    `options` are the flags of `sparkpool fit` that shape a model, as in `dimensions=100`.
    """
    if vectors is None and not options.get("teacher"):
        raise SparkpoolError("fit needs word vectors. Pass vectors= a path, a URI or 'hf:ORG/NAME'.")
    if df is not None and df.isStreaming:
        raise SparkpoolError("fit needs a batch DataFrame. Fit on stored texts, then encode the stream.")
    known = {field.name for field in fields(FitOptions)}
    for name in options.keys() - known:
        raise SparkpoolError(f"fit has no option {name!r}.{did_you_mean(name, known)}")
    engine = SparkEngine(SparkSession.active if df is None else df.sparkSession)
    chosen, corpus = FitOptions(method, **options), None
    if df is not None:
        rows = FrameSource(df, engine, as_list(text) + as_list(chosen.teacher_column or []))
        corpus = Corpus.of(rows, text_columns(rows, text), TextJoin(), chosen)
    return fit_encoder(vectors, chosen, engine, corpus, counts)


def encode(
    df: DataFrame,
    model: Encoder | PathLike,
    text: str | Sequence[str] = "text",
    *,
    keep: str | Sequence[str] | None = None,
) -> DataFrame:
    """The columns of `keep`, or else all but the text ones, and features, n_tokens and n_known.

    A model that was fitted with `tfidf=True` adds that column too.
    `df` may be a batch or a stream. Several text columns are joined by a space.
    """
    operation = encoding_operation(as_encoder(model), OperationOptions())
    return with_columns(df, operation, operation.columns(text, keep=keep))


def with_columns(df: DataFrame, operation: Operation, columns: ColumnChoice) -> DataFrame:
    """The kept columns of `df`, and those that the operation adds."""
    source, computation = source_for(df, columns), computation_on(df.sparkSession, operation)
    plan = plan_columns(source, columns, computation)
    frame = source.frame(plan.columns)
    inputs = frame.columns[len(plan.kept) :]
    return with_computed(frame, list(map(F.col, inputs)), computation).drop(*inputs).toDF(*plan.schema.names)


def source_for(df: DataFrame, columns: ColumnChoice, partition_by: str | None = None) -> FrameSource:
    named = [*columns.needed, *(columns.keep or ()), *filter(None, [partition_by])]
    return FrameSource(df, SparkEngine(df.sparkSession), named)


def encode_udf(model: Encoder | PathLike) -> Any:
    """A pandas UDF, for the active session, from one or more text columns to their features."""
    return _features_udf(SparkSession.active(), as_encoder(model))


def features_column(df: DataFrame, model: Encoder, text: Sequence[str]) -> Column:
    """For the Spark ML stage. Its DataFrame may hold types that Arrow lacks, so only texts are checked."""
    texts = [F.col(name) for name in text]
    with user_errors("Check inputCol."):
        check_text_types(list(arrow_schema(df.select(*texts).schema)))
    return _features_udf(df.sparkSession, model)(*texts)


def _features_udf(spark: SparkSession, encoder: Encoder) -> Any:
    operation = encoding_operation(encoder, OperationOptions(), dense_only=True)
    return first_field_udf(computation_on(spark, operation))


def computation_on(spark: SparkSession, operation: Operation) -> Computation:
    keep_alive(spark, operation)
    return operation.computation(SparkEngine(spark), TextJoin())


def keep_alive(spark: SparkSession, operation: Operation) -> None:
    _IN_USE.setdefault(spark, {})[str(operation.encoder.file), repr(operation.recipe)] = operation


def as_encoder(model: Encoder | PathLike) -> Encoder:
    return model if isinstance(model, Encoder) else Encoder.load(model)

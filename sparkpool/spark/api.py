"""Fitting and encoding for people who already hold a DataFrame."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.features.column import FeatureColumn
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.pipeline.computation import Computation, Encoding
from sparkpool.pipeline.plan import ColumnChoice, free_names, text_columns
from sparkpool.sources.source import column_named
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, arrow_schema
from sparkpool.spark.shipping import ship
from sparkpool.spark.udfs import first_field_udf, with_computed
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin, check_text_types

# A DataFrame runs later, and needs its model's file even if the caller has let go of the Encoder.
_IN_USE: "WeakKeyDictionary[SparkSession, dict[str, object]]" = WeakKeyDictionary()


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
    columns = ColumnChoice(as_list(text), None, None if keep is None else as_list(keep))
    return with_columns(df, columns, encoding_on(df.sparkSession, model))


def with_columns(df: DataFrame, choice: ColumnChoice, computation: Computation) -> DataFrame:
    rows = FrameSource(df, SparkEngine(df.sparkSession), [*choice.needed, *(choice.keep or ())])
    texts = text_columns(rows, choice.text) + (
        text_columns(rows, choice.pair_text) if choice.pair_text else ()
    )
    kept = [name for name in rows.own_columns if name not in texts]
    if choice.keep is not None:
        kept = list(dict.fromkeys(column_named(name, rows, "keep=") for name in choice.keep))
    frame = rows.frame([*kept, *texts, *(column_named(name, rows, "df") for name in choice.numbers)])
    inputs, added = frame.columns[len(kept) :], computation.fields.names
    computed = with_computed(frame, list(map(F.col, inputs)), computation).drop(*inputs)
    return computed.toDF(*free_names(kept, added).values(), *added)


def encode_udf(model: Encoder | PathLike) -> Any:
    """A pandas UDF, for the active session, from one or more text columns to their features."""
    return first_field_udf(encoding_on(SparkSession.active(), model, dense_only=True))


def features_column(df: DataFrame, model: Encoder, text: Sequence[str]) -> Column:
    """For the pipeline stage, whose frame may hold columns that Arrow lacks."""
    texts = [F.col(name) for name in text]
    with user_errors("Check inputCol."):
        check_text_types(list(arrow_schema(df.select(*texts).schema)))
    return first_field_udf(encoding_on(df.sparkSession, model, dense_only=True))(*texts)


def encoding_on(spark: SparkSession, model: Encoder | PathLike, dense_only: bool = False) -> Encoding:
    encoder = model if isinstance(model, Encoder) else Encoder.load(model)
    keep_alive(spark, str(encoder.file), encoder)
    tfidf = encoder.model.tfidf is not None and not dense_only
    return Encoding(ship(spark, encoder.file), FeatureColumn(encoder.width), TextJoin(), tfidf)


def keep_alive(spark: SparkSession, name: str, owner: object) -> None:
    _IN_USE.setdefault(spark, {})[name] = owner


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)

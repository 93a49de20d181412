"""Fitting, encoding and predicting for people who already hold a DataFrame."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession

from sparkpool.columns import loose_name
from sparkpool.destinations.destination import Destination
from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.learning.prediction_job import predicting_operation
from sparkpool.learning.predictor import Predictor
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.encoding import encoding_operation
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.job import Job, Operation, OperationOptions, OutputOptions, as_list
from sparkpool.pipeline.plan import ColumnChoice, plan_columns, text_columns
from sparkpool.pipeline.writer import Writer
from sparkpool.sources.files.schema import paths_in
from sparkpool.spark.catalog_output import CatalogDestination
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import FrameSource, arrow_schema
from sparkpool.spark.jvm_writer import choose_writer
from sparkpool.spark.udfs import first_field_udf, with_computed
from sparkpool.store.formats import Stamp
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin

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


def encode_udf(model: Encoder | PathLike) -> Any:
    """A vectorised UDF, for the active session, from one or more text columns to their features."""
    return features_udf(SparkSession.active(), as_encoder(model))


def predict(
    df: DataFrame,
    predictor: Predictor | PathLike,
    text: str | Sequence[str] | None = None,
    *,
    pair_text: str | None = None,
    keep: str | Sequence[str] | None = None,
    top: int | None = None,
    explain: bool = False,
) -> DataFrame:
    """The columns of `keep`, or else all but the text ones, and those that `sparkpool predict` adds.

    `df` may be a batch or a stream. `text` is by default what the predictor was trained on.
    """
    predictor = as_predictor(predictor)
    text = text_for(predictor, df, text)
    predictor.check_pairs(pair_text is not None, "pair_text")
    operation = predicting_operation(
        predictor, OperationOptions(pair_text=pair_text, top=top, explain=explain)
    )
    return with_columns(df, operation, operation.columns(text, keep=keep))


def text_for(predictor: Predictor, df: DataFrame, text: str | Sequence[str] | None) -> list[str]:
    """The text columns that the user named, or else those that the predictor asks for."""
    if text is not None:
        return as_list(text)
    present = {loose_name(".".join(path)) for path in paths_in(arrow_schema(df.schema))}
    return predictor.text_columns(lambda names: present.issuperset(map(loose_name, names)))


def predict_udf(predictor: Predictor | PathLike) -> Any:
    """A vectorised UDF, for the active session, from one or more text columns to their prediction.

    For a predictor of pairs the second text follows, and then any columns that it blends in.
    """
    predictor = as_predictor(predictor)
    # A UDF takes its columns by position, so the name of the second text is never used.
    options = OperationOptions(pair_text="second text" if predictor.input_options.pairing else None)
    return first_field_udf(computation_on(SparkSession.active(), predicting_operation(predictor, options)))


def write_features(
    df: DataFrame,
    model: Encoder | PathLike,
    output: PathLike | None = None,
    text: str | Sequence[str] = "text",
    *,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
    output_table: str | None = None,
    output_format: str | None = None,
    partition_by: str | None = None,
    overwrite: bool = False,
    add_columns: bool = False,
    bits: int = 32,
    writer: str = "auto",
    min_known_share: float | None = None,
    min_rows: int | None = None,
) -> dict[str, Any]:
    """Write what `sparkpool encode` would, and return the counts. The keywords are that command's flags.

    Changes to a DataFrame cannot be detected, so existing rows are replaced only with `overwrite`.
    """
    if df.isStreaming:
        raise SparkpoolError("write_features needs a batch DataFrame. For a streaming one, use write_stream.")
    gates = Gates(min_known_share=min_known_share, min_rows=min_rows)
    options = OutputOptions(
        output, gates, writer, add_columns, partition_by, overwrite, output_format, output_table
    )
    operation = encoding_operation(as_encoder(model), OperationOptions(bits))
    job = Job(operation, operation.columns(text, id, keep), options)
    source = source_for(df, job.columns, partition_by)
    inputs = [{"dataframe": df.schema.simpleString(), "read": uuid.uuid4().hex}]
    with _open_output(job, inputs, source.engine) as (name, destination, chosen_writer):
        destination.is_up_to_date()  # Never true for a DataFrame, but it refuses what needs `overwrite`.
        result = job.pipeline(source, destination, chosen_writer).run(source)
    return {"output": name, **result.counts, **result.facts}


@contextmanager
def _open_output(
    job: Job, inputs: list[Stamp], engine: SparkEngine
) -> Iterator[tuple[str, Destination, Writer]]:
    output, request = job.output, job.table_request("a DataFrame", inputs)
    if output.output_table:
        table = CatalogDestination(engine, output, request)
        yield table.name, table, table.writer
    else:
        with (
            job.open_delta(request, engine) if output.is_table else job.open_folder(inputs, engine) as by_path
        ):
            publisher = by_path.publisher
            yield str(publisher.folder), by_path, choose_writer(output.writer, publisher.staging, engine)


def features_udf(spark: SparkSession, encoder: Encoder) -> Any:
    operation = encoding_operation(encoder, OperationOptions(), dense_only=True)
    return first_field_udf(computation_on(spark, operation))


def with_columns(df: DataFrame, operation: Operation, columns: ColumnChoice) -> DataFrame:
    """The kept columns of `df`, and those that the operation adds."""
    source, computation = source_for(df, columns), computation_on(df.sparkSession, operation)
    plan = plan_columns(source, columns, computation)
    frame = source.frame(plan.columns)
    return with_computed(frame, frame.columns[len(plan.kept) :], computation).toDF(*plan.schema.names)


def source_for(df: DataFrame, columns: ColumnChoice, partition_by: str | None = None) -> FrameSource:
    named = [*columns.needed, *(columns.keep or ()), *filter(None, [partition_by])]
    return FrameSource(df, SparkEngine(df.sparkSession), named)


def computation_on(spark: SparkSession, operation: Operation) -> Computation:
    keep_alive(spark, operation)
    return operation.computation(SparkEngine(spark), TextJoin())


def keep_alive(spark: SparkSession, operation: Operation) -> None:
    _IN_USE.setdefault(spark, {})[str(operation.encoder.file), repr(operation.recipe)] = operation


def as_encoder(model: Encoder | PathLike) -> Encoder:
    return model if isinstance(model, Encoder) else Encoder.load(model)


def as_predictor(predictor: Predictor | PathLike) -> Predictor:
    return predictor if isinstance(predictor, Predictor) else Predictor.open(predictor)

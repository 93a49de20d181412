"""Filtering and matching DataFrames. These drop or repeat rows, so they run in partitions, not as UDFs."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.errors import SparkpoolError
from sparkpool.learning.filtering import FilterOptions, filtering_operation
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.matching.match_job import SearchedCorpus, matching_operation
from sparkpool.matching.matching import MatchOptions
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import Operation, as_list
from sparkpool.pipeline.plan import ColumnChoice, plan_columns
from sparkpool.progress import log
from sparkpool.spark.api import as_predictor, keep_alive, source_for, text_for
from sparkpool.spark.jvm_writer import computed_rows, output_rows
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin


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


def match(
    df: DataFrame,
    against: DataFrame | None = None,
    text: str | Sequence[str] = "text",
    *,
    id: str,
    against_text: str | Sequence[str] | None = None,
    against_id: str | None = None,
    top: int = MatchOptions.top,
    min_similarity: float | None = None,
    keep_texts: bool = False,
    exact: bool = False,
    keep: str | Sequence[str] = (),
    model: Encoder | PathLike | None = None,
    vectors: PathLike | None = None,
    teacher: PathLike | None = None,
    teacher_prefix: str | None = None,
    teacher_column: str | None = None,
    teacher_rows: int | None = None,
) -> DataFrame:
    """The rows that `sparkpool match` would write. The keywords are its flags.

    The searched DataFrame is read and indexed at once. With `against`, `df` may be a stream.
    """
    options = MatchOptions(top, min_similarity, keep_texts, exact)
    if against is None and (against_text or against_id):
        raise SparkpoolError("against_text and against_id need against=. Pass it, or leave them out.")
    frame = df if against is None else against
    if frame.isStreaming:
        raise SparkpoolError("A stream cannot be searched. Pass a batch DataFrame as against=.")
    teaching = {
        "teacher_prefix": teacher_prefix,
        "teacher_column": teacher_column,
        "teacher_rows": teacher_rows,
    }
    table = TableOptions.of(model, vectors, teacher, **teaching)
    columns = ColumnChoice(as_list(against_text or text), against_id or id, as_list(teacher_column or []))
    searched = SearchedCorpus(lambda: source_for(frame, columns), columns.text, columns.id, table, TextJoin())
    operation = matching_operation(searched, options, None if against is None else {})
    # The session keeps one operation alive for each recipe, and each call has an index file of its own.
    operation = replace(operation, recipe={"call": uuid.uuid4().hex})
    return _with_rows_of(df, operation, operation.columns(text, id, keep))


def _with_rows_of(df: DataFrame, operation: Operation, columns: ColumnChoice) -> DataFrame:
    source = source_for(df, columns)
    plan = plan_columns(source, columns, operation.computation(source.engine, TextJoin()))
    keep_alive(df.sparkSession, operation)
    log.info(
        "%s: %s", operation.label, ", ".join(f"{name} = {found}" for name, found in plan.findings.items())
    )
    return output_rows(computed_rows(source.frame(plan.columns), plan), plan)

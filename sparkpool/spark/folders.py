"""Writing a batch DataFrame to a folder of features."""

import uuid
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.encoding import encoding_operation
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.job import Job, OperationOptions, OutputOptions
from sparkpool.spark.api import as_encoder, source_for
from sparkpool.spark.jvm_writer import choose_writer
from sparkpool.store.location import PathLike


def write_features(
    df: DataFrame,
    model: Encoder | PathLike,
    output: PathLike,
    text: str | Sequence[str] = "text",
    *,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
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
    options = OutputOptions(output, gates, writer, add_columns, partition_by, overwrite)
    operation = encoding_operation(as_encoder(model), OperationOptions(bits))
    job = Job(operation, operation.columns(text, id, keep), options)
    source = source_for(df, job.columns, partition_by)
    inputs = [{"dataframe": df.schema.simpleString(), "read": uuid.uuid4().hex}]
    with job.open_folder(inputs, source.engine) as destination:
        destination.is_up_to_date()  # Never true for a DataFrame, but it refuses what needs `overwrite`.
        chosen_writer = choose_writer(options.writer, destination.publisher.staging, source.engine)
        result = job.pipeline(source, destination, chosen_writer).run(source)
    return {"output": str(destination.folder), **result.counts, **result.facts}

"""A batch DataFrame into a folder of features."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.destinations.destination import Whole
from sparkpool.destinations.folder.partitioned import Partitions
from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import feature_column, precision_of
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.pipeline import write_output
from sparkpool.pipeline.plan import ColumnChoice, plan_output
from sparkpool.spark.api import as_list, encoding_on
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.jvm_writer import choose_writer
from sparkpool.store.formats import OutputManifest
from sparkpool.store.location import PathLike
from sparkpool.store.publish import Publisher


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
    """Write what `sparkpool encode` would, whose flags the keywords are. Returns the counts.

    Nothing tells whether a DataFrame has changed, so rows that are there are replaced only with `overwrite`.
    """
    if df.isStreaming:
        raise SparkpoolError("write_features needs a batch DataFrame. For a streaming one, use write_stream.")
    gates, engine = Gates(None, min_known_share, min_rows), SparkEngine(df.sparkSession)
    encoder = model if isinstance(model, Encoder) else Encoder.load(model)
    encoding = replace(encoding_on(df.sparkSession, encoder), column=feature_column(encoder, bits=bits))
    columns = ColumnChoice(as_list(text), id, None if keep is None else as_list(keep))
    source = FrameSource(df, engine, [*columns.needed, *(columns.keep or ()), *filter(None, [partition_by])])
    settings = {"text": columns.text, "id": id, "keep": columns.keep, "partition_by": partition_by}
    recipe = {
        "model": {"fingerprint": encoder.fingerprint},
        **precision_of(encoding.column),
        "inputs": [{"dataframe": df.schema.simpleString(), "read": uuid.uuid4().hex}],
        "settings": settings | {"where": None, "bad_rows": "fail"},
    }
    with Publisher[OutputManifest](output, "features") as publisher:
        place = publisher, recipe, overwrite
        destination = Partitions(*place, engine, add_columns) if partition_by else Whole(*place)
        destination.is_up_to_date()  # never; but it refuses what would need `overwrite`
        plan = plan_output(source, columns, encoding, encoder, destination)
        delivery = write_output(
            source,
            plan,
            destination,
            choose_writer(writer, publisher.staging, engine),
            gates,
            label="Encoding",
        )
    return {"output": str(publisher.folder), **delivery.content["counts"], **delivery.facts}

"""Computations as UDFs. A UDF cannot add or drop rows, so they must give one row for each input row."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from sparkpool.pipeline.computation import Computation
from sparkpool.spark.frames import quoted

_RESULT = "__sparkpool_result"


def with_computed(frame: DataFrame, inputs: Sequence[str], computation: Computation) -> DataFrame:
    """Replace the columns `inputs` by those that the computation makes of them."""
    import pandas as pd

    fields = computation.fields

    def on_arrays(*columns: pa.Array) -> pa.Array:
        return pa.StructArray.from_arrays(computation(columns).columns, fields=list(fields))

    def on_series(*columns: pd.Series) -> pd.DataFrame:
        return pa.table(_from_series(computation, columns), fields.names).to_pandas()

    udf = _declare(on_arrays, on_series, from_arrow_schema(fields))
    computed = frame.select("*", udf(*inputs).alias(_RESULT))
    return computed.select("*", *(quoted(_RESULT, name) for name in fields.names)).drop(_RESULT, *inputs)


def first_field_udf(computation: Computation) -> Any:
    """A UDF that gives only the computation's first field."""
    import pandas as pd

    def encode(*columns: pa.Array) -> pa.Array:
        return computation(columns).columns[0]

    def encode_series(*columns: pd.Series) -> pd.Series:
        return _from_series(computation, columns)[0].to_pandas()

    return _declare(encode, encode_series, from_arrow_type(computation.fields.types[0]))


def _declare(on_arrays: Any, on_series: Any, result_type: Any) -> Any:
    """An Arrow UDF, or before Spark 4.1 a pandas UDF, whose lists PySpark copies number by number."""
    if hasattr(F, "arrow_udf"):
        return F.arrow_udf(on_arrays, result_type)
    return F.pandas_udf(on_series, result_type)


def _from_series(computation: Computation, columns: Sequence[Any]) -> Sequence[pa.Array]:
    return computation([pa.array(column, from_pandas=True) for column in columns]).columns

"""Computations as UDFs. A UDF cannot add or drop rows, so they must give one row for each input row."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from sparkpool.pipeline.computation import Computation
from sparkpool.spark.quoting import quoted

_RESULT = "__sparkpool_result"


def with_computed(frame: DataFrame, inputs: Sequence[Column], computation: Computation) -> DataFrame:
    """Add the computation's columns, with an Arrow UDF if this Spark has them, or else a pandas UDF."""
    fields = computation.fields
    declare = _arrow_udf if hasattr(F, "arrow_udf") else _pandas_udf
    computed = frame.select("*", declare(computation)(*inputs).alias(_RESULT))
    return computed.select("*", *(quoted(_RESULT, name) for name in fields.names)).drop(_RESULT)


def _arrow_udf(computation: Computation) -> Callable[..., Column]:
    def compute(*columns: pa.Array) -> pa.Array:
        return pa.StructArray.from_arrays(computation(columns).columns, fields=list(computation.fields))

    return F.arrow_udf(compute, from_arrow_schema(computation.fields))  # type: ignore[call-overload]


def _pandas_udf(computation: Computation) -> Callable[..., Column]:
    import pandas as pd

    def compute(*columns: pd.Series) -> pd.DataFrame:
        results = computation([pa.array(column, from_pandas=True) for column in columns])
        return pa.table(results.columns, computation.fields.names).to_pandas()

    return F.pandas_udf(compute, from_arrow_schema(computation.fields))  # type: ignore[call-overload]


def first_field_udf(computation: Computation) -> Any:
    """A pandas UDF that gives only the computation's first field."""
    import pandas as pd

    def encode(*columns: pd.Series) -> pd.Series:
        results = computation([pa.array(column, from_pandas=True) for column in columns])
        return results.columns[0].to_pandas()

    return F.pandas_udf(encode, from_arrow_type(computation.fields.types[0]))  # type: ignore[call-overload]

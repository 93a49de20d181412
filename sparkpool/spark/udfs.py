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

    # An Arrow UDF spares the conversion to pandas and back, but came only with Spark 4.1.
    declare: Any = getattr(F, "arrow_udf", F.pandas_udf)
    udf = declare(on_series if declare is F.pandas_udf else on_arrays, from_arrow_schema(fields))
    computed = frame.select("*", udf(*inputs).alias(_RESULT))
    return computed.select("*", *(quoted(_RESULT, name) for name in fields.names)).drop(_RESULT, *inputs)


def first_field_udf(computation: Computation) -> Any:
    """A pandas UDF that gives only the computation's first field."""
    import pandas as pd

    def encode(*columns: pd.Series) -> pd.Series:
        return _from_series(computation, columns)[0].to_pandas()

    return F.pandas_udf(encode, from_arrow_type(computation.fields.types[0]))  # type: ignore[call-overload]


def _from_series(computation: Computation, columns: Sequence[Any]) -> Sequence[pa.Array]:
    return computation([pa.array(column, from_pandas=True) for column in columns]).columns

"""Reading a folder of features into NumPy and pandas, all at once or in batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkpool.arrays import row_groups
from sparkpool.columns import FEATURES, find_column
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.store.location import PathLike

if TYPE_CHECKING:
    import pandas as pd

Filters: TypeAlias = pc.Expression | list[Any] | None


def read_features(
    path: PathLike, *, columns: Sequence[str] | None = None, filters: Filters = None
) -> "tuple[np.ndarray, pd.DataFrame]":
    """Return the features as float32 (rows, width), and a DataFrame with the other columns of those rows.

    `columns` chooses among the other columns. `filters` chooses rows as in `pandas.read_parquet`: it is a
    pyarrow expression, or tuples such as `[("label", "==", "sport")]`.
    """
    folder = FeatureFolder.open(path)
    wanted = _other_columns(folder, columns)
    # The matrix is sized for all rows. If a filter keeps few, the unwritten pages take no memory.
    return _as_matrix_and_frame(folder, wanted, _filtered_batches(folder, wanted, filters), folder.rows)


def iter_features(
    path: PathLike, batch_rows: int = 10_000, *, columns: Sequence[str] | None = None, filters: Filters = None
) -> "Iterator[tuple[np.ndarray, pd.DataFrame]]":
    """Like `read_features`, but yields `batch_rows` rows at a time. Only the last batch may be shorter."""
    if batch_rows < 1:
        raise SparkpoolError(f"batch_rows is {batch_rows}, but must be 1 or more.")
    folder = FeatureFolder.open(path)
    wanted = _other_columns(folder, columns)
    groups = row_groups(_filtered_batches(folder, wanted, filters), batch_rows)
    return (_as_matrix_and_frame(folder, wanted, group, sum(map(len, group))) for group in groups)


def _other_columns(folder: FeatureFolder, columns: Sequence[str] | None) -> list[str]:
    others = [name for name in folder.schema.names if name != FEATURES]
    named = others if columns is None else [columns] if isinstance(columns, str) else columns
    return [find_column(name, others, "columns=") for name in named if name != FEATURES]


def _filtered_batches(folder: FeatureFolder, wanted: list[str], filters: Filters) -> Iterator[pa.RecordBatch]:
    condition = None if filters is None else pq.filters_to_expression(filters)
    read = [*wanted, FEATURES] if condition is None else folder.schema.names
    for table in (pa.Table.from_batches([batch]) for file in folder.files for batch in file.batches(read)):
        try:
            yield from (table if condition is None else table.filter(condition)).to_batches()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            types = ", ".join(
                f"{field.name} ({field.type})" for field in table.schema if field.name != FEATURES
            )
            raise SparkpoolError(
                f"Cannot apply the filter {condition}: {str(error).splitlines()[0]}. "
                f"The columns are: {types}."
            ) from error


def _as_matrix_and_frame(
    folder: FeatureFolder, wanted: list[str], batches: Iterable[pa.RecordBatch], max_rows: int
) -> "tuple[np.ndarray, pd.DataFrame]":
    matrix, others, filled = np.empty((max_rows, folder.column.width), np.float32), [], 0
    for batch in batches:
        matrix[filled : filled + len(batch)] = folder.column.unpack(batch[FEATURES])
        filled += len(batch)
        others.append(pa.table(batch.select(wanted)).replace_schema_metadata())
    frame = pa.concat_tables(
        others or [folder.schema.empty_table().select(wanted)], promote_options="permissive"
    ).to_pandas()
    return matrix[:filled], frame if wanted else frame.reindex(range(filled))

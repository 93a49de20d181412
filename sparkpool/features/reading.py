"""Features as NumPy arrays beside pandas DataFrames: all at once, or a batch at a time."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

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
    """The features as float32 (rows, width), and the other columns, row for row.

    `columns` chooses among the other columns. `filters` chooses rows as in `pandas.read_parquet`:
    a pyarrow expression, or tuples such as `[("label", "==", "sport")]`.
    """
    folder = FeatureFolder.open(path)
    wanted = _wanted(folder, columns)
    # Pages of the matrix that stay unwritten cost nothing.
    return _joined(folder, wanted, _tables(folder, wanted, filters), folder.rows)


def iter_features(
    path: PathLike, batch_rows: int = 10_000, *, columns: Sequence[str] | None = None, filters: Filters = None
) -> "Iterator[tuple[np.ndarray, pd.DataFrame]]":
    """What `read_features` gives, `batch_rows` at a time; only the last batch may be shorter."""
    if batch_rows < 1:
        raise SparkpoolError(f"batch_rows is {batch_rows}, but must be 1 or more.")
    folder = FeatureFolder.open(path)
    wanted = _wanted(folder, columns)

    def batches() -> "Iterator[tuple[np.ndarray, pd.DataFrame]]":
        held, rows = list[pa.RecordBatch](), 0
        for table in _tables(folder, wanted, filters):
            while rows + len(table) >= batch_rows:
                yield _joined(folder, wanted, iter([*held, table[: batch_rows - rows]]), batch_rows)
                table, held, rows = table[batch_rows - rows :], [], 0
            held, rows = [*held, table], rows + len(table)
        if rows:
            yield _joined(folder, wanted, iter(held), rows)

    return batches()


def _wanted(folder: FeatureFolder, columns: Sequence[str] | None) -> list[str]:
    others = [name for name in folder.schema.names if name != FEATURES]
    named = others if columns is None else [columns] if isinstance(columns, str) else columns
    return [find_column(name, others, "columns=") for name in named if name != FEATURES]


def _tables(folder: FeatureFolder, wanted: list[str], filters: Filters) -> Iterator[pa.Table]:
    condition = None if filters is None else pq.filters_to_expression(filters)
    read = [*wanted, FEATURES] if condition is None else folder.schema.names
    for table in (pa.Table.from_batches([batch]) for file in folder.files for batch in file.batches(read)):
        try:
            yield table if condition is None else table.filter(condition)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            types = ", ".join(
                f"{field.name} ({field.type})" for field in table.schema if field.name != FEATURES
            )
            raise SparkpoolError(
                f"Cannot apply the filter {condition}: {str(error).splitlines()[0]}. "
                f"The columns are: {types}."
            ) from error


def _joined(
    folder: FeatureFolder, wanted: list[str], tables: Iterator[pa.Table], most_rows: int
) -> "tuple[np.ndarray, pd.DataFrame]":
    matrix, others, filled = folder.column.empty(most_rows), [], 0
    for table in tables:
        for chunk in table[FEATURES].chunks:
            matrix[filled : filled + len(chunk)] = folder.column.unpack(chunk)
            filled += len(chunk)
        others.append(table.select(wanted).replace_schema_metadata())
    frame = pa.concat_tables(
        others or [folder.schema.empty_table().select(wanted)], promote_options="permissive"
    ).to_pandas()
    return matrix[:filled], frame if wanted else frame.reindex(range(filled))

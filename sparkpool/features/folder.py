"""Reading a folder of features, with no Spark."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkpool.columns import FEATURES, find_column
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.partition_names import partition_column
from sparkpool.store.formats import OutputManifest
from sparkpool.store.location import Location, PathLike
from sparkpool.store.manifest import open_manifest

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class FeatureFile:
    """One Parquet file of a folder; small enough to send to a task."""

    location: Location
    rows: int
    # The column that its folder stands for: its place among the columns, its field, and the value as text.
    partition: tuple[int, pa.Field, str | None] | None = None

    def batches(self, columns: Sequence[str], batch_rows: int = 8192) -> Iterator[pa.RecordBatch]:
        stored = [name for name in columns if not self.partition or name != self.partition[1].name]
        with self.location.open() as file:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            for batch in parquet.iter_batches(batch_rows, columns=stored, use_threads=False):
                if self.partition and len(stored) < len(columns):
                    _, field, text = self.partition
                    value = pa.repeat(pa.scalar(text, pa.string()).cast(field.type), batch.num_rows)
                    batch = batch.add_column(list(columns).index(field.name), field, value)
                yield batch

    def schema(self) -> pa.Schema:
        with self.location.open() as file:
            schema = pq.read_schema(file).remove_metadata()
        return schema.insert(*self.partition[:2]) if self.partition else schema


@dataclass(frozen=True)
class FeatureFolder:
    location: Location
    manifest: OutputManifest

    @classmethod
    def open(cls, path: PathLike | Location) -> "FeatureFolder":
        location = Location.of(path)
        return cls(location, open_manifest(location, "features"))

    @property
    def model_fingerprint(self) -> str:
        return self.manifest["model"]["fingerprint"]

    @property
    def column(self) -> FeatureColumn:
        return FeatureColumn.of(self.manifest)

    @property
    def rows(self) -> int:
        return self.manifest["counts"]["rows"]

    @property
    def key_columns(self) -> list[str]:
        """The columns that trace a row to its source; none for a table that was encoded with no --id."""
        return self.manifest["key_columns"]

    @property
    def files(self) -> list[FeatureFile]:
        listed, column = self.manifest["files"], partition_column(self.manifest)
        return [
            FeatureFile(
                self.location / f["name"],
                f["rows"],
                (*column, f["partition"]) if column and "partition" in f else None,
            )
            for f in listed
            if f["name"].endswith(".parquet")
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        if not self.files:
            raise SparkpoolError(f"{self.location} has no rows yet. Run its stream on some input first.")
        return self.files[0].schema()


def read_features(
    path: PathLike,
    *,
    columns: Sequence[str] | None = None,
    filters: "pc.Expression | list[Any] | None" = None,
) -> "tuple[np.ndarray, pd.DataFrame]":
    """The features as float32 (rows, width), and the other columns, row for row.

    `columns` chooses among the other columns. `filters` chooses rows as in `pandas.read_parquet`:
    a pyarrow expression, or tuples such as `[("label", "==", "sport")]`.
    """
    folder = FeatureFolder.open(path)
    others = [name for name in folder.schema.names if name != FEATURES]
    if columns is not None:
        named = [columns] if isinstance(columns, str) else columns
        wanted = [find_column(name, others, "columns=") for name in named if name != FEATURES]
    else:
        wanted = others
    condition = None if filters is None else pq.filters_to_expression(filters)
    read = [*(wanted if condition is None else others), FEATURES]

    matrix = folder.column.empty(folder.rows)  # pages that stay unwritten cost nothing
    tables, filled = [], 0
    for file in folder.files:
        for batch in file.batches(read):
            table = _filtered(pa.Table.from_batches([batch]), condition)
            for chunk in table[FEATURES].chunks:
                matrix[filled : filled + len(chunk)] = folder.column.unpack(chunk)
                filled += len(chunk)
            tables.append(table.select(wanted).replace_schema_metadata())
    tables = tables or [folder.schema.empty_table().select(wanted)]
    frame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
    return matrix[:filled], frame if wanted else frame.reindex(range(filled))


def _filtered(table: pa.Table, condition: "pc.Expression | None") -> pa.Table:
    try:
        return table if condition is None else table.filter(condition)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        types = ", ".join(f"{field.name} ({field.type})" for field in table.schema if field.name != FEATURES)
        cause = str(error).splitlines()[0]
        raise SparkpoolError(
            f"Cannot apply the filter {condition}: {cause}. The columns are: {types}."
        ) from error

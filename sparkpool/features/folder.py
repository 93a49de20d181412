"""A folder of features or predictions, as a list of files that tasks can read independently."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.columns import FEATURES
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FEW_VALUES, FeatureColumn
from sparkpool.features.partition_names import partition_column
from sparkpool.features.portable import as_batch
from sparkpool.store.formats import OutputManifest
from sparkpool.store.location import Location, PathLike
from sparkpool.store.manifest import open_result
from sparkpool.store.table_record import schema_from


@dataclass(frozen=True)
class FeatureFile:
    """One Parquet file of a folder. The object is small enough to send to a task."""

    location: Location
    rows: int
    # In a partitioned folder: the partition column's index, its field, and this file's value as text.
    partition: tuple[int, pa.Field, str | None] | None = None
    added: tuple[pa.Field, ...] = ()  # columns added to the folder later, which this file may lack
    # A table's columns. Its files may have been rewritten by any engine, each in its own types.
    table_schema: pa.Schema | None = None

    def unpack(self, bits: bytes) -> np.ndarray:
        """A mask of this file's rows, from the packed bits in which masks travel to and from tasks."""
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=self.rows).astype(bool)

    def batches(
        self, columns: Sequence[str], batch_rows: int = 8192, mask: np.ndarray | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read `columns` of all rows, or of those that `mask` marks.

        Partition values, and nulls for added columns that the file lacks, are filled in.
        """
        if mask is not None and not mask.any():
            return
        with self.location.open() as file:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            declared = self.table_schema or self.added
            lacking = [field for field in declared if field.name not in parquet.schema_arrow.names]
            constants = {field.name: pa.scalar(None, field.type) for field in lacking}
            if self.partition:
                _, field, value = self.partition
                constants[field.name] = pa.scalar(value, pa.string()).cast(field.type)
            stored = [name for name in columns if name not in constants]
            for batch in parquet.iter_batches(batch_rows, columns=stored, use_threads=False):
                stop_if_cancelled()
                for index, name in enumerate(columns):
                    if name in constants:
                        batch = batch.add_column(index, name, pa.repeat(constants[name], batch.num_rows))
                if self.table_schema:
                    schema = pa.schema(map(self.table_schema.field, columns))
                    batch = as_batch([batch[name] for name in columns], schema)
                if mask is not None:
                    marked, mask = mask[: len(batch)], mask[len(batch) :]
                    batch = batch if marked.all() else batch.filter(marked)
                yield batch

    def schema(self) -> pa.Schema:
        """The file's columns, including the partition column."""
        if self.table_schema:
            return self.table_schema
        with self.location.open() as file:
            parquet = pq.ParquetFile(file)
            schema = parquet.schema_arrow.remove_metadata()
            # Restore the mark, so that a merged or rewritten file is dictionary-encoded too.
            if _has_few_values(parquet.metadata):
                schema = schema.set(
                    schema.get_field_index(FEATURES), schema.field(FEATURES).with_metadata(FEW_VALUES)
                )
        return (
            schema.insert(min(self.partition[0], len(schema)), self.partition[1])
            if self.partition
            else schema
        )


def _has_few_values(footer: pq.FileMetaData) -> bool:
    """Whether the file's features are dictionary-encoded."""
    chunks = (
        footer.row_group(0).column(place)
        for place in range(footer.num_columns if footer.num_row_groups else 0)
    )
    return any(
        chunk.path_in_schema == f"{FEATURES}.list.element" and chunk.has_dictionary_page for chunk in chunks
    )


@dataclass(frozen=True)
class FeatureFolder:
    location: Location
    manifest: OutputManifest

    @classmethod
    def open(cls, path: PathLike | Location) -> "FeatureFolder":
        return cls(*open_result(path, "features"))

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
        """The columns that trace a row to its source. A catalog table encoded without --id has none."""
        return self.manifest["key_columns"]

    @cached_property
    def added(self) -> tuple[pa.Field, ...]:
        """The columns that were added after the folder's first files were written."""
        return tuple(schema_from(self.manifest["added_schema"])) if "added_schema" in self.manifest else ()

    @cached_property
    def table_schema(self) -> pa.Schema | None:
        return schema_from(self.manifest["table"]["schema"]) if "table" in self.manifest else None

    @property
    def files(self) -> list[FeatureFile]:
        listed, column = self.manifest["files"], partition_column(self.manifest)
        return [
            FeatureFile(
                self.location / f["name"],
                f["rows"],
                (*column, f["partition"]) if column and "partition" in f else None,
                self.added,
                self.table_schema,
            )
            for f in listed
            if f["name"].endswith(".parquet")
        ]

    @cached_property
    def schema(self) -> pa.Schema:
        if self.table_schema:
            return self.table_schema
        if not self.files:
            raise SparkpoolError(f"{self.location} has no rows yet. Run its stream on some input first.")
        fields = {field.name: field for field in (*self.files[0].schema(), *self.added)}
        return pa.schema(
            [fields[column["name"]] for column in self.manifest["schema"]] if self.added else fields.values()
        )

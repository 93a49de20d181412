"""The column of features: its type, its precision, and its way between NumPy and Arrow."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.arrays import FLOAT_LIST, as_list_array
from sparkpool.columns import FEATURES
from sparkpool.store.formats import OutputManifest

# Marks a field whose few values Parquet should keep in a dictionary. Readers still get floats.
FEW_VALUES = {b"few_values": b""}


@dataclass(frozen=True)
class FeatureColumn:
    width: int
    levels: tuple[float, ...] | None = None  # all the values that it may hold; None is exact

    @classmethod
    def of(cls, manifest: OutputManifest) -> Self:
        levels = manifest.get("levels")
        return cls(
            manifest["model"]["width"] * (2 if manifest.get("pairs") else 1),
            tuple(levels) if levels else None,
        )

    @classmethod
    def for_table(cls, table: np.ndarray, unit_length: bool, pairs: bool = False, bits: int = 32) -> Self:
        """A mean of rows cannot exceed the table's largest number, nor can part of a unit vector exceed 1."""
        width = table.shape[1] * (2 if pairs else 1)
        if bits == 32:
            return cls(width)
        from sparkpool.features.levels import levels_for

        largest, small = 1.0, 0.5 / table.shape[1] ** 0.5
        if not unit_length:  # the mean of a long text is many times shorter than a row
            sample = table[:: max(1, len(table) // 10_000)].astype(np.float64)
            largest, small = (
                float(max(table.max(), -table.min())) or 1.0,
                np.sqrt(np.mean(sample**2)) / 30 or 1.0,
            )
        return cls(width, levels_for(largest * (2 if pairs else 1), small))

    @property
    def field(self) -> pa.Field:
        return pa.field(FEATURES, FLOAT_LIST, metadata=FEW_VALUES if self.levels else None)

    @property
    def row_bytes(self) -> int:
        return 4 * self.width

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.width), np.float32)

    def as_stored(self, matrix: np.ndarray) -> np.ndarray:
        if not self.levels:
            return matrix
        from sparkpool.features.levels import rounded

        return rounded(matrix, self.levels)

    def pack(self, matrix: np.ndarray) -> pa.Array:
        return as_list_array(self.as_stored(matrix))

    def unpack(self, stored: pa.Array) -> np.ndarray:
        """(rows, width), without a copy."""
        return stored.flatten().to_numpy().reshape(-1, self.width)

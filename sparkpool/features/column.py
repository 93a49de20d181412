"""The column of features: its Arrow type, its quantisation, and its conversion to and from NumPy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.arrays import FLOAT_LIST, as_list_array
from sparkpool.columns import FEATURES
from sparkpool.store.formats import OutputManifest

# Field metadata that tells the writer to use Parquet's dictionary encoding. Readers still get floats.
FEW_VALUES = {b"few_values": b""}


@dataclass(frozen=True)
class FeatureColumn:
    """A column of float32 lists of one width, either exact or rounded to a few levels."""

    width: int
    levels: tuple[float, ...] | None = None  # the values that features are rounded to; None keeps them exact

    @classmethod
    def of(cls, manifest: OutputManifest) -> Self:
        levels = manifest.get("levels")
        return cls(
            manifest["model"]["width"] * (2 if manifest.get("pairs") else 1),
            tuple(levels) if levels else None,
        )

    @classmethod
    def for_table(
        cls,
        table: np.ndarray,
        unit_length: bool,
        pairs: bool = False,
        bits: int = 32,
        row_scales: np.ndarray | None = None,
    ) -> Self:
        """The column for a model with this embedding table. With fewer than 32 `bits`, choose its levels.

        The levels must cover every possible feature before any is computed. A mean of rows cannot exceed the
        table's largest value, and a coordinate of a unit vector cannot exceed 1.
        """
        width = table.shape[1] * (2 if pairs else 1)
        if bits == 32:
            return cls(width)
        from sparkpool.features.levels import levels_for

        largest, small = 1.0, 0.5 / table.shape[1] ** 0.5
        if not unit_length:
            table = table if row_scales is None else table * row_scales[:, None]
            sample = table[:: max(1, len(table) // 10_000)].astype(np.float64)
            largest = float(max(table.max(), -table.min())) or 1.0
            # The mean of a long text is many times smaller than a single row.
            small = np.sqrt(np.mean(sample**2)) / 30 or 1.0
        return cls(width, levels_for(largest * (2 if pairs else 1), small))

    @property
    def field(self) -> pa.Field:
        return pa.field(FEATURES, FLOAT_LIST, metadata=FEW_VALUES if self.levels else None)

    @property
    def row_bytes(self) -> int:
        return 4 * self.width

    def as_stored(self, matrix: np.ndarray) -> np.ndarray:
        """The values that a reader would get back after `matrix` was stored."""
        if not self.levels:
            return matrix
        from sparkpool.features.levels import rounded

        return rounded(matrix, self.levels)

    def pack(self, matrix: np.ndarray) -> pa.Array:
        return as_list_array(self.as_stored(matrix))

    def unpack(self, stored: pa.Array) -> np.ndarray:
        """View a stored column as float32 (rows, width), without copying it."""
        return stored.flatten().to_numpy().reshape(-1, self.width)

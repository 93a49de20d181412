"""The column of features: its type, and its way between NumPy and Arrow."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.arrays import FLOAT_LIST, as_list_array
from sparkpool.columns import FEATURES
from sparkpool.store.formats import OutputManifest


@dataclass(frozen=True)
class FeatureColumn:
    width: int

    @classmethod
    def of(cls, manifest: OutputManifest) -> Self:
        column = cls(manifest["model"]["width"])
        return column.of_pairs() if manifest.get("pairs") else column

    def of_pairs(self) -> Self:
        return type(self)(2 * self.width)

    @property
    def field(self) -> pa.Field:
        return pa.field(FEATURES, FLOAT_LIST)

    @property
    def row_bytes(self) -> int:
        return 4 * self.width

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.width), np.float32)

    def pack(self, matrix: np.ndarray) -> pa.Array:
        """Without a copy."""
        return as_list_array(matrix)

    def unpack(self, stored: pa.Array) -> np.ndarray:
        """(rows, width), without a copy."""
        return stored.flatten().to_numpy().reshape(-1, self.width)

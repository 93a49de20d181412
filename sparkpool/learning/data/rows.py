"""Rows in memory, as learners see them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

# What a column is for. A data set renames the user's columns to these.
LABEL = "label"
KEY = "key"
TEXT = "text"
GROUP = "group"  # the rows of a group are ranked against each other, and are held out together
NUMBERS = "numbers"  # for a blend: lists of one length
WEIGHT = "weight"
TERMS = "terms"  # the sparse tf-idf

_TERM_LENGTH = np.float32(
    2
)  # beside dense features of length 1; better than 1 on held-out rows of three corpora


@dataclass(frozen=True)
class RowCount:
    rows: int

    def merge(self, other: "RowCount") -> "RowCount":
        return RowCount(self.rows + other.rows)


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    features: np.ndarray  # float32 (rows, width); for a stack, each model's features side by side
    columns: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.features)

    def count(self) -> "RowCount":
        return RowCount(len(self))

    def take(self, chosen: np.ndarray) -> "FeatureBatch":
        """The rows where the mask `chosen` is true."""
        if chosen.all():
            return self
        mask = pa.array(chosen)
        return FeatureBatch(
            self.features[chosen], {name: values.filter(mask) for name, values in self.columns.items()}
        )

    def blocks(self, size: int) -> Iterator["FeatureBatch"]:
        for start in range(0, len(self), size):
            columns = {name: values.slice(start, size) for name, values in self.columns.items()}
            yield FeatureBatch(self.features[start : start + size], columns)

    def with_features(self, features: np.ndarray) -> "FeatureBatch":
        """In place of its own, the sparse ones too."""
        return FeatureBatch(
            features, {name: values for name, values in self.columns.items() if name != TERMS}
        )

    def terms(self, width: int | None = None) -> Any:
        """The sparse features, as a CSR matrix of `width` columns or else of as many as these rows use."""
        from scipy.sparse import csr_array

        indices, values = self.columns[TERMS].flatten()
        offsets, places = indices.offsets.to_numpy(), indices.flatten().to_numpy()
        used = int(places.max(initial=0)) + 1
        parts = (values.flatten().to_numpy() * _TERM_LENGTH, places, offsets - offsets[0])
        matrix = csr_array(parts, shape=(len(self), max(used, width or 0)))
        return matrix[:, :width] if width and used > width else matrix

    def draws(self) -> np.ndarray:
        """A random-looking uint64 for each row, from its group or key alone or, with none, its features."""
        import pandas as pd

        keys = self.columns.get(GROUP, self.columns[KEY])
        draws = pd.util.hash_array(keys.fill_null("").to_numpy(zero_copy_only=False), categorize=False)
        if keys.null_count:
            keyless = keys.is_null().to_numpy(zero_copy_only=False)
            contents = np.array([row.tobytes() for row in self.features[keyless]], object)
            draws[keyless] = pd.util.hash_array(contents, categorize=False)
        return draws

    @classmethod
    def join(cls, blocks: Iterable["FeatureBatch"], capacity: int, width: int) -> "FeatureBatch":
        """At most `capacity` rows, with no second copy in memory."""
        features, filled = np.empty((capacity, width), np.float32), 0
        pieces: dict[str, list[pa.Array]] = {}
        for block in blocks:
            features[filled : filled + len(block)] = block.features
            filled += len(block)
            for name, values in block.columns.items():
                pieces.setdefault(name, []).append(values)
        return cls(features[:filled], {name: pa.concat_arrays(found) for name, found in pieces.items()})


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows with their answers."""

    rows: FeatureBatch
    # Class numbers (-1 for a label that is no class), booleans for each of several labels, or numbers.
    targets: np.ndarray
    weights: np.ndarray  # float64 (rows,)
    outputs: int  # scores for each row: the number of classes, or 1 for regression

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.rows.take(chosen), self.targets[chosen], self.weights[chosen], self.outputs)

    def with_features(self, features: np.ndarray) -> "Examples":
        return replace(self, rows=self.rows.with_features(features))


def unit_rows(features: np.ndarray) -> np.ndarray:
    """A copy with each row scaled to length 1. A row of zeros stays."""
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features))
    return features * (1 / np.where(lengths > 0, lengths, 1))[:, None]

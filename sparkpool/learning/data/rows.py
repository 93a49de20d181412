"""Rows in memory, as learners see them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.hashing import sip_hashes
from sparkpool.model.finishing import scale_to_unit_length

# The roles that a column can have. Reading renames the user's columns to these.
LABEL = "label"
KEY = "key"
TEXT = "text"
GROUP = "group"  # The rows of a group are ranked against each other, and are held out together.
NUMBERS = "numbers"  # The extra numbers of a blend, as lists of one length.
WEIGHT = "weight"
TERMS = "terms"  # The stored tf-idf column.
HASH = "hash"  # The result of `FeatureBatch.hashes`, where it has been computed.

# The length of a row's tf-idf beside dense features of length 1. It beat 1 on held-out rows of three corpora.
_TERM_LENGTH = np.float32(2)


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """Some rows: their dense features, and their other columns by role."""

    features: np.ndarray  # float32 (rows, width); for a stack, each model's features side by side
    columns: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.features)

    def take(self, chosen: np.ndarray) -> "FeatureBatch":
        """The rows that a boolean mask or rising row numbers choose. Adjacent rows are not copied."""
        numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        if len(numbers) and numbers[-1] - numbers[0] + 1 == len(numbers):
            return self._slice(int(numbers[0]), len(numbers))
        return self.copy_of(numbers)

    def copy_of(self, numbers: np.ndarray) -> "FeatureBatch":
        """The rows with these numbers, in this order."""
        columns = {role: values.take(numbers) for role, values in self.columns.items()}
        return FeatureBatch(self.features[numbers], columns)

    def _slice(self, start: int, size: int) -> "FeatureBatch":
        columns = {role: values.slice(start, size) for role, values in self.columns.items()}
        return FeatureBatch(self.features[start : start + size], columns)

    def blocks(self, size: int) -> Iterator["FeatureBatch"]:
        return (self._slice(start, size) for start in range(0, len(self), size))

    def with_columns(self, columns: dict[str, pa.Array]) -> "FeatureBatch":
        return replace(self, columns=self.columns | columns)

    def flags(self, role: str) -> np.ndarray | None:
        """A boolean column, or None if these rows lack it."""
        return self.columns[role].to_numpy(zero_copy_only=False) if role in self.columns else None

    def with_features(self, features: np.ndarray) -> "FeatureBatch":
        """The same rows with `features` in place of both their dense and their sparse features."""
        columns = {role: values for role, values in self.columns.items() if role != TERMS}
        return FeatureBatch(features, columns)

    def terms(self, width: int | None = None) -> Any:
        """The sparse features, as a CSR matrix of `width` columns or else of as many as these rows use."""
        from scipy.sparse import csr_array

        indices, values = self.columns[TERMS].flatten()
        offsets, places = indices.offsets.to_numpy(), indices.flatten().to_numpy()
        used = int(places.max(initial=0)) + 1
        parts = (values.flatten().to_numpy() * _TERM_LENGTH, places, offsets - offsets[0])
        matrix = csr_array(parts, shape=(len(self), max(used, width or 0)))
        return matrix[:, :width] if width and used > width else matrix

    def hashes(self) -> np.ndarray:
        """A uint64 for each row, which decides its fold and whether a sample includes it.

        It is the hash of the row's group, or else its key, or else its text; where the key is null, of
        its features. So it does not depend on the order of the rows, the files or the engine.
        """
        if HASH in self.columns:
            return self.columns[HASH].to_numpy()
        keys = next(self.columns[role] for role in (GROUP, KEY, TEXT) if role in self.columns)
        hashes = hash_strings(keys)
        if keys.null_count:
            keyless = keys.is_null().to_numpy(zero_copy_only=False)
            contents = np.array([row.tobytes() for row in self.features[keyless]], object)
            hashes[keyless] = sip_hashes(contents)
        return hashes

    def with_hashes(self) -> "FeatureBatch":
        return self.with_columns({HASH: pa.array(self.hashes())})

    @classmethod
    def join(cls, blocks: Iterable["FeatureBatch"], capacity: int, width: int) -> "FeatureBatch":
        """Concatenate blocks of at most `capacity` rows in all, without holding the features twice."""
        features, filled = np.empty((capacity, width), np.float32), 0
        pieces: dict[str, list[pa.Array]] = {}
        for block in blocks:
            features[filled : filled + len(block)] = block.features
            filled += len(block)
            for role, values in block.columns.items():
                found = pieces.setdefault(role, [])
                # Spark's writer and ours give the tf-idf column slightly different types.
                found.append(values.cast(found[0].type) if found else values)
        return cls(features[:filled], {role: pa.concat_arrays(found) for role, found in pieces.items()})


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows with their targets and sample weights."""

    rows: FeatureBatch
    # Class numbers (-1 for a label that is no class), a multilabel indicator matrix, or numbers.
    targets: np.ndarray
    weights: np.ndarray  # float64 (rows,)
    outputs: int  # How many scores a row gets: one for each class, or 1 in a regression.

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.rows.take(chosen), self.targets[chosen], self.weights[chosen], self.outputs)

    def with_features(self, features: np.ndarray) -> "Examples":
        return replace(self, rows=self.rows.with_features(features))


def hash_strings(strings: pa.Array, **options: str) -> np.ndarray:
    """A uint64 for each string, the same in every process. `options` are those of pandas' `hash_array`."""
    return sip_hashes(strings.fill_null("").to_numpy(zero_copy_only=False), **options)


def unit_rows(features: np.ndarray) -> np.ndarray:
    """A copy with each row scaled to length 1. A row of zeros stays as it is."""
    scaled = np.array(features, order="C")
    scale_to_unit_length(scaled)
    return scaled

"""A seeded sample of a corpus's distinct texts, for teaching and clustering.

The sample is the texts with the lowest hashes (bottom-k sampling), so it does not depend on the partitioning.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import LIST_TYPES
from sparkpool.engine.interface import Batches
from sparkpool.errors import SparkpoolError
from sparkpool.hashing import sip_hashes
from sparkpool.tokens.texts import TextJoin, plain_texts


@dataclass(frozen=True)
class _LowestHashes:
    """The state of the first pass: the `count` lowest distinct hashes, in order."""

    hashes: np.ndarray
    count: int

    def merge(self, other: "_LowestHashes") -> "_LowestHashes":
        return _LowestHashes(np.union1d(self.hashes, other.hashes)[: self.count], self.count)


@dataclass(frozen=True)
class _SampledRows:
    """The state of the second pass."""

    by_hash: dict[int, tuple[str, bytes]]  # each text, and its vector's bytes if there are vectors

    def merge(self, other: "_SampledRows") -> "_SampledRows":
        """If a text has several vectors, keep the smallest, so that the order of merging does not matter."""
        for key, row in other.by_hash.items():
            self.by_hash[key] = min(row, self.by_hash.get(key, row))
        return self


@dataclass(frozen=True)
class _LowestTexts:
    """The state of a single pass: the `count` texts with the lowest distinct hashes, in that order."""

    hashes: np.ndarray
    texts: np.ndarray
    count: int

    def merge(self, other: "_LowestTexts") -> "_LowestTexts":
        hashes, places = np.unique(np.append(self.hashes, other.hashes), return_index=True)
        texts = np.append(self.texts, other.texts)[places[: self.count]]
        return _LowestTexts(hashes[: self.count], texts, self.count)


@dataclass(frozen=True)
class Sampler:
    """Draws up to `count` texts, each truncated to `max_characters`."""

    join: TextJoin
    count: int
    seed: int
    max_characters: int
    vector_column: str | None = None  # If set, the batches' last column has this name and holds vectors.

    def draw(self, batches: Batches) -> tuple[list[str], np.ndarray]:
        """Return the texts in random order, and their vectors as float32 (texts, width).

        The first pass finds the highest hash in the sample, so that the second sends only the sample to the
        driver.
        """
        lowest = batches.fold(self._lowest, "Choosing texts to teach with").hashes
        found = batches.fold(partial(self._rows, lowest.max(initial=0)), "Gathering those texts").by_hash
        rows = [found[key] for key in sorted(found)[: self.count]]
        if len(widths := sorted({len(vector) // 4 for _, vector in rows})) > 1:
            raise self._column_error(f"holds vectors of {widths[0]:,} and of {widths[-1]:,} numbers")
        vectors = np.frombuffer(b"".join(vector for _, vector in rows), np.float32)
        return [text for text, _ in rows], vectors.reshape(len(rows), sum(widths))

    def draw_texts(self, batches: Batches) -> list[str]:
        """The same texts in one pass. Each task hands on a whole sample, so this does not suit vectors."""
        return batches.fold(self._lowest_texts, "Drawing a sample of the texts").texts.tolist()

    def _lowest_texts(self, batches: Iterator[pa.RecordBatch]) -> _LowestTexts:
        lowest = _LowestTexts(np.zeros(0, np.uint64), np.zeros(0, object), self.count)
        for hashes, texts, _ in map(self._usable, batches):
            wanted = hashes < lowest.hashes[-1] if len(lowest.hashes) == self.count else slice(None)
            lowest = lowest.merge(_LowestTexts(hashes[wanted], texts[wanted], self.count))
        return lowest

    def _lowest(self, batches: Iterator[pa.RecordBatch]) -> _LowestHashes:
        lowest = _LowestHashes(np.zeros(0, np.uint64), self.count)
        for hashes, _, _ in map(self._usable, batches):
            is_full = len(lowest.hashes) == self.count
            lowest = lowest.merge(_LowestHashes(hashes[hashes < lowest.hashes[-1]] if is_full else hashes, 0))
        return lowest

    def _rows(self, highest: np.uint64, batches: Iterator[pa.RecordBatch]) -> _SampledRows:
        rows = _SampledRows({})
        for hashes, texts, vectors in map(self._usable, batches):
            for index in np.flatnonzero(hashes <= highest):
                vector = b"" if vectors is None else vectors[index].values.to_numpy().tobytes()
                rows.merge(_SampledRows({int(hashes[index]): (texts[index], vector)}))
        return rows

    def _usable(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, pa.Array | None]:
        """The hashes, texts and vectors of the rows that have a text, and a vector if one is needed."""
        vectors = None
        if self.vector_column:
            vectors = self._checked(batch.columns[-1])
            given = pc.greater(pc.list_value_length(vectors), 0)
            vectors, batch = vectors.filter(given), batch.select(range(batch.num_columns - 1)).filter(given)
        texts = plain_texts(self.join(batch.columns))
        texts = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(texts, 0, self.max_characters))
        filled = pc.not_equal(texts, "")
        strings = texts.filter(filled).to_numpy(zero_copy_only=False)
        hashes = sip_hashes(strings, hash_key=f"{self.seed:016x}"[-16:])
        return hashes, strings, None if vectors is None else vectors.filter(filled)

    def _checked(self, column: pa.Array) -> pa.Array:
        """The column as lists of float32. Anything but lists of finite numbers is refused."""
        kind = pa.large_list(pa.float32())
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        inner = column.type.value_type if isinstance(column.type, LIST_TYPES) else pa.string()
        if not (pa.types.is_floating(inner) or pa.types.is_integer(inner) or pa.types.is_null(inner)):
            raise SparkpoolError(
                f"The column {self.vector_column!r} holds {column.type}, and --teacher-column needs lists of "
                "numbers, as Parquet and JSON Lines hold them. Convert MLlib's vectors with vector_to_array."
            )
        vectors = column.cast(kind, safe=False)
        if not np.isfinite(vectors.flatten().to_numpy(zero_copy_only=False)).all():
            raise self._column_error("holds a vector with NaN, infinity or a null in it")
        return vectors

    def _column_error(self, problem: str) -> SparkpoolError:
        return SparkpoolError(
            f"The column {self.vector_column!r} {problem}. Give whole vectors of one model, "
            "and null for a row that has none."
        )

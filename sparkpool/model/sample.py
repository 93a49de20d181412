"""A seeded sample of a corpus's distinct texts: those with the lowest hashes, however it is partitioned."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Batches
from sparkpool.errors import SparkpoolError
from sparkpool.tokens.texts import TextJoin, is_word_list

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class _Lowest:
    hashes: np.ndarray
    count: int

    def merge(self, other: "_Lowest") -> "_Lowest":
        return _Lowest(np.union1d(self.hashes, other.hashes)[: self.count], self.count)


@dataclass(frozen=True)
class _Gathered:
    by_hash: dict[int, tuple[str, bytes]]  # a text, and its vector if there is a column of them

    def merge(self, other: "_Gathered") -> "_Gathered":
        """Of one text's several vectors, the same one wins in any order."""
        for key, row in other.by_hash.items():
            self.by_hash[key] = min(row, self.by_hash.get(key, row))
        return self


@dataclass(frozen=True)
class Sampler:
    join: TextJoin
    count: int
    seed: int
    max_characters: int
    vector_column: str | None = None  # the name of the batches' last column, if it is one of vectors

    def draw(self, batches: Batches) -> tuple[list[str], np.ndarray]:
        """The texts in random order, and their vectors. With two passes, no more than that is sent back."""
        lowest = batches.fold(self._lowest, "Choosing texts to teach with").hashes
        found = batches.fold(partial(self._rows, lowest.max(initial=0)), "Gathering those texts").by_hash
        rows = [found[key] for key in sorted(found)[: self.count]]
        if len(widths := sorted({len(vector) // 4 for _, vector in rows})) > 1:
            raise self._refusal(f"holds vectors of {widths[0]:,} and of {widths[-1]:,} numbers")
        vectors = np.frombuffer(b"".join(vector for _, vector in rows), np.float32)
        return [text for text, _ in rows], vectors.reshape(len(rows), sum(widths))

    def _lowest(self, batches: Iterator[pa.RecordBatch]) -> _Lowest:
        lowest = _Lowest(np.zeros(0, np.uint64), self.count)
        for hashes, _, _ in map(self._usable, batches):
            is_full = len(lowest.hashes) == self.count
            lowest = lowest.merge(_Lowest(hashes[hashes < lowest.hashes[-1]] if is_full else hashes, 0))
        return lowest

    def _rows(self, highest: np.uint64, batches: Iterator[pa.RecordBatch]) -> _Gathered:
        rows = _Gathered({})
        for hashes, texts, vectors in map(self._usable, batches):
            for place in np.flatnonzero(hashes <= highest):
                vector = b"" if vectors is None else vectors[place].values.to_numpy().tobytes()
                rows.merge(_Gathered({int(hashes[place]): (texts[place], vector)}))
        return rows

    def _usable(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, pa.Array | None]:
        from pandas.util import hash_array

        vectors = None
        if self.vector_column:
            vectors = self._checked(batch.columns[-1])
            given = pc.greater(pc.list_value_length(vectors), 0)
            vectors, batch = vectors.filter(given), batch.select(range(batch.num_columns - 1)).filter(given)
        texts = self.join(batch.columns)
        if is_word_list(texts.type):
            words = pa.LargeListArray.from_arrays(texts.offsets, texts.values.fill_null(""))
            texts = pc.binary_join(words, pa.scalar(" ", pa.large_string()))
        texts = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(texts, 0, self.max_characters))
        filled = pc.not_equal(texts, "")
        strings = texts.filter(filled).to_numpy(zero_copy_only=False)
        hashes = hash_array(strings, hash_key=f"{self.seed:016x}"[-16:], categorize=False)
        return hashes, strings, None if vectors is None else vectors.filter(filled)

    def _checked(self, column: pa.Array) -> pa.Array:
        kind = pa.large_list(pa.float32())
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        inner = column.type.value_type if isinstance(column.type, _LISTS) else pa.string()
        if not (pa.types.is_floating(inner) or pa.types.is_integer(inner) or pa.types.is_null(inner)):
            raise SparkpoolError(
                f"The column {self.vector_column!r} holds {column.type}, and --teacher-column needs lists of "
                "numbers, as Parquet and JSON Lines hold them. Convert MLlib's vectors with vector_to_array."
            )
        vectors = column.cast(kind, safe=False)
        if not np.isfinite(vectors.flatten().to_numpy(zero_copy_only=False)).all():
            raise self._refusal("holds a vector with NaN, infinity or a null in it")
        return vectors

    def _refusal(self, fault: str) -> SparkpoolError:
        return SparkpoolError(
            f"The column {self.vector_column!r} {fault}. Give whole vectors of one model, and null for a row "
            "that has none."
        )

"""The tf-idf of a classifier of text, over the terms that `gram_hashes` finds."""

import math
import threading
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkpool.compiled import inlined, uncounted
from sparkpool.stats.counts import count_once
from sparkpool.tokens.gram_hashes import MAX_TEXT_BYTES, PARTS, hash_terms, normalized_slices, term_buffer
from sparkpool.tokens.terms import BUCKETS, HashedVocabulary, TermCounts

MAX_TERMS = 1 << 19
_FEW_TERMS = 1 << 17  # A corpus with no more terms than this keeps even those that occur in one text.
_SUBLINEAR_TF = np.append(0, 1 + np.log(np.arange(1, 64))).astype(np.float32)  # 1 + log tf, for small tf


@inlined
def sublinear_tf(count: Any) -> Any:
    return _SUBLINEAR_TF[count] if count < len(_SUBLINEAR_TF) else np.float32(1 + math.log(count))


@uncounted
def _count_texts(data: np.ndarray, offsets: np.ndarray, buffer: np.ndarray, frequencies: np.ndarray) -> None:
    """Add to the document frequencies. They are uint32, so that more of them stay in the CPU cache."""
    for text in range(len(offsets) - 1):
        sizes = hash_terms(data, offsets[text], offsets[text + 1], buffer[0], buffer[1])
        for part in range(PARTS):
            count_once(buffer[part, : sizes[part]], frequencies, 31)


@uncounted
def _weigh_terms(
    data: np.ndarray,
    offsets: np.ndarray,
    buffer: np.ndarray,
    column_of: np.ndarray,
    slots: np.ndarray,
    out: Any,
) -> None:
    """Write the tf-idf values of the texts to `out`, a `TermRows`, with columns in order of first occurrence.

    `slots` is float32 (width + 1, 2). It holds each column's idf next to a counter that is 0 between texts,
    so one cache line serves both. Terms with no column share the last slot, whose idf of 0 drops them. Each
    step is a short loop of its own, which lets the processor overlap the cache misses.
    """
    bounds, columns, values = out
    end = np.uint64(bounds[0])
    for text in range(len(offsets) - 1):
        sizes = hash_terms(data, offsets[text], offsets[text + 1], buffer[0], buffer[1])
        for part in range(PARTS):
            found, start, squares = buffer[part], end, np.float32(0)
            for i in range(sizes[part]):
                found[i] = column_of[found[i]]
            for i in range(sizes[part]):
                slots[found[i], 1] += np.float32(1)
            # A term's first occurrence takes the count and resets it, so its repeats get the value 0.
            for i in range(sizes[part]):
                count, slots[found[i], 1] = np.uint32(slots[found[i], 1]), 0
                values[start + np.uint64(i)] = value = sublinear_tf(count) * slots[found[i], 0]
                squares += value * value
            scale = np.float32(1 / math.sqrt(squares))
            # Drop the zeros without a branch, which would often be mispredicted.
            for i in range(sizes[part]):
                value = values[start + np.uint64(i)]
                columns[end], values[end] = found[i], value * scale
                end += np.uint64(value > 0)
            bounds[PARTS * text + part + 1] = end


@uncounted
def _rescale(rows: Any, factors: np.ndarray, out: np.ndarray) -> None:
    """Multiply each value by its column's factor, and scale each part of each row to unit length again."""
    bounds, columns, values = rows
    for part in range(len(bounds) - 1):
        start, stop, squares = np.uint64(bounds[part]), np.uint64(bounds[part + 1]), np.float32(0)
        for at in range(start, stop):
            out[at] = value = values[at] * factors[columns[at]]
            squares += value * value
        scale = np.float32(1 / math.sqrt(squares))
        for at in range(start, stop):
            out[at] *= scale


def count_grams(batches: Iterable[pa.Array]) -> TermCounts:
    """Count the document frequencies in arrays of texts. This runs in tasks."""
    n_texts, frequencies = 0, np.zeros(BUCKETS, np.uint32)
    for texts in batches:
        n_texts += len(texts)
        for data, offsets in normalized_slices(texts):
            _count_texts(data, offsets, term_buffer(offsets), frequencies)
    return TermCounts(n_texts, frequencies)


class TermRows(NamedTuple):
    """A sparse matrix in CSR form, with one entry of `bounds` (`indptr`) for each part of each row.

    Part p of row r runs from `bounds[PARTS * r + p]` to the next bound.
    """

    bounds: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def rescaled(self, factors: np.ndarray) -> "TermRows":
        """The rows that would result if each column's idf were multiplied by its factor."""
        _rescale(self, factors, values := np.empty_like(self.values))
        return self._replace(values=values)


class Grams(HashedVocabulary):
    """A fitted tf-idf of words and character n-grams. Each of a text's two parts has unit length."""

    @classmethod
    def of(cls, counts: TermCounts, limit: int) -> "Grams":
        """Choose at most `limit` terms from the result of `count_grams`."""
        min_texts = 1 if np.count_nonzero(counts.frequencies) <= _FEW_TERMS else 2
        return cls.commonest(counts, min_texts, min(limit, MAX_TERMS))

    @property
    def parts(self) -> np.ndarray:
        """(width,): 0 for a column of words, and 1 for one of character n-grams."""
        return self.buckets // (BUCKETS // PARTS)

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.columns_by_bucket(missing=np.uint32(self.width))

    @cached_property
    def _per_thread(self) -> threading.local:
        return threading.local()

    def encode(self, texts: pa.Array) -> TermRows:
        if not hasattr(self._per_thread, "slots"):
            self._per_thread.slots = np.pad(self.idf[:, None], (0, 1))
        slices = list(normalized_slices(texts))
        # A byte gives at most 6 terms. Most texts have far fewer, but unwritten pages take no memory.
        capacity = sum((6 * np.minimum(np.diff(offsets), MAX_TEXT_BYTES) + 8).sum() for _, offsets in slices)
        columns, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
        bounds, first = np.zeros(PARTS * len(texts) + 1, np.int64), 0
        for data, offsets in slices:
            rows = TermRows(bounds[PARTS * first :], columns, values)
            _weigh_terms(data, offsets, term_buffer(offsets), self._columns, self._per_thread.slots, rows)
            first += len(offsets) - 1
        return TermRows(bounds, columns[: bounds[-1]], values[: bounds[-1]])

"""Sparse tf-idf of words and bigrams. Terms are hashed, so a word needs no vector to count.

The word rule, the hash and the number of buckets are part of the model format.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import as_list_array, list_type
from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.errors import SparkpoolError
from sparkpool.intrinsics import prefetch
from sparkpool.tokens.compounds import define_by_parts
from sparkpool.tokens.lexicon import Spans, mix
from sparkpool.tokens.memo import PieceMemo, Tokens
from sparkpool.tokens.pieces import cut_at_punctuation
from sparkpool.tokens.texts import TextJoin, is_word_list, small_slices
from sparkpool.tokens.word_rule import split_words

BUCKET_BITS = 22
_TERM_MASK = (1 << BUCKET_BITS) - 1
MAX_TERMS = 1 << 18
MIN_TEXTS = 2  # a term of one text teaches a learner nothing about another
SPARSE_TYPE = pa.struct([("indices", list_type(pa.int32())), ("values", list_type(pa.float32()))])


def _hash_words(pieces: Spans) -> Tokens:
    return define_by_parts(pieces, _hash_plain, _hash_by_rule)


def _hash_plain(words: Spans) -> np.ndarray:
    view, bounds = words.data.data, zip(words.starts.tolist(), words.stops.tolist(), strict=True)
    return np.array([zlib.crc32(view[start:stop]) >> 1 for start, stop in bounds], np.int32)


def _hash_by_rule(pieces: Spans) -> Tokens:
    words = (split_words(piece, lambda _: False, keep_case=False) for piece in pieces.strings())
    return Tokens.of([[zlib.crc32(word.encode()) >> 1 for word in found] for found in words])


class _WordHasher:
    """Remembers the hashes of the pieces that it has met."""

    def __init__(self) -> None:
        self._memo = PieceMemo(_hash_words)

    def __call__(self, texts: pa.Array) -> Tokens:
        if is_word_list(texts.type):
            words = self(texts.flatten())
            lengths = pc.list_value_length(texts).fill_null(0).to_numpy()
            return Tokens(words.ids, words.offsets[np.concatenate([[0], np.cumsum(lengths)])])
        return self._memo.tokens_of(*cut_at_punctuation(texts, lower=True))


@inlined
def _bucket_of(key: int) -> int:
    mixed = mix(key)
    return mix(mixed ^ mixed >> 32) >> 32 & _TERM_MASK


@compiled
def _term_buckets(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(words, 2): each word's bucket, and that of the bigram it ends, or -1 at the start of a text."""
    buckets = np.empty((len(hashes), 2), np.int32)
    for text in range(len(offsets) - 1):
        previous = 0
        for i in range(offsets[text], offsets[text + 1]):
            buckets[i, 0] = _bucket_of(hashes[i])
            buckets[i, 1] = _bucket_of(previous << 31 | hashes[i]) if previous else -1
            previous = hashes[i] + 1  # numba widens it to int64
    return buckets


def _distinct(terms: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each text's terms that are not -1, once each."""
    texts = np.repeat(np.arange(len(offsets) - 1, dtype=np.uint32), 2 * np.diff(offsets))
    keys = (texts << BUCKET_BITS | terms.ravel().view(np.uint32))[terms.ravel() >= 0]
    return (
        np.unique(keys, return_counts=True)[0] & _TERM_MASK
    )  # with no counts it would hash, which is slower


@uncounted
def _key_columns(buckets: np.ndarray, offsets: np.ndarray, columns: np.ndarray, keys: np.ndarray) -> int:
    """Write text and column as one key for each of the flat `buckets` that has one, and count them."""
    count = np.uint64(0)
    for text in range(len(offsets) - 1):
        for i in range(2 * offsets[text], 2 * offsets[text + 1]):
            prefetch(columns, buckets[min(i + 32, len(buckets) - 1)])
            column = columns[buckets[i]]
            keys[count] = text << BUCKET_BITS | column
            count += np.uint64(column >= 0)
    return int(count)


@uncounted
def _weigh(
    keys: np.ndarray, idf: np.ndarray, bounds: np.ndarray, found: np.ndarray, values: np.ndarray
) -> None:
    """From sorted keys to each text's columns and values."""
    at = end = 0
    for text in range(len(bounds) - 1):
        squares = 0.0
        while at < len(keys) and keys[at] >> BUCKET_BITS == text:
            first, at = at, at + 1
            while at < len(keys) and keys[at] == keys[first]:
                at += 1
            found[end] = column = keys[first] & _TERM_MASK
            values[end] = idf[column] * (1 + np.log(at - first)) if at - first > 1 else idf[column]
            squares += values[end] ** 2
            end += 1
        bounds[text + 1], scale = end, 1 / np.sqrt(squares)
        for i in range(bounds[text], end):
            values[np.uint64(i)] *= scale


def _terms_in_runs(texts: pa.Array, hasher: _WordHasher) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for part in small_slices(texts, max_rows=1 << 32 - BUCKET_BITS):  # text and term share 32 bits
        words = hasher(part)
        yield _term_buckets(words.ids, words.offsets), words.offsets


@dataclass(frozen=True, eq=False)
class TermCounts:
    n_texts: int
    texts: np.ndarray  # int64 (buckets,): how many texts hold each

    def merge(self, other: "TermCounts") -> "TermCounts":
        return TermCounts(self.n_texts + other.n_texts, self.texts + other.texts)


def count_terms(join: TextJoin, batches: Iterator[pa.RecordBatch]) -> TermCounts:
    """A pass over a corpus; it runs in tasks."""
    n_texts, holding, hasher = 0, np.zeros(1 << BUCKET_BITS, np.int64), _WordHasher()
    for batch in batches:
        n_texts += batch.num_rows
        for buckets, offsets in _terms_in_runs(join(batch.columns), hasher):
            np.add.at(holding, _distinct(buckets, offsets), 1)
    return TermCounts(n_texts, holding)


@dataclass(frozen=True, eq=False)
class Tfidf:
    """A text's value for a term is (1 + log occurrences) * idf, and the vector has unit length."""

    buckets: np.ndarray  # int32 (width,): the bucket of each column, commonest first
    idf: np.ndarray  # float32 (width,): log((1 + texts) / (1 + texts holding the term)) + 1

    @classmethod
    def of(cls, counts: TermCounts) -> "Tfidf":
        kept = np.flatnonzero(counts.texts >= MIN_TEXTS)
        if not len(kept):
            raise SparkpoolError(
                f"--tfidf keeps the words that {MIN_TEXTS} or more texts hold, and the corpus's "
                f"{counts.n_texts:,} texts share none. Give more texts, or leave --tfidf out."
            )
        kept = kept[np.argsort(-counts.texts[kept], kind="stable")][:MAX_TERMS]
        idf = np.log((1 + counts.n_texts) / (1 + counts.texts[kept])) + 1
        return cls(kept.astype(np.int32), idf.astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.buckets)

    @cached_property
    def _hasher(self) -> _WordHasher:
        return _WordHasher()

    @cached_property
    def _columns(self) -> np.ndarray:
        """By bucket; -1 for one that was not kept, and in a last, spare place, for the bucket -1."""
        columns = np.full((1 << BUCKET_BITS) + 1, -1, np.int32)
        columns[self.buckets] = np.arange(self.width)
        return columns

    def encode(self, texts: pa.Array) -> pa.Array:
        """SPARSE_TYPE, with rising indices. `texts` comes from `as_texts`."""
        runs = [self._encode_run(*terms) for terms in _terms_in_runs(texts, self._hasher)]
        return pa.concat_arrays(runs) if runs else pa.array([], SPARSE_TYPE)

    def _encode_run(self, buckets: np.ndarray, offsets: np.ndarray) -> pa.Array:
        keys, bounds = np.empty(buckets.size, np.uint32), np.zeros(len(offsets), np.int32)
        keys = keys[: _key_columns(buckets.ravel(), offsets, self._columns, keys)]
        keys.sort()  # one vectorised sort orders every text's columns
        columns, values = np.empty(len(keys), np.int32), np.empty(len(keys), np.float32)
        _weigh(keys, self.idf, bounds, columns, values)
        lists = [as_list_array(part[: bounds[-1]], bounds) for part in (columns, values)]
        return pa.StructArray.from_arrays(lists, fields=list(SPARSE_TYPE))

    def word_idf(self, words: pa.Array) -> np.ndarray:
        """float32 (words,). A word too rare to have a column is as rare as the rarest that has one."""
        hashes = self._hasher(words)
        columns = self._columns[_term_buckets(hashes.ids, hashes.offsets)[:, 0]]
        idf = np.ones(len(words), np.float32)
        np.maximum.at(idf, np.repeat(np.arange(len(words)), np.diff(hashes.offsets)), self.idf[columns])
        return idf

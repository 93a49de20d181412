"""A model's sparse tf-idf of words and bigrams. Terms are hashed, so a word counts even with no vector.

The word rule, the hash and the number of buckets are part of the model format.
"""

import zlib
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from sparkpool.arrays import as_list_array, list_type
from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.errors import SparkpoolError
from sparkpool.intrinsics import prefetch
from sparkpool.stats.counts import add_document_frequencies
from sparkpool.tokens.lexicon import Spans, mix
from sparkpool.tokens.memo import PieceMemo, Tokens
from sparkpool.tokens.pieces import cut_at_punctuation, define_by_parts
from sparkpool.tokens.terms import BUCKET_BITS, BUCKETS, HashedVocabulary, TermCounts
from sparkpool.tokens.texts import TextJoin, is_word_list, small_slices
from sparkpool.tokens.word_rule import split_words

_TERM_MASK = BUCKETS - 1
MAX_TERMS = 1 << 18
MIN_TEXTS = 2  # A term that occurs in one text tells a learner nothing about any other.
SPARSE_TYPE = pa.struct([("indices", list_type(pa.int32())), ("values", list_type(pa.float32()))])


def _hash_plain(words: Spans) -> np.ndarray:
    """The 31-bit CRC of each word."""
    view, bounds = words.data.data, zip(words.starts.tolist(), words.stops.tolist(), strict=True)
    return np.array([zlib.crc32(view[start:stop]) >> 1 for start, stop in bounds], np.int32)


def _hash_by_rule(pieces: Spans) -> Tokens:
    """Split pieces with the full word rule, as if the vocabulary were empty, and hash the words."""
    words = (split_words(piece, lambda _: False, keep_case=False) for piece in pieces.strings())
    return Tokens.of([[zlib.crc32(word.encode()) >> 1 for word in found] for found in words])


def _word_hasher() -> PieceMemo:
    return PieceMemo(partial(define_by_parts, values_of=_hash_plain, by_rule=_hash_by_rule))


def _hash_words(texts: pa.Array, hasher: PieceMemo) -> Tokens:
    """The hash of each word of each text, in place of a token id."""
    if is_word_list(texts.type):
        return _hash_words(texts.flatten(), hasher).grouped_as(texts)
    return hasher.tokens_of(*cut_at_punctuation(texts, lower=True))


@inlined
def _bucket_of(key: int) -> int:
    mixed = mix(key)
    return mix(mixed ^ mixed >> 32) >> 32 & _TERM_MASK


@compiled
def _term_buckets(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """int32 (words, 2): each word's bucket, and that of the bigram which it ends, or -1 for a first word."""
    buckets = np.empty((len(hashes), 2), np.int32)
    for text in range(len(offsets) - 1):
        previous = 0
        for i in range(offsets[text], offsets[text + 1]):
            buckets[i, 0] = _bucket_of(hashes[i])
            buckets[i, 1] = _bucket_of(previous << 31 | hashes[i]) if previous else -1
            previous = hashes[i] + 1  # numba widens this to int64, so the shift cannot overflow.
    return buckets


@uncounted
def _key_columns(buckets: np.ndarray, offsets: np.ndarray, columns: np.ndarray, keys: np.ndarray) -> int:
    """Write the key `text << BUCKET_BITS | column` for each term that has a column, and return their number.

    Sorting the keys then groups the repeats of a term, and orders the columns of every text at once.
    `columns` is too large for the CPU cache, so its entries are prefetched.
    """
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
    """Turn sorted keys into a CSR matrix (`bounds`, `found`, `values`) whose rows have unit length.

    A run of equal keys is one term of one text, and its length is the term frequency.
    """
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


def _terms_in_slices(texts: pa.Array, hasher: PieceMemo) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield buckets and word offsets, for so few texts that a text's number and a column fit in 32 bits."""
    for part in small_slices(texts, max_rows=1 << 32 - BUCKET_BITS):
        words = _hash_words(part, hasher)
        yield _term_buckets(words.ids, words.offsets), words.offsets


def count_terms(join: TextJoin, batches: Iterator[pa.RecordBatch]) -> TermCounts:
    """Count the document frequencies in batches of text columns. This runs in tasks."""
    n_texts, frequencies, hasher = 0, np.zeros(BUCKETS, np.int64), _word_hasher()
    for batch in batches:
        n_texts += batch.num_rows
        for buckets, offsets in _terms_in_slices(join(batch.columns), hasher):
            add_document_frequencies(buckets.ravel(), 2 * offsets, frequencies)
    return TermCounts(n_texts, frequencies)


class Tfidf(HashedVocabulary):
    """A fitted tf-idf of words and bigrams. A text's vector has unit length."""

    @classmethod
    def of(cls, counts: TermCounts) -> "Tfidf":
        """Choose the terms from the result of `count_terms`."""
        tfidf = cls.commonest(counts, MIN_TEXTS, MAX_TERMS)
        if not tfidf.width:
            raise SparkpoolError(
                f"--tfidf keeps the words that {MIN_TEXTS} or more texts hold, and the corpus's "
                f"{counts.n_texts:,} texts share none. Give more texts, or leave --tfidf out."
            )
        return tfidf

    @cached_property
    def _hasher(self) -> PieceMemo:
        return _word_hasher()

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.columns_by_bucket(missing=np.int32(-1))

    def encode(self, texts: pa.Array) -> pa.Array:
        """Encode the result of `as_texts` as an array of SPARSE_TYPE, with each row's indices in order."""
        runs = [self._encode_slice(*terms) for terms in _terms_in_slices(texts, self._hasher)]
        return pa.concat_arrays(runs) if runs else pa.array([], SPARSE_TYPE)

    def _encode_slice(self, buckets: np.ndarray, offsets: np.ndarray) -> pa.Array:
        keys, bounds = np.empty(buckets.size, np.uint32), np.zeros(len(offsets), np.int32)
        keys = keys[: _key_columns(buckets.ravel(), offsets, self._columns, keys)]
        keys.sort()
        columns, values = np.empty(len(keys), np.int32), np.empty(len(keys), np.float32)
        _weigh(keys, self.idf, bounds, columns, values)
        lists = [as_list_array(part[: bounds[-1]], bounds) for part in (columns, values)]
        return pa.StructArray.from_arrays(lists, fields=list(SPARSE_TYPE))

    def word_idf(self, words: pa.Array) -> np.ndarray:
        """float32 (words,): each word's idf. A word with no column gets the highest idf of any column."""
        hashes = _hash_words(words, self._hasher)
        columns = self._columns[_term_buckets(hashes.ids, hashes.offsets)[:, 0]]
        idf = np.ones(len(words), np.float32)
        np.maximum.at(idf, np.repeat(np.arange(len(words)), np.diff(hashes.offsets)), self.idf[columns])
        return idf

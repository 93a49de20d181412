"""The tf-idf of a classifier of text, in two parts: word unigrams and bigrams, and character n-grams.

A word is a run of letters and digits, or one punctuation mark, symbol, emoji or Chinese or Japanese
character. The start and the end of a text form bigrams with their neighbours too. Character n-grams are 2 to
5 long, and come from whitespace-separated chunks padded with a space, like scikit-learn's `char_wb`. These
rules and the hash are part of the predictor format.
"""

import math
import string
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import inlined, uncounted
from sparkpool.stats.counts import count_once
from sparkpool.tokens.pieces import padded
from sparkpool.tokens.terms import BUCKETS, HashedVocabulary, TermCounts
from sparkpool.tokens.texts import buffers_of, large_strings, plain_texts, small_slices

PARTS = 2  # Words take the lower half of the buckets, and character n-grams the upper half.
MAX_TERMS = 1 << 19
_FEW_TERMS = 1 << 17  # A corpus with no more terms than this keeps even those that occur in one text.
MAX_TEXT_BYTES = 1 << 20  # The rest of a longer text is ignored.
WORD_BUCKETS = BUCKETS // PARTS
_SHIFT, _PART_START = np.uint64(43), np.uint64(1 << 21)  # A hash's top 21 bits are its bucket in a part.
_MIX, _SEED, _SPACE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
_BLANK, _LETTER, _ALONE = 0, 1, 2
_LETTERS_ONLY = np.frombuffer(
    bytes.maketrans((string.punctuation + string.digits).encode(), b" " * 32 + b"0" * 10), np.uint8
)
_SUBLINEAR_TF = np.append(0, 1 + np.log(np.arange(1, 64))).astype(np.float32)  # 1 + log tf, for small tf


def normalized_slices(texts: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield slices of the texts as padded UTF-8 bytes and offsets, in lower case and normalised to NFKC."""
    for run in small_slices(plain_texts(texts), max_rows=4096, max_bytes=1 << 18):
        data, offsets = buffers_of(run)
        if data.max(initial=0) >= 128:
            non_ascii = pc.invert(pc.string_is_ascii(run))
            normalized = [
                unicodedata.normalize("NFKC", text).lower() for text in run.filter(non_ascii).to_pylist()
            ]
            data, offsets = buffers_of(pc.replace_with_mask(run, non_ascii, large_strings(normalized)))
        yield padded(data, True), offsets


@inlined
def sublinear_tf(count: Any) -> Any:
    return _SUBLINEAR_TF[count] if count < len(_SUBLINEAR_TF) else np.float32(1 + math.log(count))


@uncounted
def _role_of(code: Any) -> int:
    """Whether a lower-case code point separates words, is part of a word, or is a word on its own."""
    if code < 128:
        return _BLANK if code <= 32 else _LETTER if 97 <= code <= 122 or 48 <= code <= 57 else _ALONE
    if 0xFE00 <= code <= 0xFE0F or code == 0xFEFF or 0x200B <= code <= 0x200F:  # invisible characters
        return _BLANK
    return _ALONE if code < 0xC0 or 0x2000 <= code < 0xA000 or code >= 0x1F000 else _LETTER


@uncounted
def _extend_hash(hashed: Any, code: Any) -> Any:
    return (hashed + code) * _MIX


@uncounted
def hash_terms(data: np.ndarray, start: int, stop: int, words: np.ndarray, grams: np.ndarray | None) -> Any:
    """Write the buckets of the text `data[start:stop]` to `words` and `grams`, and return the two counts.

    One pass decodes the UTF-8 and keeps rolling hashes, so no term is ever built as a string. The hash of
    an n-gram extends that of the (n - 1)-gram which ended at the previous character.
    Without `grams`, only the words are hashed.
    """
    stop, at, n_words, n_grams, length = min(stop, start + MAX_TEXT_BYTES), start, 0, 0, 0
    word = previous = two = three = four = _SEED
    # `one` to `four` are the hashes of the last one to four characters.
    one = _extend_hash(_SEED, _SPACE)
    role = _BLANK
    while at <= stop:
        code, before = np.int64(data[np.uint64(at)]) if at < stop else 32, role
        at += 1
        if code >= 0xC0:
            code &= 0x1F if code < 0xE0 else 0x0F if code < 0xF0 else 0x07
            while at < stop and data[at] & 0xC0 == 0x80:
                code, at = code << 6 | data[at] & 0x3F, at + 1
        role = _role_of(code)
        if before == _ALONE or (before == _LETTER and role != _LETTER):
            words[n_words] = word >> _SHIFT
            words[n_words + 1] = _extend_hash(previous, word) >> _SHIFT
            n_words += 2
            word, previous = _SEED, _extend_hash(word ^ word >> _SHIFT, _SPACE)
        if role != _BLANK:
            word = _extend_hash(word, np.uint64(code))
        elif before == _BLANK:
            continue
        if grams is None:
            continue
        symbol = _SPACE if role == _BLANK else np.uint64(code)
        two, three, four, five = (
            _extend_hash(one, symbol),
            _extend_hash(two, symbol),
            _extend_hash(three, symbol),
            _extend_hash(four, symbol),
        )
        one = _extend_hash(_SEED, symbol)
        # Writing all four and counting only those that fit in the chunk is faster than branching.
        grams[np.uint64(n_grams)] = _PART_START + (two >> _SHIFT)
        grams[np.uint64(n_grams + 1)] = _PART_START + (three >> _SHIFT)
        grams[np.uint64(n_grams + 2)] = _PART_START + (four >> _SHIFT)
        grams[np.uint64(n_grams + 3)] = _PART_START + (five >> _SHIFT)
        n_grams += min(length + 1, 4)
        length = 0 if role == _BLANK else length + 1
    words[n_words] = _extend_hash(previous, _SEED) >> _SHIFT
    return n_words + (n_words > 0), n_grams


def term_buffer(offsets: np.ndarray) -> np.ndarray:
    """uint32 (PARTS, n): space for the buckets of the longest of these texts."""
    return np.empty((PARTS, 4 * min((offsets[1:] - offsets[:-1]).max(), MAX_TEXT_BYTES) + 16), np.uint32)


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
    (bounds, columns, values), end = out, np.uint64(0)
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


@uncounted
def _write_words(
    data: np.ndarray, offsets: np.ndarray, buffer: np.ndarray, buckets: np.ndarray, lengths: np.ndarray
) -> None:
    """Write the buckets of all the texts' words, one text after another, and each text's number of words.

    The signs and digits in `data` are overwritten.
    """
    end = 0
    for at in range(len(data)):
        data[at] = _LETTERS_ONLY[data[at]]
    for text in range(len(offsets) - 1):
        # Words alternate with bigrams. Where there is none, the bigram of start and end comes first.
        terms, _ = hash_terms(data, offsets[text], offsets[text + 1], buffer[0], None)
        lengths[text] = max(terms // 2, 1)
        for word in range(lengths[text]):
            buckets[end + word] = buffer[0, 2 * word]
        end += lengths[text]


def hash_words(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bucket of each word of the texts, and each text's number of them.

    ASCII signs do not count as words here, and all digits count as 0. An empty text has one word.
    """
    all_buckets, all_lengths = [np.empty(0, np.uint32)], [np.empty(0, np.int64)]
    for data, offsets in normalized_slices(texts):
        lengths = np.empty(len(offsets) - 1, np.int64)
        buckets = np.empty(offsets[-1] - offsets[0] + len(lengths), np.uint32)
        _write_words(data, offsets, term_buffer(offsets), buckets, lengths)
        all_buckets.append(buckets[: lengths.sum()].copy())
        all_lengths.append(lengths)
    return np.concatenate(all_buckets), np.concatenate(all_lengths)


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

    def _encode_runs(self, texts: pa.Array) -> Iterator[TermRows]:
        """Encode a few texts at a time, so that their terms are still in the CPU cache when they are used.

        The arrays are reused: each result is valid only until the next one is asked for.
        """
        scratch = vars(self._per_thread)
        for data, offsets in normalized_slices(texts):
            capacity = (6 * np.minimum(np.diff(offsets), MAX_TEXT_BYTES) + 8).sum()
            if "slots" not in scratch:
                scratch["slots"] = np.pad(self.idf[:, None], (0, 1))
            if len(scratch.get("values", ())) < capacity:
                scratch["columns"], scratch["values"] = (
                    np.empty(2 * capacity, np.uint32),
                    np.empty(2 * capacity, np.float32),
                )
            run = TermRows(
                np.zeros(PARTS * (len(offsets) - 1) + 1, np.int64), scratch["columns"], scratch["values"]
            )
            _weigh_terms(data, offsets, term_buffer(offsets), self._columns, scratch["slots"], run)
            yield TermRows(run.bounds, run.columns[: run.bounds[-1]], run.values[: run.bounds[-1]])

    def encode(self, texts: pa.Array) -> TermRows:
        """Encode all the texts into arrays of their own."""
        # This bound is generous, but pages that are never written take no memory.
        capacity = 6 * (pc.sum(pc.binary_length(texts)).as_py() or 0) + 8 * len(texts)
        columns, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
        bounds, end = [np.zeros(1, np.int64)], 0
        for run in self._encode_runs(texts):
            start, end = end, end + len(run.values)
            if end > len(values):  # Unicode normalisation can lengthen a text.
                columns, values = np.resize(columns, 2 * end), np.resize(values, 2 * end)
            columns[start:end], values[start:end] = run.columns, run.values
            bounds.append(run.bounds[1:] + start)
        return TermRows(np.concatenate(bounds), columns[:end], values[:end])

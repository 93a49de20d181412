"""Hashing a text's terms for a classifier, in two parts: word unigrams and bigrams, and character n-grams.

A word is a run of letters and digits, or one punctuation mark, symbol, emoji or Chinese or Japanese
character. The start and the end of a text form bigrams with their neighbours too. Character n-grams are 2 to
5 long, and come from whitespace-separated chunks padded with a space, like scikit-learn's `char_wb`. These
rules and the hash are part of the predictor format.
"""

import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import inlined, uncounted
from sparkpool.tokens.pieces import is_alphanumeric, padded
from sparkpool.tokens.terms import BUCKETS
from sparkpool.tokens.texts import buffers_of, large_strings, plain_texts, small_slices

PARTS = 2  # Words take the lower half of the buckets, and character n-grams the upper half.
MAX_TEXT_BYTES = 1 << 20  # The rest of a longer text is ignored.
WORD_BUCKETS = BUCKETS // PARTS
_SHIFT, _PART_START = np.uint64(43), np.uint64(1 << 21)  # A hash's top 21 bits are its bucket in a part.
_MIX, _SEED, _SPACE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
TEXT_EDGE = np.int64(_SEED)
_BLANK, _LETTER, _ALONE = 0, 1, 2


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
def next_code_point(data: np.ndarray, start: int, stop: int) -> tuple[Any, int]:
    """Decode the UTF-8 character at `start`, and say where the next one starts. `stop` reads as a space."""
    code, at = np.int64(data[np.uint64(start)]) if start < stop else 32, start + 1
    if code >= 0xC0:
        code &= 0x1F if code < 0xE0 else 0x0F if code < 0xF0 else 0x07
        while at < stop and data[at] & 0xC0 == 0x80:
            code, at = code << 6 | data[at] & 0x3F, at + 1
    return code, at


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
def bigram_bucket(previous: Any, word: Any) -> Any:
    """From two of the hashes that `hash_terms` returns. TEXT_EDGE stands for the start or the end."""
    return _extend_hash(np.uint64(previous), np.uint64(word)) >> _SHIFT


@uncounted
def hash_terms(data: np.ndarray, start: int, stop: int, words: np.ndarray, grams: np.ndarray | None) -> Any:
    """Write the buckets of the text `data[start:stop]` to `words` and `grams`, and return the two counts.

    Two more numbers follow, for bigrams with a neighbouring text: the hashes of its first and last word.
    In `words`, each word is followed by its bigram with the word before, and the bigram with the end is last.

    One pass decodes the UTF-8 and keeps rolling hashes, so no term is ever built as a string. The hash of
    an n-gram extends that of the (n - 1)-gram which ended at the previous character.
    Without `grams`, only the words are hashed.
    """
    stop, at, n_words, n_grams, length = min(stop, start + MAX_TEXT_BYTES), start, 0, 0, 0
    word = first = previous = two = three = four = _SEED
    # `one` to `four` are the hashes of the last one to four characters.
    one = _extend_hash(_SEED, _SPACE)
    role = _BLANK
    while at <= stop:
        code, at = next_code_point(data, at, stop)
        before, role = role, _role_of(code)
        if before == _ALONE or (before == _LETTER and role != _LETTER):
            words[n_words] = word >> _SHIFT
            words[n_words + 1] = bigram_bucket(previous, word)
            first = first if n_words else word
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
    words[n_words] = bigram_bucket(previous, _SEED)
    return n_words + (n_words > 0), n_grams, np.int64(first), np.int64(previous)


def term_buffer(offsets: np.ndarray, rows: int = PARTS, spare: int = 0) -> np.ndarray:
    """uint32 (rows, n): each row has space for a part of the buckets of the longest of these texts."""
    # A chunk of n bytes has at most 2n words and bigrams, and 4n n-grams.
    longest = min((offsets[1:] - offsets[:-1]).max(), MAX_TEXT_BYTES)
    return np.empty((rows, 4 * longest + 16 + spare), np.uint32)


@uncounted
def _hash_ascii_words(text: np.ndarray, out: np.ndarray) -> int:
    """The words that `hash_terms` finds in ASCII letters and digits, with no branch to mispredict."""
    word, count, was_letter = _SEED, np.uint64(0), False
    for code in text:
        out[count] = word >> _SHIFT
        count += np.uint64(was_letter & (code <= 32))
        was_letter = code > 32
        word = _extend_hash(word, np.uint64(code)) if was_letter else _SEED
    out[count] = word >> _SHIFT
    return int(count) + was_letter


@uncounted
def _write_words(
    data: np.ndarray, offsets: np.ndarray, buffer: np.ndarray, buckets: np.ndarray, lengths: np.ndarray
) -> None:
    """Write the buckets of all the texts' words, one text after another, and each text's number of words.

    The signs and digits in `data` are overwritten.
    """
    end = 0
    for row in range(len(offsets) - 1):
        text, highest = data[offsets[row] : min(offsets[row + 1], offsets[row] + MAX_TEXT_BYTES)], np.uint8(0)
        for at in range(len(text)):
            byte = text[at]
            is_sign = (np.uint8(byte - 33) < 94) & ~is_alphanumeric(byte)
            text[at] = np.uint8(32) if is_sign else np.uint8(48) if np.uint8(byte - 48) < 10 else byte
            highest = max(highest, byte)
        lengths[row] = _hash_ascii_words(text, buckets[end:]) if highest < 127 else 0
        if not lengths[row]:
            # Words alternate with bigrams. Where there is none, the bigram of start and end comes first.
            lengths[row] = max(hash_terms(text, 0, len(text), buffer[0], None)[0] // 2, 1)
            for word in range(lengths[row]):
                buckets[end + word] = buffer[0, 2 * word]
        end += lengths[row]


def word_slices(texts: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For a slice of the texts at a time, the bucket of each word, and each text's number of words.

    ASCII signs do not count as words here, and all digits count as 0. An empty text has one word.
    """
    for data, offsets in normalized_slices(texts):
        lengths = np.empty(len(offsets) - 1, np.int64)
        buckets = np.empty(offsets[-1] - offsets[0] + len(lengths), np.uint32)
        _write_words(data, offsets, term_buffer(offsets), buckets, lengths)
        yield buckets[: lengths.sum()], lengths

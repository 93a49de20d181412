"""The two tf-idf vectors by which texts are matched: one of words, and one of character n-grams.

A text loses its case and its accents, and is split into chunks at whitespace. A chunk's words are its runs
of letters and digits, and each emoji and each Chinese or Japanese character is a word on its own. A chunk
also counts without its punctuation, so that "KX-TG1032" finds "kxtg1032".

- Each word gives two terms: itself, and its first five characters, which stand in for its stem.
- Each chunk, without its punctuation and padded with spaces, gives its n-grams of 3 to 5 characters.

A term is known only by its bucket, which is a hash. Every bucket has an idf, so a word that the searched
corpus lacks still lowers a query's similarities. Nothing is stored, so these rules may change.
"""

import math
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import compiled, uncounted
from sparkpool.tokens.gram_hashes import next_code_point
from sparkpool.tokens.terms import BUCKETS
from sparkpool.tokens.texts import buffers_of

MAX_CHARACTERS = 50_000  # The rest of a longer text gives no terms.
WORD_BUCKETS = BUCKETS // 2  # Words take the lower half of the buckets, and n-grams the upper half.
_STEM_LENGTH = 5
_SHIFT, _GRAM_START = np.uint64(43), np.uint64(WORD_BUCKETS)  # A hash's top 21 bits are its bucket in a half.
_MIX, _SEED, _PAD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
_SPACE, _SIGN, _LETTER, _ALONE, _IGNORED = range(5)
_FOLDED_LETTERS = {"ß": "ss", "ς": "σ"}  # Their capitals give other small letters.


def _alphabetic_kind(character: str) -> int:
    category = unicodedata.category(character)
    # From Latin to Arabic and Syriac, a mark is an accent or a vowel that writers may leave out.
    if category == "Cf" or (category == "Mn" and character < "\u0780"):
        return _IGNORED
    return {"Z": _SPACE, "P": _SIGN, "S": _SIGN}.get(category[0], _LETTER)


_ALPHABETIC_KINDS = np.array([_alphabetic_kind(chr(code)) for code in range(0x2000)], np.uint8)


class FoldedTexts(NamedTuple):
    """Texts without case, and with their accents apart from their letters, as UTF-8."""

    data: np.ndarray  # uint8
    offsets: np.ndarray  # int64 (texts + 1,)

    @classmethod
    def of(cls, texts: pa.Array) -> "FoldedTexts":
        decomposed = pc.utf8_normalize(pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS), "NFKD")
        folded = pc.utf8_lower(decomposed)
        for letter, replacement in _FOLDED_LETTERS.items():
            folded = pc.replace_substring(folded, letter, replacement)
        return cls(*buffers_of(folded))

    @property
    def longest(self) -> int:
        return int(np.diff(self.offsets).max(initial=0))


class TermBuffers(NamedTuple):
    """Room for the terms of one text at a time. `weigh` fills it, and `forget` clears it."""

    found: np.ndarray  # uint32: the bucket of each occurrence of a term
    place_of: np.ndarray  # uint32 (BUCKETS,): where a bucket is in `buckets`, or 0 if the text lacks it
    buckets: np.ndarray  # uint32: the distinct terms, from the place 1 on
    values: np.ndarray  # float32: their tf-idf values

    @classmethod
    def for_bytes(cls, longest: int) -> "TermBuffers":
        size = 8 * longest + 16  # No byte gives more than 8 terms.
        found, buckets = np.empty((2, size), np.uint32)
        return cls(found, np.zeros(BUCKETS, np.uint32), buckets, np.empty(size, np.float32))


@uncounted
def _kind_of(code: Any) -> int:
    if code < 0xA0:
        is_letter = 97 <= code <= 122 or 48 <= code <= 57
        return _LETTER if is_letter else _SPACE if code <= 32 else _SIGN
    if code < len(_ALPHABETIC_KINDS):
        return int(_ALPHABETIC_KINDS[code])
    if 0xFE00 <= code <= 0xFE0F or code == 0xFEFF:  # invisible marks
        return _IGNORED
    if 0x2000 <= code < 0x2070 or 0x3000 <= code < 0x3040:  # general and East Asian punctuation
        return _SIGN
    return _ALONE if 0x2070 <= code < 0xA000 or code >= 0x1F000 else _LETTER


@uncounted
def _extended(hashed: Any, code: Any) -> Any:
    return (hashed + code) * _MIX


@uncounted
def _add_word(found: np.ndarray, count: int, word: Any, stem: Any) -> int:
    found[count], found[count + 1] = word >> _SHIFT, _extended(stem, _PAD) >> _SHIFT
    return count + 2


@uncounted
def find_terms(texts: Any, text: int, found: np.ndarray) -> int:
    """Write the bucket of each occurrence of a term in one text to `found`, and return their number.

    One pass decodes the UTF-8 and keeps rolling hashes, so no term is ever built as a string.
    """
    data, at, stop, count = texts.data, texts.offsets[text], texts.offsets[text + 1], 0
    word = word_stem = chunk = chunk_stem = two = three = four = _SEED
    one = _extended(_SEED, _PAD)  # `one` to `four` are the hashes of the last one to four characters.
    word_length = chunk_length = chunk_words = 0
    before = _SPACE
    while at <= stop:
        code, at = next_code_point(data, at, stop)
        kind = _kind_of(code)
        if kind == _IGNORED:
            continue
        if word_length and (kind != _LETTER or before == _ALONE):
            count, chunk_words = _add_word(found, count, word, word_stem), chunk_words + 1
            word, word_length = _SEED, 0
        before = kind
        if kind == _SIGN or (kind == _SPACE and not chunk_length):
            continue

        symbol = _PAD if kind == _SPACE else np.uint64(code)
        five, four, three = _extended(four, symbol), _extended(three, symbol), _extended(two, symbol)
        one, two = _extended(_SEED, symbol), _extended(one, symbol)
        # Writing all three and counting only those that fit in the chunk is faster than branching.
        found[np.uint64(count)] = _GRAM_START + (three >> _SHIFT)
        found[np.uint64(count + 1)] = _GRAM_START + (four >> _SHIFT)
        found[np.uint64(count + 2)] = _GRAM_START + (five >> _SHIFT)
        count += min(chunk_length, 3)

        if kind == _SPACE:
            if chunk_words > 1:
                count = _add_word(found, count, chunk, chunk_stem)
            chunk, chunk_length, chunk_words = _SEED, 0, 0
        else:
            word, word_length = _extended(word, symbol), word_length + 1
            chunk, chunk_length = _extended(chunk, symbol), chunk_length + 1
            word_stem = word if word_length <= _STEM_LENGTH else word_stem
            chunk_stem = chunk if chunk_length <= _STEM_LENGTH else chunk_stem
    return count


@uncounted
def half_of(bucket: Any) -> int:
    """0 for a word, and 1 for an n-gram."""
    return 1 if bucket >= WORD_BUCKETS else 0


@uncounted
def sublinear(count: Any) -> Any:
    return np.float32(1 + math.log(count)) if count > 1 else np.float32(count)


@uncounted
def weigh(texts: Any, text: int, idf: np.ndarray, buffers: Any, scales: np.ndarray) -> int:
    """Fill `buffers` with one text's tf-idf, at unit length in each half, and return where its terms end.

    `scales` (2,) gets the factors that gave the words and the n-grams their unit length.
    """
    found, place_of, buckets, values = buffers
    end = 1
    for occurrence in range(find_terms(texts, text, found)):
        bucket = found[occurrence]
        if not place_of[bucket]:
            place_of[bucket], buckets[end], values[end] = end, bucket, 0
            end += 1
        values[place_of[bucket]] += 1
    scales[0] = scales[1] = 0
    for place in range(1, end):
        values[place] = sublinear(values[place]) * idf[buckets[place]]
        scales[half_of(buckets[place])] += values[place] ** 2
    for half in range(2):
        scales[half] = 1 / math.sqrt(scales[half]) if scales[half] else 0
    for place in range(1, end):
        values[place] *= scales[half_of(buckets[place])]
    return end


@uncounted
def forget(buffers: Any, end: int) -> None:
    for place in range(1, end):
        buffers.place_of[buffers.buckets[place]] = 0


@compiled
def document_frequencies(texts: Any, found: np.ndarray) -> np.ndarray:
    """int32 (BUCKETS,): how many of the texts hold each term."""
    frequencies, last_text = np.zeros(BUCKETS, np.int32), np.full(BUCKETS, -1, np.int32)
    for text in range(len(texts.offsets) - 1):
        for bucket in found[: find_terms(texts, text, found)]:
            frequencies[bucket] += last_text[bucket] != text
            last_text[bucket] = text
    return frequencies

"""The built-in lexical similarities of pairs. `overlaps.NAMES` names them; docs/pairs.md defines them."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from sparkpool.model import finishing
from sparkpool.model.model import Model
from sparkpool.pairs.overlaps import NAMES, Side, Words, compare_pairs
from sparkpool.tokens.texts import plain_texts
from sparkpool.tokens.tfidf import Tfidf
from sparkpool.tokens.word_rule import normal_form

# Comparing takes time in proportion to the product of two lengths, so only a text's start is compared.
MAX_WORDS = 256
MAX_CHARACTERS = 4096

_WORD = regex.compile(r"\p{N}+(?:[.,]\p{N}+)*|\p{L}[\p{L}\p{M}]*")
_STEM_LETTERS = 4
_PAIRS_AT_ONCE = 1024


def lexical_similarities(model: Model, tfidf: Tfidf, first: pa.Array, second: pa.Array) -> np.ndarray:
    """float32 (pairs, len(NAMES)). The texts come from `as_texts`."""
    measures = np.empty((len(first), len(NAMES)), np.float32)
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        measures[part] = _compare(model, tfidf, _split(first[part]), _split(second[part]))
    return measures


def _split(texts: pa.Array) -> list[list[str]]:
    """Each text's words and numbers, in their original case."""
    strings = plain_texts(texts).to_pylist()
    return [_WORD.findall(normal_form(text[:MAX_CHARACTERS]))[:MAX_WORDS] for text in strings]


def _compare(model: Model, tfidf: Tfidf, first: list[list[str]], second: list[list[str]]) -> np.ndarray:
    """Lay the texts out in the flat arrays that `compare_pairs` takes, and compare them."""
    texts = first + second
    written = pa.array(list(chain.from_iterable(texts)), pa.large_string())
    lowered = pc.replace_substring(pc.utf8_lower(written), ",", "")  # so that 1,000 equals 1000
    encoded = lowered.dictionary_encode()
    word_offsets = np.cumsum([0, *map(len, texts)])
    is_name = pc.utf8_is_upper(pc.utf8_slice_codeunits(written, 0, 1)).to_numpy(zero_copy_only=False)
    is_name[word_offsets[word_offsets < len(written)]] = False
    joined = [" ".join(words).lower() for words in texts]
    characters = np.frombuffer("".join(joined).encode("utf-32-le"), np.int32).copy()
    character_offsets = np.cumsum([0, *map(len, joined)])
    words = encoded.indices.to_numpy().copy()
    sides = [
        Side(words, is_name, word_offsets[bounds], characters, character_offsets[bounds])
        for bounds in (slice(len(first) + 1), slice(len(first), None))
    ]
    return compare_pairs(_describe_words(model, tfidf, encoded.dictionary), *sides)


def _describe_words(model: Model, tfidf: Tfidf, words: pa.Array) -> Words:
    vectors = model.pool(words).features
    finishing.scale_to_unit_length(vectors)
    is_number = pc.utf8_is_numeric(pc.utf8_slice_codeunits(words, 0, 1))
    stems = pc.if_else(is_number, words, pc.utf8_slice_codeunits(words, 0, _STEM_LETTERS)).dictionary_encode()
    return Words(
        vectors, tfidf.word_idf(words), stems.indices.to_numpy(), is_number.to_numpy(zero_copy_only=False)
    )

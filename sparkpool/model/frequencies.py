"""Word frequencies for the rows of an embedding table, from a file of word counts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.texts import as_texts
from sparkpool.tokens.tokenizer import Tokenizer
from sparkpool.tokens.words import WordTokenizer
from sparkpool.vectors.counts_file import read_counts


def frequencies_in_file(path: str, tokenizer: Tokenizer, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of shape (rows,): each row's relative frequency, and a version for SIF's weights.

    The tokenizer that made the file may have split "don't" or dropped punctuation. Such tokens would look
    rare and get SIF's highest weight, so the second array has an estimate for them.
    """
    words, counts = read_counts(path)
    tokens = tokenizer.tokenize(as_texts(words))
    ids, token_counts = tokens.ids, np.repeat(counts, np.diff(tokens.offsets))
    counted = np.bincount(ids[ids != UNKNOWN], token_counts[ids != UNKNOWN], rows)
    if not counted.any():
        raise SparkpoolError(
            f"No word counted in {Location.of(path)} has a vector. Check --counts and --vectors."
        )
    spellings, own_rows = tokenizer.vocabulary()
    keys, estimated = as_texts(spellings), counted.copy()
    if isinstance(tokenizer, WordTokenizer):
        np.maximum.at(estimated, own_rows, _rarest_parts(keys, words, counts))
    else:  # Punctuation that the file never counts is taken to be as common as its commonest word.
        marks = own_rows[pc.match_substring_regex(keys, r"^[Ġ▁]?\pP+$").to_numpy(zero_copy_only=False)]
        estimated[marks[counted[marks] == 0]] = counted.max()
    return counted / counted.sum(), estimated / counted.sum()


def _rarest_parts(keys: pa.Array, words: pa.Array, counts: np.ndarray) -> np.ndarray:
    """For a key like "don't" that splits into several `words`, the count of its rarest part; else 0."""
    stripped = pc.utf8_ltrim(words, "'’")  # Penn Treebank tokens such as 's keep the apostrophe.
    by_count = np.argsort(-counts, kind="stable").astype(np.int32)
    parts = WordTokenizer.build(stripped.take(by_count), by_count, keep_case=False).tokenize(keys)
    sizes, rarest = np.diff(parts.offsets), np.full(len(keys), np.inf)
    np.minimum.at(rarest, np.repeat(np.arange(len(keys)), sizes), np.append(counts, 0)[parts.ids])
    return np.where(sizes > 1, rarest, 0)

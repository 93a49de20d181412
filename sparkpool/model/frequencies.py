"""From a file of word counts to the frequencies of a table's rows."""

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


def shares_in_file(path: str, tokenizer: Tokenizer, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's share of the counts; and the same with a guess for what the file's tokenizer cut up."""
    words, counts = read_counts(path)
    tokens = tokenizer.tokenize(as_texts(words))
    ids, each = tokens.ids, np.repeat(counts, np.diff(tokens.offsets))
    counted = np.bincount(ids[ids != UNKNOWN], each[ids != UNKNOWN], rows)
    if not counted.any():
        raise SparkpoolError(
            f"No word counted in {Location.of(path)} has a vector. Check --counts and --vectors."
        )
    spellings, own_rows = tokenizer.vocabulary()
    keys, guessed = as_texts(spellings), counted.copy()
    if isinstance(tokenizer, WordTokenizer):
        np.maximum.at(guessed, own_rows, _rarest_parts(keys, words, counts))
    else:  # a subword table has rows for the punctuation that words were cut at
        marks = own_rows[pc.match_substring_regex(keys, r"^[Ġ▁]?\pP+$").to_numpy(zero_copy_only=False)]
        guessed[marks[counted[marks] == 0]] = counted.max()
    return counted / counted.sum(), guessed / counted.sum()


def _rarest_parts(keys: pa.Array, words: pa.Array, counts: np.ndarray) -> np.ndarray:
    """For a key like "don't" that `words` hold only in parts, the count of its rarest part; else 0."""
    stripped = pc.utf8_ltrim(words, "'’")  # the Penn Treebank's 's
    by_count = np.argsort(-counts, kind="stable").astype(np.int32)
    parts = WordTokenizer.build(stripped.take(by_count), by_count, keep_case=False).tokenize(keys)
    sizes, rarest = np.diff(parts.offsets), np.full(len(keys), np.inf)
    np.minimum.at(rarest, np.repeat(np.arange(len(keys)), sizes), np.append(counts, 0)[parts.ids])
    return np.where(sizes > 1, rarest, 0)

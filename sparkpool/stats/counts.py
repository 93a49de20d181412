"""Word counts and document frequencies."""

from dataclasses import dataclass

import numpy as np

from sparkpool.compiled import compiled, inlined
from sparkpool.stats.moments import Additive


def smoothed_idf(n_texts: int, document_frequencies: np.ndarray) -> np.ndarray:
    """log((1 + n) / (1 + df)) + 1, as in scikit-learn."""
    return np.log((1 + n_texts) / (1 + document_frequencies)) + 1


@compiled
def _count_words(ids: np.ndarray, words: np.ndarray) -> None:
    """Like `np.bincount`, but in place, and skipping negative ids without a copy."""
    for row in ids:
        if row >= 0:
            words[row] += 1


@inlined
def count_once(ids: np.ndarray, frequencies: np.ndarray, spare_bit: int) -> None:
    """Add 1 to the frequency of each distinct id of one text, skipping negative ids.

    The first loop sets a spare high bit of each count, and the second trades that bit for 1, so only the
    first occurrence of an id finds it. This needs neither a sort nor a set.
    """
    mark = 1 << spare_bit
    for i in range(len(ids)):
        if ids[i] >= 0:
            frequencies[ids[i]] |= mark
    for i in range(len(ids)):
        if ids[i] >= 0:
            marked = frequencies[ids[i]]
            frequencies[ids[i]] = (marked & mark - 1) + (marked >> spare_bit)


@compiled
def add_document_frequencies(ids: np.ndarray, offsets: np.ndarray, frequencies: np.ndarray) -> None:
    """Count, into int64 `frequencies`, the texts `ids[offsets[i]:offsets[i + 1]]` that hold each id."""
    for text in range(len(offsets) - 1):
        count_once(ids[offsets[text] : offsets[text + 1]], frequencies, 62)


@dataclass(eq=False)
class WordCounts(Additive):
    """The mergeable state of a pass that counts the rows of an embedding table in a corpus."""

    words: np.ndarray  # int64 (rows,): occurrences
    texts: np.ndarray  # int64 (rows,): document frequencies; empty unless `with_texts` was set
    n_texts: int
    n_tokens: int  # including unknown tokens

    @classmethod
    def empty(cls, rows: int, with_texts: bool = True) -> "WordCounts":
        return cls(np.zeros(rows, np.int64), np.zeros(rows * with_texts, np.int64), 0, 0)

    def add(self, ids: np.ndarray, offsets: np.ndarray) -> None:
        """Count, in place, the texts `ids[offsets[i]:offsets[i + 1]]`. A negative id is an unknown word."""
        _count_words(ids[offsets[0] : offsets[-1]], self.words)
        if len(self.texts):
            add_document_frequencies(ids, offsets, self.texts)
        self.n_texts += len(offsets) - 1
        self.n_tokens += int(offsets[-1] - offsets[0])

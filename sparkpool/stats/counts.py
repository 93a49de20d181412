"""How often each word occurs, and in how many texts."""

from dataclasses import dataclass

import numpy as np

from sparkpool.compiled import compiled

_SEEN = 1 << 62  # a spare bit of a count, which marks the words of the current text


@compiled
def _count_words(ids: np.ndarray, words: np.ndarray) -> None:
    for row in ids:
        if row >= 0:
            words[row] += 1


@compiled
def _count_texts(ids: np.ndarray, offsets: np.ndarray, texts: np.ndarray) -> None:
    for text in range(len(offsets) - 1):
        rows = ids[offsets[text] : offsets[text + 1]]
        for row in rows:
            if row >= 0:
                texts[row] |= _SEEN
        for row in rows:
            if row >= 0:
                texts[row] = (texts[row] & ~_SEEN) + (texts[row] >= _SEEN)


@dataclass(eq=False)
class WordCounts:
    words: np.ndarray  # int64 (rows,): occurrences
    texts: np.ndarray  # int64 (rows,): texts that hold the word; empty unless asked for
    n_texts: int
    n_tokens: int  # known or not

    @classmethod
    def empty(cls, rows: int, with_texts: bool = True) -> "WordCounts":
        return cls(np.zeros(rows, np.int64), np.zeros(rows * with_texts, np.int64), 0, 0)

    def add(self, ids: np.ndarray, offsets: np.ndarray) -> None:
        """Count, in place, the texts `ids[offsets[i]:offsets[i + 1]]`. A negative id is an unknown word."""
        _count_words(ids[offsets[0] : offsets[-1]], self.words)
        if len(self.texts):
            _count_texts(ids, offsets, self.texts)
        self.n_texts += len(offsets) - 1
        self.n_tokens += int(offsets[-1] - offsets[0])

    def merge(self, other: "WordCounts") -> "WordCounts":
        return WordCounts(
            self.words + other.words,
            self.texts + other.texts,
            self.n_texts + other.n_texts,
            self.n_tokens + other.n_tokens,
        )

"""What the kernel needs from a tokenizer."""

import threading
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.encoding.pieces import Tokens
from sparkpool.encoding.texts import is_word_list


class Tokenizer(ABC):
    def __init__(self) -> None:
        self._memo_lock = threading.Lock()

    def tokenize(self, texts: pa.Array) -> Tokens:
        """The table rows of each text's tokens. `texts` comes from `as_texts`; a null has no tokens."""
        with self._memo_lock:
            if not is_word_list(texts.type):
                return self._tokenize_texts(texts)
            tokens = self._tokenize_words(texts.flatten())
        lengths = pc.list_value_length(texts).fill_null(0).to_numpy()
        return Tokens(tokens.ids, tokens.offsets[np.concatenate([[0], np.cumsum(lengths)])])

    @abstractmethod
    def _tokenize_texts(self, texts: pa.Array) -> Tokens: ...

    @abstractmethod
    def _tokenize_words(self, words: pa.Array) -> Tokens:
        """For words that the user has already split."""

    @abstractmethod
    def unknown_words(self, texts: pa.Array) -> list[str]:
        """Each occurrence of a word that has no row. Slow: meant for a sample."""

    @abstractmethod
    def vocabulary(self) -> tuple[list[str], np.ndarray]:
        """The spellings that have a row, and those rows."""

    @abstractmethod
    def reachable_rows(self) -> np.ndarray:
        """The rows that some token has, once each, in the order of the source's words."""

    @abstractmethod
    def renumbered(self, new_rows: np.ndarray) -> Self:
        """The same tokenizer with row r as `new_rows[r]`, which may be UNKNOWN."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings, "rule" among them, and arrays that the class's `restore` takes."""


def first_occurrences(rows: np.ndarray) -> np.ndarray:
    known = rows[rows >= 0]
    return known[np.sort(np.unique(known, return_index=True)[1])]

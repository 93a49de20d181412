"""The interface of a tokenizer, which turns texts into rows of an embedding table."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers
from sparkpool.errors import SparkpoolError
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.texts import buffers_of, is_word_list, small_slices

MAX_TEXT_BYTES = 1 << 30
_SECTION_BYTES = 1 << 18
BLANK_OR_COMMA = re.compile(rb"[ \t\r\n,]")  # Commas count because minified JSON has no whitespace.


class Tokenizer(ABC):
    """Takes the result of `as_texts`, and hands it to a subclass in slices of bounded size."""

    # Matches where a long text can be cut without changing its tokens, or is None if it cannot be cut.
    _safe_cut: re.Pattern[bytes] | None = re.compile(rb"[ \t\r\n]")

    def tokenize(self, texts: pa.Array) -> Tokens:
        """The embedding table's row for each token of each text. A null has no tokens."""
        return Tokens.joined([self._tokenize_slice(part) for part in small_slices(texts, 1 << 14)])

    def _tokenize_slice(self, texts: pa.Array) -> Tokens:
        strings = texts.flatten() if is_word_list(texts.type) else texts
        if strings is texts and texts.get_total_buffer_size() <= _SECTION_BYTES:
            return self._tokenize_texts(texts)
        data = buffers_of(strings)[0].data
        if len(data) > MAX_TEXT_BYTES:
            raise SparkpoolError(
                f"A text has {len(data):,} bytes, and the limit is 1 GiB. Split it into rows."
            )
        if len(texts) == 1 and strings is texts and len(data) > _SECTION_BYTES:
            ids = np.concatenate([self._tokenize_texts(part).ids for part in self._sections(data)])
            return Tokens(ids, np.array([0, len(ids)]))
        if strings is texts:
            return self._tokenize_texts(texts)
        return self._tokenize_words(strings).grouped_as(texts)

    def _sections(self, text: memoryview) -> Iterator[pa.Array]:
        """Cut one long text into sections, since tokenizing takes many times the memory of its input."""
        start = 0
        while start < len(text):
            cut = self._safe_cut.search(text, start + _SECTION_BYTES) if self._safe_cut else None
            stop = cut.start() if cut else len(text)
            yield pa.LargeStringArray.from_buffers(
                1, pa.py_buffer(np.array([start, stop])), pa.py_buffer(text)
            )
            start = stop

    def _with_unknown_tokens(self, strings: pa.Array) -> list[str]:
        """Those of the strings that have at least one unknown token."""
        tokens = self.tokenize(strings)
        indices = np.searchsorted(tokens.offsets, np.flatnonzero(tokens.ids == UNKNOWN), side="right") - 1
        return strings.take(integers(np.unique(indices))).to_pylist()

    @abstractmethod
    def _tokenize_texts(self, texts: pa.Array) -> Tokens: ...

    def _tokenize_words(self, words: pa.Array) -> Tokens:
        """Tokenize words that the user has already split. By default each is treated as a text."""
        return self._tokenize_texts(words)

    @abstractmethod
    def unknown_words(self, texts: pa.Array) -> list[str]:
        """Each occurrence of a word that has no row. This is slow, and meant for a sample of texts."""

    @abstractmethod
    def vocabulary(self) -> tuple[list[str], np.ndarray]:
        """The known words or subwords, and the row of each."""

    @abstractmethod
    def reachable_rows(self) -> np.ndarray:
        """The rows that some token maps to, once each, in the order of the source's vocabulary."""

    @abstractmethod
    def renumbered(self, new_rows: np.ndarray) -> Self:
        """A copy in which row r becomes `new_rows[r]`. A row is removed by mapping it to UNKNOWN."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON settings, which include "rule", and the arrays from which `restore` rebuilds it."""


def first_occurrences(rows: np.ndarray) -> np.ndarray:
    """The distinct non-negative rows, in order of first occurrence."""
    known = rows[rows >= 0]
    return known[np.sort(np.unique(known, return_index=True)[1])]

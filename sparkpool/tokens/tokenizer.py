"""What the kernel needs from a tokenizer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers
from sparkpool.errors import SparkpoolError
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.texts import buffers_of, is_word_list, small_slices

MAX_TEXT_BYTES = 1 << 30
_SECTION_BYTES = 1 << 18
BLANK_OR_COMMA = re.compile(rb"[ \t\r\n,]")  # minified JSON has no blanks


class Tokenizer(ABC):
    # Finds a place where a text can be cut without a change to its tokens.
    _seam: re.Pattern[bytes] | None = re.compile(rb"[ \t\r\n]")

    def tokenize(self, texts: pa.Array) -> Tokens:
        """The table rows of each text's tokens; a null has none."""
        return Tokens.joined([self._tokenize_slice(part) for part in small_slices(texts, 1 << 14)])

    def _tokenize_slice(self, texts: pa.Array) -> Tokens:
        strings = texts.flatten() if is_word_list(texts.type) else texts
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
        tokens = self._tokenize_words(strings)
        lengths = pc.list_value_length(texts).fill_null(0).to_numpy()
        return Tokens(tokens.ids, tokens.offsets[np.concatenate([[0], np.cumsum(lengths)])])

    def _sections(self, text: memoryview) -> Iterator[pa.Array]:
        """One long text in parts, since tokenizing takes many times the memory of what it is given."""
        start = 0
        while start < len(text):
            seam = self._seam.search(text, start + _SECTION_BYTES) if self._seam else None
            stop = seam.start() if seam else len(text)
            yield pa.LargeStringArray.from_buffers(
                1, pa.py_buffer(np.array([start, stop])), pa.py_buffer(text)
            )
            start = stop

    def _with_unknown_tokens(self, strings: pa.Array) -> list[str]:
        tokens = self.tokenize(strings)
        holders = np.searchsorted(tokens.offsets, np.flatnonzero(tokens.ids == UNKNOWN), side="right") - 1
        return strings.take(integers(np.unique(holders))).to_pylist()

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

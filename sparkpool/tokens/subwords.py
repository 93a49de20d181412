"""The tokenizer of subword tables: exactly the ids of the table's own `tokenizer.json`."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.tokens.lexicon import UNKNOWN, Spans
from sparkpool.tokens.memo import PieceMemo, Tokens
from sparkpool.tokens.pieces import cut_at_blanks, cut_before_spaces
from sparkpool.tokens.texts import is_word_list
from sparkpool.tokens.tokenizer import BLANK_OR_COMMA, Tokenizer, first_occurrences
from sparkpool.tokens.wordpiece import AsciiWordPiece

if TYPE_CHECKING:
    import tokenizers

RULE = "tokenizer.json"
MAX_UNCUT_CHARACTERS = 10_000_000  # the library needs a hundred bytes or more for each

# Normalizers that neither remove a blank nor look across one, and pre-tokenizers that drop every blank.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_BLANK_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LOCAL_SPLITTERS = _BLANK_SPLITTERS | {"Punctuation", "Digits"}


def _step_types(step: dict[str, Any] | None, members: str) -> set[str]:
    if step is None:
        return set()
    if step["type"] == "Sequence":
        return set().union(*(_step_types(member, members) for member in step[members]))
    return {step["type"]}


def _never_joins_across_blanks(definition: dict[str, Any]) -> bool:
    splitters = _step_types(definition.get("pre_tokenizer"), "pretokenizers")
    added = [token["content"] for token in definition.get("added_tokens", [])]
    return (
        _step_types(definition.get("normalizer"), "normalizers") <= _LOCAL_NORMALIZERS
        and splitters <= _LOCAL_SPLITTERS
        and bool(splitters & _BLANK_SPLITTERS)
        and all(content.split() == [content] for content in added)
    )


def _starts_a_word_at_spaces(definition: dict[str, Any]) -> bool:
    """True of GPT-2's and SentencePiece's way, where a token keeps the space before it."""
    splitter = definition.get("pre_tokenizer") or {}
    switch = {"ByteLevel": "use_regex", "Metaspace": "split"}.get(splitter.get("type", ""))
    added = definition.get("added_tokens", [])
    return (
        _step_types(definition.get("normalizer"), "normalizers") <= _LOCAL_NORMALIZERS
        and switch is not None
        and splitter.get(switch, True)
        and not any(token.get("rstrip") or " " in token["content"].lstrip(" ") for token in added)
    )


class SubwordTokenizer(Tokenizer):
    def __init__(self, definition: str, rows: np.ndarray) -> None:
        """`rows` holds the table row of each token id."""
        self._definition, self._rows = definition, rows.astype(np.int32, copy=False)
        self._memo = PieceMemo(self._define_pieces)
        parsed = json.loads(definition)
        self._cut: Callable[[pa.Array], tuple[Spans, np.ndarray]] | None = None
        if _never_joins_across_blanks(parsed):
            self._cut = cut_at_blanks
            self._seam = BLANK_OR_COMMA if AsciiWordPiece.suits(parsed) else self._seam
        elif _starts_a_word_at_spaces(parsed):
            self._cut, self._seam = cut_before_spaces, re.compile(rb"(?<=[!-~]) ")
        else:
            self._seam = None

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(arrays["tokenizer_json"].tobytes().decode(), arrays["token_rows"])

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        definition = np.frombuffer(self._definition.encode(), np.uint8)
        return {"rule": RULE}, {"tokenizer_json": definition, "token_rows": self._rows}

    @cached_property
    def _library(self) -> "tokenizers.Tokenizer":
        import tokenizers

        library = tokenizers.Tokenizer.from_str(self._definition)
        library.no_padding()
        library.no_truncation()
        return library

    @cached_property
    def _wordpiece(self) -> AsciiWordPiece | None:
        parsed = json.loads(self._definition)
        return (
            AsciiWordPiece(parsed, self._rows_of, self._define_pieces)
            if AsciiWordPiece.suits(parsed)
            else None
        )

    def _rows_of(self, ids: np.ndarray) -> np.ndarray:
        return np.where(ids < len(self._rows), self._rows.take(ids, mode="clip"), np.int32(UNKNOWN))

    def _define(self, texts: list[str]) -> Tokens:
        if (longest := max(map(len, texts), default=0)) > MAX_UNCUT_CHARACTERS:
            raise SparkpoolError(
                f"A text has {longest:,} characters that this table's tokenizer can only take in one piece, "
                f"and the limit is {MAX_UNCUT_CHARACTERS:,}. Split the text into rows."
            )
        encodings = self._library.encode_batch_fast(texts, add_special_tokens=False)
        tokens = Tokens.of(encoding.ids for encoding in encodings)
        return Tokens(self._rows_of(tokens.ids), tokens.offsets)

    def _define_pieces(self, pieces: Spans) -> Tokens:
        return self._define(pieces.strings()) if len(pieces.starts) else Tokens.of([])

    def _tokenize_texts(self, texts: pa.Array) -> Tokens:
        if self._cut is None:
            return self._define([text or "" for text in texts.to_pylist()])
        if self._wordpiece:
            return self._wordpiece.tokenize(texts)
        return self._memo.tokens_of(*self._cut(texts))

    def _tokenize_words(self, words: pa.Array) -> Tokens:
        return self._tokenize_texts(words)

    def unknown_words(self, texts: pa.Array) -> list[str]:
        unknown = []
        for text in self._with_unknown_tokens(texts.flatten() if is_word_list(texts.type) else texts):
            encoding = self._library.encode(text, add_special_tokens=False)
            rows = self._rows_of(np.array(encoding.ids, np.int32))
            unknown += [text[start:stop] for start, stop in compress(encoding.offsets, rows == UNKNOWN)]
        return unknown

    def vocabulary(self) -> tuple[list[str], np.ndarray]:
        ids = [int(i) for i in np.flatnonzero(self._rows != UNKNOWN) if self._library.id_to_token(int(i))]
        return [str(self._library.id_to_token(i)) for i in ids], self._rows[ids]

    def reachable_rows(self) -> np.ndarray:
        return first_occurrences(self._rows)

    def renumbered(self, new_rows: np.ndarray) -> Self:
        return type(self)(self._definition, np.where(self._rows == UNKNOWN, UNKNOWN, new_rows[self._rows]))

"""The tokenizer of subword embedding tables, which gives exactly the ids of their own `tokenizer.json`."""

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
MAX_UNCUT_CHARACTERS = 10_000_000  # The library needs 100 bytes or more of memory for each character.

# These normalizers and pre-tokenizers act on each whitespace-separated chunk independently, so the tokens of
# a chunk can be cached. Those in _BLANK_SPLITTERS also split at all whitespace and drop it.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}
_BLANK_SPLITTERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_LOCAL_SPLITTERS = _BLANK_SPLITTERS | {"Punctuation", "Digits"}


def _step_types(step: dict[str, Any] | None, members: str) -> set[str]:
    """The types in one step of a tokenizer.json. A Sequence lists its steps under the key `members`."""
    if step is None:
        return set()
    if step["type"] == "Sequence":
        return set().union(*(_step_types(member, members) for member in step[members]))
    return {step["type"]}


def _never_joins_across_blanks(definition: dict[str, Any]) -> bool:
    """Whether cutting a text at whitespace leaves its tokens the same, as with BERT's tokenizer."""
    splitters = _step_types(definition.get("pre_tokenizer"), "pretokenizers")
    added = [token["content"] for token in definition.get("added_tokens", [])]
    return (
        _step_types(definition.get("normalizer"), "normalizers") <= _LOCAL_NORMALIZERS
        and splitters <= _LOCAL_SPLITTERS
        and bool(splitters & _BLANK_SPLITTERS)
        and all(content.split() == [content] for content in added)
    )


def _starts_a_word_at_spaces(definition: dict[str, Any]) -> bool:
    """Whether a text can be cut before each space, as with GPT-2 and SentencePiece, whose tokens keep it."""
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
    """Cuts texts into pieces and caches their tokens, where the tokenizer's definition makes that safe.

    Other definitions send whole texts to the `tokenizers` library, which is slower.
    """

    def __init__(self, definition: str, rows: np.ndarray) -> None:
        """`definition` is the text of tokenizer.json, and `rows` holds the embedding row of each token id."""
        self._definition, self._rows = definition, rows.astype(np.int32, copy=False)
        self._memo = PieceMemo(self._define_pieces)
        parsed = json.loads(definition)
        self._cut: Callable[[pa.Array], tuple[Spans, np.ndarray]] | None = None
        if _never_joins_across_blanks(parsed):
            self._cut = cut_at_blanks
            self._safe_cut = BLANK_OR_COMMA if AsciiWordPiece.suits(parsed) else self._safe_cut
        elif _starts_a_word_at_spaces(parsed):
            self._cut, self._safe_cut = cut_before_spaces, re.compile(rb"(?<=[!-~]) ")
        else:
            self._safe_cut = None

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
        """Tokenize with the library itself."""
        if (longest := max(map(len, texts), default=0)) > MAX_UNCUT_CHARACTERS:
            raise SparkpoolError(
                f"A text has {longest:,} characters that this model's tokenizer can only take in one piece, "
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

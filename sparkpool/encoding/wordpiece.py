"""BERT's tokenizer for plain ASCII, where it is simple. The library takes far longer over each new word."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.compiled import uncounted
from sparkpool.encoding.lexicon import UNKNOWN, Lexicon, Spans, value_of
from sparkpool.encoding.pieces import Tokens, is_alphanumeric

_PRINTABLE = re.compile("[!-~]+")


@uncounted
def _match_longest(
    first: Any, later: Any, unknown: int, longest: int, pieces: Any, ids: np.ndarray, offsets: np.ndarray
) -> None:
    data, starts, stops = pieces
    count = 0
    for piece in range(len(starts)):
        start = np.int64(starts[piece])
        while start < stops[piece]:
            stop = start + 1  # each punctuation mark is a word
            while stop < stops[piece] and is_alphanumeric(data[start]) and is_alphanumeric(data[stop]):
                stop += 1
            before, at, end = count, start, stop if stop - start <= longest else start
            while at < end:
                slots, keys = first if at == start else later
                ids[count] = value_of(slots, keys, data, at, end - at)
                if ids[count] == UNKNOWN:
                    end -= 1
                else:
                    count, at, end = count + 1, end, stop
            if at < stop:  # a word with a part that has no token is unknown as a whole
                ids[before], count = unknown, before + 1
            start = stop
        offsets[piece + 1] = count


class AsciiWordPiece:
    @staticmethod
    def suits(definition: dict[str, Any]) -> bool:
        model = definition["model"]
        return (
            (definition.get("normalizer") or {}).get("type") == "BertNormalizer"
            and (definition.get("pre_tokenizer") or {}).get("type") == "BertPreTokenizer"
            and model.get("type", "WordPiece") == "WordPiece"  # old files leave it out
            and "max_input_chars_per_word" in model
            and model["unk_token"] in model["vocab"]
            and all(_PRINTABLE.fullmatch(token["content"]) for token in definition.get("added_tokens", []))
        )

    def __init__(self, definition: dict[str, Any]) -> None:
        model = definition["model"]
        vocabulary, prefix = model["vocab"], model["continuing_subword_prefix"]
        later = {key[len(prefix) :]: value for key, value in vocabulary.items() if key.startswith(prefix)}
        lexicons = (
            Lexicon.of(
                Spans.of(pa.array(list(part), pa.large_string())), np.array(list(part.values()))
            ).arrays()
            for part in (vocabulary, later)
        )
        self._model = (*lexicons, vocabulary[model["unk_token"]], model["max_input_chars_per_word"])
        self._spell = str.lower if definition["normalizer"]["lowercase"] else str
        openers = {re.escape(token["content"][0]) for token in definition.get("added_tokens", [])}
        self._is_hard = re.compile("|".join(["[^!-~]", *openers]), re.IGNORECASE | re.ASCII).search

    def tokenize(self, pieces: list[str], library: Callable[[list[str]], Tokens]) -> Tokens:
        """Token ids. A piece that is not printable ASCII, or might hold an added token, goes to `library`."""
        hard = np.array([self._is_hard(piece) is not None for piece in pieces], bool)
        easy = ["" if skip else self._spell(piece) for piece, skip in zip(pieces, hard.tolist(), strict=True)]
        spans = Spans.of(pa.array(easy, pa.large_string()))
        ids, offsets = np.empty(len(spans.data), np.int32), np.zeros(len(pieces) + 1, np.int64)
        _match_longest(*self._model, (spans.data, spans.starts, spans.stops), ids, offsets)
        if not hard.any():
            return Tokens(ids[: offsets[-1]], offsets)
        rest, lengths = library([pieces[i] for i in np.flatnonzero(hard)]), np.diff(offsets)
        lengths[hard] = np.diff(rest.offsets)
        ids = np.insert(ids[: offsets[-1]], np.repeat(offsets[:-1][hard], lengths[hard]), rest.ids)
        return Tokens(ids, np.concatenate([[0], np.cumsum(lengths)]))

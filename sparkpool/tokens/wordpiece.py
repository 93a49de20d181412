"""BERT's tokenizer for plain ASCII, where it is simple. The library takes far longer over each new word."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.tokens.lexicon import UNKNOWN, Lexicon, Spans, value_of
from sparkpool.tokens.memo import PieceMemo, Tokens
from sparkpool.tokens.pieces import cut_around_punctuation, is_alphanumeric
from sparkpool.tokens.texts import buffers_of, large_strings, numbers_of

# Added tokens like [SEP] and <mask>, which no cut or change of case makes out of ordinary text.
_MARKER = re.compile(r"[\[<][!-+\--~]+")


@compiled
def _find_hard(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Which pieces are neither an ASCII word nor one punctuation mark."""
    hard = np.zeros(len(starts), np.bool_)
    for piece in range(len(starts)):
        is_single = stops[piece] - starts[piece] == 1
        for byte in data[starts[piece] : stops[piece]]:
            hard[piece] |= not (32 < byte < 127 and (is_single or is_alphanumeric(byte)))
    return hard


@inlined
def _opening(data: np.ndarray, at: int) -> int:
    """A 15-bit digest of three bytes."""
    return (data[at] & 31) << 10 | (data[at + 1] & 31) << 5 | data[at + 2] & 31


@compiled
def _longest_by_opening(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """No longer match need be tried, which spares an odd word most of its look-ups."""
    longest = np.full(1 << 15, 2, np.int32)
    for start, stop in zip(starts, stops):  # noqa: B905  (numba has no `strict`)
        longest[_opening(data, start)] = max(longest[_opening(data, start)], stop - start)
    return longest


@uncounted
def _match_longest(model: Any, pieces: Any, settled: Any, ids: np.ndarray, offsets: np.ndarray) -> None:
    first, later, unknown, longest, rows = model
    data, starts, stops = pieces
    hard, hard_ids, hard_offsets = settled
    count = taken = 0
    for piece in range(len(starts)):
        start, stop = starts[piece], stops[piece]
        if hard[piece]:
            for at in range(hard_offsets[taken], hard_offsets[taken + 1]):
                ids[count] = hard_ids[at]
                count += 1
            taken += 1
        else:
            at = start
            while at < stop and stop - start <= longest:
                slots, keys, reach = first if at == start else later
                token, length = UNKNOWN, min(stop - at, reach[_opening(data, at)]) + 1
                while token == UNKNOWN and length > 1:
                    length -= 1
                    token = value_of(slots, keys, data, at, length)
                if token == UNKNOWN:
                    break
                ids[count] = rows[token]
                count, at = count + 1, at + length
            if at < stop:  # a word with a part that has no token is unknown as a whole
                ids[offsets[piece]], count = rows[unknown], offsets[piece] + 1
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
            and all(
                _MARKER.fullmatch(token["content"]) and not (token["normalized"] or token["single_word"])
                for token in definition.get("added_tokens", [])
            )
        )

    def __init__(
        self,
        definition: dict[str, Any],
        rows_of: Callable[[np.ndarray], np.ndarray],
        ask_library: Callable[[Spans], Tokens],
    ) -> None:
        model = definition["model"]
        longest, prefix = model["max_input_chars_per_word"], model["continuing_subword_prefix"]
        spellings = large_strings(model["vocab"])
        rows = rows_of(np.array(list(model["vocab"].values()), np.int32))

        def plain_tokens(lead: str) -> tuple[Spans, np.ndarray]:
            """The tokens that are `lead` and then a word or a mark, and their places in `rows`."""
            keys = pc.utf8_slice_codeunits(spellings, len(lead))
            fits = numbers_of(pc.binary_length(keys)) <= longest
            is_plain = pc.match_substring_regex(keys, "^([[:alnum:]]+|[[:punct:]])$")
            places = np.flatnonzero(numbers_of(pc.and_(is_plain, pc.starts_with(spellings, lead))) & fits)
            return Spans.of(keys).take(places), places

        words, places = plain_tokens("")
        self._wholes = Lexicon.of(words, rows[places])
        first, later = (
            (*Lexicon.of(keys, values).arrays(), _longest_by_opening(keys.data, keys.starts, keys.stops))
            for keys, values in ((words, places), plain_tokens(prefix))
        )
        self._model = (first, later, list(model["vocab"]).index(model["unk_token"]), longest, rows)
        self._lowercase = definition["normalizer"]["lowercase"]
        added = [token["content"].encode() for token in definition.get("added_tokens", [])]
        self._openers = {token[0] for token in added}
        self._added = re.compile(b"|".join(map(re.escape, sorted(added, key=len, reverse=True))))
        self._ask_library, self._memo = ask_library, PieceMemo(self._define)

    def _find_added(self, texts: pa.Array) -> list[tuple[int, int]]:
        """Trying only where one may start is many times faster than a search."""
        data = buffers_of(texts)[0]
        places = (at for opener in self._openers for at in np.flatnonzero(data == opener).tolist())
        return [match.span() for match in map(partial(self._added.match, data.data), places) if match]

    def tokenize(self, texts: pa.Array) -> Tokens:
        pieces, firsts = cut_around_punctuation(texts, self._lowercase, self._find_added(texts))
        rows, missing = self._wholes.find(pieces)
        return self._memo.complete(rows, firsts, pieces, missing)

    def _define(self, pieces: Spans) -> Tokens:
        arrays = (pieces.data, pieces.starts, pieces.stops)
        hard = _find_hard(*arrays)
        settled = self._ask_library(pieces.take(hard))
        ids = np.empty((pieces.stops - pieces.starts).sum() + len(settled.ids), np.int32)
        offsets = np.zeros(len(hard) + 1, np.int64)
        _match_longest(self._model, arrays, (hard, settled.ids, settled.offsets), ids, offsets)
        return Tokens(ids[: offsets[-1]], offsets)

"""A compiled version of BERT's WordPiece for plain ASCII. The library takes far longer over a new word."""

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

# Special tokens like [SEP] and <mask>, which cutting or lower-casing cannot produce from ordinary text.
_SPECIAL_TOKEN = re.compile(r"[\[<][!-+\--~]+")
_NO_TOKENS = Tokens.of([])
_FEW_PIECES = 256  # So few are split sooner than the cache can be asked and updated.


@compiled
def _needs_library(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """A mask of the pieces that need the library: all but ASCII words and single punctuation marks."""
    hard = np.zeros(len(starts), np.bool_)
    for piece in range(len(starts)):
        is_single = stops[piece] - starts[piece] == 1
        for byte in data[starts[piece] : stops[piece]]:
            hard[piece] |= not (32 < byte < 127 and (is_single or is_alphanumeric(byte)))
    return hard


@inlined
def _prefix_hash(data: np.ndarray, at: int) -> int:
    """A 15-bit hash of the three bytes at `at`."""
    return (data[at] & 31) << 10 | (data[at + 1] & 31) << 5 | data[at + 2] & 31


@compiled
def _longest_by_prefix(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """For each prefix hash, the length of the longest token with that prefix.

    Matching starts from this length, which saves most of the look-ups for a rare word.
    """
    longest = np.full(1 << 15, 2, np.int32)
    for start, stop in zip(starts, stops):  # noqa: B905  (numba has no `strict`)
        longest[_prefix_hash(data, start)] = max(longest[_prefix_hash(data, start)], stop - start)
    return longest


@uncounted
def _match_longest(model: Any, pieces: Any, settled: Any, ids: np.ndarray, offsets: np.ndarray) -> None:
    """Split each piece by WordPiece's greedy longest match, and write the `ids` and `offsets` of `Tokens`.

    `model` has one lexicon for tokens that start a word, and one for those that continue it. `settled` holds
    the library's tokens for the pieces that need it, which are copied into place.
    """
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
                token, length = UNKNOWN, min(stop - at, reach[_prefix_hash(data, at)]) + 1
                while token == UNKNOWN and length > 1:
                    length -= 1
                    token = value_of(slots, keys, data, at, length)
                if token == UNKNOWN:
                    break
                ids[count] = rows[token]
                count, at = count + 1, at + length
            if at < stop:  # If any part has no token, WordPiece makes the whole word unknown.
                ids[offsets[piece]], count = rows[unknown], offsets[piece] + 1
        offsets[piece + 1] = count


class AsciiWordPiece:
    """Looks up whole words directly, and splits and caches the others."""

    @staticmethod
    def suits(definition: dict[str, Any]) -> bool:
        """Whether this parsed tokenizer.json is the standard BERT tokenizer that this class reproduces."""
        model = definition["model"]
        return (
            (definition.get("normalizer") or {}).get("type") == "BertNormalizer"
            and (definition.get("pre_tokenizer") or {}).get("type") == "BertPreTokenizer"
            and model.get("type", "WordPiece") == "WordPiece"  # Older files omit the type.
            and "max_input_chars_per_word" in model
            and model["unk_token"] in model["vocab"]
            and all(
                _SPECIAL_TOKEN.fullmatch(token["content"])
                and not (token["normalized"] or token["single_word"])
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

        def plain_tokens(marker: str) -> tuple[Spans, np.ndarray]:
            """The ASCII words and marks that follow `marker` in some token, and those tokens' indices."""
            keys = pc.utf8_slice_codeunits(spellings, len(marker))
            fits = numbers_of(pc.binary_length(keys)) <= longest
            is_plain = pc.match_substring_regex(keys, "^([[:alnum:]]+|[[:punct:]])$")
            places = np.flatnonzero(numbers_of(pc.and_(is_plain, pc.starts_with(spellings, marker))) & fits)
            return Spans.of(keys).take(places), places

        words, places = plain_tokens("")
        self._whole_words = Lexicon.of(words, rows[places])
        first, later = (
            (*Lexicon.of(keys, values).arrays(), _longest_by_prefix(keys.data, keys.starts, keys.stops))
            for keys, values in ((words, places), plain_tokens(prefix))
        )
        self._model = (first, later, list(model["vocab"]).index(model["unk_token"]), longest, rows)
        self._lowercase = definition["normalizer"]["lowercase"]
        added = [token["content"].encode() for token in definition.get("added_tokens", [])]
        self._openers = {token[0] for token in added}
        self._added = re.compile(b"|".join(map(re.escape, sorted(added, key=len, reverse=True))))
        self._ask_library, self._memo = ask_library, PieceMemo(self._define)

    def _find_added(self, texts: pa.Array) -> list[tuple[int, int]]:
        """The byte ranges of special tokens. Matching only at their first bytes beats a full search."""
        data = buffers_of(texts)[0]
        places = (at for opener in self._openers for at in (data == opener).nonzero()[0].tolist())
        return [match.span() for match in map(partial(self._added.match, data.data), places) if match]

    def tokenize(self, texts: pa.Array) -> Tokens:
        pieces, firsts = cut_around_punctuation(texts, self._lowercase, self._find_added(texts))
        if len(pieces.starts) <= _FEW_PIECES:
            tokens = self._define(pieces)
            return Tokens(tokens.ids, tokens.offsets[firsts])
        rows, missing = self._whole_words.find(pieces)
        return self._memo.complete(rows, firsts, pieces, missing)

    def _define(self, pieces: Spans) -> Tokens:
        arrays = (pieces.data, pieces.starts, pieces.stops)
        hard = _needs_library(*arrays)
        settled = self._ask_library(pieces.take(hard)) if hard.any() else _NO_TOKENS
        ids = np.empty((pieces.stops - pieces.starts).sum() + len(settled.ids), np.int32)
        offsets = np.zeros(len(hard) + 1, np.int64)
        _match_longest(self._model, arrays, (hard, settled.ids, settled.offsets), ids, offsets)
        return Tokens(ids[: offsets[-1]], offsets)

"""BERT's tokenizer for plain ASCII, where it is simple. The library takes far longer over each new word."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import compiled, uncounted
from sparkpool.encoding.lexicon import UNKNOWN, Lexicon, Spans, value_of
from sparkpool.encoding.pieces import PieceMemo, Tokens, is_alphanumeric

_PRINTABLE = re.compile("[!-~]+")


@compiled
def _find_hard(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, is_hard: np.ndarray) -> np.ndarray:
    """The pieces that hold a hard byte, and then one index past the last piece."""
    found = np.empty(len(starts) + 1, np.int32)
    count = piece = 0
    for at in range(stops[-1] if len(stops) else 0):
        if is_hard[data[at]]:
            while stops[piece] <= at:
                piece += 1
            found[count] = piece
            count += count == 0 or found[count - 1] != piece
    found[count] = len(starts)
    return found[: count + 1]


@compiled
def _lower(data: np.ndarray) -> None:
    for i in range(len(data)):
        data[i] |= np.uint8(32) if np.uint8(data[i] - 65) < 26 else np.uint8(0)


@uncounted
def _match_longest(model: Any, pieces: Any, settled: Any, ids: np.ndarray, offsets: np.ndarray) -> None:
    first, later, unknown, longest, rows = model
    data, starts, stops, wholes = pieces
    hard, hard_ids, hard_offsets = settled
    count = taken = 0
    for piece in range(len(starts)):
        start = starts[piece]
        if piece == hard[taken]:
            for at in range(hard_offsets[taken], hard_offsets[taken + 1]):
                ids[count] = hard_ids[at]
                count += 1
            taken, start = taken + 1, stops[piece]
        elif wholes[piece] != UNKNOWN:
            ids[count] = rows[wholes[piece]]
            count, start = count + 1, stops[piece]
        while start < stops[piece]:
            stop = start + 1  # each punctuation mark is a word
            while stop < stops[piece] and is_alphanumeric(data[start]) and is_alphanumeric(data[stop]):
                stop += 1
            before, at, end = count, start, stop if stop - start <= longest else start
            while at < end:
                slots, keys = first if at == start else later
                token = value_of(slots, keys, data, at, end - at)
                if token == UNKNOWN:
                    end -= 1
                else:
                    ids[count] = rows[token]
                    count, at, end = count + 1, end, stop
            if at < stop:  # a word with a part that has no token is unknown as a whole
                ids[before], count = rows[unknown], before + 1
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

    def __init__(self, definition: dict[str, Any], rows_of: Callable[[np.ndarray], np.ndarray]) -> None:
        model = definition["model"]
        longest, prefix = model["max_input_chars_per_word"], model["continuing_subword_prefix"]
        spellings = pa.array(list(model["vocab"]), pa.large_string())
        rows = rows_of(np.array(list(model["vocab"].values()), np.int32))

        def lexicon(lead: str) -> Lexicon:
            """The tokens that are `lead` and then a word: a piece found whole needs no splitting."""
            keys = pc.utf8_slice_codeunits(spellings, len(lead))
            is_word = pc.match_substring_regex(keys, "^([[:alnum:]]+|[[:punct:]])$")
            fits = pc.and_(pc.starts_with(spellings, lead), pc.less_equal(pc.binary_length(keys), longest))
            places = np.flatnonzero(pc.and_(is_word, fits).to_numpy(zero_copy_only=False))
            return Lexicon.of(Spans.of(keys).take(places), places)

        self._first, unknown = lexicon(""), list(model["vocab"]).index(model["unk_token"])
        self._model = (self._first.arrays(), lexicon(prefix).arrays(), unknown, longest, rows)
        self._lowercase = definition["normalizer"]["lowercase"]
        openers = "".join(token["content"][0] for token in definition.get("added_tokens", []))
        self._is_hard = np.ones(256, bool)
        self._is_hard[[9, 10, 13, *range(32, 127)]] = False
        self._is_hard[list((openers + openers.swapcase()).encode())] = True

    def tokenize(self, pieces: Spans, firsts: np.ndarray, memo: PieceMemo) -> Tokens:
        """After `cut_at_blanks`. Pieces that are not ASCII, or may hold an added token, go to `memo`."""
        hard = _find_hard(pieces.data, pieces.starts, pieces.stops, self._is_hard)
        rest = memo.expand(memo.codes_of(pieces.take(hard[:-1])), np.arange(len(hard)))
        if self._lowercase:
            _lower(pieces.data)
        arrays = (pieces.data, pieces.starts, pieces.stops, self._first.look_up(pieces))
        ids = np.empty(len(pieces.data) + len(rest.ids), np.int32)
        offsets = np.zeros(len(pieces.starts) + 1, np.int64)
        _match_longest(self._model, arrays, (hard, rest.ids, rest.offsets), ids, offsets)
        return Tokens(ids[: offsets[-1]], offsets[firsts])

"""The tokenizer of word embedding tables. It gives the tokens of `word_rule`, much faster.

Most pieces are found in the lexicon as they stand. Only the others go through the rule, and are then cached.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import compiled
from sparkpool.intrinsics import load_eight
from sparkpool.tokens.lexicon import UNKNOWN, Lexicon, Spans
from sparkpool.tokens.memo import PieceMemo, Tokens
from sparkpool.tokens.pieces import cut_at_punctuation, define_by_parts
from sparkpool.tokens.texts import ascii_lowered, is_word_list
from sparkpool.tokens.tokenizer import BLANK_OR_COMMA, Tokenizer, first_occurrences
from sparkpool.tokens.word_rule import NEWEST_RULE, RULES, folded_form, normal_form, unmarked

_HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


@compiled
def _unsettled(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The indices of the pieces for which a direct look-up, given in `rows`, may differ from the word rule.

    Those are unknown pieces that the rule might still split or lower-case, and pieces with a non-ASCII
    character, which may be punctuation. Two 8-byte loads check a known piece of up to 16 bytes, so the loop
    over bytes seldom runs.
    """
    found = np.empty(len(rows), np.int32)
    count = 0
    for i in range(len(rows)):
        start, last = starts[i], max(starts[i], stops[i] - 8)
        seen = (load_eight(data, start) | load_eight(data, last)) << 8 * (last + 8 - stops[i])
        if (rows[i] == UNKNOWN) | (seen & _HIGH_BITS != 0) | (last - start > 8):
            unsettled = False
            for byte in data[start : stops[i]]:
                unsettled = byte >= 128 or (
                    rows[i] == UNKNOWN and not (48 <= byte <= 57 or 97 <= byte <= 122)
                )
                if unsettled:
                    break
            found[count] = i
            count += unsettled
    return found[:count]


def _respell(words: pa.Array, form: Callable[[str], str]) -> pa.Array:
    """Apply `normal_form` or `folded_form` to each word. Arrow handles ASCII words, which is faster."""
    special = pc.invert(pc.string_is_ascii(words))
    spelled = pa.array([form(word) for word in words.filter(special).to_pylist()], words.type)
    return pc.replace_with_mask(ascii_lowered(words) if form is folded_form else words, special, spelled)


class WordTokenizer(Tokenizer):
    """Looks words up in a lexicon. With `keep_case`, a word is tried as written before it is lower-cased."""

    _safe_cut = BLANK_OR_COMMA

    def __init__(self, lexicon: Lexicon, keep_case: bool, rule: str = NEWEST_RULE) -> None:
        self._lexicon, self._keep_case, self._rule = lexicon, keep_case, rule
        self._memo = PieceMemo(self._define)

    @classmethod
    def build(cls, words: pa.Array, rows: np.ndarray, keep_case: bool) -> Self:
        """Index a source's words by their normalised spelling.

        When several words normalise to one key, a word that is already spelled that way wins, and otherwise
        the first in the source does.
        """
        words, rows = words.filter(pa.array(rows != UNKNOWN)), rows[rows != UNKNOWN]
        spellings = [
            _respell(words, form) for form in ((normal_form, folded_form) if keep_case else (folded_form,))
        ]
        changed = [pc.not_equal(spelled, words).to_numpy(zero_copy_only=False) for spelled in spellings]
        rank = np.concatenate([2 * i + mask for i, mask in enumerate(changed)])
        keys = Spans.of(pa.concat_arrays(spellings))
        candidates = np.argsort(rank, kind="stable")
        candidates = candidates[keys.stops[candidates] > keys.starts[candidates]]
        winners = Lexicon.of(keys.take(candidates), candidates).entries()[1]
        winners = winners[np.argsort(winners % len(words), kind="stable")]
        return cls(Lexicon.of(keys.take(winners), rows[winners % len(words)]), keep_case)

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(Lexicon(arrays["slots"], arrays["keys"]), settings["keep_case"], settings["rule"])

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"slots": self._lexicon.slots, "keys": self._lexicon.keys}
        return {"rule": self._rule, "keep_case": self._keep_case}, arrays

    def _tokenize_texts(self, texts: pa.Array) -> Tokens:
        pieces, firsts = cut_at_punctuation(texts, lower=not self._keep_case)
        # In mostly non-ASCII text, judged by a sample of bytes, nearly every piece would need the cache
        # anyway.
        if np.mean(pieces.data[::61] >= 128) > 0.3:
            return self._memo.tokens_of(pieces, firsts)
        rows = self._lexicon.look_up(pieces)
        unsettled = _unsettled(pieces.data, pieces.starts, pieces.stops, rows)
        return self._memo.complete(rows, firsts, pieces, unsettled)

    def _split(self, texts: list[str]) -> tuple[Iterator[Iterator[str]], Callable[[str], int]]:
        """Split each text with the word rule. Also return the function that finds a token's row."""
        row_of = lru_cache(1 << 12)(self._lexicon.get)  # The rule asks for the same key repeatedly.

        def is_key(key: str) -> bool:
            return row_of(key) != UNKNOWN

        return (RULES[self._rule](text, is_key, self._keep_case) for text in texts), row_of

    def _define(self, pieces: Spans) -> Tokens:
        """Tokenize pieces that are new to the cache, avoiding the slow rule for plain ASCII."""
        if self._keep_case:
            return self._define_by_rule(pieces)
        rows = self._lexicon.look_up(pieces)
        cut = _unsettled(pieces.data, pieces.starts, pieces.stops, rows)
        parts = define_by_parts(pieces.take(cut), self._lexicon.look_up, self._define_by_rule)
        return Tokens(rows, np.arange(len(rows) + 1)).replacing(cut, parts)

    def _define_by_rule(self, pieces: Spans) -> Tokens:
        tokens, row_of = self._split(pieces.strings())
        return Tokens.of(map(row_of, found) for found in tokens)

    def _tokenize_words(self, words: pa.Array) -> Tokens:
        """Each word is one token: it is normalised, but never split. Nulls are skipped."""
        present = words.is_valid().to_numpy(zero_copy_only=False)
        distinct = words.drop_null().dictionary_encode()
        rows = self._lexicon.look_up(Spans.of(_respell(distinct.dictionary, folded_form)))
        if self._keep_case:
            exact = self._lexicon.look_up(Spans.of(_respell(distinct.dictionary, normal_form)))
            rows = np.where(exact != UNKNOWN, exact, rows)
        if self._rule != "words-1":
            row_of = self._lexicon.get
            is_ascii = pc.string_is_ascii(distinct.dictionary).to_numpy(zero_copy_only=False)
            for place in np.flatnonzero((rows == UNKNOWN) & ~is_ascii):
                word = folded_form(distinct.dictionary[place].as_py())
                rows[place] = row_of(unmarked(word, lambda key: row_of(key) != UNKNOWN))
        return Tokens(rows[distinct.indices.to_numpy()], np.concatenate([[0], np.cumsum(present)]))

    def unknown_words(self, texts: pa.Array) -> list[str]:
        if is_word_list(texts.type):
            words = texts.flatten().drop_null()
            return words.filter(pa.array(self._tokenize_words(words).ids == UNKNOWN)).to_pylist()
        chunks = pc.ascii_split_whitespace(texts).flatten()  # No token contains whitespace.
        split, row_of = self._split(self._with_unknown_tokens(chunks))
        return [token for found in split for token in found if row_of(token) == UNKNOWN]

    def vocabulary(self) -> tuple[list[str], np.ndarray]:
        keys, rows = self._lexicon.entries()
        return keys.strings(), rows

    def reachable_rows(self) -> np.ndarray:
        return first_occurrences(self._lexicon.entries()[1])

    def renumbered(self, new_rows: np.ndarray) -> Self:
        keys, rows = self._lexicon.entries()
        kept = new_rows[rows] != UNKNOWN
        return type(self)(Lexicon.of(keys.take(kept), new_rows[rows][kept]), self._keep_case, self._rule)

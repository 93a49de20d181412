"""A cache of the tokens of each piece of text, which is what makes tokenizing fast.

`pieces` cuts a text into pieces, which are roughly its words. The first time that a piece is seen, a slow
reference tokenizer (the word rule, or the `tokenizers` library) splits it. After that it costs one look-up.
"""

import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import compiled
from sparkpool.tokens.lexicon import UNKNOWN, GrowingLexicon, Spans
from sparkpool.tokens.texts import numbers_of

# The cache maps a piece to a code. For a piece that is one known token, the code is that token's row.
# Otherwise it is this constant minus the index at which the piece's tokens are stored.
_FIRST_MEMO_CODE = -2


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts, laid out like an Arrow list array."""

    ids: np.ndarray  # int32 (tokens,): rows of the embedding table, or UNKNOWN
    offsets: np.ndarray  # int64 (texts + 1,): where each text's ids start

    @classmethod
    def of(cls, lists: Iterable[Iterable[int]]) -> "Tokens":
        ids, offsets = array("i"), array("q", [0])
        for found in lists:
            ids.extend(found)
            offsets.append(len(ids))
        return cls(np.array(ids, np.int32), np.array(offsets, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Tokens"]) -> "Tokens":
        """Concatenate the texts of all the parts."""
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        starts = np.cumsum([0, *(len(part.ids) for part in parts)])
        offsets = [part.offsets[:-1] + start for part, start in zip(parts, starts[:-1], strict=True)]
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([*offsets, starts[-1:]]))

    def grouped_as(self, word_lists: pa.Array) -> "Tokens":
        """Given the tokens of each word in `word_lists.flatten()`, return the tokens of each list."""
        lengths = numbers_of(pc.list_value_length(word_lists))
        return Tokens(self.ids, self.offsets[np.append(0, np.cumsum(lengths))])

    def replacing(self, texts: np.ndarray, others: "Tokens") -> "Tokens":
        """A copy in which the texts at the indices `texts` have the tokens of `others`, in order."""
        both, order = Tokens.joined([self, others]), np.arange(len(self.offsets) - 1)
        order[texts] = len(order) + np.arange(len(texts))
        lengths = np.diff(both.offsets)[order]
        offsets = np.append(0, np.cumsum(lengths))
        shifts = np.repeat(both.offsets[order] - offsets[:-1], lengths)
        return Tokens(both.ids[shifts + np.arange(len(shifts))], offsets)

    def slices(self, max_texts: int) -> Iterator["Tokens"]:
        for first in range(0, len(self.offsets) - 1, max_texts):
            offsets = self.offsets[first : first + max_texts + 1]
            yield Tokens(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])


@compiled
def _expand(
    codes: np.ndarray, firsts: np.ndarray, memo: np.ndarray, total: int
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each piece's code by its tokens, and return the ids and offsets of `Tokens`.

    `total` is the number of tokens. Indices are unsigned so that numba omits its check for negative ones.
    """
    ids, offsets = np.empty(total, np.int32), np.zeros(len(firsts), np.int64)
    count, one = np.uint64(0), np.uint64(1)
    for text in range(len(firsts) - 1):
        for piece in range(np.uint64(firsts[text]), np.uint64(firsts[text + 1])):
            if codes[piece] >= UNKNOWN:
                ids[count] = codes[piece]
                count += one
            else:
                place = _FIRST_MEMO_CODE - codes[piece]
                for at in range(place + 1, place + 1 + memo[place]):
                    ids[count] = memo[np.uint64(at)]
                    count += one
        offsets[text + 1] = count
    return ids, offsets


class PieceMemo:
    """A thread-safe cache of `define`, which tokenizes pieces. It is emptied when it grows too large."""

    max_pieces = 1 << 20
    max_bytes = 1 << 25

    def __init__(self, define: Callable[[Spans], Tokens]) -> None:
        self._define, self._lock = define, threading.Lock()
        self._forget()

    def _forget(self) -> None:
        # Start large, since rehashing a growing table would cost more than filling it.
        self._codes = GrowingLexicon(slots=1 << 18)
        self._tokens = np.zeros(1024, np.int32)  # for each piece, the number of its tokens and then their ids
        self._used = 1  # Index 0 stands for a piece with no token.

    def tokens_of(self, pieces: Spans, firsts: np.ndarray) -> Tokens:
        """Tokenize texts that are cut into pieces. `firsts` holds the index of each text's first piece."""
        codes, memo, total = self._recall(pieces)
        return Tokens(*_expand(codes, firsts, memo, total))

    def complete(self, rows: np.ndarray, firsts: np.ndarray, pieces: Spans, unsettled: np.ndarray) -> Tokens:
        """Like `tokens_of`, when `rows` already holds the one token of each piece outside `unsettled`."""
        if not len(unsettled):
            return Tokens(rows, firsts)
        rows[unsettled], memo, total = self._recall(pieces.take(unsettled))
        return Tokens(*_expand(rows, firsts, memo, len(rows) - len(unsettled) + total))

    def _recall(self, pieces: Spans) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the pieces' codes, the array that the codes point into, and the number of their tokens.

        The array can be read without the lock, since other threads only append to it or replace it.
        """
        with self._lock:
            codes, memo = self._codes_of(pieces), self._tokens
        places = _FIRST_MEMO_CODE - codes[codes < UNKNOWN]
        return codes, memo, len(codes) - len(places) + int(memo[places].sum())

    def _codes_of(self, pieces: Spans) -> np.ndarray:
        if self._codes.count > self.max_pieces or self._codes.used + self._used > self.max_bytes:
            self._forget()
        codes, missing = self._codes.find(pieces)
        # Work in chunks, so that one huge text needs little memory.
        for start in range(0, len(missing), 1 << 16):
            run = missing[start : start + (1 << 16)]
            codes[run] = self._learn(pieces.take(run))
        return codes

    def _learn(self, pieces: Spans) -> np.ndarray:
        """Tokenize and store pieces that are not in the cache, and return their codes."""
        try:
            places, fresh = self._codes.insert(pieces, np.full(len(pieces.starts), UNKNOWN))
            self._codes.set_values(places[fresh], self._remember(self._define(pieces.take(fresh))))
        except BaseException:  # The new pieces would otherwise stay cached as unknown.
            self._forget()
            raise
        return self._codes.values_at(places)

    def _remember(self, tokens: Tokens) -> np.ndarray:
        """Store the tokens of some pieces, and return each piece's code."""
        lengths, firsts = np.diff(tokens.offsets), tokens.offsets[:-1]
        entries = np.insert(tokens.ids, firsts, lengths)
        if self._used + len(entries) > len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * (self._used + len(entries)))
        self._tokens[self._used : self._used + len(entries)] = entries
        codes = _FIRST_MEMO_CODE - (self._used + firsts + np.arange(len(firsts)))
        self._used += len(entries)
        # Most pieces are one known token, whose row serves as the code.
        single = np.flatnonzero(lengths == 1)
        single = single[tokens.ids[firsts[single]] != UNKNOWN]
        codes[single] = tokens.ids[firsts[single]]
        return codes

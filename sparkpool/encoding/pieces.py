"""The fast half of tokenizing: cut texts into pieces, and remember each piece's tokens.

A piece is a run of bytes that no token reaches out of. What a piece means is always decided by the
slow, plain definition (the word rule, or the `tokenizers` library), once, and then remembered.
"""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkpool.compiled import compiled
from sparkpool.encoding.lexicon import PADDING, UNKNOWN, GrowingLexicon, Spans
from sparkpool.encoding.texts import buffers_of

# A piece's code is a row, UNKNOWN, or this minus the place of its tokens in the memo.
_FIRST_MEMO_CODE = -2


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # int32 rows of the table; UNKNOWN for a token that has none
    offsets: np.ndarray  # int64 (texts + 1,): where each text's ids start

    @classmethod
    def of(cls, lists: Iterable[Iterable[int]]) -> "Tokens":
        ids, offsets = array("i"), array("q", [0])
        for found in lists:
            ids.extend(found)
            offsets.append(len(ids))
        return cls(np.array(ids, np.int32), np.array(offsets, np.int64))


@compiled
def is_alphanumeric(byte: int) -> np.bool_:
    """Every byte of a non-ASCII character counts as one: the word rule looks closer."""
    return (byte >= 128) | (np.uint8(byte - 48) < 10) | (np.uint8((byte | 32) - 97) < 26)


@compiled
def _mark_words(
    data: np.ndarray, offsets: np.ndarray, lower: bool, copy: np.ndarray, inside: np.ndarray
) -> None:
    for i in range(len(data)):
        byte = data[i]
        copy[i] = byte | np.uint8(32) if lower & (np.uint8(byte - 65) < 26) else byte
        inside[i] = is_alphanumeric(byte)
    before, here, after, inner = data[:-2], data[1:-1], data[2:], inside[1:-1]
    for i in range(len(here)):
        joiner = (here[i] == 39) | (here[i] == 45) | (here[i] == 46) | (here[i] == 95)  # ' - . _
        inner[i] |= joiner & is_alphanumeric(before[i]) & is_alphanumeric(after[i])
    for edge in offsets:  # a joiner does not reach into the next text
        for i in range(max(edge - 1, 0), min(edge + 1, len(data))):
            inside[i] = is_alphanumeric(data[i])


@compiled
def _mark_non_blanks(data: np.ndarray, copy: np.ndarray, inside: np.ndarray) -> None:
    for i in range(len(data)):
        byte = data[i]
        copy[i] = byte
        inside[i] = (byte != 32) & (byte != 9) & (byte != 10) & (byte != 13)


@compiled
def _find_edges(inside: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    edges = np.empty(len(inside) + len(offsets) + 1, np.int32)
    firsts = np.zeros(len(offsets), np.int64)
    count = np.uint64(0)
    for text in range(len(offsets) - 1):
        previous = np.uint8(0)
        for i in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            edges[count] = i  # always written and seldom kept: a branch here would mispredict at every word
            count += np.uint64(inside[i] ^ previous)
            previous = inside[i]
        edges[count] = offsets[text + 1]
        count += np.uint64(previous)
        firsts[text + 1] = count >> np.uint64(1)
    return edges[0:count:2].copy(), edges[1:count:2].copy(), firsts


def _cut(texts: pa.Array, mark: Callable[..., None]) -> tuple[Spans, np.ndarray]:
    data, offsets = buffers_of(texts)
    copy, inside = np.empty(len(data) + PADDING, np.uint8), np.empty(len(data), np.uint8)
    mark(data, offsets, copy, inside)
    starts, stops, firsts = _find_edges(inside, offsets)
    return Spans(copy, starts, stops), firsts


def cut_at_punctuation(texts: pa.Array, lower: bool) -> tuple[Spans, np.ndarray]:
    """Pieces, and the index of each text's first. ASCII punctuation cuts, unless it joins two words."""
    return _cut(texts, lambda data, offsets, copy, inside: _mark_words(data, offsets, lower, copy, inside))


def cut_at_blanks(texts: pa.Array) -> tuple[Spans, np.ndarray]:
    """Pieces, and the index of each text's first. Spaces, tabs and line ends cut."""
    return _cut(texts, lambda data, _, copy, inside: _mark_non_blanks(data, copy, inside))


def cut_before_spaces(texts: pa.Array) -> tuple[Spans, np.ndarray]:
    """Pieces, and the index of each text's first. A space after printable ASCII starts a piece."""
    whole = Spans.of(texts)
    edges = np.append(whole.starts, len(whole.data) - PADDING)
    is_edge = np.append(False, (whole.data[1:] == 32) & (whole.data[:-1] - np.uint8(33) < 94))
    is_edge[edges] = True
    cuts = np.flatnonzero(is_edge).astype(np.int32)
    return Spans(whole.data, cuts[:-1], cuts[1:]), np.searchsorted(cuts, edges)


@compiled
def _expand(codes: np.ndarray, firsts: np.ndarray, memo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = len(codes)
    for code in codes:
        if code < UNKNOWN:
            total += memo[_FIRST_MEMO_CODE - code] - 1
    ids, offsets = np.empty(total, np.int32), np.zeros(len(firsts), np.int64)
    count = 0
    for text in range(len(firsts) - 1):
        for code in codes[firsts[text] : firsts[text + 1]]:
            if code >= UNKNOWN:
                ids[count] = code
                count += 1
            else:
                place = _FIRST_MEMO_CODE - code
                for at in range(place + 1, place + 1 + memo[place]):
                    ids[count] = memo[at]
                    count += 1
        offsets[text + 1] = count
    return ids, offsets


class PieceMemo:
    """Bounded memory of what `define` says about pieces. Not safe for threads."""

    max_pieces = 1 << 20
    max_bytes = 1 << 25

    def __init__(self, define: Callable[[list[str]], Tokens]) -> None:
        self._define = define
        self._forget()

    def _forget(self) -> None:
        self._codes = GrowingLexicon()
        self._tokens = np.zeros(1024, np.int32)  # for each piece, the number of its tokens and then their ids
        self._used = 1  # place 0 is the piece with no token

    def codes_of(self, pieces: Spans) -> np.ndarray:
        """Codes for `expand`, valid until the next call."""
        if self._codes.count > self.max_pieces or self._codes.used + self._used > self.max_bytes:
            self._forget()
        codes = self._codes.look_up(pieces)
        missing = np.flatnonzero(codes == UNKNOWN)
        for start in range(0, len(missing), 1 << 16):  # in runs, so that one huge text needs little memory
            run = missing[start : start + (1 << 16)]
            codes[run] = self._learn(pieces.take(run))
        return codes

    def _learn(self, pieces: Spans) -> np.ndarray:
        fresh = pieces.take(self._codes.look_up(pieces) == UNKNOWN)
        fresh = fresh.take(GrowingLexicon().insert(fresh, fresh.starts))  # each only once
        tokens = self._define(fresh.strings())
        lengths, firsts = np.diff(tokens.offsets), tokens.offsets[:-1]
        entries = np.insert(tokens.ids, firsts, lengths)
        if self._used + len(entries) > len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * (self._used + len(entries)))
        self._tokens[self._used : self._used + len(entries)] = entries
        codes = _FIRST_MEMO_CODE - (self._used + firsts + np.arange(len(firsts)))
        self._used += len(entries)
        # Most pieces are one known token, which can stand for itself.
        single = np.flatnonzero(lengths == 1)
        single = single[tokens.ids[firsts[single]] != UNKNOWN]
        codes[single] = tokens.ids[firsts[single]]
        self._codes.insert(fresh, codes)
        return self._codes.look_up(pieces)

    def expand(self, codes: np.ndarray, firsts: np.ndarray) -> Tokens:
        return Tokens(*_expand(codes, firsts, self._tokens))

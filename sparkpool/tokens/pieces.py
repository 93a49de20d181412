"""Cutting texts into pieces: runs of bytes that no token reaches out of.

Each way gives the pieces, and the index of each text's first.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from sparkpool.compiled import compiled
from sparkpool.intrinsics import count_bits, lowest_bit
from sparkpool.tokens.lexicon import PADDING, Spans
from sparkpool.tokens.texts import buffers_of

# What a byte is to a piece.
_OUTSIDE, _INSIDE, _ALONE = np.uint8(0), np.uint8(1), np.uint8(2)
_AT_ONCE = 16


def cut_at_punctuation(texts: pa.Array, lower: bool) -> tuple[Spans, np.ndarray]:
    """ASCII punctuation cuts and is dropped, unless it joins two words."""
    return _cut(texts, lower, _mark_words)


def cut_around_punctuation(
    texts: pa.Array, lower: bool, whole: Sequence[tuple[int, int]]
) -> tuple[Spans, np.ndarray]:
    """Blanks cut, and each ASCII punctuation mark is a piece. A piece that holds one of the byte ranges
    of `whole` keeps its punctuation and its case."""

    def mark(data: np.ndarray, _: np.ndarray, roles: np.ndarray) -> None:
        _mark_words_and_punctuation(data, roles)
        for start, stop in whole:
            roles[start:stop] = _INSIDE

    pieces, firsts = _cut(texts, lower, mark)
    if whole and lower:
        written = buffers_of(texts)[0]
        kept = pieces.take(np.searchsorted(pieces.stops, [start for start, _ in whole], side="right"))
        for start, stop in set(zip(kept.starts.tolist(), kept.stops.tolist(), strict=True)):
            pieces.data[start:stop] = written[start:stop]
    return pieces, firsts


def cut_at_blanks(texts: pa.Array) -> tuple[Spans, np.ndarray]:
    """Spaces, tabs and line ends cut."""
    return _cut(texts, False, _mark_non_blanks)


def cut_before_spaces(texts: pa.Array) -> tuple[Spans, np.ndarray]:
    """A space after printable ASCII starts a piece."""
    whole = Spans.of(texts)
    edges = np.append(whole.starts, len(whole.data) - PADDING)
    is_edge = np.append(False, (whole.data[1:] == 32) & (whole.data[:-1] - np.uint8(33) < 94))
    is_edge[edges] = True
    cuts = np.flatnonzero(is_edge).astype(np.int32)
    return Spans(whole.data, cuts[:-1], cuts[1:]), np.searchsorted(cuts, edges)


def _cut(texts: pa.Array, lower: bool, mark: Callable[..., None]) -> tuple[Spans, np.ndarray]:
    data, offsets = buffers_of(texts)
    size = (len(data) // 64 + 1) * 64
    roles, edges = np.zeros(1 + size, np.uint8), np.empty((2, size), bool)
    mark(data, offsets, roles[1:])
    _mark_edges(roles[:-1], roles[1:], offsets, *edges)
    starts, stops = map(_places_of_bits, np.packbits(edges, axis=1, bitorder="little").view(np.int64))
    return Spans(_padded(data, lower), starts, stops), np.searchsorted(starts, offsets.astype(np.int32))


@compiled
def _padded(data: np.ndarray, lower: bool) -> np.ndarray:
    copy = np.empty(len(data) + PADDING, np.uint8)
    for i in range(len(data)):
        copy[i] = data[i] | np.uint8(32) if lower & (np.uint8(data[i] - 65) < 26) else data[i]
    return copy


@compiled
def is_alphanumeric(byte: int) -> np.bool_:
    """Every byte of a non-ASCII character counts as one: the slow definition looks closer."""
    return (byte >= 128) | (np.uint8(byte - 48) < 10) | (np.uint8((byte | 32) - 97) < 26)


@compiled
def _is_blank(byte: int) -> bool:
    return (byte == 32) | (byte == 9) | (byte == 10) | (byte == 13)


@compiled
def _mark_words(data: np.ndarray, offsets: np.ndarray, roles: np.ndarray) -> None:
    before, here, after, inner = data[:-2], data[1:-1], data[2:], roles[1:]
    for i in range(len(here)):
        joiner = (here[i] == 39) | (here[i] == 45) | (here[i] == 46) | (here[i] == 95)  # ' - . _
        inner[i] = is_alphanumeric(here[i]) | joiner & is_alphanumeric(before[i]) & is_alphanumeric(after[i])
    for edge in offsets:  # a joiner does not reach into the next text
        for i in range(max(edge - 1, 0), min(edge + 1, len(data))):
            roles[i] = is_alphanumeric(data[i])


@compiled
def _mark_words_and_punctuation(data: np.ndarray, roles: np.ndarray) -> None:
    for i in range(len(data)):
        is_mark = (np.uint8(data[i] - 33) < 94) & ~is_alphanumeric(data[i])
        roles[i] = _ALONE if is_mark else _OUTSIDE if _is_blank(data[i]) else _INSIDE


@compiled
def _mark_non_blanks(data: np.ndarray, _: np.ndarray, roles: np.ndarray) -> None:
    for i in range(len(data)):
        roles[i] = not _is_blank(data[i])


@compiled
def _mark_edges(
    before: np.ndarray, here: np.ndarray, offsets: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> None:
    for i in range(len(here)):
        apart = np.uint8(before[i] & here[i]) != _INSIDE
        starts[i], stops[i] = apart & (here[i] != _OUTSIDE), apart & (before[i] != _OUTSIDE)
    for i in offsets:
        starts[i], stops[i] = here[i] != _OUTSIDE, before[i] != _OUTSIDE


@compiled
def _places_of_bits(words: np.ndarray) -> np.ndarray:
    total = 0
    for word in words:
        total += count_bits(word)
    places, count = np.empty(total + _AT_ONCE, np.int32), 0
    for i, word in enumerate(words):
        stop = count + count_bits(word)
        while count < stop:
            for step in range(_AT_ONCE):  # too many are written: a branch at each would mispredict
                places[np.uint64(count + step)] = 64 * i + lowest_bit(word)
                word &= np.int64(np.uint64(word) - np.uint64(1))
            count += _AT_ONCE
        count = stop
    return places[:total]

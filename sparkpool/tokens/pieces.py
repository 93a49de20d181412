"""Cutting texts into pieces: byte ranges that can be tokenized independently, which are roughly words.

Each `cut_` function returns the pieces of all the texts, and the index of each text's first piece. The work
is split into simple loops over bytes, with no branches, so that the compiler vectorises them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from sparkpool.compiled import compiled, uncounted
from sparkpool.intrinsics import BITS, count_bits, lowest_bit, without_lowest_bit
from sparkpool.tokens.lexicon import PADDING, Spans
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.texts import buffers_of

# A byte's role: it lies between pieces, is part of a piece, or is a piece on its own.
_OUTSIDE, _INSIDE, _ALONE = np.uint8(0), np.uint8(1), np.uint8(2)
_AT_ONCE = 16


def cut_at_punctuation(texts: pa.Array, lower: bool) -> tuple[Spans, np.ndarray]:
    """Cut at ASCII whitespace and punctuation, and drop them. One of ' - . _ between two words is kept."""
    return _cut(texts, lower, _mark_words)


def cut_around_punctuation(
    texts: pa.Array, lower: bool, whole: Sequence[tuple[int, int]]
) -> tuple[Spans, np.ndarray]:
    """Cut at whitespace, and make each ASCII punctuation mark a piece, as BERT does.

    `whole` lists the byte ranges of special tokens such as [SEP]. A piece that contains one keeps its
    punctuation and its case.
    """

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
    """Cut at spaces, tabs and line ends, and drop them."""
    return _cut(texts, False, _mark_non_blanks)


def cut_before_spaces(texts: pa.Array) -> tuple[Spans, np.ndarray]:
    """Start a new piece at each space that follows printable ASCII. Nothing is dropped."""
    whole = Spans.of(texts)
    edges = np.append(whole.starts, len(whole.data) - PADDING)
    is_edge = np.append(False, (whole.data[1:] == 32) & (whole.data[:-1] - np.uint8(33) < 94))
    is_edge[edges] = True
    cuts = np.flatnonzero(is_edge).astype(np.int32)
    return Spans(whole.data, cuts[:-1], cuts[1:]), np.searchsorted(cuts, edges)


def _cut(texts: pa.Array, lower: bool, mark: Callable[..., None]) -> tuple[Spans, np.ndarray]:
    """Have `mark` give each byte a role, and read the pieces' starts and stops from the changes of role."""
    data, offsets = buffers_of(texts)
    size = (len(data) // 64 + 1) * 64
    roles, edges = np.zeros(1 + size, np.uint8), np.empty((2, size), bool)
    mark(data, offsets, roles[1:])
    _mark_edges(roles[:-1], roles[1:], offsets, *edges)
    starts, stops = map(_indices_of_bits, np.packbits(edges, axis=1, bitorder="little").view(np.int64))
    return Spans(padded(data, lower), starts, stops), np.searchsorted(starts, offsets.astype(np.int32))


@compiled
def padded(data: np.ndarray, lower: bool) -> np.ndarray:
    """Copy the bytes into a buffer with room for a vector load at the end, lower-casing ASCII if asked."""
    copy = np.empty(len(data) + max(PADDING, BITS), np.uint8)
    for i in range(len(data)):
        copy[i] = data[i] | np.uint8(32) if lower & (np.uint8(data[i] - 65) < 26) else data[i]
    return copy


@compiled
def is_alphanumeric(byte: int) -> np.bool_:
    """Non-ASCII bytes all count as alphanumeric here. The reference tokenizer judges them later."""
    return (byte >= 128) | (np.uint8(byte - 48) < 10) | (np.uint8((byte | 32) - 97) < 26)


@compiled
def _is_blank(byte: int) -> bool:
    return (byte == 32) | (byte == 9) | (byte == 10) | (byte == 13)


@compiled
def _mark_words(data: np.ndarray, offsets: np.ndarray, roles: np.ndarray) -> None:
    """Give the role _INSIDE to alphanumeric bytes, and to a joiner between two of them."""
    before, here, after, inner = data[:-2], data[1:-1], data[2:], roles[1:]
    for i in range(len(here)):
        joiner = (here[i] == 39) | (here[i] == 45) | (here[i] == 46) | (here[i] == 95)  # ' - . _
        inner[i] = is_alphanumeric(here[i]) | joiner & is_alphanumeric(before[i]) & is_alphanumeric(after[i])
    for edge in offsets:  # A joiner must not connect the end of one text to the start of the next.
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
    """Flag the bytes at which a piece starts or stops, from each byte's role and that of the byte before."""
    for i in range(len(here)):
        apart = np.uint8(before[i] & here[i]) != _INSIDE
        starts[i], stops[i] = apart & (here[i] != _OUTSIDE), apart & (before[i] != _OUTSIDE)
    for i in offsets:  # No piece crosses the boundary between two texts.
        starts[i], stops[i] = here[i] != _OUTSIDE, before[i] != _OUTSIDE


@compiled
def _indices_of_bits(words: np.ndarray) -> np.ndarray:
    """The indices of the set bits in an int64 array: a faster `np.flatnonzero` for packed flags.

    It writes _AT_ONCE indices at a time, and later overwrites the surplus, because a test after each bit
    would often be mispredicted.
    """
    total = 0
    for word in words:
        total += count_bits(word)
    places, count = np.empty(total + _AT_ONCE, np.int32), 0
    for i, word in enumerate(words):
        stop = count + count_bits(word)
        while count < stop:
            for step in range(_AT_ONCE):
                places[np.uint64(count + step)] = 64 * i + lowest_bit(word)
                word = without_lowest_bit(word)
            count += _AT_ONCE
        count = stop
    return places[:total]


def define_by_parts(
    pieces: Spans, values_of: Callable[[Spans], np.ndarray], by_rule: Callable[[Spans], Tokens]
) -> Tokens:
    """Tokenize lower-case pieces from `cut_at_punctuation`, with a compiled shortcut for the word rule.

    On plain ASCII the rule only splits at "-", "." and "_", and the parts' ids come from `values_of`. Any
    other piece goes to `by_rule`.
    """
    starts, stops = np.empty((2, (pieces.stops - pieces.starts).sum() + 1), np.int32)
    firsts = np.zeros(len(pieces.starts) + 1, np.int64)
    _cut_plain(pieces.data, pieces.starts, pieces.stops, starts, stops, firsts)
    plain = Tokens(values_of(Spans(pieces.data, starts[: firsts[-1]], stops[: firsts[-1]])), firsts)
    others = np.flatnonzero(firsts[1:] == firsts[:-1])
    return plain.replacing(others, by_rule(pieces.take(others)))


@uncounted
def _cut_plain(
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    part_starts: np.ndarray,
    part_stops: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """Write the byte range of each part, and in `firsts` the index of each piece's first part.

    A piece with an apostrophe or a non-ASCII character gets no parts, which leaves it to the full rule.
    """
    for piece in range(len(starts)):
        part = firsts[piece + 1] = firsts[piece]
        part_starts[part] = starts[piece]
        for at in range(starts[piece], stops[piece]):
            if data[at] >= 128 or data[at] == 39:  # 39 is the apostrophe.
                break
            if data[at] == 45 or data[at] == 46 or data[at] == 95:  # - . _
                part_stops[part], part_starts[part + 1] = at, at + 1
                part += 1
        else:
            part_stops[part], firsts[piece + 1] = stops[piece], part + 1

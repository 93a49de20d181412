"""Compiled loops that find the records in a buffer of UTF-8.

pyarrow's readers cannot say where a record starts, which cutting a file and numbering its rows both need,
and its CSV reader lets an unclosed quote swallow rows.

Each scanner starts at a record boundary. `found[r]` gets the span of record r (its first byte, and the one
after its last) and its flaw. It returns how many records it found, and where to go on. Unless the buffer is
`final`, a record that touches its end is left for the next call.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sparkpool.compiled import compiled, inlined, uncounted

# Flaws. A positive one is the number of fields of a record that has too many or too few.
SOUND, INVALID_BYTES = 0, -1
OPEN_QUOTE, TEXT_AFTER_QUOTE, DOUBTFUL_QUOTE = -2, -3, -4
NOT_AN_OBJECT, TOO_DEEP, UNFINISHED = -5, -6, -7

MAX_DEPTH = 64
_LANES = 32
NO_QUOTE = 256  # no byte has this bit
_TAB, _LF, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH = b'\t\n\r ",\\'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"

# The delimiter, the escape, the byte that ends a line as LF does, and whether spaces follow a delimiter.
Marks = tuple[int, int, int, int]


@inlined
def _byte(data: np.ndarray, at: int) -> int:
    return data[np.uint64(at)]  # an unsigned index spares the check for a negative one


@inlined
def _is_at(data: np.ndarray, at: int, byte: int) -> bool:
    return at < len(data) and _byte(data, at) == byte


@inlined
def _is_mark(data: np.ndarray, at: int) -> bool:
    """A byte-order mark, which files that were joined end to end have in their midst."""
    return _byte(data, at) == 0xEF and _is_at(data, at + 1, 0xBB) and _is_at(data, at + 2, 0xBF)


@intrinsic
def _first_equal(_: Any, data: Any, at: Any, one: Any, two: Any, three: Any) -> Any:
    """Which of the next _LANES bytes first equals any of three, or _LANES. Twice as fast as a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, first = ir.VectorType(ir.IntType(8), _LANES), ir.IntType(32)(0)
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        loaded = builder.load(
            builder.bitcast(builder.gep(array.data, [arguments[1]]), lanes.as_pointer()), align=1
        )
        equal = []
        for byte in arguments[2:]:
            lone = builder.insert_element(lanes(None), byte, first)
            spread = builder.shuffle_vector(lone, lone, ir.VectorType(first.type, _LANES)(None))
            equal.append(builder.icmp_unsigned("==", loaded, spread))
        bits = builder.bitcast(reduce(builder.or_, equal), ir.IntType(_LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8, types.uint8, types.uint8), generate


@uncounted
def _find(data: np.ndarray, at: int, one: int, two: int, three: int) -> int:
    """The first place of any of three bytes, or the end."""
    a, b, c = np.uint8(one), np.uint8(two), np.uint8(three)
    while at + _LANES <= len(data):
        step: int = _first_equal(data, at, a, b, c)  # type: ignore[call-arg]
        if step < _LANES:
            return at + step
        at += _LANES
    while at < len(data) and _byte(data, at) != a and _byte(data, at) != b and _byte(data, at) != c:
        at += 1
    return at


@inlined
def _copy(data: np.ndarray, start: int, stop: int, values: np.ndarray, used: int) -> int:
    if len(values):
        for step in range(stop - start):
            values[np.uint64(used + step)] = _byte(data, start + step)
    return used + stop - start


@uncounted
def split_fields(
    data: np.ndarray, at: int, marks: Marks, quote: int, values: np.ndarray, offsets: np.ndarray
) -> tuple[int, int, int]:
    """Unquote one record's fields into `values`, from offsets[0] on, and fill the other offsets.

    Returns their number or a flaw, where the record ends, and how far it had to look. A record with a broken
    quote ends with the line on which that quote opens, so that the rows below it are still read.
    """
    (delimiter, escape, newline, is_padded), used, count = marks, int(offsets[0]), 0
    while True:
        if _is_at(data, at, quote):
            opening = start = at = at + 1
            while True:
                mark = _find(data, at, quote, escape, escape)
                if mark == len(data):
                    return OPEN_QUOTE, _find(data, opening, _LF, newline, _LF), mark
                used = _copy(data, start, mark, values, used)
                is_pair = _is_at(data, mark + 1, quote) or _is_at(data, mark + 1, _byte(data, mark))
                start, at = mark + is_pair, mark + is_pair + 1
                if _byte(data, mark) == quote and not is_pair:
                    break
            while newline == _LF and _is_at(data, at, _CR):
                at += 1
            if at < len(data) and _byte(data, at) not in (delimiter, newline, _LF):
                return TEXT_AFTER_QUOTE, _find(data, opening, _LF, newline, _LF), at
        else:
            start, at = at, _find(data, at, delimiter, _LF, newline)
            stop = at
            while stop > start and _byte(data, stop - 1) == _CR and (at == len(data) or data[at] == _LF):
                stop -= 1  # text mode on Windows makes CR CR LF of CRLF
            used = _copy(data, start, stop, values, used)
        count += 1
        if count < len(offsets):
            offsets[count] = used
        if at == len(data) or (_byte(data, at) == _LF) | (_byte(data, at) == newline):
            return count, at, at
        at += 1
        while is_padded and _is_at(data, at, _SPACE):
            at += 1


@compiled
def _is_doubtful(seen: np.ndarray, count: int, width: int, newline: int) -> bool:
    """Whether the quotes of a TSV record may be stray, or may be meant: its first and last lines would be
    rows as they stand, or it is broken only where a backslash escapes them."""
    if count < 0:
        for at in range(1, len(seen)):  # noqa: SIM110  (loading numba's array functions imports SciPy)
            if seen[at - 1] == _BACKSLASH and seen[at] == _QUOTE:
                return True
        return False
    if count != width or _find(seen, 0, _LF, newline, _LF) == len(seen):
        return False
    first_tabs, tabs = -1, 0
    for byte in seen:
        if byte in (_LF, newline):
            first_tabs, tabs = tabs if first_tabs < 0 else first_tabs, 0
        tabs += byte == _TAB
    return first_tabs == tabs == width - 1


@compiled
def scan_delimited(
    data: np.ndarray,
    final: bool,
    impatient: bool,
    marks: Marks,
    quote: int,
    may_be_stray: bool,
    weights: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """found[r] is a span, a flaw, and the sum of the `weights` of its bytes, or -1 if one of them has none.

    Field f of record r is values[offsets[i]:offsets[i + 1]] with i = r * width + f; an empty `values` is
    not filled. If `impatient`, a quote that the first record leaves open is taken to stay open.
    """
    width = (len(offsets) - 1) // len(found)
    at = count = offsets[0] = 0
    while at < len(data) and count < len(found):
        if _is_mark(data, at):
            at += 3
            continue
        own = offsets[count * width : (count + 1) * width + 1]
        flaw, end, seen = split_fields(data, at, marks, quote, values, own)
        if may_be_stray and _is_doubtful(data[at:seen], flaw, width, marks[2]):
            flaw = DOUBTFUL_QUOTE
        elif may_be_stray and flaw != width:  # some programs quote TSV, and others write quotes as they come
            flaw, end, _ = split_fields(data, at, marks, quote | NO_QUOTE, values, own)
        if not final and (end == len(data) or (seen == len(data) and not (impatient and at == 0))):
            break
        if flaw != width:
            own[1:] = own[0]
        weight, place = 0, at
        while place < end and weights[_byte(data, place)] >= 0:
            weight, place = weight + weights[_byte(data, place)], place + 1
        found[count, 0], found[count, 1] = at, end
        found[count, 2], found[count, 3] = SOUND if flaw == width else flaw, weight if place == end else -1
        at, count = end + 1, count + 1
    return count, min(at, len(data))


@inlined
def _json_value(data: np.ndarray, at: int) -> tuple[int, int]:
    """The flaw and the end of the value at `at`, going by its brackets and quotes alone."""
    flaw = SOUND if _byte(data, at) in (_OPEN_OBJECT, _OPEN_LIST) else NOT_AN_OBJECT
    start, depth = at, 0
    while at < len(data):
        byte = _byte(data, at)
        if depth == 0 and at > start and (byte == _COMMA or byte == _CLOSE_LIST):  # noqa: SIM109
            return flaw, at
        if byte == _QUOTE:
            at = _find(data, at + 1, _QUOTE, _BACKSLASH, _QUOTE)
            while _is_at(data, at, _BACKSLASH):
                at = _find(data, at + 2, _QUOTE, _BACKSLASH, _QUOTE)
        elif (byte == _OPEN_OBJECT) | (byte == _OPEN_LIST):
            depth += 1
            if depth > MAX_DEPTH:
                flaw = TOO_DEEP
        elif (byte == _CLOSE_OBJECT) | (byte == _CLOSE_LIST):
            depth -= 1
            if depth <= 0:
                return flaw, at + 1
        at += 1
    return UNFINISHED, len(data)


@uncounted
def scan_json(data: np.ndarray, final: bool, by_line: bool, found: np.ndarray) -> tuple[int, int]:
    """A value on each line, or else values laid out freely, as in an array whose `[` has been passed."""
    at = count = 0
    while at < len(data) and count < len(found):
        byte = _byte(data, at)
        if byte <= _SPACE or (not by_line and (byte == _COMMA) | (byte == _CLOSE_LIST)):
            at += 1
            continue
        if _is_mark(data, at):
            at += 3
            continue
        limit = _find(data, at, _LF, _CR, _CR) if by_line else len(data)
        flaw, end = _json_value(data[:limit], at)
        if by_line:
            while end < limit and _byte(data, end) <= _SPACE:
                end += 1
            if end < limit:
                flaw, end = NOT_AN_OBJECT, limit
        if end == len(data) and not final:
            break
        found[count, 0], found[count, 1], found[count, 2] = at, end, flaw
        at, count = end, count + 1
    return count, at

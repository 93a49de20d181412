"""Compiled loops that find the records in a buffer of UTF-8.

pyarrow's readers cannot say where a record starts, which cutting a file and numbering its rows both need,
and its CSV reader lets an unclosed quote swallow rows.

Each scanner starts at a record boundary and passes over blank records. For record r it fills
`spans[r]` (its first byte, and the one after its last) and `flaws[r]`. It returns how many records it found,
and where to go on. Unless the buffer is `final`, a record that touches its end is left for the next call.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sparkpool.compiled import compiled, inlined

# Flaws. A positive one is the number of fields of a record that has too many or too few.
SOUND, INVALID_BYTES = 0, -1
OPEN_QUOTE, TEXT_AFTER_QUOTE, DOUBTFUL_QUOTE = -2, -3, -4
NOT_AN_OBJECT, TOO_DEEP, UNFINISHED = -5, -6, -7
REORDERED_HEADER, _SAME_HEADER = -8, -9

MAX_DEPTH = 64
_LANES = 32
NO_DELIMITER = _LF = 10
_TAB, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH = b'\t\r ",\\'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"


@inlined
def _byte(data: np.ndarray, at: int) -> int:
    return data[np.uint64(at)]  # an unsigned index spares the check for a negative one


@inlined
def _is_break(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@inlined
def _is_mark(data: np.ndarray, at: int) -> bool:
    """A byte-order mark, which files that were joined end to end have in their midst."""
    return (
        _byte(data, at) == 0xEF
        and at + 2 < len(data)
        and _byte(data, at + 1) == 0xBB
        and _byte(data, at + 2) == 0xBF
    )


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


@compiled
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


@compiled
def _line_end(data: np.ndarray, at: int) -> int:
    return _find(data, at, _LF, _CR, _CR)


@compiled
def _fields(
    data: np.ndarray,
    at: int,
    delimiter: int,
    padded: bool,
    quoting: bool,
    values: np.ndarray,
    offsets: np.ndarray,
) -> tuple[int, int, int]:
    """Unquote one record's fields into `values`, from offsets[0] on, and fill the other offsets.

    Returns the flaw, where the record ends, and how far it had to look. A record with a broken quote ends
    with the line on which that quote opens, so that the rows below it are still read.
    """
    used, count = int(offsets[0]), 0
    while True:
        if quoting and at < len(data) and _byte(data, at) == _QUOTE:
            opening = at
            while True:
                quote = _find(data, at + 1, _QUOTE, _QUOTE, _QUOTE)
                if quote == len(data):
                    return OPEN_QUOTE, _line_end(data, opening), quote
                doubled = quote + 1 < len(data) and _byte(data, quote + 1) == _QUOTE
                used = _copy(data, at + 1, quote + doubled, values, used)
                at = quote + 1
                if not doubled:
                    break
            if at < len(data) and _byte(data, at) != delimiter and not _is_break(_byte(data, at)):
                return TEXT_AFTER_QUOTE, _line_end(data, opening), at
        else:
            stop = _find(data, at, delimiter, _LF, _CR)
            used = _copy(data, at, stop, values, used)
            at = stop
        count += 1
        if count < len(offsets):
            offsets[count] = used
        if at == len(data) or _is_break(_byte(data, at)):
            return (SOUND if count == len(offsets) - 1 else count), at, at
        at += 1
        while padded and at < len(data) and _byte(data, at) == _SPACE:
            at += 1


@compiled
def _joins_rows(record: np.ndarray, width: int) -> bool:
    """Whether a record has several lines, of which the first and the last would be TSV rows as they stand."""
    first_end = _line_end(record, 0)
    if first_end == len(record):
        return False
    first_tabs = line_tabs = 0
    for at in range(len(record)):
        first_tabs += at < first_end and _byte(record, at) == _TAB
        line_tabs = 0 if _is_break(_byte(record, at)) else line_tabs + (_byte(record, at) == _TAB)
    return first_tabs == line_tabs == width - 1


@inlined
def _is_blank(data: np.ndarray, at: int, end: int, delimiter: int) -> bool:
    """A spreadsheet saves a blank row as delimiters alone."""
    while at < end and (_byte(data, at) == delimiter or _byte(data, at) == _SPACE or _byte(data, at) == _TAB):
        at += 1
    return at == end


@inlined
def _name_hash(data: np.ndarray, at: int, end: int, delimiter: int) -> tuple[int, int]:
    """A field's hash, whatever its quotes, spaces and ASCII case, and where the next field starts."""
    name = 0
    while at < end and _byte(data, at) != delimiter:
        byte = _byte(data, at)
        if byte > _SPACE and byte != _QUOTE:
            name = (name * 1_000_003 + byte + 32 * (65 <= byte <= 90)) & (1 << 42) - 1  # never overflows
        at += 1
    return name, at + 1


@inlined
def _as_header(data: np.ndarray, at: int, end: int, delimiter: int, names: np.ndarray) -> int:
    """Whether a record has the header's `names`, and in which order. Data leaves at its first field."""
    kind, balance = _SAME_HEADER, 0
    for place in range(len(names)):
        name, at = _name_hash(data, at, end, delimiter)
        if name != names[place]:
            kind, balance, other = REORDERED_HEADER, balance + name - names[place], 0
            while other < len(names) and names[other] != name:
                other += 1
            if other == len(names):
                return SOUND
    return kind if at == end + 1 and balance == 0 else SOUND


@compiled
def scan_delimited(
    data: np.ndarray,
    final: bool,
    impatient: bool,
    delimiter: int,
    padded: bool,
    width: int,
    header: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    spans: np.ndarray,
    flaws: np.ndarray,
) -> tuple[int, int]:
    """CSV, TSV, or lines of plain text with NO_DELIMITER.

    Field f of record r is values[offsets[i]:offsets[i + 1]] with i = r * width + f; an empty `values` is
    not filled. If `impatient`, a quote that the first record leaves open is taken to stay open.
    """
    plain = delimiter == NO_DELIMITER
    names = np.empty(len(header) + 1, np.int64)
    at = count = 0
    while at <= len(header):
        names[count], at = _name_hash(header, at, len(header), delimiter)
        count += 1
    names = names[:count]
    slack = 4 * width if len(header) else -1  # what quotes and spaces may add to a header's length
    may_open = np.zeros(256, np.bool_)  # the bytes that a header may start with, in lower case
    may_open[_SPACE] = may_open[_QUOTE] = may_open[_TAB | 32] = True
    for byte in header:
        may_open[byte | 32] = True

    at = count = offsets[0] = 0
    while at < len(data) and count < len(flaws):
        if _is_mark(data, at):
            at += 3
            continue
        own = offsets[count * width : (count + 1) * width + 1]
        flaw, end, seen = _fields(data, at, delimiter, padded, not plain, values, own)
        if delimiter == _TAB:  # some programs quote TSV fields, and others write quotes as they come
            if flaw == SOUND and seen - at > 1 and _joins_rows(data[at:end], width):
                flaw = DOUBTFUL_QUOTE
            if flaw != SOUND and not (flaw == DOUBTFUL_QUOTE and width == 1):
                flaw, end, _ = _fields(data, at, delimiter, padded, False, values, own)
        may_go_on = end == len(data) or (end + 2 >= len(data) and _byte(data, end) == _CR)
        if not final and (may_go_on or (seen == len(data) and not (impatient and at == 0))):
            break
        if abs(end - at - len(header)) <= slack and may_open[_byte(data, at) | 32]:
            flaw = _as_header(data, at, end, delimiter, names) or flaw
        if plain or not (flaw == _SAME_HEADER or _is_blank(data, at, end, delimiter)):
            if flaw != SOUND:
                for field in range(width):
                    own[field + 1] = own[0]
            spans[count, 0], spans[count, 1], flaws[count] = at, end, flaw
            count += 1
        at = end + 1
        if at < len(data) and _byte(data, end) == _CR:
            if _byte(data, at) == _LF:
                at += 1
            elif at + 1 < len(data) and _byte(data, at) == _CR and _byte(data, at + 1) == _LF:
                at += 2  # CRLF that was written in text mode on Windows
    return count, min(at, len(data))


@inlined
def _json_value(data: np.ndarray, at: int) -> tuple[int, int]:
    """The flaw and the end of the value at `at`, going by its brackets and quotes alone."""
    flaw = SOUND if _byte(data, at) == _OPEN_OBJECT else NOT_AN_OBJECT
    start, depth = at, 0
    while at < len(data):
        byte = _byte(data, at)
        if depth == 0 and at > start and (byte == _COMMA or byte == _CLOSE_LIST):  # noqa: SIM109
            return flaw, at
        if byte == _QUOTE:
            at = _find(data, at + 1, _QUOTE, _BACKSLASH, _QUOTE)
            while at < len(data) and _byte(data, at) == _BACKSLASH:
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


@compiled
def scan_json(
    data: np.ndarray, final: bool, by_line: bool, spans: np.ndarray, flaws: np.ndarray
) -> tuple[int, int]:
    """A value on each line, or else values laid out freely, as in an array whose `[` has been passed."""
    at = count = 0
    while at < len(data) and count < len(flaws):
        byte = _byte(data, at)
        if byte <= _SPACE or (not by_line and (byte == _COMMA) | (byte == _CLOSE_LIST)):
            at += 1
            continue
        if _is_mark(data, at):
            at += 3
            continue
        limit = _line_end(data, at) if by_line else len(data)
        flaw, end = _json_value(data[:limit], at)
        if by_line:
            while end < limit and _byte(data, end) <= _SPACE:
                end += 1
            if end < limit:
                flaw, end = NOT_AN_OBJECT, limit
        if end == len(data) and not final:
            break
        spans[count, 0], spans[count, 1], flaws[count] = at, end, flaw
        at, count = end, count + 1
    return count, at

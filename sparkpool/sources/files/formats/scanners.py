"""Compiled loops that find the records in a buffer of UTF-8.

pyarrow's readers cannot replace them. They do not report where a record starts, which is needed to cut a file
and to number its rows, and the CSV reader lets an unclosed quote swallow the rows below it.

`scan_delimited` and `scan_json` are called alike. The buffer starts at a record boundary. Row r of the output
array `found` receives record r's start, its end and its status. The result is the number of records and the
offset at which the next call should start. Unless the buffer is `final`, a record that reaches its end may be
incomplete, and is left for the next call. The caller allocates every array, so the loops allocate nothing.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.intrinsics import broadcast

# A record's status. A positive status is the number of fields of a record that has too many or too few.
OK, INVALID_BYTES = 0, -1
OPEN_QUOTE, TEXT_AFTER_QUOTE, AMBIGUOUS_QUOTE = -2, -3, -4
NOT_AN_OBJECT, TOO_DEEP, UNFINISHED = -5, -6, -7

MAX_DEPTH = 64
_LANES = 32  # bytes compared by one SIMD instruction
NO_QUOTE = 256  # equals no byte, so as a quote character it switches quoting off
_TAB, _LF, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH = b'\t\n\r ",\\'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"

# The delimiter, the escape, the newline (LF always ends a line too), and 1 if spaces follow delimiters.
Dialect = tuple[int, int, int, int]


@inlined
def _byte(data: np.ndarray, at: int) -> int:
    return data[np.uint64(at)]  # with an unsigned index, numba omits its check for a negative one


@inlined
def _is_at(data: np.ndarray, at: int, byte: int) -> bool:
    return at < len(data) and _byte(data, at) == byte


@inlined
def _is_bom(data: np.ndarray, at: int) -> bool:
    """Whether a byte-order mark is at `at`. Concatenated files have them in the middle too."""
    return _byte(data, at) == 0xEF and _is_at(data, at + 1, 0xBB) and _is_at(data, at + 2, 0xBF)


@intrinsic
def _first_equal(_: Any, data: Any, at: Any, one: Any, two: Any, three: Any) -> Any:
    """The index of the first of the next _LANES bytes that equals one of three bytes, or _LANES if none does.

    It loads the bytes as one vector, compares that with each of the three, and counts the trailing zeros of
    the combined bit mask. This is written in LLVM's own terms because LLVM does not vectorise a loop that
    exits early. It is twice as fast as that loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(8), _LANES)
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        loaded = builder.load(
            builder.bitcast(builder.gep(array.data, [arguments[1]]), lanes.as_pointer()), align=1
        )
        equal = [
            builder.icmp_unsigned("==", loaded, broadcast(builder, byte, _LANES)) for byte in arguments[2:]
        ]
        bits = builder.bitcast(reduce(builder.or_, equal), ir.IntType(_LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8, types.uint8, types.uint8), generate


@uncounted
def _find(data: np.ndarray, at: int, one: int, two: int, three: int) -> int:
    """The offset of the first of three bytes from `at` on, or len(data). To look for fewer, repeat one.

    The scanners spend most of their time here, skipping ordinary text. It takes _LANES bytes at a time, and
    only the last few singly, so that it never reads past the buffer.
    """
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
    """Append data[start:stop] to `values`, unless that is empty, and return the new number of used bytes."""
    if len(values):
        for step in range(stop - start):
            values[np.uint64(used + step)] = _byte(data, start + step)
    return used + stop - start


@uncounted
def split_fields(
    data: np.ndarray, at: int, dialect: Dialect, quote: int, values: np.ndarray, offsets: np.ndarray
) -> tuple[int, int, int]:
    """Split the record at `at` into fields, and remove their quotes and escapes.

    The fields are appended to `values` from offsets[0] on, and offsets[1:] receives their ends. That is the
    layout of an Arrow string array, so no further copy is needed. The loop jumps from one special byte to
    the next, and copies the text between them in runs.

    Returns the number of fields or a negative status, the record's end, and the furthest offset examined. A
    record with a broken quote ends with the line on which that quote opens, so the rows below are still read.
    """
    delimiter, escape, newline, is_padded = dialect
    used, count = int(offsets[0]), 0
    while True:
        if _is_at(data, at, quote):
            opening = start = at = at + 1
            while True:
                special = _find(data, at, quote, escape, escape)
                if special == len(data):
                    return OPEN_QUOTE, _find(data, opening, _LF, newline, _LF), special
                used = _copy(data, start, special, values, used)
                # Of a pair such as "" or \" or \\, the first byte is dropped and the second is text.
                is_pair = _is_at(data, special + 1, quote) or _is_at(data, special + 1, _byte(data, special))
                start, at = special + is_pair, special + is_pair + 1
                if _byte(data, special) == quote and not is_pair:
                    break
            while newline == _LF and _is_at(data, at, _CR):
                at += 1
            if at < len(data) and _byte(data, at) not in (delimiter, newline, _LF):
                return TEXT_AFTER_QUOTE, _find(data, opening, _LF, newline, _LF), at
        else:
            start, at = at, _find(data, at, delimiter, _LF, newline)
            stop = at
            while stop > start and _byte(data, stop - 1) == _CR and (at == len(data) or data[at] == _LF):
                stop -= 1  # there may be several: text mode on Windows turns CRLF into CR CR LF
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
def _is_ambiguous(record: np.ndarray, count: int, width: int, newline: int) -> bool:
    """Whether a TSV record has two plausible readings, given the `count` that `split_fields` returned.

    A record with a broken quote is ambiguous if it contains \\", which may be an escape. A well-quoted record
    of several lines is ambiguous if its first and last lines each have the tabs of a whole row, since they
    may be separate rows with literal quotes. Plain loops are used because numba's array functions import
    SciPy when they load, which slows the start of every task.
    """
    if count < 0:
        for at in range(1, len(record)):  # noqa: SIM110
            if record[at - 1] == _BACKSLASH and record[at] == _QUOTE:
                return True
        return False
    if count != width or _find(record, 0, _LF, newline, _LF) == len(record):
        return False
    first_tabs, tabs = -1, 0
    for byte in record:
        if byte in (_LF, newline):
            first_tabs, tabs = tabs if first_tabs < 0 else first_tabs, 0
        tabs += byte == _TAB
    return first_tabs == tabs == width - 1


@compiled
def scan_delimited(
    data: np.ndarray,
    final: bool,
    is_full: bool,
    dialect: Dialect,
    quote: int,
    quotes_may_be_literal: bool,
    weights: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Find the records of a delimited file, and split them into fields in the same pass.

    Field f of record r is values[offsets[i]:offsets[i + 1]] with i = r * width + f. A bad record gets `width`
    empty fields, so that this indexing holds for all. An empty `values` is not filled.

    found[r, 3] is the sum of the `weights` of the record's bytes, or -1 if one has a negative weight. It lets
    the caller find blank rows and repeated headers without a loop in Python.

    `is_full` says that the buffer may not grow, so an open quote in the first record counts as broken.
    """
    width = (len(offsets) - 1) // len(found)
    at = count = offsets[0] = 0
    while at < len(data) and count < len(found):
        if _is_bom(data, at):
            at += 3
            continue
        ends = offsets[count * width : (count + 1) * width + 1]
        status, end, examined = split_fields(data, at, dialect, quote, values, ends)
        if quotes_may_be_literal and _is_ambiguous(data[at:examined], status, width, dialect[2]):
            status = AMBIGUOUS_QUOTE
        elif quotes_may_be_literal and status != width:  # try again, with quotes as ordinary characters
            status, end, _ = split_fields(data, at, dialect, quote | NO_QUOTE, values, ends)
        if not final and (end == len(data) or (examined == len(data) and not (is_full and at == 0))):
            break
        if status != width:
            ends[1:] = ends[0]
        weight, position = 0, at
        while position < end and weights[_byte(data, position)] >= 0:
            weight, position = weight + weights[_byte(data, position)], position + 1
        found[count, 0], found[count, 1] = at, end
        found[count, 2], found[count, 3] = (
            OK if status == width else status,
            weight if position == end else -1,
        )
        at, count = end + 1, count + 1
    return count, min(at, len(data))


@inlined
def _json_value(data: np.ndarray, at: int) -> tuple[int, int]:
    """The status and the end of the JSON value at `at`, found by counting the brackets outside strings."""
    status = OK if _byte(data, at) in (_OPEN_OBJECT, _OPEN_LIST) else NOT_AN_OBJECT
    start, depth = at, 0
    while at < len(data):
        byte = _byte(data, at)
        if depth == 0 and at > start and (byte == _COMMA or byte == _CLOSE_LIST):  # noqa: SIM109
            return status, at
        if byte == _QUOTE:
            at = _find(data, at + 1, _QUOTE, _BACKSLASH, _QUOTE)
            while _is_at(data, at, _BACKSLASH):
                at = _find(data, at + 2, _QUOTE, _BACKSLASH, _QUOTE)
        elif (byte == _OPEN_OBJECT) | (byte == _OPEN_LIST):
            depth += 1
            if depth > MAX_DEPTH:
                status = TOO_DEEP
        elif (byte == _CLOSE_OBJECT) | (byte == _CLOSE_LIST):
            depth -= 1
            if depth <= 0:
                return status, at + 1
        at += 1
    return UNFINISHED, len(data)


@uncounted
def scan_json(data: np.ndarray, final: bool, by_line: bool, found: np.ndarray) -> tuple[int, int]:
    """Find the top-level values in JSON, without parsing them. Their syntax is checked later, by the parser.

    With `by_line`, each line is one record, so a broken line cannot affect the next. Otherwise values may be
    laid out freely, and the commas and the closing bracket of an enclosing array are skipped. Strings, which
    are most of a corpus, are skipped with `_find`.
    """
    at = count = 0
    while at < len(data) and count < len(found):
        byte = _byte(data, at)
        if byte <= _SPACE or (not by_line and (byte == _COMMA) | (byte == _CLOSE_LIST)):
            at += 1
            continue
        if _is_bom(data, at):
            at += 3
            continue
        limit = _find(data, at, _LF, _CR, _CR) if by_line else len(data)
        status, end = _json_value(data[:limit], at)
        if by_line:
            while end < limit and _byte(data, end) <= _SPACE:
                end += 1
            if end < limit:
                status, end = NOT_AN_OBJECT, limit
        if end == len(data) and not final:
            break
        found[count, 0], found[count, 1], found[count, 2] = at, end, status
        at, count = end, count + 1
    return count, at

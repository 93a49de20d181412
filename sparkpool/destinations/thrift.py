"""Thrift's compact protocol, in which Parquet stores its footer and its page headers.

A struct is a dict from field numbers to pairs of a type and a value. No schema is needed, so fields that a
later pyarrow adds pass through unchanged.
"""

from io import BytesIO
from typing import Any

Struct = dict[int, tuple[int, Any]]
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12
_FIXED_BYTES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(encoded) + bytes([number])


def encode(value: Any, kind: int = STRUCT) -> bytes:
    """A list is a pair of its elements' type and the elements. Bytes and doubles are kept as bytes."""
    if kind in (I16, I32, I64):
        return varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return varint(len(value)) + value
    if kind == LIST:
        inner, elements = value
        size = len(elements)
        header = bytes([min(size, 15) << 4 | inner]) + (varint(size) if size >= 15 else b"")
        return header + b"".join(encode(element, inner) for element in elements)
    if kind != STRUCT:
        return value
    parts, last = [], 0
    for number, (inner, content) in sorted(value.items()):
        step, last = number - last, number
        parts.append(bytes([step << 4 | inner]) if step <= 15 else bytes([inner]) + encode(number, I16))
        # A boolean field's value is its type.
        parts.append(b"" if inner in (TRUE, FALSE) else encode(content, inner))
    return b"".join(parts) + b"\0"


def decode(stream: BytesIO, kind: int = STRUCT) -> Any:
    if kind in (I16, I32, I64):
        number = _read_varint(stream)
        return number >> 1 ^ -(number & 1)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        size, inner = divmod(stream.read(1)[0], 16)
        return inner, [decode(stream, inner) for _ in range(_read_varint(stream) if size == 15 else size)]
    if kind != STRUCT:
        return stream.read(_FIXED_BYTES[kind])
    struct: Struct = {}
    number = 0
    while header := stream.read(1)[0]:
        step, inner = divmod(header, 16)
        number = number + step if step else decode(stream, I16)
        struct[number] = inner, None if inner in (TRUE, FALSE) else decode(stream, inner)
    return struct


def _read_varint(stream: BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift

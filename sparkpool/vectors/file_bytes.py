"""Streaming a file of vectors or counts in blocks of bounded size, and reporting what is wrong with it."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.sources.compression import DECODER_ERRORS, DECOMPRESSORS

BLOCK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 20
_CODECS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}


class Unreadable(Exception):
    """Says what is wrong with a file and how to fix it. `reading` adds the file's name."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn failures into a SparkpoolError that starts with "Cannot read {what}"."""
    try:
        yield
    except Unreadable as error:
        raise SparkpoolError(f"Cannot read {what}. {error}") from error
    except (UnicodeError, *DECODER_ERRORS) as error:
        detail = str(error).strip().rstrip(".")[:300]
        raise SparkpoolError(
            f"Cannot read {what}: {detail}. If the file is cut off or damaged, fetch it again; "
            "else check permissions and the free space in TMPDIR."
        ) from error


def excerpt(line: bytes) -> str:
    return repr(line[:60].decode(errors="replace") + "..." * (len(line) > 60))


def decompressed(file: pa.NativeFile) -> IO[bytes]:
    """The file's content, decompressed if its first bytes are those of gzip, zstd, xz or bzip2."""
    magic = file.read(8)
    file.seek(0)
    codec = next((name for start, name in _CODECS.items() if magic.startswith(start)), None)
    return DECOMPRESSORS[codec](pa.BufferedInputStream(file, 1 << 20)) if codec else file


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the stream's bytes in blocks, without a UTF-8 byte-order mark."""
    block = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Unreadable("It is UTF-16 text. Save it as UTF-8.")
    while block:
        yield block
        block = stream.read(BLOCK_BYTES)


def line_blocks(blocks: Iterator[bytes], first: int = 1) -> Iterator[tuple[int, list[bytes]]]:
    """Regroup blocks of bytes into lists of whole lines, each with the number of its first line."""
    rest = ending = b""
    for block in blocks:
        ending = ending or (b"\n" if b"\n" in block else b"\r" if b"\r" in block[:-1] else b"")
        *lines, rest = (rest + block).split(ending or b"\n")
        yield first, lines
        first += len(lines)
        if len(rest) > MAX_LINE_BYTES:
            raise Unreadable(
                f"Line {first:,} is longer than the limit of {MAX_LINE_BYTES:,} bytes: {excerpt(rest)}. "
                "Give one word a line."
            )
    yield first, [rest]

"""Decompresses corpora, vectors and counts.

A compressed file may be several streams joined end to end. Each decoder here gives all of them, or raises.
"""

import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECODER_ERRORS: tuple[Any, ...] = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile)
DECODER_ERRORS += (zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)
_BLOCK_BYTES = 1 << 18


class _XzStreams(io.RawIOBase):
    """`lzma.open` ends without an error at padding between streams, or at damage where one starts."""

    def __init__(self, compressed: Any) -> None:
        self._compressed, self._decoder = compressed, lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and len(buffer):
            block = b""
            if self._decoder.eof:
                if not (block := self._start_of_next_stream()):
                    break
                self._decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._decoder.needs_input and not (block := self._compressed.read(_BLOCK_BYTES)):
                raise EOFError("it ends inside an xz stream")
            data = self._decoder.decompress(block, len(buffer))
        memoryview(buffer)[: len(data)] = data
        return len(data)

    def _start_of_next_stream(self) -> bytes:
        """Skip the zeros that may pad a stream. Returns nothing at the end of the file."""
        start = self._decoder.unused_data.lstrip(b"\0")
        while not start and (block := self._compressed.read(_BLOCK_BYTES)):
            start = block.lstrip(b"\0")
        return start


DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": igzip.open,
    # `bz2.open` has the same fault as `lzma.open`, and Arrow's decoder does not.
    "bz2": lambda compressed: pa.CompressedInputStream(pa.PythonFile(compressed, mode="r"), "bz2"),
    "zstd": lambda compressed: zstd.open(
        compressed, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
    "xz": lambda compressed: io.BufferedReader(_XzStreams(compressed)),
}

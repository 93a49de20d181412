"""Opens a file as raw bytes, as decompressed bytes, or as UTF-8 text."""

import codecs
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

from sparkpool.sources.files.formats.conversions import json_as_lines, sheet_as_csv
from sparkpool.sources.files.listing import CorpusFile, is_temporary
from sparkpool.sources.read_options import ENCODING_ADVICE, BadFile, ReadOptions, Unreachable
from sparkpool.store.location import storage_errors

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 120_000  # how much of a file is read to detect its layout
_DECODER_ERRORS: tuple[Any, ...] = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile)
_DECODER_ERRORS += (zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)


def check_unchanged(file: CorpusFile, size: int | None = None) -> None:
    """Raise if the file's current `size` is not the listed one. A file that was since deleted passes."""
    with storage_errors(f"read {file.name}", Unreachable):
        size = file.stored.location.info().size if size is None else size
    if size is not None and size != file.stored.size and not (file.may_grow and size > file.stored.size):
        raise Unreachable(
            f"Cannot read {file.name}. It changed while it was being read. "
            "Give it a .tmp name until it is complete."
        )


class _StoredBytes(io.RawIOBase):
    """A file's bytes, up to the size that it had when it was listed.

    Storage errors are raised as Unreachable, so that they cannot be mistaken for a decoder's OSError.
    """

    def __init__(self, file: CorpusFile) -> None:
        self._file, self._position = file, 0
        with storage_errors(f"read {file.name}", Unreachable):
            self.stream = file.stored.location.open()
            check_unchanged(file, self.stream.size())

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._file.stored.size)[whence])
        return self._position

    def _read_with(self, read: Callable[[int], Any], limit: int) -> Any:
        """Call `read`, which returns either bytes or their count, for at most `limit` bytes."""
        remaining = max(0, self._file.stored.size - self._position)
        count = remaining if limit < 0 else min(limit, remaining)
        with storage_errors(f"read {self._file.name}", Unreachable):
            self.stream.seek(min(self._position, self._file.stored.size))
            result = read(count) if count else b""
        self._position += count
        if (result if isinstance(result, int) else len(result)) < count:
            check_unchanged(self._file, 0)  # a short read means that the file has shrunk, so this raises
        return result

    def read(self, size: int = -1) -> bytes:
        return self._read_with(self.stream.read, size)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        return self._read_with(lambda count: self.stream.readinto(view[:count]), len(view)) or 0


@contextmanager
def open_stored(file: CorpusFile) -> Iterator[io.RawIOBase]:
    """Open the raw, seekable bytes. A decoder's error inside the block is raised as a BadFile."""
    stored = _StoredBytes(file)
    try:
        yield stored
    except UnicodeError as error:
        raise BadFile(f"Its bytes are not valid text ({error}). {ENCODING_ADVICE}") from error
    except MemoryError:
        raise
    except _DECODER_ERRORS as error:
        detail = str(error).strip().rstrip(".")[:300]
        raise BadFile(f"It is cut off, damaged or not what its name says: {detail}.") from error
    finally:
        stored.stream.close()


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def can_seek(file: CorpusFile, options: ReadOptions) -> bool:
    """Whether the stored bytes are already the UTF-8 text, so that reading can start in the middle."""
    return not (file.codec or options.conversion) and _is_utf8(options.encoding)


def _open_zip(stored: Any) -> Any:
    """Open the only file in a zip archive."""
    try:
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not (name.endswith("/") or is_temporary(name))]
        if len(names) != 1:
            raise BadFile(f"It is a zip archive of {len(names):,} files, not of one. Unpack it.")
        return archive.open(names[0])
    except RuntimeError as error:  # it is encrypted, or uses a compression that zipfile lacks
        raise BadFile(f"Its zip archive cannot be opened: {error}. Unpack it.") from error


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": igzip.open,
    "bz2": lambda stored: pa.CompressedInputStream(pa.PythonFile(stored, mode="r"), "bz2"),
    "zstd": lambda stored: zstd.open(stored, options={zstd.DecompressionParameter.window_log_max: 31}),
    "xz": lzma.open,
    "zip": _open_zip,
}


@contextmanager
def open_content(file: CorpusFile) -> Iterator[Any]:
    """Open the file's bytes, decompressed if its name ends in a compression's suffix."""
    with open_stored(file) as stored:
        yield _DECOMPRESSORS[file.codec](io.BufferedReader(stored, 1 << 18)) if file.codec else stored


@contextmanager
def open_text(file: CorpusFile, options: ReadOptions, start: int = 0) -> Iterator[Any]:
    """Open the file as UTF-8, at byte `start`. Invalid bytes stay invalid, so only their own row is bad."""
    with open_content(file) as stream:
        if options.conversion == "xlsx":
            stream = io.BytesIO(sheet_as_csv(stream, options.rows_at))
        elif not _is_utf8(options.encoding):
            decode = codecs.getincrementaldecoder(options.encoding)("surrogateescape").decode
            stream = pa.TransformInputStream(
                pa.PythonFile(stream, mode="r"),
                lambda block: decode(block.to_pybytes(), not len(block)).encode(errors="surrogatepass"),
            )
        if options.conversion == "json":
            stream = io.BytesIO(json_as_lines(stream, options.rows_at))
        if can_seek(file, options):
            stream.seek(start)
        else:
            stream.read(start)
        yield stream


def read_head(file: CorpusFile, options: ReadOptions) -> tuple[bytes, int]:
    """The first bytes of the text without a byte-order mark, and the offset at which they start."""
    with open_text(file, options) as stream:
        first_bytes = stream.read(HEAD_BYTES)
    head = first_bytes.removeprefix(codecs.BOM_UTF8)
    return head, len(first_bytes) - len(head)

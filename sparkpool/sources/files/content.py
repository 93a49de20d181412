"""A file's bytes: as stored, or as UTF-8 text whatever its compression and encoding."""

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

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 120_000
_DAMAGE: tuple[Any, ...] = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile)
_DAMAGE += (zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)


@contextmanager
def _reaching(file: CorpusFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreachable(
            f"Cannot read {file.name}. The storage says: {error}. Check it, and run the command again."
        ) from error


def check_unchanged(file: CorpusFile, size: int | None = None) -> None:
    """`size` is what it has now. One that is gone by now was read as it had been."""
    with _reaching(file):
        size = file.stored.location.info().size if size is None else size
    if size is not None and size != file.stored.size and not (file.may_grow and size > file.stored.size):
        raise Unreachable(
            f"Cannot read {file.name}. It changed while it was being read. "
            "Give it a .tmp name until it is whole."
        )


class _StoredBytes(io.RawIOBase):
    """Ends where the file did when it was listed, and tells the storage's failures from a decoder's."""

    def __init__(self, file: CorpusFile) -> None:
        self._file, self._at = file, 0
        with _reaching(file):
            self.stream = file.stored.location.open()
            check_unchanged(file, self.stream.size())

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._file.stored.size)[whence])
        return self._at

    def _reading(self, most: int, read: Callable[[int], Any]) -> Any:
        left = max(0, self._file.stored.size - self._at)
        count = left if most < 0 else min(most, left)
        with _reaching(self._file):
            self.stream.seek(min(self._at, self._file.stored.size))
            found = read(count) if count else b""
        self._at += count
        if (found if isinstance(found, int) else len(found)) < count:
            check_unchanged(self._file, 0)
        return found

    def read(self, size: int = -1) -> bytes:
        return self._reading(size, self.stream.read)

    def readinto(self, buffer: Any) -> int:
        return self._reading(len(buffer), lambda count: self.stream.readinto(memoryview(buffer)[:count])) or 0


@contextmanager
def open_stored(file: CorpusFile) -> Iterator[io.RawIOBase]:
    """Seekable raw bytes. Whatever goes wrong in decoding them leaves the block as a BadFile."""
    stored = _StoredBytes(file)
    try:
        yield stored
    except UnicodeError as error:
        raise BadFile(f"Its bytes are not valid text ({error}). {ENCODING_ADVICE}") from error
    except MemoryError:
        raise
    except _DAMAGE as error:
        detail = str(error).strip().rstrip(".")[:300]
        raise BadFile(f"It is cut off, damaged or not what its name says: {detail}.") from error
    finally:
        stored.stream.close()


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def can_seek(file: CorpusFile, options: ReadOptions) -> bool:
    """Whether offsets in the text are offsets in the file."""
    return not (file.codec or options.conversion) and _is_utf8(options.encoding)


def _only_member(stored: Any) -> Any:
    try:
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not (name.endswith("/") or is_temporary(name))]
        if len(names) != 1:
            raise BadFile(f"It is a zip archive of {len(names):,} files, not of one. Unpack it.")
        return archive.open(names[0])
    except RuntimeError as error:  # encrypted, or packed by a rare method
        raise BadFile(f"Its zip archive cannot be opened: {error}. Unpack it.") from error


_DECOMPRESSORS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda stored: stored,
    "gzip": igzip.open,
    "bz2": lambda stored: pa.CompressedInputStream(pa.PythonFile(stored, mode="r"), "bz2"),
    "zstd": lambda stored: zstd.open(stored, options={zstd.DecompressionParameter.window_log_max: 31}),
    "xz": lzma.open,
    "zip": _only_member,
}


@contextmanager
def open_content(file: CorpusFile) -> Iterator[Any]:
    """Its bytes, decompressed."""
    with open_stored(file) as stored:
        yield _DECOMPRESSORS[file.codec](io.BufferedReader(stored, 1 << 18) if file.codec else stored)


@contextmanager
def open_text(file: CorpusFile, options: ReadOptions, start: int = 0) -> Iterator[Any]:
    """UTF-8 from byte `start` on. Invalid bytes stay invalid, so that they spoil only their own row."""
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
        (stream.seek if can_seek(file, options) else stream.read)(start)
        yield stream


def read_head(file: CorpusFile, options: ReadOptions) -> tuple[bytes, int]:
    """The first bytes of the text, and the offset at which they start: after a byte-order mark."""
    with open_text(file, options) as stream:
        marked = stream.read(HEAD_BYTES)
    return (head := marked.removeprefix(codecs.BOM_UTF8)), len(marked) - len(head)

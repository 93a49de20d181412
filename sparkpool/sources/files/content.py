"""Opens a file as raw bytes, as decompressed bytes, or as UTF-8 text."""

import codecs
import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from sparkpool.sources.compression import DECODER_ERRORS, DECOMPRESSORS
from sparkpool.sources.files.formats.conversions import json_as_lines, read_whole
from sparkpool.sources.files.listing import CorpusFile, is_temporary
from sparkpool.sources.read_options import ENCODING_ADVICE, BadFile, ReadOptions, Unreachable
from sparkpool.store.location import storage_errors

HEAD_BYTES = 120_000  # how much of a file is read to detect its layout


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
def decoding() -> Iterator[None]:
    """Raise a decoder's error as a BadFile. Keep other work out of the block, or a sound file is blamed."""
    try:
        yield
    except UnicodeError as error:
        raise BadFile(f"Its bytes are not valid text ({error}). {ENCODING_ADVICE}") from error
    except DECODER_ERRORS as error:
        # Only the operating system's errors have a number. They say nothing about the file's content.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        detail = str(error).strip().rstrip(".")[:300]
        raise BadFile(f"It is cut off, damaged or not what its name says: {detail}.") from error


@contextmanager
def open_stored(file: CorpusFile) -> Iterator[io.RawIOBase]:
    """Open the raw, seekable bytes, for a block that decodes them."""
    with closing((stored := _StoredBytes(file)).stream), decoding():
        yield stored


def names_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def can_seek(file: CorpusFile, options: ReadOptions) -> bool:
    """Whether the stored bytes are already the UTF-8 text, so that reading can start in the middle."""
    return not (file.codec or options.conversion) and names_utf8(options.encoding)


def _open_zip(stored: Any) -> Any:
    """Open the only file in a zip archive."""
    try:
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not (name.endswith("/") or is_temporary(name))]
        if len(names) != 1:
            raise BadFile(f"It is a zip archive of {len(names):,} files, not of one. Unpack it.")
        if min(member.header_offset for member in archive.infolist()):  # zipfile sees only the last archive
            raise BadFile("It has more before its zip archive, as when several are joined. Unpack each.")
        return archive.open(names[0])
    except RuntimeError as error:  # it is encrypted, or uses a compression that zipfile lacks
        raise BadFile(f"Its zip archive cannot be opened: {error}. Unpack it.") from error


def _decompressed(file: CorpusFile, stored: Any) -> Any:
    if not file.codec:
        return stored
    decompress = _open_zip if file.codec == "zip" else DECOMPRESSORS[file.codec]
    return decompress(io.BufferedReader(stored, 1 << 18))


@contextmanager
def open_content(file: CorpusFile) -> Iterator[Any]:
    """Open the file's bytes, decompressed if its name ends in a compression's suffix."""
    with open_stored(file) as stored:
        yield _decompressed(file, stored)


@contextmanager
def open_text(file: CorpusFile, options: ReadOptions, start: int = 0) -> Iterator[Any]:
    """Open the file as UTF-8, at byte `start`. Invalid bytes stay invalid, so only their own row is bad.

    The caller parses between reads, so it puts `decoding` round each read itself.
    """
    with closing((stored := _StoredBytes(file)).stream):
        with decoding():
            stream = _as_utf8(_decompressed(file, stored), options)
            if can_seek(file, options):
                stream.seek(start)
            else:
                stream.read(start)
        yield stream


def _as_utf8(stream: Any, options: ReadOptions) -> Any:
    if options.conversion == "xlsx":
        from sparkpool.sources.files.formats.workbooks import sheet_as_csv  # openpyxl is slow to import

        return io.BytesIO(sheet_as_csv(read_whole(stream), options))
    if not names_utf8(options.encoding):
        decode = codecs.getincrementaldecoder(options.encoding)("surrogateescape").decode
        stream = pa.TransformInputStream(
            pa.PythonFile(stream, mode="r"),
            lambda block: decode(block.to_pybytes(), not len(block)).encode(errors="surrogatepass"),
        )
    return io.BytesIO(json_as_lines(read_whole(stream), options.rows_at)) if options.conversion else stream


def read_head(file: CorpusFile, options: ReadOptions) -> tuple[bytes, int]:
    """The first bytes of the text without a byte-order mark, and the offset at which they start."""
    with open_text(file, options) as stream, decoding():
        first_bytes = stream.read(HEAD_BYTES)
    head = first_bytes.removeprefix(codecs.BOM_UTF8)
    return head, len(first_bytes) - len(head)

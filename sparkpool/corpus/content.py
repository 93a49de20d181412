"""A file's bytes: as stored, or as UTF-8 text whatever its compression and encoding."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.read_options import ENCODING_ADVICE, BadFile, Unreachable

HEAD_BYTES = 120_000  # below the csv module's limit on a field

_NOT_TEXT = {
    b"\x1f\x8b\x08": "It is compressed with gzip. Make its name end in .gz.",
    b"\x28\xb5\x2f\xfd": "It is compressed with Zstandard. Make its name end in .zst.",
    **{
        b"BZh%d1AY" % level: "It is compressed with bzip2. Make its name end in .bz2."
        for level in range(1, 10)
    },
    b"\xfd7zXZ": "It is compressed with xz. Decompress it first.",
    b"PK\x03\x04": "It is a zip archive or a spreadsheet. Unpack it, or save it as CSV.",
    b"PAR1\x15": "It is Parquet. Give --format parquet.",
}
_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (
        codecs.BOM_UTF32_LE,
        codecs.BOM_UTF32_BE,
    ),  # before UTF-16, whose mark is the start of this one
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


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
    except (OSError, pa.ArrowException) as error:
        detail = str(error).strip().rstrip(".")[:300]
        raise BadFile(f"It is cut off, damaged or not what its name says: {detail}.") from error
    finally:
        stored.stream.close()


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _transcoder(encoding: str) -> Callable[[pa.Buffer], bytes]:
    """To UTF-8. Invalid bytes stay invalid, so that they spoil their own row and not the rest of the file."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    return lambda block: decoder.decode(block.to_pybytes(), not len(block)).encode(errors="surrogatepass")


def can_seek(file: CorpusFile, encoding: str) -> bool:
    """Whether offsets in the text are offsets in the file."""
    return file.codec is None and _is_utf8(encoding)


@contextmanager
def open_content(file: CorpusFile) -> Iterator[pa.NativeFile]:
    """Its bytes, decompressed."""
    with open_stored(file) as stored:
        stream = pa.PythonFile(stored, mode="r")
        yield (
            pa.CompressedInputStream(pa.BufferedInputStream(stream, 1 << 18), file.codec)
            if file.codec
            else stream
        )


@contextmanager
def open_text(file: CorpusFile, encoding: str, start: int = 0) -> Iterator[pa.NativeFile]:
    """The text from byte `start` on. It is yet to be checked, row by row."""
    if can_seek(file, encoding):
        with open_stored(file) as stored:
            stored.seek(start)
            yield stored
        return
    with open_content(file) as stream:
        if not _is_utf8(encoding):
            stream = pa.TransformInputStream(stream, _transcoder(encoding))
        stream.read(start)
        yield stream


def _check_mark(file: CorpusFile, encoding: str) -> None:
    """Any bytes pass for cp1252 and its like, so only the mark can tell that they are something else."""
    with open_text(file, "utf-8") as stream:
        start = stream.read(4)
    for name, marks in _MARKS.items():
        if start.startswith(marks):
            if not codecs.lookup(encoding).name.startswith(name):
                raise BadFile(
                    f"Its byte-order mark says {name}, but --encoding says {encoding}. "
                    f"Give --encoding {name}, or save all files in one encoding."
                )
            return


def read_head(file: CorpusFile, encoding: str) -> tuple[bytes, int]:
    """The first bytes of the text, and the offset at which they start: after a byte-order mark."""
    if not _is_utf8(encoding):
        _check_mark(file, encoding)
    with open_text(file, encoding) as stream:
        marked = stream.read(HEAD_BYTES)
    head = marked.removeprefix(codecs.BOM_UTF8)
    for start, reason in _NOT_TEXT.items():
        if head.startswith(start):
            raise BadFile(reason)
    # ASCII saved as UTF-16 is valid UTF-8, so no later check would stop it.
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head.count(0) > max(1, len(head) // 10):
        raise BadFile(f"It is not {encoding} text. {ENCODING_ADVICE}")
    return head, len(marked) - len(head)

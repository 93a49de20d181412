"""File objects for reading from and writing to a server, which retry after transient errors."""

import errno
from collections.abc import Callable
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pyarrow as pa


class Download:
    """A readable file that resumes where a read failed, and raises if the file is replaced meanwhile.

    It tracks the position itself and seeks only before a read, since GCS refuses to seek to the end.
    """

    def __init__(self, open: Callable[[], pa.NativeFile], with_retries: Callable[..., Any]) -> None:
        self._open, self._with_retries = open, with_retries
        self._file: pa.NativeFile | None = None
        self._version: tuple[int, bytes | None] | None = None
        self._position = 0  # where the caller will read next
        self._remote_position = 0  # where the open connection stands
        self.closed = False
        self._size: int = with_retries(lambda: self._reopen().size())

    def _reopen(self) -> pa.NativeFile:
        self._disconnect()
        file = self._open()
        version = file.size(), file.metadata().get("ETag")
        if version != (self._version or version):
            file.close()
            raise OSError(errno.EBUSY, "The file was replaced while it was being read")
        self._file, self._version, self._remote_position = file, version, 0
        return file

    def _disconnect(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            file and file.close()

    def _fetch(self, count: int) -> pa.Buffer:
        try:
            file = self._file or self._reopen()
            if self._remote_position != self._position:
                file.seek(self._position)
            if len(block := file.read_buffer(count)) < count:
                raise OSError("The server sent less than the file holds")
            self._remote_position = self._position + count
            if self._remote_position == self._size and self._version and self._version[1]:
                # S3 answers each request from the newest version, so check that it is still the same one.
                self._reopen()
            return block
        except OSError:
            self._disconnect()
            raise

    def read_buffer(self, count: int = -1) -> pa.Buffer:
        left = max(0, self._size - self._position)
        count = left if count < 0 else min(count, left)
        block = self._with_retries(self._fetch, count) if count else pa.py_buffer(b"")
        self._position += count
        return block

    def read(self, count: int = -1) -> bytes:
        return self.read_buffer(count).to_pybytes()

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self.closed = True
        self._disconnect()


class Upload:
    """A writable file that is buffered in TMPDIR and sent when closed, so that sending can be retried."""

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        self._send, self._spool = send, SpooledTemporaryFile(1 << 18)  # noqa: SIM115
        self.write, self.tell, self.flush = self._spool.write, self._spool.tell, self._spool.flush

    @property
    def closed(self) -> bool:
        return self._spool.closed

    def close(self) -> None:
        if not self.closed:
            with self._spool:
                self._send(self._spool)

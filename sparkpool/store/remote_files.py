"""Open files on a server, which outlast its passing faults."""

import errno
from collections.abc import Callable
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pyarrow as pa


class Download:
    """Goes on where a read failed, and never joins the bytes of two versions of a file.

    It keeps the position itself, since GCS refuses to seek to the end.
    """

    def __init__(self, open: Callable[[], pa.NativeFile], with_retries: Callable[..., Any]) -> None:
        self._open, self._with_retries = open, with_retries
        self._file: pa.NativeFile | None = None
        self._version: tuple[int, bytes | None] | None = None
        self._position, self._reached, self.closed = 0, 0, False  # the caller's place, and the server's
        self._size: int = with_retries(lambda: self._reopen().size())

    def _reopen(self) -> pa.NativeFile:
        self._drop()
        file = self._open()
        version = file.size(), file.metadata().get("ETag")
        if version != (self._version or version):
            file.close()
            raise OSError(errno.EBUSY, "The file was replaced while it was being read")
        self._file, self._version, self._reached = file, version, 0
        return file

    def _drop(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):
            file and file.close()

    def _fetch(self, count: int) -> pa.Buffer:
        try:
            file = self._file or self._reopen()
            if self._reached != self._position:
                file.seek(self._position)
            if len(block := file.read_buffer(count)) < count:
                raise OSError("The server sent less than the file holds")
            self._reached = self._position + count
            if self._reached == self._size and self._version and self._version[1]:
                self._reopen()  # S3 answers each request from whichever version is the newest
            return block
        except OSError:
            self._drop()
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
        self._drop()


class Upload:
    """Waits in TMPDIR until it is closed, so that it can be sent again."""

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

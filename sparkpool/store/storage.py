"""What every kind of storage offers, and two kinds: disks and Hadoop's file systems.

Other code checks a storage's capabilities, such as `renames`, and never its class.
"""

import ctypes
import errno
import os
import re
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar, Protocol, TypeVar

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.hdfs import HdfsAccess, direct_filesystem
from sparkpool.store.redaction import scrubbed
from sparkpool.store.remote_files import Download

RETRY_SECONDS: tuple[float, ...] = (1, 4, 16)  # the pauses between attempts, besides the client's retries
_TRANSIENT_ERRNOS = {
    errno.EIO,
    errno.EAGAIN,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.ECONNRESET,
    errno.EHOSTUNREACH,
}
# A server's errors have no error number, only a text. Retrying does not help with these.
_PERMANENT_ERROR = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_|SIGNATURE_|NO_SUCH_|NOT_FOUND|Not a regular"
    r"|HTTP status 40[0-5]|AccessControl|Permission denied|Unsupported|ClassNotFound|UnknownHost|Quota"
)
_BLOCK_BYTES = 1 << 24
T = TypeVar("T")


class Storage(ABC):
    """One file system or bucket. Methods take absolute paths, and do not retry unless they say so."""

    renames: ClassVar[bool] = True  # it can rename a file or a folder atomically
    links: ClassVar[bool] = False  # it has hard links
    lists_folders: ClassVar[bool] = True  # it can list a folder without listing everything below it
    needs_jvm: ClassVar[bool] = False  # the driver reaches it only through Spark's JVM
    read_by_spark: ClassVar[bool] = True  # Spark reads it without an extra connector
    task_access: HdfsAccess | None = None  # what tasks need to reach it, besides its URI
    prefix = ""  # what `filesystem` wants in front of a path

    def __init__(self, root: str, query: str) -> None:
        self.root, self.query = root, query
        self._is_down = False

    @property
    @abstractmethod
    def filesystem(self) -> arrow_fs.FileSystem: ...

    @property
    def reached_by_tasks(self) -> bool:
        """Whether Python tasks can open its files themselves."""
        return True

    def with_retries(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call `action`, and retry it after transient errors. A failure is an OSError with no credentials."""
        # Once the retries have run out, the clean-up that follows should not wait through them again.
        pauses = iter(() if self._is_down else RETRY_SECONDS)
        while True:
            try:
                result, self._is_down = action(*arguments), False
                return result
            except (OSError, pa.ArrowInvalid, pa.ArrowKeyError) as error:
                if not self._is_transient(error):
                    raise self._without_secrets(error) from None
                if (pause := next(pauses, None)) is None:
                    self._is_down = True
                    raise self._without_secrets(error) from None
            time.sleep(pause)

    def _is_transient(self, error: Exception) -> bool:
        if number := getattr(error, "errno", None):
            return number in _TRANSIENT_ERRNOS
        return bool(self.root) and type(error) is OSError and not _PERMANENT_ERROR.search(str(error))

    def _without_secrets(self, error: Exception) -> OSError:
        message = scrubbed(str(error))
        if isinstance(error, OSError):
            return error if message == str(error) else type(error)(message)
        return OSError(message)

    def _full_path(self, path: str) -> str:
        return (self.prefix + path).rstrip("/") or "/"

    def spark_uri(self, path: str) -> str:
        return self.root + path

    def on_disk(self, path: str) -> Path | None:
        """The path in the operating system's file tree, or None if this storage is not mounted."""
        return None

    def real_path(self, path: str) -> str:
        return path

    def info(self, path: str) -> arrow_fs.FileInfo:
        return self.filesystem.get_file_info(self._full_path(path))

    def listing(self, path: str, recursive: bool) -> list[arrow_fs.FileInfo]:
        selector = arrow_fs.FileSelector(self._full_path(path), recursive=recursive, allow_not_found=True)
        return self.filesystem.get_file_info(selector)

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self._full_path(path))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read(file.size())

    def reader(self, path: str) -> pa.NativeFile:
        """Like `open`, with retries for the opening and for each read."""
        return pa.PythonFile(Download(partial(self.open, path), self.with_retries), mode="r")

    def create(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_output_stream(self._full_path(path), compression=None)

    def write(self, path: str, source: IO[bytes]) -> None:
        source.seek(0)
        with self.create(path) as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)

    def writer(self, path: str) -> pa.NativeFile:
        """Like `create`, with retries."""
        return self.with_retries(self.create, path)

    def make_folder(self, path: str) -> None:
        self.filesystem.create_dir(path)

    def flush(self, path: str) -> None:  # noqa: B027
        """Make a file, or all files below a folder, survive a power cut. Servers do that by themselves."""

    def move(self, path: str, target: str) -> None:
        """Rename, with retries."""
        self.with_retries(self.filesystem.move, self._full_path(path), self._full_path(target))

    def renames_folders(self, spare_path: str) -> bool:
        """Whether it can rename a whole folder atomically. It may try that at the unused `spare_path`."""
        return self.renames

    def swap(self, path: str, other: str) -> bool:
        """Exchange two folders atomically. Returns False, and changes nothing, where that is impossible."""
        return False

    def delete(self, path: str) -> None:
        if (info := self.info(path)).is_file:
            self.filesystem.delete_file(self._full_path(path))
        elif info.type == arrow_fs.FileType.Directory:
            self.filesystem.delete_dir(self._full_path(path))


class Disk(Storage):
    """A local disk, or storage that is mounted like one."""

    links = True
    filesystem = arrow_fs.LocalFileSystem()

    def spark_uri(self, path: str) -> str:
        return f"file:{path}"

    def on_disk(self, path: str) -> Path:
        return Path(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def reader(self, path: str) -> pa.NativeFile:
        return self.with_retries(self.open, path)  # the driver of a mount retries reads by itself

    def create(self, path: str) -> pa.NativeFile:
        return pa.OSFile(path, "wb")  # Unlike the file system's stream, this tells its descriptor.

    def flush(self, path: str) -> None:
        for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())

    def renames_folders(self, spare_path: str) -> bool:
        """A mounted bucket has no hard links, and refuses to rename a folder or copies it file by file."""
        trial = Path(spare_path, "trial")
        try:
            trial.mkdir(parents=True)
            (trial / "file").touch()
            with suppress(OSError):
                os.link(trial / "file", trial / "link")
                self.move(str(trial), f"{trial}-renamed")
                return self.renames
            return False
        finally:
            shutil.rmtree(spare_path, ignore_errors=True)

    def swap(self, path: str, other: str) -> bool:
        system, first, second = ctypes.CDLL(None), os.fsencode(path), os.fsencode(other)
        at_fdcwd, exchange = -100, 2  # the flag is RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS
        with suppress(AttributeError):  # a C library without the call
            if sys.platform == "darwin":
                return system.renamex_np(first, second, exchange) == 0
            return system.renameat2(at_fdcwd, first, at_fdcwd, second, exchange) == 0
        return False


class HadoopClient(Protocol):
    """The driver's connection to one of Hadoop's file systems."""

    @property
    def filesystem(self) -> arrow_fs.FileSystem: ...

    @property
    def task_access(self) -> HdfsAccess | None:
        """How tasks reach it, if they can. Finding that out runs a task."""


class Hadoop(Storage):
    """Any other scheme, such as hdfs:// or abfs://.

    The driver reaches it through the JVM of the active Spark session. Tasks have no JVM to call, so they
    reach only HDFS, and only with the `task_access` that each pickled Location brings along.
    """

    needs_jvm = True
    # Returns the client for a root. Importing `sparkpool.spark` sets it: only that package uses Spark.
    connect: ClassVar[Callable[[str], HadoopClient] | None] = None
    _is_on_driver = False

    @property
    def filesystem(self) -> arrow_fs.FileSystem:
        if self.task_access and not self._is_on_driver:
            return direct_filesystem(self.task_access)
        return self._client().filesystem

    @property
    def reached_by_tasks(self) -> bool:
        if self._is_on_driver or not self.task_access:
            self.task_access, self._is_on_driver = self._client().task_access, True
        return self.task_access is not None

    def _client(self) -> HadoopClient:
        if Hadoop.connect is None:
            raise SparkpoolError(
                f"Only Hadoop reaches {scrubbed(self.root)}. Import sparkpool.spark and start a SparkSession "
                "first, or use a local path, s3:// or gs://."
            )
        return Hadoop.connect(self.root)

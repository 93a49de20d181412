"""The kinds of storage. Other code asks one what it can do, and never which it is."""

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
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import IO, Any, ClassVar, TypeVar
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.redaction import scrubbed
from sparkpool.store.remote_files import Download, Upload

RETRY_SECONDS: tuple[float, ...] = (1, 4, 16)  # the pauses between tries, on top of a client's own
_PASSING = {errno.EIO, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET, errno.EHOSTUNREACH}
# A server's errors come as text alone. These are the ones that waiting does not mend.
_LASTING = re.compile(
    r"ACCESS_DENIED|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_|SIGNATURE_|NO_SUCH_|NOT_FOUND|Not a regular"
    r"|HTTP status 40[0-5]|AccessControl|Permission denied|Unsupported|ClassNotFound|UnknownHost|Quota"
)
_BLOCK_BYTES = 1 << 24
T = TypeVar("T")


class Storage(ABC):
    """Its methods take absolute paths, and try once unless they say that they are patient."""

    renames: ClassVar[bool] = True  # a file or a folder, in one step
    links: ClassVar[bool] = False  # a file can stand in a second folder at no cost
    lists_folders: ClassVar[bool] = True  # without listing all that is below them
    reached_by_tasks: ClassVar[bool] = True  # else only by the driver, through its JVM
    read_by_spark: ClassVar[bool] = True  # with no connector
    prefix = ""  # what `filesystem` wants in front of a path

    def __init__(self, root: str, query: str) -> None:
        self.root, self.query = root, query
        self._is_down = False

    @property
    @abstractmethod
    def filesystem(self) -> arrow_fs.FileSystem: ...

    def with_retries(self, action: Callable[..., T], *arguments: Any) -> T:
        """Try again while a fault may pass. What then comes out is an OSError that holds no secret."""
        pauses = iter(() if self._is_down else RETRY_SECONDS)  # tidying up does not wait all over again
        while True:
            try:
                result, self._is_down = action(*arguments), False
                return result
            except (OSError, pa.ArrowInvalid, pa.ArrowKeyError) as error:
                if not self._may_pass(error):
                    raise self._as_shown(error) from None
                if (pause := next(pauses, None)) is None:
                    self._is_down = True
                    raise self._as_shown(error) from None
            time.sleep(pause)

    def _may_pass(self, error: Exception) -> bool:
        if number := getattr(error, "errno", None):
            return number in _PASSING
        return bool(self.root) and type(error) is OSError and not _LASTING.search(str(error))

    def _as_shown(self, error: Exception) -> OSError:
        said = scrubbed(str(error))
        if isinstance(error, OSError):
            return error if said == str(error) else type(error)(said)
        return OSError(said)

    def _own(self, path: str) -> str:
        return (self.prefix + path).rstrip("/") or "/"

    def spark_uri(self, path: str) -> str:
        return self.root + path

    def on_disk(self, path: str) -> Path | None:
        """The file as the operating system knows it, if it does."""
        return None

    def real_path(self, path: str) -> str:
        return path

    def info(self, path: str) -> arrow_fs.FileInfo:
        return self.filesystem.get_file_info(self._own(path))

    def listing(self, path: str, recursive: bool) -> list[arrow_fs.FileInfo]:
        selector = arrow_fs.FileSelector(self._own(path), recursive=recursive, allow_not_found=True)
        return self.filesystem.get_file_info(selector)

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self._own(path))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read(file.size())

    def reader(self, path: str) -> pa.NativeFile:
        """Unlike `open`, it is patient, and so is each read."""
        return pa.PythonFile(Download(partial(self.open, path), self.with_retries), mode="r")

    def create(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_output_stream(self._own(path), compression=None)

    def write(self, path: str, source: IO[bytes]) -> None:
        source.seek(0)
        with self.create(path) as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)

    def writer(self, path: str) -> pa.NativeFile:
        """Unlike `create`, it is patient."""
        return self.with_retries(self.create, path)

    def make_folder(self, path: str) -> None:
        self.filesystem.create_dir(path)

    def flush(self, path: str) -> None:  # noqa: B027
        """Make a file, or all below a folder, outlast a power cut. A server has seen to that."""

    def move(self, path: str, target: str) -> None:
        """It is patient."""
        self.with_retries(self.filesystem.move, self._own(path), self._own(target))

    def swap(self, path: str, other: str) -> bool:
        return False

    def delete(self, path: str) -> None:
        if (info := self.info(path)).is_file:
            self.filesystem.delete_file(self._own(path))
        elif info.type == arrow_fs.FileType.Directory:
            self.filesystem.delete_dir(self._own(path))


class Disk(Storage):
    """Local or mounted."""

    links = True
    filesystem = arrow_fs.LocalFileSystem()

    def spark_uri(self, path: str) -> str:
        return f"file:{path}"

    def on_disk(self, path: str) -> Path:
        return Path(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def reader(self, path: str) -> pa.NativeFile:
        return self.with_retries(self.open, path)  # a mount's driver repeats a read by itself

    def flush(self, path: str) -> None:
        for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())

    def swap(self, path: str, other: str) -> bool:
        system, first, second = ctypes.CDLL(None), os.fsencode(path), os.fsencode(other)
        here, exchange = -100, 2  # AT_FDCWD; RENAME_EXCHANGE and RENAME_SWAP
        with suppress(AttributeError):  # a C library without the call
            if sys.platform == "darwin":
                return system.renamex_np(first, second, exchange) == 0
            return system.renameat2(here, first, here, second, exchange) == 0
        return False


class ObjectStore(Storage):
    """Through pyarrow. A folder is only a prefix, and a file appears whole or not at all."""

    renames = read_by_spark = False
    scheme = "s3"

    def __init__(self, root: str, query: str) -> None:
        super().__init__(root, query)
        self._keys, _, self.prefix = root.partition("://")[2].rpartition("@")

    @cached_property
    def filesystem(self) -> arrow_fs.FileSystem:
        keys = ":".join(quote(unquote_to_bytes(part), safe="") for part in self._keys.split(":", 1))
        try:
            uri = f"{self.scheme}://{keys and keys + '@'}{quote(self.prefix)}{self.query}"
            return arrow_fs.FileSystem.from_uri(uri)[0]
        except pa.ArrowInvalid:  # its message quotes the URI
            names = ", ".join(re.findall(r"[?&]([\w.-]+)=", self.query)) or "none"
            raise SparkpoolError(
                f"pyarrow does not accept the keys or the options ({names}) in the URI of "
                f"{self.scheme}://{self.prefix}. Check their names, and percent-encode their values."
            ) from None

    def spark_uri(self, path: str) -> str:
        return self.root.replace("s3://", "s3a://", 1) + path

    def make_folder(self, path: str) -> None:
        pass

    def writer(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(Upload(partial(self.with_retries, self.write, path)), mode="w")

    def move(self, path: str, target: str) -> None:
        try:
            self.filesystem.copy_file(self._own(path), self._own(target))
        except OSError:  # S3 copies at most 5 GiB by itself, and servers word that in many ways
            with self.reader(path) as source:
                self.with_retries(self.write, target, source)
        self.with_retries(self.delete, path)


class GoogleStore(ObjectStore):
    """pyarrow knows a folder here only by a marker object, which most writers leave out."""

    lists_folders = False
    scheme = "gs"

    def __init__(self, root: str, query: str) -> None:
        if "retry_limit_seconds=" not in query:  # else each try takes 15 minutes
            query += f"{'&' if query else '?'}retry_limit_seconds=15"
        super().__init__(root, query)

    def listing(self, path: str, recursive: bool) -> list[arrow_fs.FileInfo]:
        found, inside = super().listing(path, recursive=True), {}
        for info in () if recursive else found:
            child = "/".join(info.path.split("/")[: self._own(path).count("/") + 2])
            inside[child] = (
                info if info.path == child else arrow_fs.FileInfo(child, arrow_fs.FileType.Directory)
            )
        return found if recursive else list(inside.values())

    def delete(self, path: str) -> None:
        try:
            super().delete(path)
        except OSError:  # as for the marker, after all files have gone
            if self.info(path).type != arrow_fs.FileType.NotFound:
                raise


class Hadoop(Storage):
    """Any other scheme, such as hdfs://, reached through the JVM of the active Spark session."""

    reached_by_tasks = False
    # Returns the file system of a root. Importing `sparkpool.spark` sets it: only that package uses Spark.
    connect: ClassVar[Callable[[str], arrow_fs.FileSystem] | None] = None

    @property
    def filesystem(self) -> arrow_fs.FileSystem:
        if Hadoop.connect is None:
            raise SparkpoolError(
                f"Only Hadoop reaches {scrubbed(self.root)}. Import sparkpool.spark and start a SparkSession "
                "first, or use a local path, s3:// or gs://."
            )
        return Hadoop.connect(self.root)


OBJECT_STORES: dict[str, type[Storage]] = {"s3": ObjectStore, "s3a": ObjectStore, "gs": GoogleStore}


@lru_cache
def storage_at(root: str, query: str) -> Storage:
    return (OBJECT_STORES.get(root.partition(":")[0], Hadoop) if root else Disk)(root, query)

"""HDFS for tasks, whose Python has no JVM to call. It goes through the optional package hdfs-native."""

import io
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow import fs as arrow_fs

_WRITE_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class HdfsAccess:
    """What the driver's Hadoop knows about one HDFS, so that a task reaches it in the same way."""

    url: str
    settings: tuple[tuple[str, str], ...]
    user: str
    umask: int
    replication: int
    block_size: int


@lru_cache
def direct_filesystem(access: HdfsAccess) -> arrow_fs.FileSystem:
    return arrow_fs.PyFileSystem(_NativeHandler(access))


def try_access(access: HdfsAccess) -> str:
    """A task: the reason why it cannot reach HDFS, or an empty string if it can."""
    try:
        direct_filesystem(access).get_file_info("/")
    except ImportError:
        return "The executors' Python lacks hdfs-native, which `pip install 'sparkpool[hdfs]'` adds."
    except OSError as error:
        return f"On an executor, hdfs-native says: {str(error).rstrip('.')}."
    return ""


class PartialHandler(arrow_fs.FileSystemHandler):
    """The base of a file system that implements only what `Storage` asks for."""

    def get_type_name(self) -> str:
        return "hadoop"

    def normalize_path(self, path: str) -> str:
        return path

    @abstractmethod
    def info(self, path: str) -> arrow_fs.FileInfo: ...

    def get_file_info(self, paths: list[str]) -> list[arrow_fs.FileInfo]:
        return [self.info(path) for path in paths]

    def open_input_stream(self, path: str) -> pa.NativeFile:
        return self.open_input_file(path)

    def delete_file(self, path: str) -> None:
        self.delete_dir(path)

    def _unused(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("Storage never asks for this.")

    copy_file = delete_dir_contents = delete_root_dir_contents = open_append_stream = _unused


def file_info(path: str, is_folder: bool, size: int, modified_ms: int) -> arrow_fs.FileInfo:
    if is_folder:
        return arrow_fs.FileInfo(path, arrow_fs.FileType.Directory)
    return arrow_fs.FileInfo(path, arrow_fs.FileType.File, size=size, mtime_ns=modified_ms * 10**6)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """hdfs-native raises most of a server's answers as RuntimeError, with the server's stack trace."""
    try:
        yield
    except RuntimeError as error:
        said = str(error).partition("\n")[0]
        raise (FileNotFoundError if "FileNotFoundException" in said else OSError)(said) from error


class _NativeHandler(PartialHandler):
    @_as_os_errors()
    def __init__(self, access: HdfsAccess) -> None:
        from hdfs_native import Client

        # YARN runs containers as a user of its own. Like Spark's executors, a task acts as the job's user.
        os.environ["HADOOP_USER_NAME"] = access.user
        self._access, self._client = access, Client(access.url, dict(access.settings))

    def info(self, path: str) -> arrow_fs.FileInfo:
        try:
            with _as_os_errors():
                return _file_info(self._client.get_file_info(path))
        except FileNotFoundError:
            return arrow_fs.FileInfo(path, arrow_fs.FileType.NotFound)

    def get_file_info_selector(self, selector: arrow_fs.FileSelector) -> list[arrow_fs.FileInfo]:
        if selector.allow_not_found and self.info(selector.base_dir).type == arrow_fs.FileType.NotFound:
            return []
        with _as_os_errors():
            return list(map(_file_info, self._client.list_status(selector.base_dir, selector.recursive)))

    @_as_os_errors()
    def create_dir(self, path: str, recursive: bool) -> None:
        self._client.mkdirs(path, 0o777 & ~self._access.umask, create_parent=recursive)

    @_as_os_errors()
    def delete_dir(self, path: str) -> None:
        self._client.delete(path, recursive=True)

    @_as_os_errors()
    def move(self, src: str, dest: str) -> None:
        self._client.rename(src, dest, overwrite=self.info(dest).is_file)

    @_as_os_errors()
    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(_NativeFile(self._client.read(path)), mode="r")

    @_as_os_errors()
    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        from hdfs_native import WriteOptions

        options = WriteOptions(
            block_size=self._access.block_size,
            replication=self._access.replication,
            permission=0o666 & ~self._access.umask,
            overwrite=True,
            create_parent=False,  # A task that outlives its job must not bring the staging folder back.
        )
        raw = _NativeFile(self._client.create(path, options))
        return pa.PythonFile(io.BufferedWriter(raw, _WRITE_BUFFER_BYTES), mode="w")


def _file_info(status: Any) -> arrow_fs.FileInfo:
    return file_info(status.path, status.isdir, status.length, status.modification_time)


class _NativeFile(io.RawIOBase):
    """A reader or writer of hdfs-native that raises OSError, and can be closed twice."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    @_as_os_errors()
    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    @_as_os_errors()
    def write(self, content: Any) -> int:
        return self._file.write(memoryview(content).cast("B"))

    @_as_os_errors()
    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.close()

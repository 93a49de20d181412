"""A pyarrow file system for Hadoop's schemes (hdfs://, abfs://, viewfs://...), through the driver's JVM."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyarrow import fs as arrow_fs
from pyspark import SparkContext
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import SparkSession

from sparkpool.errors import SparkpoolError
from sparkpool.spark.session import spark_context
from sparkpool.store.location import Location, PathLike

_CHUNK_BYTES = 1 << 22  # the most that one call to the JVM reads or writes


def active_filesystem(root: str) -> arrow_fs.FileSystem:
    return _filesystem(root, SparkContext._active_spark_context)


@lru_cache
def _filesystem(root: str, _context: SparkContext | None) -> arrow_fs.FileSystem:
    """Cached for each SparkContext, since making one takes dozens of calls to the JVM."""
    shown = Location("", root)
    try:
        spark = SparkSession.active()
    except RuntimeError:
        raise SparkpoolError(
            f"Only Hadoop reaches {shown}. Start a SparkSession first, or use a local path, s3:// or gs://."
        ) from None
    if spark_context(spark) is None:
        raise SparkpoolError(
            f"A Spark Connect client cannot reach {shown}, which only Hadoop knows. "
            "Use spark-submit, or storage that is mounted, s3:// or gs://."
        )
    return arrow_fs.PyFileSystem(_Handler(spark, root))


def as_spark_reads(spark: SparkSession, path: PathLike) -> Location:
    """Resolve `path` as Spark does: without a scheme, it is on Hadoop's default file system."""
    if spark_context(spark) is None:
        return Location.of(path)
    with _os_errors():
        given = _java(spark).org.apache.hadoop.fs.Path(str(path))
        qualified = given.getFileSystem(_configuration(spark)).makeQualified(given).toString()
    return Location.of(qualified.removeprefix("file:"))


def _java(spark: SparkSession) -> Any:
    return spark._jvm


def _configuration(spark: SparkSession) -> Any:
    """The Hadoop configuration that Spark's readers use, including what `spark.conf.set` added."""
    return spark._jsparkSession.sessionState().newHadoopConf()


@contextmanager
def _os_errors() -> Iterator[None]:
    """Turn Java's exceptions into the OSErrors that other file systems raise."""
    try:
        yield
    except Py4JJavaError as error:
        message = error.java_exception.toString().partition("\n")[0]
        raise (FileNotFoundError if "FileNotFoundException" in message else OSError)(message) from error
    except CapturedException as error:  # PySpark wraps some exceptions itself, such as an unknown host
        raise OSError(str(error).partition("\n")[0]) from error


class _Handler(arrow_fs.FileSystemHandler):
    def __init__(self, spark: SparkSession, root: str) -> None:
        self._root, self._apache = root, _java(spark).org.apache
        self._new_path = self._apache.hadoop.fs.Path
        self._read_exactly = self._apache.commons.io.IOUtils.toByteArray
        with _os_errors():
            self._fs = self._path("/").getFileSystem(_configuration(spark))

    def _path(self, path: str) -> Any:
        return self._new_path(self._root + path)

    def get_type_name(self) -> str:
        return "hadoop"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[arrow_fs.FileInfo]:
        return [self._info(path) for path in paths]

    def _info(self, path: str) -> arrow_fs.FileInfo:
        with suppress(FileNotFoundError), _os_errors():
            # Asking first is faster than catching, since a Java exception takes many calls to read.
            if self._fs.exists(hadoop_path := self._path(path)):
                return _file_info(path, self._fs.getFileStatus(hadoop_path))
        return arrow_fs.FileInfo(path, arrow_fs.FileType.NotFound)

    def get_file_info_selector(self, selector: arrow_fs.FileSelector) -> list[arrow_fs.FileInfo]:
        found, folders = [], [selector.base_dir]
        while folders:
            folder = folders.pop()
            try:
                with _os_errors():
                    statuses = list(self._fs.listStatus(self._path(folder)))
            except FileNotFoundError:
                if selector.allow_not_found:
                    continue
                raise
            inside = [_file_info(f"{folder.rstrip('/')}/{s.getPath().getName()}", s) for s in statuses]
            folders += [info.path for info in inside if selector.recursive and not info.is_file]
            found += inside
        return found

    @_os_errors()
    def create_dir(self, path: str, recursive: bool) -> None:
        if not (self._fs.isDirectory(self._path(path)) or self._fs.mkdirs(self._path(path))):
            raise OSError(f"Hadoop did not create {path}")

    @_os_errors()
    def delete_dir(self, path: str) -> None:
        if not self._fs.delete(self._path(path), True) and self._fs.exists(self._path(path)):
            raise OSError(f"Hadoop did not delete {path}")

    delete_file = delete_dir

    @_os_errors()
    def move(self, src: str, dest: str) -> None:
        """Hadoop refuses to rename onto a file, and would move a folder into one that exists."""
        target = self._info(dest)
        if target.type == arrow_fs.FileType.Directory:
            raise FileExistsError(f"{dest} exists")
        source, destination = self._path(src), self._path(dest)
        if target.is_file:
            self._replace(source, destination)
        elif not self._fs.rename(source, destination):
            raise OSError(f"Hadoop did not rename {src} to {dest}")

    def _replace(self, source: Any, destination: Any) -> None:
        """Rename onto an existing file. FileContext does so, atomically on HDFS, but some schemes lack it."""
        fs = self._apache.hadoop.fs
        rename = getattr(fs, "Options$Rename")
        options = SparkContext._gateway.new_array(rename, 1)  # type: ignore[union-attr]
        options[0] = rename.OVERWRITE
        try:
            context = fs.FileContext.getFileContext(source.toUri(), self._fs.getConf())
        except Py4JJavaError as error:
            if "UnsupportedFileSystemException" not in error.java_exception.toString():
                raise
            # Some such schemes allow a plain rename. On the others the old file must be deleted first.
            rename_file = partial(self._fs.rename, source, destination)
            with suppress(Py4JJavaError):
                if rename_file():
                    return
            if not (self._fs.exists(source) and self._fs.delete(destination, False) and rename_file()):
                raise OSError(f"Hadoop did not replace {destination.getName()}") from None
        else:
            context.rename(source, destination, options)

    @_os_errors()
    def open_input_file(self, path: str) -> pa.NativeFile:
        size = self._fs.getFileStatus(self._path(path)).getLen()
        return pa.PythonFile(_JvmFile(self._fs.open(self._path(path)), size, self._read_exactly), mode="r")

    open_input_stream = open_input_file

    @_os_errors()
    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        file = pa.PythonFile(_JvmFile(self._fs.create(self._path(path), True)), mode="w")
        return pa.BufferedOutputStream(file, 1 << 16)

    def _unused(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("Location never asks for this")

    copy_file = delete_dir_contents = delete_root_dir_contents = open_append_stream = _unused


def _file_info(path: str, status: Any) -> arrow_fs.FileInfo:
    if status.isDirectory():
        return arrow_fs.FileInfo(path, arrow_fs.FileType.Directory)
    modified = status.getModificationTime() * 10**6
    return arrow_fs.FileInfo(path, arrow_fs.FileType.File, size=status.getLen(), mtime_ns=modified)


@dataclass
class _JvmFile:
    """Hadoop's input or output stream, with the methods that `pyarrow.PythonFile` calls."""

    stream: Any
    size: int = 0
    read_exactly: Any = None
    position: int = 0
    closed: bool = False

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = 0) -> None:
        self.position = offset + (0, self.position, self.size)[whence]

    @_os_errors()
    def read(self, count: int) -> bytes:
        start, end = self.position, min(self.position + count, self.size)
        if start >= end:
            return b""
        self.stream.seek(start)
        self.position = end
        counts = (min(_CHUNK_BYTES, end - first) for first in range(start, end, _CHUNK_BYTES))
        return b"".join(self.read_exactly(self.stream, count) for count in counts)

    @_os_errors()
    def write(self, content: bytes) -> None:
        for first in range(0, len(content), _CHUNK_BYTES):
            self.stream.write(bytes(content[first : first + _CHUNK_BYTES]))
        self.position += len(content)

    @_os_errors()
    def close(self) -> None:
        self.closed = True
        self.stream.close()

"""Hadoop's file systems (hdfs://, abfs://, viewfs://...) as the driver reaches them, through its JVM."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyarrow import fs as arrow_fs
from pyspark import SparkContext
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import SparkSession

from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.spark.connectors import missing_connector
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.session import spark_context
from sparkpool.store.hdfs import HdfsAccess, PartialHandler, file_info, try_access
from sparkpool.store.location import Location, PathLike, storage_errors

_CHUNK_BYTES = 1 << 22  # the most that one call to the JVM reads or writes
# The settings that say where HDFS is and how to talk to it. None of them holds a secret.
_CLIENT_SETTINGS = (
    r"^dfs\.(nameservices|ha\.namenodes|namenode\.rpc-address|client\.|data\.transfer\.protection)"
    r"|^hadoop\.(security\.(authentication|key\.provider\.path)|rpc\.protection)$"
)


def active_client(root: str) -> "JvmClient":
    return _client(root, SparkContext._active_spark_context)


@lru_cache
def _client(root: str, _context: SparkContext | None) -> "JvmClient":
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
    return JvmClient(spark, root)


class JvmClient:
    def __init__(self, spark: SparkSession, root: str) -> None:
        self._spark, self._root, self._handler = spark, root, _Handler(spark, root)
        self.filesystem = arrow_fs.PyFileSystem(self._handler)

    @cached_property
    def task_access(self) -> HdfsAccess | None:
        if not self._root.startswith("hdfs:"):
            return None
        with storage_errors(f"reach {self._root}"):
            access = self._handler.hdfs_access()
        if not (problem := SparkEngine(self._spark).map([access], try_access)[0]):
            return access
        log.warning("%s So HDFS is reached through Spark, which is slower and has no quarantine.", problem)
        return None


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
        if advice := missing_connector(message):
            raise SparkpoolError(advice) from error
        if "cannot authenticate via" in message:
            raise SparkpoolError(
                "Hadoop demands Kerberos, and this job has no valid ticket. Run kinit first, or give "
                "spark-submit --principal and --keytab."
            ) from error
        raise (FileNotFoundError if "FileNotFoundException" in message else OSError)(message) from error
    except CapturedException as error:  # PySpark wraps some exceptions itself, such as an unknown host
        raise OSError(str(error).partition("\n")[0]) from error


class _Handler(PartialHandler):
    def __init__(self, spark: SparkSession, root: str) -> None:
        self._root, self._apache = root, _java(spark).org.apache
        self._new_path = self._apache.hadoop.fs.Path
        self._read_exactly = self._apache.commons.io.IOUtils.toByteArray
        with _os_errors():
            self._fs = self._path("/").getFileSystem(_configuration(spark))

    def _path(self, path: str) -> Any:
        return self._new_path(self._root + path)

    @_os_errors()
    def hdfs_access(self) -> HdfsAccess:
        hadoop, settings = self._apache.hadoop, self._fs.getConf()
        return HdfsAccess(
            url=self._fs.getUri().toString(),
            settings=tuple(sorted(settings.getValByRegex(_CLIENT_SETTINGS).items())),
            user=hadoop.security.UserGroupInformation.getCurrentUser().getUserName(),
            umask=hadoop.fs.permission.FsPermission.getUMask(settings).toShort(),
            replication=self._fs.getDefaultReplication(),
            block_size=self._fs.getDefaultBlockSize(),
        )

    def info(self, path: str) -> arrow_fs.FileInfo:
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

    @_os_errors()
    def move(self, src: str, dest: str) -> None:
        """Hadoop refuses to rename onto a file, and would move a folder into one that exists."""
        target = self.info(dest)
        if target.type == arrow_fs.FileType.Directory:
            raise FileExistsError(f"{dest} exists")
        source, destination = self._path(src), self._path(dest)
        if target.is_file:
            self._replace(source, destination)
        elif not self._fs.rename(source, destination):
            raise OSError(f"Hadoop did not rename {src} to {dest}")

    def _replace(self, source: Any, destination: Any) -> None:
        """Rename onto an existing file. FileContext does so, atomically on HDFS, but some schemes lack it."""
        fs = self._apache.hadoop.fs  # FileContext needs the server's name, which hdfs:///path leaves out.
        rename = getattr(fs, "Options$Rename")
        options = SparkContext._gateway.new_array(rename, 1)  # type: ignore[union-attr]
        options[0] = rename.OVERWRITE
        try:
            context = fs.FileContext.getFileContext(self._fs.getUri(), self._fs.getConf())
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
            context.rename(self._fs.makeQualified(source), self._fs.makeQualified(destination), options)

    @_os_errors()
    def open_input_file(self, path: str) -> pa.NativeFile:
        size = self._fs.getFileStatus(self._path(path)).getLen()
        return pa.PythonFile(_JvmFile(self._fs.open(self._path(path)), size, self._read_exactly), mode="r")

    @_os_errors()
    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        file = pa.PythonFile(_JvmFile(self._fs.create(self._path(path), True)), mode="w")
        return pa.BufferedOutputStream(file, 1 << 16)


def _file_info(path: str, status: Any) -> arrow_fs.FileInfo:
    return file_info(path, status.isDirectory(), status.getLen(), status.getModificationTime())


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

"""The kinds of storage. Other code asks one what it can do, and never which it is."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from pyarrow import fs as arrow_fs

_OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs"}


@dataclass(frozen=True)
class Storage(ABC):
    """Its methods take absolute paths."""

    root: str
    query: str

    renames: ClassVar[bool] = True  # a file or a folder, in one step
    links: ClassVar[bool] = False  # a file can stand in a second folder at no cost
    reached_by_tasks: ClassVar[bool] = True  # else only by the driver, through its JVM
    read_by_spark: ClassVar[bool] = True  # with no connector

    @property
    @abstractmethod
    def filesystem(self) -> arrow_fs.FileSystem: ...

    @property
    def prefix(self) -> str:
        """What `filesystem` wants in front of a path."""
        return ""

    def spark_uri(self, path: str) -> str:
        return self.root + path

    def on_disk(self, path: str) -> Path | None:
        """The file as the operating system knows it, if it does."""
        return None

    def real_path(self, path: str) -> str:
        return path

    def make_folder(self, path: str) -> None:
        self.filesystem.create_dir(path)

    def flush(self, path: str) -> None:  # noqa: B027
        """Make a file, or all below a folder, outlast a power cut. A server has seen to that."""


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

    def flush(self, path: str) -> None:
        for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())


class ObjectStore(Storage):
    """S3 and GCS, through pyarrow. A folder is only a prefix, and a file appears whole or not at all."""

    renames = read_by_spark = False

    @cached_property
    def filesystem(self) -> arrow_fs.FileSystem:
        scheme, _, authority = self.root.partition("://")
        uri = f"{_OBJECT_STORES[scheme]}://{quote(authority, safe=':@%')}{self.query}"
        return arrow_fs.FileSystem.from_uri(uri)[0]

    @property
    def prefix(self) -> str:
        return self.root.partition("://")[2].rpartition("@")[2]

    def spark_uri(self, path: str) -> str:
        return self.root.replace("s3://", "s3a://", 1) + path

    def make_folder(self, path: str) -> None:
        pass


class Hadoop(Storage):
    """Any other scheme, through the active Spark session."""

    reached_by_tasks = False

    @property
    def filesystem(self) -> arrow_fs.FileSystem:
        # The one place where a lower package calls on a higher one, and only for such a URI.
        return import_module("sparkpool.spark.hadoop").active_filesystem(self.root)


@lru_cache
def storage_at(root: str, query: str) -> Storage:
    kind = Disk if not root else ObjectStore if root.partition(":")[0] in _OBJECT_STORES else Hadoop
    return kind(root, query)

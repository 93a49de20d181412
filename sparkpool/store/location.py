"""A path or URI, with the file system that reaches it."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError

PathLike = str | os.PathLike[str]

_URI = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):(?://(?P<authority>[^/?]*)|(?=/))(?P<path>.*)", re.S)
_OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs"}

# The Spark layer adds Hadoop's file systems here, for the schemes that pyarrow does not know.
fallback_filesystems: list[Callable[[str], arrow_fs.FileSystem]] = []

# Under spark-submit: where --files and --archives lie. Only some deploy modes put them in the working folder.
submitted_paths: dict[str, str] = {}


@lru_cache
def _object_store(root: str) -> arrow_fs.FileSystem:
    return arrow_fs.FileSystem.from_uri(root)[0]


@dataclass(frozen=True)
class Location:
    """Pickles as plain text: each process connects with its own credentials."""

    path: str  # absolute, with no trailing slash
    root: str = ""  # "s3://bucket" or the like; empty on the local disk
    query: str = field(default="", repr=False)  # pyarrow's connection options, as in "?region=eu-west-1"

    @classmethod
    def of(cls, place: "PathLike | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        if not text:
            raise SparkpoolError("A path is empty. Give a file, a folder or a URI.")
        uri = _URI.fullmatch(text)
        if uri is None:
            first, slash, rest = os.path.normpath(text).partition("/")
            if first in submitted_paths and not os.path.exists(first):
                text = submitted_paths[first] + slash + rest
            return cls(os.path.abspath(os.path.expanduser(text)))
        if uri["scheme"] == "file":
            return cls(os.path.abspath(unquote(uri["path"])))
        if re.match(r"[^:/]+://[^/@:\[]+:(?!\d*/)[^@/]*/[^@]*@", text):  # messages could not hide it
            raise SparkpoolError("The secret in a URI holds a slash. Write it as %2F.")
        path, query = re.fullmatch(r"(.*?)(\?\w+=.*)?", uri["path"], re.S).groups("")  # type: ignore[union-attr]
        return cls(posixpath.normpath(path or "/"), f"{uri['scheme']}://{uri['authority'] or ''}", query)

    def __str__(self) -> str:
        """The path or URI, without connection options, which may hold secrets."""
        return re.sub(r"//[^/@]*:[^/@]*@", "//", self.root) + self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.path, name), self.root, self.query)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path), self.root, self.query)

    def reached_like(self, other: "Location") -> "Location":
        """With the credentials and options of `other`, if it is in the same bucket: manifests hold none."""
        return (
            Location(self.path, other.root, other.query)
            if self._prefix and self._prefix == other._prefix
            else self
        )

    def resolved(self) -> "Location":
        """With symbolic links followed."""
        return Location(os.path.realpath(self.path)) if self.is_local else self

    def relative_to(self, folder: "Location") -> str:
        return posixpath.relpath(self.path, folder.path)

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def is_object_store(self) -> bool:
        """Object stores have no atomic rename."""
        return self.root.partition(":")[0] in _OBJECT_STORES

    @property
    def needs_hadoop(self) -> bool:
        """Only the JVM reaches it, so Python tasks cannot."""
        return not (self.is_local or self.is_object_store)

    @property
    def spark_uri(self) -> str:
        return re.sub(r"^s3:", "s3a:", self.root) + self.path if self.root else f"file:{self.path}"

    @property
    def filesystem(self) -> arrow_fs.FileSystem:
        if self.is_local:
            return arrow_fs.LocalFileSystem()
        scheme, _, authority = self.root.partition("://")
        if self.is_object_store:
            return _object_store(f"{_OBJECT_STORES[scheme]}://{quote(authority, safe=':@%')}{self.query}")
        if not fallback_filesystems:
            raise SparkpoolError(
                f"Cannot reach {self} without Spark's JVM. Use a local path, s3:// or gs://, "
                "or run a command that starts Spark, without Spark Connect."
            )
        return fallback_filesystems[-1](self.root)

    @property
    def _prefix(self) -> str:
        """pyarrow takes the bucket as the path's first part."""
        return self.root.partition("://")[2].rpartition("@")[2] if self.is_object_store else ""

    @property
    def fs_path(self) -> str:
        """The path as `filesystem` wants it."""
        return (self._prefix + self.path).rstrip("/") or "/"

    def info(self) -> arrow_fs.FileInfo:
        return self.filesystem.get_file_info(self.fs_path)

    def exists(self) -> bool:
        return self.info().type != arrow_fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == arrow_fs.FileType.Directory

    def _listing(self, recursive: bool) -> list[tuple["Location", arrow_fs.FileInfo]]:
        selector = arrow_fs.FileSelector(self.fs_path, recursive=recursive, allow_not_found=True)
        try:
            found = sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="backslashreplace")
            raise SparkpoolError(f"The name of {name} is not UTF-8. Rename it.") from error
        return [(Location(i.path.removeprefix(self._prefix), self.root, self.query), i) for i in found]

    def children(self) -> list["Location"]:
        """Files and folders directly inside, sorted; none if the folder is missing."""
        return [location for location, _ in self._listing(recursive=False)]

    def files(self) -> list["StoredFile"]:
        """This file, or all files below this folder, sorted; none if it is missing."""
        own = self.info()
        found = [(self, own)] if own.is_file else self._listing(recursive=True)
        return [
            StoredFile(location, info.size, info.mtime_ns or 0) for location, info in found if info.is_file
        ]

    def open(self) -> pa.NativeFile:
        """Seekable, raw bytes. Wrap it in `pyarrow.CompressedInputStream` to decompress."""
        return self.filesystem.open_input_file(self.fs_path)

    def create(self) -> pa.NativeFile:
        """A stream to a new file, in a folder that exists."""
        return self.filesystem.open_output_stream(self.fs_path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def make_folder(self) -> None:
        if not self.is_object_store:  # there a folder is only a prefix
            self.filesystem.create_dir(self.fs_path)

    def move_to(self, target: "Location") -> None:
        """Atomic except on an object store, which can only move files."""
        self.filesystem.move(self.fs_path, target.fs_path)

    def copy_to(self, target: "Location") -> None:
        """Copy this file, across file systems if need be."""
        with self.open() as source, target.create() as sink:
            while block := source.read_buffer(1 << 24):
                sink.write(block)

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        info = self.info()
        if info.is_file:
            self.filesystem.delete_file(self.fs_path)
        elif info.type == arrow_fs.FileType.Directory:
            self.filesystem.delete_dir(self.fs_path)

    def local_copy(self, scratch: Path) -> Path:
        """This file on the local disk: itself, or a copy in `scratch`."""
        if self.is_local:
            return Path(self.path)
        self.copy_to(Location.of(scratch / self.name))
        return scratch / self.name


@dataclass(frozen=True)
class StoredFile:
    location: Location
    size: int
    modified_ns: int

    def stamp(self) -> dict[str, Any]:
        """What a manifest keeps to tell whether the file has changed."""
        return {"path": str(self.location), "size": self.size, "modified_ns": self.modified_ns}


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn a storage failure into a user's error; `action` completes "Cannot ..."."""
    try:
        yield
    except OSError as error:
        raise SparkpoolError(
            f"Cannot {action}: {error}. Check the path, its permissions and free space."
        ) from error

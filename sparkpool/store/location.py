"""A path or URI, with the file system that reaches it."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.storage import Storage, storage_at

PathLike = str | os.PathLike[str]

_URI = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):(?://(?P<authority>[^/?]*)|(?=/))(?P<path>.*)", re.S)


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

    @property
    def storage(self) -> Storage:
        return storage_at(self.root, self.query)

    @property
    def on_disk(self) -> Path | None:
        return self.storage.on_disk(self.path)

    @property
    def spark_uri(self) -> str:
        return self.storage.spark_uri(self.path)

    @property
    def filesystem(self) -> arrow_fs.FileSystem:
        return self.storage.filesystem

    @property
    def fs_path(self) -> str:
        """The path as `filesystem` wants it."""
        return (self.storage.prefix + self.path).rstrip("/") or "/"

    def reached_like(self, other: "Location") -> "Location":
        """With the credentials and options of `other`, if it is in the same bucket: manifests hold none."""
        is_beside = self.storage.prefix and self.storage.prefix == other.storage.prefix
        return Location(self.path, other.root, other.query) if is_beside else self

    def resolved(self) -> "Location":
        """With symbolic links followed."""
        return Location(self.storage.real_path(self.path), self.root, self.query)

    def relative_to(self, folder: "Location") -> str:
        return posixpath.relpath(self.path, folder.path)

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
        return [(Location(i.path.removeprefix(self.storage.prefix), self.root, self.query), i) for i in found]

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
        self.storage.make_folder(self.path)

    def flush(self) -> None:
        """After a power cut, a rename may have outlived the content of files that were not flushed."""
        self.storage.flush(self.path)

    def move_to(self, target: "Location") -> None:
        """Atomic except on an object store, which can only move files."""
        self.filesystem.move(self.fs_path, target.fs_path)

    def copy_to(self, target: "Location") -> None:
        """Copy this file, across file systems if need be."""
        with self.open() as source, target.create() as sink:
            while block := source.read_buffer(1 << 24):
                sink.write(block)

    def link_to(self, target: "Location") -> None:
        """For a file that never changes: a hard link, which costs nothing, or else a copy."""
        if self.on_disk and target.on_disk:
            with suppress(OSError):  # another file system, or one with no links
                return os.link(self.on_disk.resolve(), target.on_disk)
        self.copy_to(target)
        target.flush()

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        info = self.info()
        if info.is_file:
            self.filesystem.delete_file(self.fs_path)
        elif info.type == arrow_fs.FileType.Directory:
            self.filesystem.delete_dir(self.fs_path)

    def local_copy(self, scratch: Path) -> Path:
        """This file on the local disk: itself, or a copy in `scratch`."""
        if self.on_disk:
            return self.on_disk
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

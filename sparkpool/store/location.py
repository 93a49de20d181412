"""A path or URI, with the file system that reaches it."""

import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.hdfs import HdfsAccess
from sparkpool.store.object_stores import OBJECT_STORES
from sparkpool.store.redaction import scrubbed
from sparkpool.store.storage import Disk, Hadoop, Storage

PathLike = str | os.PathLike[str]

_URI = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):(?://(?P<authority>(?:[^/]*@)?[^/?]*)|(?=/))"
    r"(?P<path>.*?)(?P<query>\?[\w.&-]+=.*)?",
    re.S,
)
_HOST = re.compile(r"(\[.*\]|[^:]*)(:\d*)?")


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder on any storage. All access goes through these methods, which retry transient errors.

    It holds only text, so it can be pickled, and each process makes its own connection.
    """

    path: str  # absolute, with no trailing slash
    root: str = ""  # "s3://bucket" or the like; empty on the local disk
    query: str = ""  # pyarrow's connection options, as in "?region=eu-west-1"

    @classmethod
    def of(cls, place: "PathLike | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place)
        if not text:
            raise SparkpoolError("A path is empty. Give a file, a folder or a URI.")
        uri = _URI.fullmatch(text)
        if _is_malformed(text, uri):  # the message omits it, since any part of it could be a secret
            raise SparkpoolError(
                "A URI is malformed. Write it as SCHEME://BUCKET/PATH or SCHEME://KEY:SECRET@BUCKET/PATH, "
                "with %2F for a slash in the secret. If the path holds an @, put the keys in the environment."
            )
        if uri is None:
            return cls(os.path.abspath(os.path.expanduser(text)))
        path, query = uri["path"], uri["query"] or ""
        if uri["scheme"] == "file":
            return cls(os.path.abspath(unquote(path + query)))
        return cls(posixpath.normpath(path or "/"), f"{uri['scheme']}://{uri['authority'] or ''}", query)

    def __str__(self) -> str:
        """The path or URI, without keys and connection options, which may hold secrets."""
        return re.sub(r"//[^:]*:.*@", "//", self.root, flags=re.S) + self.path

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.path, self.root, self.query, self.storage.task_access)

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

    def reached_like(self, other: "Location") -> "Location":
        """This location with the credentials and options of `other`, if both are in the same bucket.

        Locations that come from a manifest need this, since credentials are never stored.
        """
        same_bucket = self.storage.prefix and self.storage.prefix == other.storage.prefix
        return Location(self.path, other.root, other.query) if same_bucket else self

    def resolved(self) -> "Location":
        """This location with symbolic links followed."""
        return Location(self.storage.real_path(self.path), self.root, self.query)

    def relative_to(self, folder: "Location") -> str:
        return posixpath.relpath(self.path, folder.path)

    def info(self) -> arrow_fs.FileInfo:
        return self.storage.with_retries(self.storage.info, self.path)

    def exists(self) -> bool:
        return self.info().type != arrow_fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == arrow_fs.FileType.Directory

    def _listing(self, recursive: bool) -> list[tuple["Location", arrow_fs.FileInfo]]:
        try:
            found = self.storage.with_retries(self.storage.listing, self.path, recursive)
            found.sort(key=lambda info: info.path)
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="backslashreplace")
            raise SparkpoolError(f"The name of {name} is not UTF-8. Rename it.") from error
        return [(Location(i.path.removeprefix(self.storage.prefix), self.root, self.query), i) for i in found]

    def children(self) -> list["Location"]:
        """Files and folders directly inside, sorted; none if the folder is missing."""
        return [location for location, _ in self._listing(recursive=False)]

    def folders(self) -> list["Location"]:
        return [location for location, info in self._listing(recursive=False) if not info.is_file]

    def files(self) -> list["StoredFile"]:
        """This file, or all files below this folder, sorted; none if it is missing."""
        own = self.info()
        found = [(self, own)] if own.is_file else self._listing(recursive=True)
        return [
            StoredFile(location, info.size, info.mtime_ns or 0) for location, info in found if info.is_file
        ]

    def sizes(self) -> dict[str, int]:
        """The size of each file below this folder, by its relative name."""
        return {file.location.relative_to(self): file.size for file in self.files()}

    def open(self) -> pa.NativeFile:
        """Seekable, raw bytes. Wrap it in `pyarrow.CompressedInputStream` to decompress."""
        return self.storage.reader(self.path)

    def create(self) -> pa.NativeFile:
        """A stream to a new file, in a folder that exists."""
        return self.storage.writer(self.path)

    def read_bytes(self) -> bytes:
        """The content of a small file. It may be truncated if the file is replaced during the read."""
        return self.storage.with_retries(self.storage.read, self.path)

    def write_bytes(self, content: bytes) -> None:
        self.storage.with_retries(self.storage.write, self.path, io.BytesIO(content))

    def make_folder(self) -> None:
        self.storage.with_retries(self.storage.make_folder, self.path)

    def flush(self) -> None:
        """Write to the disk now. Otherwise a power cut could keep a later rename and lose the content."""
        self.storage.flush(self.path)

    def move_to(self, target: "Location") -> None:
        """Rename atomically. An object store copies and deletes instead, and can move only files."""
        self.storage.move(self.path, target.path)

    def swap_with(self, other: "Location") -> bool:
        """Exchange two folders atomically. Returns False, and changes nothing, where that is impossible."""
        return self.storage.swap(self.path, other.path)

    def copy_to(self, target: "Location") -> None:
        """Copy this file, across file systems if need be."""
        with self.open() as source:
            target.storage.with_retries(target.storage.write, target.path, source)

    def link_to(self, target: "Location") -> None:
        """Make a hard link where possible, and otherwise a copy. The file must never change afterwards."""
        if self.on_disk and target.on_disk:
            with suppress(OSError):  # another file system, or one with no links
                return os.link(self.on_disk.resolve(), target.on_disk)
        self.copy_to(target)
        target.flush()

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""
        self.storage.with_retries(self.storage.delete, self.path)

    def local_copy(self, scratch: Path) -> Path:
        """This file on the local disk: itself, or a copy in `scratch`."""
        if self.on_disk:
            return self.on_disk
        self.copy_to(Location.of(scratch / self.name))
        return scratch / self.name


def _unpickled(path: str, root: str, query: str, task_access: HdfsAccess | None) -> Location:
    location = Location(path, root, query)
    if task_access:
        location.storage.task_access = task_access
    return location


def _is_malformed(text: str, uri: re.Match[str] | None) -> bool:
    if uri is None or uri["scheme"] == "file":
        # A URI with a space before it, or without its colon, would pass for a local path with keys in it.
        return uri is None and "//" in text and scrubbed(text) != text
    keys, _, host = (uri["authority"] or "").rpartition("@")
    if uri["scheme"].lower() in OBJECT_STORES and (":" in host or not host):
        return True
    return not _HOST.fullmatch(host) or (":" in keys and "@" in uri["path"])


@dataclass(frozen=True)
class StoredFile:
    location: Location
    size: int
    modified_ns: int

    def stamp(self) -> dict[str, Any]:
        """The facts that a manifest stores, to tell later whether the file has changed."""
        return {"path": str(self.location), "size": self.size, "modified_ns": self.modified_ns}


@contextmanager
def storage_errors(action: str, kind: type[SparkpoolError] = SparkpoolError) -> Iterator[None]:
    """Turn a storage failure into a SparkpoolError; `action` completes "Cannot ..."."""
    try:
        yield
    except OSError as error:
        raise kind(
            scrubbed(f"Cannot {action}: {error}. Check the path, its permissions and free space.")
        ) from error


@lru_cache
def storage_at(root: str, query: str) -> Storage:
    return (OBJECT_STORES.get(root.partition(":")[0], Hadoop) if root else Disk)(root, query)

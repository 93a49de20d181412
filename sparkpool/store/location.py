"""A path or URI, with the file system that reaches it."""

import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.redaction import scrubbed
from sparkpool.store.storage import OBJECT_STORES, Storage, storage_at

PathLike = str | os.PathLike[str]

_URI = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):(?://(?P<authority>(?:[^/]*@)?[^/?]*)|(?=/))"
    r"(?P<path>.*?)(?P<query>\?[\w.&-]+=.*)?",
    re.S,
)
_HOST = re.compile(r"(\[.*\]|[^:]*)(:\d*)?")


@dataclass(frozen=True, repr=False)
class Location:
    """Pickles as plain text: each process connects with its own credentials.

    All that touches storage goes through these methods, which wait out passing faults.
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
        if _is_garbled(text, uri):  # then no message could tell its secret from the rest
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
        """With the credentials and options of `other`, if it is in the same bucket: manifests hold none."""
        is_beside = self.storage.prefix and self.storage.prefix == other.storage.prefix
        return Location(self.path, other.root, other.query) if is_beside else self

    def resolved(self) -> "Location":
        """With symbolic links followed."""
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

    def open(self) -> pa.NativeFile:
        """Seekable, raw bytes. Wrap it in `pyarrow.CompressedInputStream` to decompress."""
        return self.storage.reader(self.path)

    def create(self) -> pa.NativeFile:
        """A stream to a new file, in a folder that exists."""
        return self.storage.writer(self.path)

    def read_bytes(self) -> bytes:
        """Of a small file. One that is replaced meanwhile may come out cut short."""
        return self.storage.with_retries(self.storage.read, self.path)

    def write_bytes(self, content: bytes) -> None:
        self.storage.with_retries(self.storage.write, self.path, io.BytesIO(content))

    def make_folder(self) -> None:
        self.storage.with_retries(self.storage.make_folder, self.path)

    def flush(self) -> None:
        """After a power cut, a rename may have outlived the content of files that were not flushed."""
        self.storage.flush(self.path)

    def move_to(self, target: "Location") -> None:
        """Atomic except on an object store, which can only move files."""
        self.storage.move(self.path, target.path)

    def swap_with(self, other: "Location") -> bool:
        """Exchange two folders in one step. False, with nothing changed, where the system cannot."""
        return self.storage.swap(self.path, other.path)

    def copy_to(self, target: "Location") -> None:
        """Copy this file, across file systems if need be."""
        with self.open() as source:
            target.storage.with_retries(target.storage.write, target.path, source)

    def link_to(self, target: "Location") -> None:
        """For a file that never changes: a hard link, which costs nothing, or else a copy."""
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


def _is_garbled(text: str, uri: re.Match[str] | None) -> bool:
    if uri is None or uri["scheme"] == "file":  # say with a space before it, or its colon missing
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
        """What a manifest keeps to tell whether the file has changed."""
        return {"path": str(self.location), "size": self.size, "modified_ns": self.modified_ns}


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn a storage failure into a user's error; `action` completes "Cannot ..."."""
    try:
        yield
    except OSError as error:
        raise SparkpoolError(
            scrubbed(f"Cannot {action}: {error}. Check the path, its permissions and free space.")
        ) from error

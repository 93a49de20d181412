"""The object stores that pyarrow reaches by itself: S3 and Google Cloud Storage."""

import re
from contextlib import suppress
from functools import cached_property, partial
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkpool.errors import SparkpoolError
from sparkpool.store.remote_files import Upload
from sparkpool.store.storage import Storage


class ObjectStore(Storage):
    """S3, through pyarrow. A folder is only a prefix of names, and a file appears whole or not at all."""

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
        except pa.ArrowInvalid:  # its message is not passed on, since it quotes the URI with its keys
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
            self.filesystem.copy_file(self._full_path(path), self._full_path(target))
        except OSError:  # S3 copies at most 5 GiB on the server, and that error has many wordings
            with self.reader(path) as source:
                self.with_retries(self.write, target, source)
        self.with_retries(self.delete, path)

    def delete(self, path: str) -> None:
        # A server may go on listing a folder that Spark's writer has emptied, and then not find it.
        with suppress(FileNotFoundError):
            super().delete(path)


class GoogleStore(ObjectStore):
    """Google Cloud Storage.

    pyarrow lists a subfolder here only if it has a marker object, which most writers leave out. So the
    subfolders are worked out from a recursive listing.
    """

    lists_folders = False
    scheme = "gs"

    def __init__(self, root: str, query: str) -> None:
        if "retry_limit_seconds=" not in query:  # by default, pyarrow retries each call for 15 minutes
            query += f"{'&' if query else '?'}retry_limit_seconds=15"
        super().__init__(root, query)

    def listing(self, path: str, recursive: bool) -> list[arrow_fs.FileInfo]:
        found, inside = super().listing(path, recursive=True), {}
        for info in () if recursive else found:
            child = "/".join(info.path.split("/")[: self._full_path(path).count("/") + 2])
            inside[child] = (
                info if info.path == child else arrow_fs.FileInfo(child, arrow_fs.FileType.Directory)
            )
        return found if recursive else list(inside.values())

    def delete(self, path: str) -> None:
        try:
            super().delete(path)
        except OSError:  # pyarrow deletes all files, and then fails on a marker that never existed
            if self.info(path).type != arrow_fs.FileType.NotFound:
                raise


OBJECT_STORES: dict[str, type[Storage]] = {"s3": ObjectStore, "s3a": ObjectStore, "gs": GoogleStore}

"""The JSON file that makes a folder a finished sparkpool result."""

import json
import re
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints, is_typeddict

from sparkpool import __version__
from sparkpool.errors import SparkpoolError
from sparkpool.store.delta_log import DeltaLog, is_delta
from sparkpool.store.formats import (
    FORMAT_VERSIONS,
    MANIFESTS,
    BatchRecord,
    FileEntry,
    Kind,
    Manifest,
    OutputManifest,
)
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.table_record import CATALOG_PREFIX, Catalog

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
BATCH_RECORD = "_batch.json"
BATCH_COLUMN = "batch"
# The name under which `write_json` writes a file before it renames it.
DRAFT_NAME = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")
M = TypeVar("M", bound=Manifest)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_manifest(kind: Kind, content: M, files: list[FileEntry]) -> M:
    header = {
        "kind": kind,
        "format_version": content.get("format_version", FORMAT_VERSIONS[kind]),
        "sparkpool": __version__,
        "created": now(),
    }
    # The header is given twice, so that its keys come first in the file and its values take precedence.
    manifest: Any = {**header, **content, **header, "files": files}
    return manifest


def write_json(file: Location, content: Any, indent: int | None = 1) -> None:
    """Replace `file` in one step, so that a reader never finds half of it."""
    encoded = json.dumps(content, indent=indent, allow_nan=False).encode()
    if not file.storage.renames:
        file.write_bytes(encoded)
        return
    draft = file.parent / f".{file.name}.{uuid.uuid4().hex}.tmp"
    try:
        draft.write_bytes(encoded)
        draft.flush()
        draft.move_to(file)
    finally:
        draft.delete()


def delete_drafts(folder: Location) -> None:
    """Delete what `write_json` left in `folder` when its job was killed."""
    for child in folder.children():
        if DRAFT_NAME.fullmatch(child.name):
            child.delete()


def read_manifest(folder: Location, kind: Kind | None = None, *, with_batches: bool = True) -> Any:
    """The manifest of a finished folder, which must be of `kind` if one is given.

    A stream's batches list their own files, which `with_batches` adds to the manifest's.
    """
    return _read_consistently(folder, kind, lambda content: _parse(folder, content, kind, with_batches))


def open_manifest(folder: Location, kind: Kind | None = None) -> Any:
    """Like `read_manifest`, and also checks that all the files that it lists are there."""

    def checked(content: bytes) -> Any:
        check_files(folder, manifest := _parse(folder, content, kind, with_batches=True))
        return manifest

    return _read_consistently(folder, kind, checked)


def open_result(path: PathLike | Location, kind: Kind | None = None) -> tuple[Location, Any]:
    """`open_manifest` for a path that a user gave, which may also be `table:NAME` for a catalog table."""
    if not (isinstance(path, str) and path.startswith(CATALOG_PREFIX)):
        return Location.of(path), open_manifest(Location.of(path), kind)
    if Catalog.describe is None:
        raise SparkpoolError(
            f"{path} is in Spark's catalog. Import sparkpool.spark and start a SparkSession first."
        )
    folder, manifest = Catalog.describe(path.removeprefix(CATALOG_PREFIX))
    return folder, _parse(folder, json.dumps(manifest).encode(), kind, with_batches=False)


def _read_consistently(folder: Location, kind: Kind | None, parse: Callable[[bytes], Any]) -> Any:
    """Parse the manifest. If that fails and the manifest has changed, a job replaced it: try the new one."""
    content = _manifest_bytes(folder, kind)
    while True:
        try:
            return parse(content)
        except SparkpoolError:
            if content == (content := _manifest_bytes(folder, kind)):
                raise


def _manifest_bytes(folder: Location, kind: Kind | None) -> bytes:
    wanted = kind or "sparkpool"
    with storage_errors(f"read {folder}"):
        if (folder / MANIFEST).exists():
            return (folder / MANIFEST).read_bytes()
        if is_delta(folder):
            return json.dumps(DeltaLog(folder).manifest()).encode()
        if not folder.exists():
            raise SparkpoolError(f"There is no {wanted} folder at {folder}. Check the path.")
    raise SparkpoolError(
        f"{folder} is not a finished {wanted} folder: it has no {MANIFEST}. "
        "Give the folder that a sparkpool command wrote."
    )


def _parse(folder: Location, content: bytes, kind: Kind | None, with_batches: bool) -> Any:
    try:
        manifest = json.loads(content)
        found, version = manifest["kind"], int(manifest["format_version"])
        newer = version > FORMAT_VERSIONS.get(found, 0)
        if not newer and kind in (None, found):
            _check_shape(manifest["files"], list[FileEntry], "files")
            _check_shape(manifest, MANIFESTS[found], "it")
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"its {MANIFEST} cannot be read ({error})") from error
    if newer:
        raise SparkpoolError(
            f"{folder} has {found} format {version}, which is newer than sparkpool {__version__} reads. "
            "Upgrade sparkpool."
        )
    if kind and found != kind:
        raise SparkpoolError(
            f"{folder} is a {found} folder, where a {kind} folder is needed. Check the path."
        )
    if with_batches and "stream" in manifest:
        for record, size in batch_records(folder, manifest):
            files = [*record["files"], FileEntry(name=BATCH_RECORD, size=size)]
            manifest["files"] += [{**f, "name": f"{batch_name(record['batch'])}/{f['name']}"} for f in files]
    return manifest


_field_types = cache(get_type_hints)


def _check_shape(value: Any, shape: Any, name: str) -> None:
    """Raise unless `value` has the keys and the plain types that `formats` declares."""
    plain = dict if is_typeddict(shape) else get_origin(shape) or shape
    if plain in (dict, list, str, int) and not isinstance(value, plain):
        raise TypeError(f"{name} is not of type {plain.__name__}")
    if is_typeddict(shape):
        if missing := shape.__required_keys__ - value.keys():
            raise ValueError(f"{name} lacks {min(missing)}")
        for key in (_field_types(shape).keys() - {"files"}) & value.keys():
            _check_shape(value[key], _field_types(shape)[key], key)
    elif plain is list and is_typeddict(get_args(shape)[0]):
        for item in value:
            _check_shape(item, get_args(shape)[0], f"an entry of {name}")


def batch_name(number: int) -> str:
    return f"{BATCH_COLUMN}={number}"


def batch_records(folder: Location, manifest: OutputManifest) -> list[tuple[BatchRecord, int]]:
    """The records of the batches since the last compaction, each with its size in bytes."""
    numbers = range(manifest["stream"]["compacted"], manifest["stream"]["batches"])
    return in_threads(lambda number: _read_sized(folder, f"{batch_name(number)}/{BATCH_RECORD}"), numbers)


def read_json(folder: Location, name: str) -> Any:
    """Read one of a result's JSON files. If it is missing or unreadable, the folder is damaged."""
    return _read_sized(folder, name)[0]


def _read_sized(folder: Location, name: str) -> tuple[Any, int]:
    with storage_errors(f"read {folder}"):
        try:
            content = (folder / name).read_bytes()
            return json.loads(content), len(content)
        except FileNotFoundError as error:
            raise damaged(folder, f"{name} is missing") from error
        except ValueError as error:
            raise damaged(folder, f"{name} cannot be read ({error})") from error


def in_threads(read: Callable[[Any], Any], names: Iterable[Any]) -> list[Any]:
    """Do many small reads at once, since each may wait for a server. The results keep their order."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(read, names))


def damaged(folder: Location, cause: str) -> SparkpoolError:
    return SparkpoolError(f"{folder} is damaged: {cause}. Copy it again, or delete it and make it again.")


def check_files(folder: Location, manifest: Manifest) -> None:
    """Refuse a folder in which a file that the manifest lists is missing or has the wrong size."""
    with storage_errors(f"read {folder}"):
        sizes = folder.sizes()
    for file in manifest["files"]:
        if file["name"] not in sizes:
            raise damaged(folder, f"{file['name']} is missing")
        if sizes[file["name"]] != file.get("size"):
            raise damaged(folder, f"{file['name']} has {sizes[file['name']]:,} bytes, not {file.get('size')}")

"""The JSON file that makes a folder a finished sparkpool result."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from sparkpool import __version__
from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location, storage_errors

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
BATCH_RECORD = "_batch.json"
BATCH_COLUMN = "batch"

# Raise a version only together with code that still reads the older ones; see docs/formats.md.
FORMAT_VERSIONS = {"model": 1, "features": 1, "predictor": 1, "predictions": 1, "report": 1}

Manifest = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def total_counts(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The sum of files' entries, or of earlier sums."""
    names = ("rows", "tokens", "known_tokens", "empty_rows", "quarantined_rows", "quarantined_files")
    counts: dict[str, Any] = {name: sum(part.get(name, 0) for part in parts) for name in names}
    counts["rows_in"] = counts["rows"] + counts["quarantined_rows"]
    counts["known_share"] = counts["known_tokens"] / counts["tokens"] if counts["tokens"] else None
    return counts


def new_manifest(kind: str, content: Manifest) -> Manifest:
    header = {
        "kind": kind,
        "format_version": FORMAT_VERSIONS[kind],
        "sparkpool": __version__,
        "created": now(),
    }
    return {**header, **{key: value for key, value in content.items() if key not in header}}


def flush(place: Location) -> None:
    """Get local files onto the disk: after a power cut, a rename may have outlived their content."""
    for file in place.files() if place.is_local else ():
        with open(file.location.path, "rb") as opened:
            os.fsync(opened.fileno())


def write_json(file: Location, content: Any, indent: int | None = 1) -> None:
    """Replace `file` in one step, so that a reader never finds half of it."""
    encoded = json.dumps(content, indent=indent, allow_nan=False).encode()
    if file.is_object_store:
        file.write_bytes(encoded)
        return
    draft = file.parent / f".{file.name}.{uuid.uuid4().hex}.tmp"
    try:
        draft.write_bytes(encoded)
        flush(draft)
        draft.move_to(file)
    finally:
        draft.delete()


def read_manifest(folder: Location, kind: str | None = None, *, with_batches: bool = True) -> Manifest:
    """The manifest of a finished folder, which must be of `kind` if one is given.

    A stream's batches list their own files, which `with_batches` adds to the manifest's.
    """
    wanted = kind or "sparkpool"
    with storage_errors(f"read {folder}"):
        if not folder.exists():
            raise SparkpoolError(f"There is no {wanted} folder at {folder}. Check the path.")
        if not (folder / MANIFEST).exists():
            raise SparkpoolError(
                f"{folder} is not a finished {wanted} folder: it has no {MANIFEST}. "
                "Give the folder that a sparkpool command wrote."
            )
        content = (folder / MANIFEST).read_bytes()
    try:
        manifest = json.loads(content)
        found, version = manifest["kind"], int(manifest["format_version"])
        newer = version > FORMAT_VERSIONS.get(found, 0)
        if not newer and not all(isinstance(file["name"], str) for file in manifest["files"]):
            raise ValueError("a file has no name")
        if not newer and "stream" in manifest:
            range(manifest["stream"]["compacted"], manifest["stream"]["batches"])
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
            files = [*record["files"], {"name": BATCH_RECORD, "size": size}]
            manifest["files"] += [{**f, "name": f"{batch_name(record['batch'])}/{f['name']}"} for f in files]
    return manifest


def batch_name(number: int) -> str:
    return f"{BATCH_COLUMN}={number}"


def batch_records(folder: Location, manifest: Manifest) -> list[tuple[dict[str, Any], int]]:
    """Those since the last compaction, each with its size in bytes."""
    numbers = range(manifest["stream"]["compacted"], manifest["stream"]["batches"])
    return in_threads(lambda number: _read_sized(folder, f"{batch_name(number)}/{BATCH_RECORD}"), numbers)


def read_json(folder: Location, name: str) -> Any:
    """A file that a result cannot do without."""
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
    """Many small reads, each of which may wait for a server."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(read, names))


def damaged(folder: Location, cause: str) -> SparkpoolError:
    return SparkpoolError(f"{folder} is damaged: {cause}. Copy it again, or delete it and make it anew.")


def check_files(folder: Location, manifest: Manifest) -> None:
    """Refuse a folder that has lost, or cut short, a file that its manifest lists."""
    with storage_errors(f"read {folder}"):
        sizes = {file.location.relative_to(folder): file.size for file in folder.files()}
    for file in manifest["files"]:
        if file["name"] not in sizes:
            raise damaged(folder, f"{file['name']} is missing")
        if sizes[file["name"]] != file.get("size"):
            raise damaged(folder, f"{file['name']} has {sizes[file['name']]:,} bytes, not {file.get('size')}")

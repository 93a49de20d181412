"""The JSON file that makes a folder a finished sparkpool result."""

import json
import uuid
from datetime import UTC, datetime
from typing import Any

from sparkpool import __version__
from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location, storage_errors

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"

# Raise a version only together with code that still reads the older ones; see docs/formats.md.
FORMAT_VERSIONS = {"model": 1, "features": 1, "predictor": 1, "predictions": 1, "report": 1}

Manifest = dict[str, Any]


def new_manifest(kind: str, content: Manifest) -> Manifest:
    header = {
        "kind": kind,
        "format_version": FORMAT_VERSIONS[kind],
        "sparkpool": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    return {**header, **{key: value for key, value in content.items() if key not in header}}


def write_json(file: Location, content: Any) -> None:
    """Replace `file` in one step, so that a reader never finds half of it."""
    encoded = json.dumps(content, indent=1, allow_nan=False).encode()
    if file.is_object_store:
        file.write_bytes(encoded)
        return
    draft = file.parent / f".{file.name}.{uuid.uuid4().hex}.tmp"
    try:
        draft.write_bytes(encoded)
        draft.move_to(file)
    finally:
        draft.delete()


def read_manifest(folder: Location, kind: str | None = None) -> Manifest:
    """The manifest of a finished folder, which must be of `kind` if one is given."""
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
    return manifest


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

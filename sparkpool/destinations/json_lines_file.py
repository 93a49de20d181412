"""One file of an output, as JSON Lines in gzip."""

import base64
import json
import math
from itertools import product
from typing import Any, Self

import pyarrow as pa
from isal.igzip import IGzipFile

from sparkpool.destinations.parquet_file import MAX_FILE_BYTES, attempt_name
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location, storage_errors

JSON_LINES_SUFFIX = ".jsonl.gz"


class JsonLinesFile:
    """Like `PartFile`: an open file, and its `entry` for the manifest."""

    def __init__(self, folder: Location, name: str) -> None:
        self.entry = FileEntry(name=name, rows=0)
        (folder / name).parent.make_folder()
        self._stream = (folder / name).create()
        self._gzip = IGzipFile("", "wb", fileobj=self._stream, mtime=0)

    def write(self, table: pa.Table) -> None:
        with_maps = [field for field in table.schema if "map<" in str(field.type)]
        for batch in table.to_batches(max_chunksize=4096):
            rows = batch.to_pylist()
            for field, row in product(with_maps, rows):
                row[field.name] = _with_objects(row[field.name], field.type)
            self._gzip.write("".join(f"{_as_json(row)}\n" for row in rows).encode())
        self.entry["rows"] += table.num_rows

    @property
    def is_full(self) -> bool:
        return self._stream.tell() >= MAX_FILE_BYTES

    def close(self) -> None:
        if not self._stream.closed:
            with self._stream:
                self._gzip.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def write_empty_json_lines(staging: Location) -> FileEntry:
    """An output with no rows still gets a file, so that a pattern for its files finds one."""
    with (
        storage_errors(f"write to {staging.parent}"),
        JsonLinesFile(staging, attempt_name(0, JSON_LINES_SUFFIX)) as empty,
    ):
        return empty.entry


def _as_text(value: Any) -> str:
    """What JSON has no type for: bytes in Base64, dates and times in ISO 8601, and decimals as digits."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _with_objects(value: Any, kind: pa.DataType) -> Any:
    """Arrow gives a map as a list of pairs. In JSON it is an object, whose keys are strings."""
    if value is None or not pa.types.is_nested(kind):
        return value
    if pa.types.is_map(kind):
        return {_as_text(key): _with_objects(item, kind.item_type) for key, item in value}
    if pa.types.is_struct(kind):
        return {field.name: _with_objects(value[field.name], field.type) for field in kind}
    return [_with_objects(item, kind.value_type) for item in value]


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_text).encode


def _as_json(row: dict[str, Any]) -> str:
    try:
        return _encode(row)
    except ValueError:  # JSON has neither NaN nor infinity. Few rows hold one, so only those are searched.
        return _encode(_finite(row))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

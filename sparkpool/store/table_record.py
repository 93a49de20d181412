"""What a Delta or Iceberg table records of the job that wrote it. docs/formats.md describes it.

The record is a folder's manifest without the list of files, since the table's own log has that.
"""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.errors import SparkpoolError
from sparkpool.store.formats import FileEntry, total_counts
from sparkpool.store.location import Location

RECORD = "sparkpool"  # the name of the table property, and of the note in a commit
CATALOG_PREFIX = "table:"  # marks a catalog table's name where a path is expected
QUARANTINE = "_quarantine"
# The operations in Delta's history that leave every row as it was.
_HOUSEKEEPING = {"OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES"}


class Catalog:
    # Gives a catalog table's folder and manifest. Importing `sparkpool.spark` sets it: only that uses Spark.
    describe: ClassVar[Callable[[str], tuple[Location, dict[str, Any]]] | None] = None


def changes_rows(operation: str) -> bool:
    return operation not in _HOUSEKEEPING


def as_property(record: Mapping[str, Any]) -> str:
    """JSON in hexadecimal, since Spark's SQL hides a property that holds a word such as "token" or "url"."""
    return json.dumps(record).encode().hex()


def from_property(text: str, table: object) -> dict[str, Any]:
    try:
        return json.loads(bytes.fromhex(text))
    except ValueError as error:
        raise SparkpoolError(
            f"The property {RECORD!r} of {table} is not as sparkpool wrote it. "
            "Put it back, or choose a new table."
        ) from error


def schema_as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def table_manifest(
    location: Location,
    record: dict[str, Any],
    state: dict[str, Any],
    schema: pa.Schema,
    data_files: dict[str, tuple[int, int | None]],
) -> dict[str, Any]:
    """Complete a record with the table as it is now. `data_files` gives each file's bytes and rows."""
    files = [
        FileEntry(name=name, size=size, rows=_rows_in(location / name) if rows is None else rows)
        for name, (size, rows) in data_files.items()
    ]
    for stored in (location / QUARANTINE).files():
        files.append(FileEntry(name=stored.location.relative_to(location), size=stored.size))
    table = {**state, "schema": schema_as_text(schema)}
    return {**record, "table": table, "counts": total_counts(files), "files": files}


def _rows_in(file: Location) -> int:
    with file.open() as opened:
        return pq.read_metadata(opened).num_rows

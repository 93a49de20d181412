"""The names of Hive-style partition folders, such as `day=2024-01-31`.

A name can be ambiguous, so the manifest also keeps each file's exact value as text.
"""

from urllib.parse import quote

import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.store.formats import OutputManifest

MAX_PARTITIONS = 2000  # in one run
_MAX_NAME_BYTES = 255
_TYPES = (pa.string(), pa.date32(), pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64())


def check_column(column: pa.Field) -> None:
    if column.type not in _TYPES:
        raise SparkpoolError(
            f"Cannot partition by {column.name!r}, which has the type {column.type}. "
            "Choose a column of texts, dates, signed integers or booleans."
        )
    if column.name.startswith(("_", ".")) or not column.name:
        raise SparkpoolError(
            f"Cannot partition by {column.name!r}: readers skip folders that start with _ or a dot. "
            "Rename the column."
        )


def check_count(column: str, values: int) -> None:
    if values > MAX_PARTITIONS:
        raise SparkpoolError(
            f"Column {column!r} has more than {MAX_PARTITIONS:,} values, and each would be a folder. "
            "Partition by a coarser column, or encode a part at a time with --where."
        )


def _escaped(text: str) -> str:
    """Percent-encode only ASCII characters, since Spark decodes each escape as a whole character."""
    return "".join(quote(letter, safe="") if letter.isascii() else letter for letter in text)


def folder_name(column: str, value: str | None) -> str:
    """The folder for a value. The empty string shares that of null, since Spark refuses an empty value."""
    name = f"{_escaped(column)}={_escaped(value) if value else '__HIVE_DEFAULT_PARTITION__'}"
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise SparkpoolError(
            f"The value {str(value)[:40]!r}... of column {column!r} is too long for a folder's name. "
            "Partition by another column."
        )
    return name


def partition_column(manifest: OutputManifest) -> tuple[int, pa.Field] | None:
    """The index and field of the partition column, which the files themselves do not store."""
    for index, column in enumerate(manifest["schema"]):
        if column["name"] == manifest.get("partition_by"):
            return index, pa.field(column["name"], {str(kind): kind for kind in _TYPES}[column["type"]])
    return None

"""Loads a file whole, and converts JSON of other shapes into JSON Lines for the usual reader to parse."""

import io
import json
from typing import Any

from sparkpool.sources.read_options import MAX_WHOLE_BYTES, BadFile, MissingColumn


def read_whole(stream: Any) -> bytes:
    content = io.BytesIO()
    while content.write(stream.read(1 << 20)):
        if content.tell() > MAX_WHOLE_BYTES:
            raise BadFile(
                f"It is above the limit of {MAX_WHOLE_BYTES >> 20} MB for its layout. "
                "Save it as JSON Lines or CSV."
            )
    return content.getvalue()


def rows_of_columns(table: Any) -> list[dict[str, Any]] | None:
    """The rows of a JSON object that holds a table by columns. None if `table` is anything else.

    Each column is a list, or, as pandas writes it, an object that maps row labels to values.
    """
    columns = list(table.values()) if isinstance(table, dict) else []
    if columns and all(isinstance(each, dict) and each.keys() == columns[0].keys() for each in columns):
        return [{name: column[row] for name, column in table.items()} for row in columns[0]]
    if columns and all(isinstance(each, list) and len(each) == len(columns[0]) for each in columns):
        return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def json_as_lines(content: bytes, key: str | None) -> bytes:
    """The rows under `key`, which may be a dotted path, or at the top of the file if there is no key."""
    try:
        value = json.loads(content.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise BadFile(f"It is not one whole JSON value: {error}. For JSON Lines, drop --rows-at.") from error
    path = key.split(".") if key else []
    if key and isinstance(value, dict) and key in value:  # a key may itself contain dots
        path = [key]
    for part in path:
        if not isinstance(value, dict) or part not in value:
            keys = ", ".join(map(repr, list(value)[:50])) if isinstance(value, dict) else "none"
            raise MissingColumn(f"It has no key {part!r}. The keys are: {keys}. Check --rows-at.")
        value = value[part]
    if (rows := value if isinstance(value, list) else rows_of_columns(value)) is None:
        raise MissingColumn(f"Its {key!r} holds neither a list of rows nor columns. Check --rows-at.")
    return "\n".join(map(json.dumps, rows)).encode()

"""Converts files that can only be loaded whole into CSV or JSON Lines, which the usual readers then parse."""

import csv
import io
import json
import warnings
from typing import Any

from sparkpool.sources.read_options import BadFile, MissingColumn

_MAX_MB = 256


def _read_whole(stream: Any) -> bytes:
    content = b"".join(stream.read(1 << 20) for _ in range(_MAX_MB + 1))
    if len(content) > _MAX_MB << 20:
        raise BadFile(f"It is above the limit of {_MAX_MB} MB for its layout. Save it as JSON Lines or CSV.")
    return content


def sheet_as_csv(stream: Any, name: str | None) -> bytes:
    """The sheet called `name`, or else the only sheet that is not empty."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    content, sheets = _read_whole(stream), {}
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts, which are not read
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in (sheet for sheet in book.worksheets if name in (None, sheet.title)):
            sheet.reset_dimensions()  # some programs record too small a size, which would cut rows off
            rows = [["" if cell is None else unescape(str(cell)) for cell in row] for row in sheet.values]
            if width := max((at for row in rows for at, cell in enumerate(row, 1) if cell), default=0):
                sheets[sheet.title] = [(row + [""] * width)[:width] for row in rows]
    except MemoryError:
        raise
    except Exception as error:  # openpyxl has no exception class of its own for a damaged file
        raise BadFile(f"It is cut off, damaged or no .xlsx workbook: {str(error)[:200]}.") from error
    if len(sheets) > 1 or name not in (None, *book.sheetnames):
        raise MissingColumn(f"Its sheets are {book.sheetnames}. Choose one with --rows-at.")
    text = io.StringIO()
    csv.writer(text).writerows(row if any(row) or row[1:] else [] for rows in sheets.values() for row in rows)
    return text.getvalue().encode(errors="surrogatepass")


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


def json_as_lines(stream: Any, key: str | None) -> bytes:
    """The rows under `key`, which may be a dotted path, or at the top of the file if there is no key."""
    try:
        value = json.loads(_read_whole(stream).decode("utf-8-sig", "surrogateescape"))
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

"""A file that lists values of one column: a value on each line, or a table that has the column."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import loose_name
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import ReadOptions, list_files, open_corpus
from sparkpool.sources.source import column_named
from sparkpool.sources.value_keys import WHOLE_NUMBER, as_keys
from sparkpool.store.location import Location, storage_errors

_TABLES = (".parquet", ".jsonl", ".ndjson", ".json", ".xlsx", ".arrow", ".feather", ".gz", ".zst", ".zip")
_TABLES_OR_LISTS = (".csv", ".tsv")


def read_keys(path: str, column: pa.Field) -> pa.Array:
    """The distinct keys of the listed values. Messages quote none of them: they are to be forgotten."""
    file = Location.of(path)
    is_table = file.name.lower().endswith(_TABLES) or file.is_folder()
    values = None if is_table else _lines(file, column.name)
    is_named = is_table or file.name.lower().endswith(_TABLES_OR_LISTS)
    values = (_column(path, column.name, is_named) if values is None else values).drop_null()
    if values.type == pa.string():
        values = pc.utf8_trim_whitespace(values)
        values = values.filter(pc.not_equal(values, ""))
    if not len(values):
        raise SparkpoolError(f"{file} lists no value. Give one on each line.")
    try:
        return _keys_for(values, column.type).unique()
    except pa.ArrowException:
        raise SparkpoolError(
            f"The column {column.name!r} holds {column.type}, and not every value in {file} is one. "
            f"Give a value on each line, under no heading or the heading {column.name}"
            + ", with its zone, as in 2024-01-31 10:00:00Z" * bool(getattr(column.type, "tz", None))
            + "."
        ) from None


def _keys_for(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A value is read as the column's type, so that `03` in a list finds the integer 3."""
    keys = as_keys(values)
    if "string" in str(kind):
        return keys
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        return as_keys(values.cast(kind))
    # A whole number is its own key. Read as a float, a large one would become its neighbour.
    is_whole = pc.match_substring_regex(keys, WHOLE_NUMBER)
    return pa.concat_arrays([keys.filter(is_whole), as_keys(keys.filter(pc.invert(is_whole)).cast(kind))])


def _lines(file: Location, column: str) -> pa.Array | None:
    """None for a table with a header."""
    try:
        with storage_errors(f"read {file}"):
            lines = file.read_bytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise SparkpoolError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    cells = (line.translate(str.maketrans(';\t|"', ",,, ")).split(",") for line in lines[:30])
    if any(loose_name(column) in map(loose_name, row) and len(row) > 1 for row in cells):
        return None
    if (
        file.name.lower().endswith(_TABLES_OR_LISTS)
        and lines
        and re.search(r'^[^"]*[,;\t]|"[,;\t]', lines[0])
    ):
        raise SparkpoolError(
            f"{file} has several columns, and none is headed {column}. Give one that heading."
        )
    lines = [
        line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        for line in filter(None, map(str.strip, lines))
    ]
    return pa.array(lines[1:] if lines and loose_name(lines[0]) == loose_name(column) else lines, pa.string())


def _column(path: str, column: str, is_named: bool) -> pa.Array:
    options = ReadOptions(None if is_named else "csv")
    source = open_corpus(list_files(path), options, [column], InlineEngine())
    name = column_named(column, source, "--column")
    found = source.map([name], lambda _, batches: [batch[0] for batch in batches])  # type: ignore[index]
    return pa.chunked_array(
        [each for part in found for each in part], source.schema.field(name).type
    ).combine_chunks()

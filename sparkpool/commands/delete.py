"""`sparkpool delete`: erase rows, or drop whole partitions, from features or predictions."""

import re
import time
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import find_column, loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.destinations.folder.deletion import delete_rows
from sparkpool.destinations.folder.erased import Erased, Row, as_rows
from sparkpool.destinations.folder.rewriting import open_output, reaching
from sparkpool.destinations.tables.table_rules import refuse_to_change_table
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.features.partition_names import partition_column
from sparkpool.progress import log
from sparkpool.sources.source import TRACE_COLUMNS
from sparkpool.sources.value_lists import read_values

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Parts of a condition that name no column. A column may be called `date` or `month`, but so may the type
# of a literal, the unit of an interval or a function.
_NO_NAME = rf"{_QUOTED}|--[^\n]*|interval\s*(?:{_QUOTED}|\s-?\d+)\s*\w+|as\s+\w+|\w+(?=\s*[('])"
_NAMES = re.compile(rf"{_NO_NAME}|`((?:``|[^`])*)`|(\w+)", re.S | re.I)


class DeleteSettings(Settings):
    # A TOML file's top-level `where` chooses rows to keep, so it must never choose rows to delete.
    not_shared: ClassVar[tuple[str, ...]] = ("path", "column", "values", "where")

    path: str = setting(..., "DIR", "a folder of features or predictions", positional=True)
    column: str | None = setting(None, "COL", "erase the rows that have one of --values here")
    values: str | None = setting(None, "FILE", "a value on each line, or a table with that column")
    where: str | None = setting(None, "SQL", "erase the rows that meet this Spark SQL condition")
    dry_run: bool = setting(False, "", "only count")


def delete(settings: DeleteSettings, context: Context) -> Summary:
    if bool(settings.where) == bool(settings.column) or bool(settings.column) != bool(settings.values):
        raise SparkpoolError("Say what to delete with either --column COL --values FILE, or --where SQL.")
    started = time.monotonic()
    refuse_to_change_table(settings.path, "DELETE")
    with open_output(settings.path, lock=not settings.dry_run) as (publisher, manifest):
        folder, before = FeatureFolder(publisher.folder, manifest), Erased.of(publisher.folder, manifest)
        names = [column["name"] for column in manifest["schema"]]
        named = (
            _named_in(settings.where, names)
            if settings.where
            else [find_column(str(settings.column), names, "--column")]
        )
        by_partition = named == [manifest.get("partition_by")]
        choose = _choose_partitions if by_partition else _choose_rows
        masks, erased = choose(settings, context, folder, named, before)
        sizes = {file["name"]: file["rows"] for file in manifest["files"] if file["name"] in masks}
        rows = sum(
            sizes[name] if bits is None else int.from_bytes(bits).bit_count() for name, bits in masks.items()
        )
        changes = not settings.dry_run and (masks or erased != before)
        if changes:
            delete_rows(publisher, manifest, masks, erased, context.engine)
    dropped = {file["partition"] for file in manifest["files"] if by_partition and file["name"] in masks}
    return {
        "status": "dry run" if settings.dry_run else "written" if changes else "up to date",
        "output": str(publisher.folder),
        "deleted_rows": rows,
        "dropped_partitions": sorted(dropped, key=str),
        "files": len(masks),
        "rows": manifest["counts"]["rows"] - rows,
        "seconds": round(time.monotonic() - started, 2),
    }


# The masks of the rows to delete, as `delete_rows` takes them, and the new erasure record.
Chosen = tuple[dict[str, bytes | None], Erased]


def _choose_partitions(
    settings: DeleteSettings, context: Context, folder: FeatureFolder, named: list[str], erased: Erased
) -> Chosen:
    """Choose whole partitions. The manifest has their values, so no Parquet file is read."""
    column = partition_column(folder.manifest)
    assert column is not None
    field = column[1]
    files = [file for file in folder.manifest["files"] if "partition" in file]
    values: set[str | None]
    if settings.where:
        from sparkpool.spark.conditions import matching_values

        values = matching_values(
            context.spark_engine, settings.where, field, {file["partition"] for file in files}
        )
    else:
        values = set(read_values(str(settings.values), field).cast(pa.string()).to_pylist())
        held = {file["partition"]: (file["partition"] or "").strip() for file in files}
        _warn_of_unmatched(len(values.difference(held.values())), len(values))
        values |= {value for value, trimmed in held.items() if trimmed in values}
    masks: dict[str, bytes | None] = {file["name"]: None for file in files if file["partition"] in values}
    return masks, erased.with_partitions(dropped=values)


def _choose_rows(
    settings: DeleteSettings, context: Context, folder: FeatureFolder, named: list[str], erased: Erased
) -> Chosen:
    engine, files = reaching(context.engine, folder.location), folder.files
    if settings.where:
        from sparkpool.spark.conditions import choose_rows

        # The condition itself is not stored. Later rows are kept out by their values in the columns it names.
        masks = choose_rows(context.spark_engine, settings.where, folder)
        named = named or [name for name in folder.key_columns if name not in TRACE_COLUMNS]
        hit = [(file, bits) for file, bits in zip(files, masks, strict=True) if any(bits) and named]
        rows = set().union(*engine.map(hit, partial(_values_at, named)))
    else:
        values = read_values(str(settings.values), folder.schema.field(named[0]))
        found = engine.map(files, partial(_find_values, named[0], values), "Looking for the rows")
        masks, rows = [bits for bits, _ in found], set(as_rows([values]))
        _warn_of_unmatched(len(rows) - len(set().union(*(matched for _, matched in found))), len(rows))
    names = (file.location.relative_to(folder.location) for file in files)
    return {name: bits for name, bits in zip(names, masks, strict=True) if any(bits)}, erased.with_rows(
        named, rows
    )


def _warn_of_unmatched(unmatched: int, given: int) -> None:
    if unmatched:
        log.warning(
            "%s of the %s values are in no row. Check their spelling.", f"{unmatched:,}", f"{given:,}"
        )


def _find_values(column: str, values: pa.Array, file: FeatureFile) -> tuple[bytes, set[int]]:
    """Packed bits that mark the rows with one of `values`, and the positions of the values that occur."""
    held = (batch[0] for batch in file.batches([column], 1 << 16))
    if "string" in str(values.type):
        values = values.cast(pa.large_string())
        held = (pc.utf8_trim_whitespace(each.cast(values.type)) for each in held)
    positions = [pc.index_in(each, values).fill_null(-1).to_numpy() for each in held]
    found = np.concatenate([np.zeros(0, np.int32), *positions])
    return np.packbits(found >= 0).tobytes(), set(found[found >= 0].tolist())


def _values_at(columns: list[str], masked: tuple[FeatureFile, bytes]) -> set[Row]:
    """The distinct values of `columns` in a file's masked rows."""
    file, bits = masked
    return {row for batch in file.batches(columns, mask=file.unpack(bits)) for row in as_rows(batch.columns)}


def _named_in(condition: str, columns: list[str]) -> list[str]:
    """Those of `columns` that an SQL condition refers to."""
    words = {loose_name(quoted.replace("``", "`") or word) for quoted, word in _NAMES.findall(condition)}
    return [name for name in columns if loose_name(name) in words]


def describe(summary: Summary) -> list[str]:
    verb = "Would delete" if summary["status"] == "dry run" else "Deleted"
    whole = f", as {count:,} whole partitions" if (count := len(summary["dropped_partitions"])) else ""
    return [
        f"{verb} {summary['deleted_rows']:,} rows of {summary['output']}{whole}; {summary['rows']:,} stay."
    ]

"""`sparkpool delete`: erase rows, or drop whole partitions, from a folder that another command wrote."""

import re
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import pyarrow as pa

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW, TRACE, find_column, loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.commands.common.wording import describe_withheld
from sparkpool.destinations.folder.deletion import delete_rows, erase_from_checkpoint
from sparkpool.destinations.folder.erased import Erased, Row, rows_to_record
from sparkpool.destinations.folder.rewriting import open_output, reaching
from sparkpool.destinations.folder.value_search import Matches, ValueSearch
from sparkpool.destinations.tables.table_rules import refuse_to_change_table
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.features.partition_names import partition_column
from sparkpool.matching.erasure import deletion_from_matches
from sparkpool.matching.match_columns import MATCH_FILE, MATCH_ID
from sparkpool.progress import log
from sparkpool.sources.value_lists import read_keys
from sparkpool.store.formats import OutputManifest

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Parts of a condition that name no column. A column may be called `date` or `month`, but so may the type
# of a literal, the unit of an interval or a function.
_NO_NAME = rf"{_QUOTED}|--[^\n]*|interval\s*(?:{_QUOTED}|\s-?\d+)\s*\w+|as\s+\w+|\w+(?=\s*[('])"
_NAMES = re.compile(rf"{_NO_NAME}|`((?:``|[^`])*)`|(\w+)", re.S | re.I)


class DeleteSettings(Settings):
    # A TOML file's top-level `where` chooses rows to keep, so it must never choose rows to delete.
    not_shared: ClassVar[tuple[str, ...]] = ("path", "column", "values", "where", "ignore_case")

    path: str = setting(
        ..., "DIR", "a folder of features, predictions, filtered rows or matches", positional=True
    )
    column: str | None = setting(None, "COL", "erase the rows that have one of --values here")
    values: str | None = setting(None, "FILE", "a value on each line, or a table with that column")
    ignore_case: bool = setting(False, "", "erase the rows that have one of --values in any letter case")
    where: str | None = setting(None, "SQL", "erase the rows that meet this Spark SQL condition")
    dry_run: bool = setting(False, "", "only count")


@dataclass(frozen=True)
class _Choice:
    masks: dict[str, bytes | None]  # of the rows to delete, as `delete_rows` takes them
    erased: Erased  # the new erasure record
    by: str  # "values", "condition" or "expiry"
    columns: list[str]  # by whose values later rows are kept out
    other_case_rows: int = 0


def delete(settings: DeleteSettings, context: Context) -> Summary:
    if bool(settings.where) == bool(settings.column) or bool(settings.column) != bool(settings.values):
        raise SparkpoolError("Say what to delete with either --column COL --values FILE, or --where SQL.")
    if settings.ignore_case and settings.where:
        raise SparkpoolError("--ignore-case is for --values. In a condition, use lower(COL) or ILIKE.")
    started = time.monotonic()
    refuse_to_change_table(settings.path, "DELETE")
    with open_output(settings.path, lock=not settings.dry_run) as (publisher, manifest):
        folder, before = FeatureFolder(publisher.folder, manifest), Erased.of(publisher.folder, manifest)
        named = _named_columns(settings, manifest)
        by_partition = named == [manifest.get("partition_by")]
        choose = _by_values if settings.values else _by_expiry if by_partition else _by_condition
        choice = choose(settings, context, folder, named, before)
        if manifest["kind"] == "matches":
            engine = reaching(context.engine, folder.location)
            masks, manifest = deletion_from_matches(folder, choice.masks, named, choice.erased, engine)
            choice = replace(choice, masks=masks)
        changes = not settings.dry_run and (choice.masks or choice.erased != before)
        if changes:
            delete_rows(publisher, manifest, choice.masks, choice.erased, context.engine)
        if not settings.dry_run:
            erase_from_checkpoint(folder.location, manifest, choice.erased)
    hit = [(file, choice.masks[file["name"]]) for file in manifest["files"] if file["name"] in choice.masks]
    rows = sum(file["rows"] if bits is None else int.from_bytes(bits).bit_count() for file, bits in hit)
    return {
        "status": "dry run" if settings.dry_run else "written" if changes else "up to date",
        "output": str(publisher.folder),
        "deleted_rows": rows,
        "dropped_partitions": sorted({file["partition"] for file, bits in hit if bits is None}, key=str),
        "files": len(hit),
        "rows": manifest["counts"]["rows"] - rows,
        "other_case_rows": choice.other_case_rows,
        "withheld_rows": (publisher.existing or manifest)["counts"].get("withheld_rows", 0),
        "kept_out": _describe_kept_out(choice),
        "seconds": round(time.monotonic() - started, 2),
    }


def _named_columns(settings: DeleteSettings, manifest: OutputManifest) -> list[str]:
    names = [column["name"] for column in manifest["schema"]]
    named = (
        _named_in(settings.where, names)
        if settings.where
        else [find_column(str(settings.column), names, "--column")]
    )
    if SOURCE_ROW in named and manifest["key_columns"][-2:] == list(TRACE):
        raise SparkpoolError(
            f"{SOURCE_ROW} is only a position: once the input changes, later runs would leave out someone "
            "else's row. Delete by a column that identifies the rows, or encode them again with --id COL."
        )
    if manifest["kind"] == "matches" and MATCH_ID in named and MATCH_FILE in names:
        raise SparkpoolError(
            f"{MATCH_ID} is only a position here: once the searched corpus changes, later runs would leave "
            "out someone else's row. Match again with --id COL, and delete from that result."
        )
    return named


def _by_values(
    settings: DeleteSettings, context: Context, folder: FeatureFolder, named: list[str], erased: Erased
) -> _Choice:
    partition = partition_column(folder.manifest) if named == [erased.partition_by] else None
    keys = read_keys(str(settings.values), partition[1] if partition else folder.schema.field(named[0]))
    search = ValueSearch(named[0], keys, settings.ignore_case)
    masks: dict[str, bytes | None]
    if partition:  # The manifest has the partitions' values, so no Parquet file is read.
        files = [file for file in folder.manifest["files"] if "partition" in file]
        values = pa.array([file["partition"] for file in files], pa.string())
        matched, other_case = search.match(values)
        masks = {file["name"]: None for file, is_hit in zip(files, matched, strict=True) if is_hit}
        other_case_rows = int(other_case @ [file["rows"] for file in files])
        found = Matches([], rows_to_record([values.filter(matched)]), other_case_rows)
    else:
        found = search.in_files(folder.files, reaching(context.engine, folder.location))
        masks = _by_file_name(folder, found.masks)
    if unmatched := search.count_unmatched(found):
        log.warning(
            "No row has %s of the %s. Check the spelling.", f"{unmatched:,}", count_of(len(keys), "value")
        )
    rows = found.values.union(zip(keys.to_pylist()))
    erased = erased.with_rows(named, rows, settings.ignore_case, _is_in_paths(named, folder.manifest))
    return _Choice(masks, erased, "values", named, found.other_case_rows)


def _by_expiry(
    settings: DeleteSettings, context: Context, folder: FeatureFolder, named: list[str], erased: Erased
) -> _Choice:
    """A condition on the partition column alone. It is tested on the manifest's values."""
    from sparkpool.spark.conditions import matching_values

    column = partition_column(folder.manifest)
    assert column is not None
    held = {file["name"]: file["partition"] for file in folder.manifest["files"] if "partition" in file}
    values = matching_values(context.spark_engine, str(settings.where), column[1], set(held.values()))
    masks: dict[str, bytes | None] = {name: None for name, value in held.items() if value in values}
    return _Choice(masks, erased.with_partitions(dropped=values), "expiry", named)


def _by_condition(
    settings: DeleteSettings, context: Context, folder: FeatureFolder, named: list[str], erased: Erased
) -> _Choice:
    """The condition is not stored, since it may name a person. Later rows are kept out by their values."""
    from sparkpool.spark.conditions import choose_rows

    masks = choose_rows(context.spark_engine, str(settings.where), folder)
    named = named or [name for name in folder.key_columns if name not in TRACE]
    hit = [(file, bits) for file, bits in zip(folder.files, masks, strict=True) if any(bits) and named]
    rows = set().union(*reaching(context.engine, folder.location).map(hit, partial(_values_at, named)))
    erased = erased.with_rows(named, rows, in_paths=_is_in_paths(named, folder.manifest))
    return _Choice(_by_file_name(folder, masks), erased, "condition", named)


def _by_file_name(folder: FeatureFolder, masks: list[bytes]) -> dict[str, bytes | None]:
    names = (file.location.relative_to(folder.location) for file in folder.files)
    return {name: bits for name, bits in zip(names, masks, strict=True) if any(bits)}


def _is_in_paths(named: list[str], manifest: OutputManifest) -> bool:
    """Whether `named` is one column whose values come from the paths of the input files."""
    in_paths = manifest.get("folder_columns", []) + [SOURCE_FILE] * (manifest["key_columns"] == list(TRACE))
    if manifest["settings"].get("format") == "documents":  # Earlier releases stored no `folder_columns`.
        in_paths.append("folder")
    return len(named) == 1 and named[0] in in_paths


def _values_at(columns: list[str], masked: tuple[FeatureFile, bytes]) -> set[Row]:
    """The distinct values of `columns` in a file's masked rows."""
    file, bits = masked
    return set().union(
        *(rows_to_record(each.columns) for each in file.batches(columns, mask=file.unpack(bits)))
    )


def _named_in(condition: str, columns: list[str]) -> list[str]:
    """Those of `columns` that an SQL condition refers to."""
    words = {loose_name(quoted.replace("``", "`") or word) for quoted, word in _NAMES.findall(condition)}
    return [name for name in columns if loose_name(name) in words]


def _describe_kept_out(choice: _Choice) -> str:
    columns = " and ".join(choice.columns)
    if choice.by == "values":
        return f"Later runs leave out every row whose {columns} is one of the listed values."
    if not choice.masks or not choice.columns:
        effect = "Later runs leave out no more rows than before."
    elif choice.by == "expiry":
        effect = "Later runs leave out just these partitions, until one of them has --overwrite."
    else:
        effect = f"Later runs leave out just the rows that have the same {columns} as a deleted row."
    return (
        f"{effect} The condition is not stored, so other rows that meet it will be published. "
        "To keep values out for good, even those that have no row yet, list them with --column and --values."
    )


def describe(summary: Summary) -> list[str]:
    verb = "Would delete" if summary["status"] == "dry run" else "Deleted"
    whole = (
        f", as {count_of(count, 'whole partition')}" if (count := len(summary["dropped_partitions"])) else ""
    )
    lines = [
        f"{verb} {count_of(summary['deleted_rows'], 'row')} of {summary['output']}{whole}; "
        f"{count_of(summary['rows'], 'stays', 'stay')}."
    ]
    if other_case := summary["other_case_rows"]:
        lines.append(
            f"{other_case:,} of the rows that stay differ from a listed value only in letter case. "
            "To erase them too, run this again with --ignore-case."
        )
    return [*lines, summary["kept_out"], *describe_withheld(summary)]

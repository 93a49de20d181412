"""Deleting from a folder of matches. Where a corpus searched itself, a row also stands as others' match."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkpool.columns import loose_name
from sparkpool.destinations.folder.erased import Erased, Row, rows_to_record
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.matching.match_columns import MATCH_FILE, MATCH_ID, MATCH_TEXT, RANK, SIMILARITY, TEXT
from sparkpool.pipeline.row_hashes import hash_rows
from sparkpool.progress import log
from sparkpool.sources.value_keys import as_keys
from sparkpool.store.formats import OutputManifest, Recipe
from sparkpool.store.location import Location

Masks = dict[str, bytes | None]  # as `delete_rows` takes them
_MaskedFile = tuple[FeatureFile, bytes | None]
_OF_PAIRS = {MATCH_FILE, MATCH_ID, MATCH_TEXT, RANK, SIMILARITY}  # the columns that no query has


def check_erased_stay_out(folder: Location, manifest: OutputManifest, recipe: Recipe) -> None:
    """Refuse a run in which the erasure record would no longer mean the same searched rows."""
    rules, before = Erased.of(folder, manifest).rules, dict(manifest)
    key = _searched_key(before)
    if any(MATCH_ID in columns for columns in rules) and key != _searched_key(recipe):
        flag = "--against-id" if recipe["against"] else "--id"
        raise SparkpoolError(
            f"Rows were erased from {folder} by {MATCH_ID}, which was the column {key!r}. Under another key "
            f"they would come back. Give {flag} {key}, or choose a new folder."
        )
    if before["against"] is None and recipe["against"] and any(map(_OF_PAIRS.isdisjoint, rules)):
        raise SparkpoolError(
            f"Rows were erased from {folder} while the input searched itself, and with --against they could "
            "come back as matches. Leave it out, or choose a new folder."
        )


def _searched_key(recipe: Recipe) -> str:
    return loose_name((recipe["against"] or recipe["settings"])["id"] or "")


def deletion_from_matches(
    folder: FeatureFolder, masks: Masks, named: list[str], erased: Erased, engine: Engine
) -> tuple[Masks, OutputManifest]:
    """All rows to delete, and the manifest with its count of `extra_rows` lowered by them.

    `masks` marks the rows that were chosen by the columns `named`, and `erased` already records their values.
    Nothing more needs recording: a later run leaves the erased rows out of its index too.
    """
    files = {file.location.relative_to(folder.location): file for file in folder.files if file.rows}
    masked = [(file, masks.get(name, b"")) for name, file in files.items()]
    gone = replace(erased, rules={})
    if folder.manifest.get("against") is None and _OF_PAIRS.isdisjoint(named):
        gone = _as_matches(folder, erased, [each for each in masked if each[1] != b""], engine)
        is_new = erased != Erased.of(folder.location, folder.manifest)  # A repeated deletion takes no more.
        if is_new and not set(named) <= set(_names_as_matches(folder)):
            gone = gone.with_rows(_match_keys(folder), _only_matches(folder, engine))
    scanned = dict(zip(files, engine.map(masked, partial(_scan, gone), "Looking for matches"), strict=True))

    manifest: Any = folder.manifest
    by_run = Counter[str | None]()
    for entry in manifest["files"]:
        by_run[entry.get("run")] += scanned[entry["name"]][1] if entry["name"] in scanned else 0
    manifest = {**manifest, "counts": _with_fewer_extra_rows(manifest["counts"], by_run.total())}
    if "runs" in manifest:
        manifest["runs"] = [_with_fewer_extra_rows(run, by_run[run["id"]]) for run in manifest["runs"]]
    return {name: bits for name, (bits, _) in scanned.items() if bits is None or any(bits)}, manifest


def _as_matches(folder: FeatureFolder, erased: Erased, hit: list[_MaskedFile], engine: Engine) -> Erased:
    """The erased rows under the names that they have as matches.

    The record's own rules find a row that was others' match but had none itself. The keys of the deleted
    rows find those that were chosen by a column that a match does not have.
    """
    names = _names_as_matches(folder)
    rules = {
        tuple(names[column] for column in columns): rule
        for columns, rule in erased.rules.items()
        if set(columns) <= set(names)
    }
    rows = set().union(*engine.map(hit, partial(_keys_in, folder.key_columns)))
    return replace(erased, rules=rules).with_rows(_match_keys(folder), rows)


def _match_keys(folder: FeatureFolder) -> list[str]:
    return [MATCH_FILE, MATCH_ID][-len(folder.key_columns) :]


def _names_as_matches(folder: FeatureFolder) -> dict[str, str]:
    """The columns of a query that a match has too, and their names there."""
    texts = {TEXT: MATCH_TEXT} if MATCH_TEXT in folder.schema.names else {}
    return {folder.key_columns[0]: _match_keys(folder)[0]} | texts


def _only_matches(folder: FeatureFolder, engine: Engine) -> set[Row]:
    """The keys of the rows that are others' matches but no queries, as after their own matches were erased.

    The folder lacks their kept columns, so any of them could be among the erased.
    """
    files, keys = [file for file in folder.files if file.rows], _match_keys(folder)
    if not files:
        return set()
    queries, matches = (engine.map(files, partial(_key_hashes, each)) for each in (folder.key_columns, keys))
    unknown = np.setdiff1d(np.concatenate(matches), np.concatenate(queries))
    if len(unknown):
        log.warning(
            "The folder holds %s only as others' match, with no kept columns to judge by, so those matches "
            "go too. Match again with --overwrite to fill the gaps.",
            count_of(len(unknown), "row"),
        )
    masks = (np.isin(hashes, unknown) for hashes in matches)
    hit = [(file, np.packbits(mask).tobytes()) for file, mask in zip(files, masks, strict=True) if mask.any()]
    return set().union(*engine.map(hit, partial(_keys_in, keys)))


def _key_hashes(keys: list[str], file: FeatureFile) -> np.ndarray:
    return np.concatenate([hash_rows(list(map(as_keys, batch.columns))) for batch in file.batches(keys)])


def _marked(file: FeatureFile, bits: bytes | None) -> np.ndarray:
    return file.unpack(bits) if bits else np.full(file.rows, bits is None)


def _keys_in(keys: list[str], masked: _MaskedFile) -> set[Row]:
    batches = masked[0].batches(keys, mask=_marked(*masked))
    return set().union(*(rows_to_record(batch.columns) for batch in batches))


def _scan(gone: Erased, masked: _MaskedFile) -> tuple[bytes | None, int]:
    """A file's whole mask, and how many of the masked rows are not the first match of their query."""
    (file, bits), marked = masked, _marked(*masked)
    for names in gone.rules:
        marked |= np.concatenate([gone.matches(names, batch.columns) for batch in file.batches(names)])
    extra_rows = sum(int((batch[0].to_numpy() > 1).sum()) for batch in file.batches([RANK], mask=marked))
    return None if bits is None else np.packbits(marked).tobytes(), extra_rows


def _with_fewer_extra_rows(counts: dict[str, Any], fewer: int) -> dict[str, Any]:
    return counts | {"extra_rows": counts["extra_rows"] - fewer} if fewer else counts

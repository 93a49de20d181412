"""Deleting from a folder of matches. Where a corpus searched itself, a row also stands as others' match."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkpool.destinations.folder.erased import Erased, Row, rows_to_record
from sparkpool.engine.interface import Engine
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.matching.match_columns import MATCH_FILE, MATCH_ID, MATCH_TEXT, RANK, SIMILARITY, TEXT
from sparkpool.store.formats import OutputManifest

Masks = dict[str, bytes | None]  # as `delete_rows` takes them
_MaskedFile = tuple[FeatureFile, bytes | None]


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
    is_of_pairs = not {MATCH_FILE, MATCH_ID, MATCH_TEXT, RANK, SIMILARITY}.isdisjoint(named)
    if folder.manifest.get("against") is None and not is_of_pairs:
        gone = _as_matches(folder, erased, [each for each in masked if each[1] != b""], engine)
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
    keys = folder.key_columns
    match_keys = [MATCH_FILE, MATCH_ID][-len(keys) :]
    names = {keys[0]: match_keys[0]} | ({TEXT: MATCH_TEXT} if MATCH_TEXT in folder.schema.names else {})
    rules = {
        tuple(names[column] for column in columns): rule
        for columns, rule in erased.rules.items()
        if set(columns) <= set(names)
    }
    rows = set().union(*engine.map(hit, partial(_keys_in, keys)))
    return replace(erased, rules=rules).with_rows(match_keys, rows)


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

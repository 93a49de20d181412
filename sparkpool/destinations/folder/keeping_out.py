"""Applying an erasure record to what a run reads: its rows, its bad rows, and the paths of its files."""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.columns import SOURCE_FILE, loose_name
from sparkpool.destinations.folder.erased import Erased
from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.sources.files.listing import folder_columns
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.scratch import Scratch


def share_record(stored: Location, engine: Engine) -> SharedFile:
    """The record may be large, and tasks may not reach the folder, so it travels as a shared file."""
    return engine.share(stored.on_disk or _download(stored)[0])


@cache
def _download(stored: Location) -> tuple[Path, Scratch]:
    """The copy lasts as long as its scratch folder, which the cache keeps alive."""
    with storage_errors(f"read {stored.parent}"):
        return stored.local_copy((scratch := Scratch()).path), scratch


@lru_cache(maxsize=1)
def _read_in_task(file: Path) -> Erased:
    return Erased.from_json(json.loads(file.read_bytes()))


@dataclass(frozen=True)
class ErasedValues:
    """Excludes the rows whose values in `columns` were erased."""

    columns: tuple[str, ...]
    record_name: str  # A record never changes, so its name stands for its content.
    record: SharedFile = field(repr=False)

    counted_as = "erased_rows"

    def matches(self, columns: Sequence[pa.Array]) -> np.ndarray:
        return _read_in_task(self.record.path()).matches(self.columns, columns)


def redact_in_task(record: SharedFile, bad: dict[str, Any]) -> dict[str, Any]:
    return redact(_read_in_task(record.path()), bad)


def redact(erased: Erased, bad: dict[str, Any], may_be_expired: bool = False) -> dict[str, Any]:
    """What the quarantine may keep of a bad row.

    It keeps all if the erased columns can be read and match nothing, and otherwise only the row's position
    and its reason without quotations. If the row could be anyone's, it is marked as `withheld`: the input
    file then has its only copy.
    """
    values = {loose_name(name): value for name, value in bad.get("values", {}).items()}
    values.setdefault(SOURCE_FILE, bad["file"])
    verdicts: list[bool | None] = []  # for each rule: whether it matches, or None if that cannot be told
    for names in erased.rules:
        row = tuple(values[name] for name in map(loose_name, names) if name in values)
        verdicts.append(erased.has_row(names, row) if len(row) == len(names) else None)
    if may_be_expired:
        column = loose_name(str(erased.partition_by))
        verdicts.append(erased.has_partition(values[column]) if column in values else None)
    if set(verdicts) <= {False}:
        return bad
    reason = re.sub(r"""(?<!\w)('.*'|".*")""", "'...'", bad["reason"], flags=re.S)
    is_withheld = not any(verdicts) and (bad["content"] or bad.get("withheld"))
    redacted = {"file": bad["file"], "row": bad["row"], "reason": reason, "content": ""}
    redacted |= {name: bad[name] for name in ("partition", "offset") if name in bad}  # of a Kafka message
    return redacted | {"withheld": True} if is_withheld else redacted


def erased_names(erased: Erased, names: Iterable[str]) -> set[str]:
    """Of files' paths below the input, those that hold an erased value, as all of their rows then do."""
    found, names = set[str](), list(names)
    for columns in (columns for columns, rule in erased.rules.items() if rule.in_paths and names):
        values = pa.array([_value_in(name, columns[0]) for name in names], pa.string())
        found.update(compress(names, erased.matches(columns, [values]) & np.array(values.is_valid())))
    return found


def _value_in(name: str, column: str) -> str | None:
    values = {"folder": posixpath.dirname(name) or None, SOURCE_FILE: name} | folder_columns(name)
    return next((value for key, value in values.items() if loose_name(key) == loose_name(column)), None)


def erased_paths(erased: Erased, paths: Sequence[str]) -> set[str]:
    """Like `erased_names`, for the full paths that a manifest stores.

    It does not store which folder was the input, but that lies at or above the folder that all paths share.
    """
    shared, found = posixpath.dirname(posixpath.commonprefix(paths)), set[str]()
    for depth in range(shared.count("/") + 2):
        by_name = {path.split("/", depth)[-1]: path for path in paths}
        found.update(by_name[name] for name in erased_names(erased, by_name))
    return found

"""What `sparkpool delete` has removed from a folder, as salted hashes, so that later runs leave it out."""

import hashlib
import json
import re
import secrets
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import read_json, write_json
from sparkpool.store.scratch import Scratch

Row = tuple[str | None, ...]


@dataclass(frozen=True)
class Erased:
    """A folder's erasure record."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    rules: dict[tuple[str, ...], frozenset[str]] = field(default_factory=dict)  # hashed values, by columns
    partitions: frozenset[str] = frozenset()  # the hashed values of dropped partitions

    @classmethod
    def of(cls, folder: Location, manifest: OutputManifest | None) -> Self:
        return _read(folder, manifest["erased"]) if manifest and "erased" in manifest else cls()

    def write(self, staging: Location) -> FileEntry:
        rules = [{"columns": columns, "hashes": sorted(hashes)} for columns, hashes in self.rules.items()]
        name = f"_erased-{uuid.uuid4().hex[:16]}.json"
        write_json(
            staging / name, {"salt": self.salt, "rules": rules, "partitions": sorted(self.partitions)}, None
        )
        return {"name": name}

    def hash(self, row: Row) -> str:
        parts = ("-" if text is None else f"{len(text)}:{text}" for text in row)
        return hashlib.sha256("".join([self.salt, *parts]).encode()).hexdigest()[:32]

    def with_rows(self, columns: Sequence[str], rows: Iterable[Row]) -> Self:
        hashes = self.rules.get(tuple(columns), frozenset()).union(map(self.hash, rows))
        return replace(self, rules=self.rules | {tuple(columns): hashes}) if hashes else self

    def with_partitions(
        self, dropped: Iterable[str | None] = (), restored: Iterable[str | None] = ()
    ) -> Self:
        more, fewer = ({self.hash((value,)) for value in values} for values in (dropped, restored))
        return replace(self, partitions=(self.partitions | more) - fewer)

    def has_partition(self, value: str | None) -> bool:
        return self.hash((value,)) in self.partitions

    def check_columns(self, names: Sequence[str], folder: Location) -> None:
        for name in (name for columns in self.rules for name in columns if name not in names):
            raise SparkpoolError(
                f"Rows were erased from {folder} by the column {name!r}, which this run does not write, so "
                "it could not leave them out. Keep that column, with --keep or --id."
            )


@lru_cache(maxsize=1)
def _read(folder: Location, name: str) -> Any:
    return _parsed(read_json(folder, name))


@lru_cache(maxsize=1)
def _read_in_task(file: Path) -> Erased:
    return _parsed(json.loads(file.read_bytes()))


def _parsed(stored: dict[str, Any]) -> Erased:
    rules = {tuple(rule["columns"]): frozenset(rule["hashes"]) for rule in stored["rules"]}
    return Erased(stored["salt"], rules, frozenset(stored["partitions"]))


def as_rows(columns: Sequence[pa.Array]) -> Iterable[Row]:
    """Each row's values as trimmed text, so that 7 in a Parquet file matches " 7" in a CSV file."""

    def texts(column: pa.Array) -> list[str | None]:
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            return [None if value is None else repr(value) for value in column.to_pylist()]
        return pc.utf8_trim_whitespace(column.cast(pa.large_string())).to_pylist()

    return zip(*map(texts, columns), strict=True)


@dataclass(frozen=True)
class ErasedValues:
    """Excludes the rows whose values in `columns` were erased."""

    columns: tuple[str, ...]
    record_name: str  # A record never changes, so its name stands for its content.
    record: SharedFile = field(repr=False)

    counted_as = "erased_rows"

    def matches(self, columns: Sequence[pa.Array]) -> np.ndarray:
        erased = _read_in_task(self.record.path())
        hashes = erased.rules[self.columns]
        return np.fromiter((erased.hash(row) in hashes for row in as_rows(columns)), bool, len(columns[0]))


def erased_value_rules(
    folder: Location, manifest: OutputManifest | None, engine: Engine
) -> list[ErasedValues]:
    """The record may be large, and tasks may not reach the folder, so it travels as a shared file."""
    if not manifest or not (rules := Erased.of(folder, manifest).rules):
        return []
    stored = folder / manifest["erased"]
    record = engine.share(stored.on_disk or _download(stored)[0])
    return [ErasedValues(columns, stored.name, record) for columns in rules]


@cache
def _download(stored: Location) -> tuple[Path, Scratch]:
    """The copy lasts as long as its scratch folder, which the cache keeps alive."""
    with storage_errors(f"read {stored.parent}"):
        return stored.local_copy((scratch := Scratch()).path), scratch


def redact_bad_row(bad: dict[str, Any]) -> dict[str, Any]:
    """A bad row may be an erased user's. Keep only its position, and its reason without quotations."""
    reason = re.sub(r"""(?<!\w)('.*'|".*")""", "'...'", bad["reason"], flags=re.S)
    return bad | {"content": "", "reason": reason}

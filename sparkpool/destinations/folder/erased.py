"""What `sparkpool delete` has removed from a folder, as salted hashes, so that later runs leave it out."""

import hashlib
import re
import secrets
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.destinations.folder.removal import reaching, with_bad_rows_changed, without_rows
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFile
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import read_json, write_json

Row = tuple[str | None, ...]


@dataclass(frozen=True)
class Erased:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    rules: dict[tuple[str, ...], frozenset[str]] = field(default_factory=dict)  # hashed values, by columns
    partitions: frozenset[str] = frozenset()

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
    stored = read_json(folder, name)
    rules = {tuple(rule["columns"]): frozenset(rule["hashes"]) for rule in stored["rules"]}
    return Erased(stored["salt"], rules, frozenset(stored["partitions"]))


def as_rows(batch: pa.RecordBatch) -> Iterable[Row]:
    """As text, so that the 7 of a Parquet file is the " 7" of a CSV file."""

    def texts(column: pa.Array) -> list[str | None]:
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            return [None if value is None else repr(value) for value in column.to_pylist()]
        return pc.utf8_trim_whitespace(column.cast(pa.large_string())).to_pylist()

    return zip(*map(texts, batch.columns), strict=True)


def leave_out(
    engine: Engine, folder: Location, name: str, staging: Location, files: list[tuple[FileEntry, FeatureFile]]
) -> list[FileEntry]:
    """The staged `files`, which have their sizes, without what the record `name` in `folder` holds."""
    return reaching(engine, folder).map(
        files, partial(_sifted, folder, name, staging), "Leaving out erased rows"
    )


def _sifted(
    folder: Location, name: str, staging: Location, staged: tuple[FileEntry, FeatureFile]
) -> FileEntry:
    entry, file = staged
    with storage_errors(f"write to {folder}"):
        if "rows" not in entry:
            return without_contents(staging, entry, staging) or entry
        erased, gone = _read(folder, name), np.zeros(file.rows, bool)
        for columns, hashes in erased.rules.items():
            rows = (row for batch in file.batches(columns) for row in as_rows(batch))
            gone |= np.fromiter((erased.hash(row) in hashes for row in rows), bool, file.rows)
        return without_rows(staging, entry, gone, staging) if gone.any() else entry


def without_contents(folder: Location, entry: FileEntry, staging: Location) -> FileEntry | None:
    """Nobody can tell whose a bad row is. So each keeps only its place, and its reason less any quotation."""

    def blanked(bad: dict[str, Any]) -> dict[str, Any]:
        return bad | {
            "content": "",
            "reason": re.sub(r"""(?<!\w)('.*'|".*")""", "'...'", bad["reason"], flags=re.S),
        }

    return with_bad_rows_changed(folder, entry, blanked, staging)

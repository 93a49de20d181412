"""What `sparkpool delete` has removed from a folder, as salted hashes, so that later runs leave it out."""

import hashlib
import secrets
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import integers, repeated
from sparkpool.errors import SparkpoolError
from sparkpool.sources.value_keys import WHOLE_NUMBER, as_keys, as_spelt
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location
from sparkpool.store.manifest import read_json, write_json

Row = tuple[str | None, ...]

_BUCKETS = 4096  # Few enough that a bucket's number tells next to nothing about a value.
_CASELESS = "caseless:"  # Joins the salt, so that erasing `al` exactly does not erase `Al`.


@dataclass(frozen=True)
class Rule:
    """The erased values of one or more columns. The field names are stored."""

    hashes: frozenset[str] = frozenset()
    # Hashing every later row would cost more than encoding it, so only rows in these buckets are hashed.
    # Release 0.2.0 stored no buckets, and hashed the spelling of a value rather than its key.
    buckets: frozenset[int] | None = frozenset()
    has_caseless: bool = False  # whether some hashes stand for a value in any letter case
    in_paths: bool = False  # whether the column's values come from the paths of the input files


@dataclass(frozen=True)
class Erased:
    """A folder's erasure record."""

    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    rules: dict[tuple[str, ...], Rule] = field(default_factory=dict)  # by their columns
    partitions: frozenset[str] = frozenset()  # the hashed values of expired partitions
    partition_by: str | None = None  # the folder's, which is not stored here

    @classmethod
    def of(cls, folder: Location, manifest: OutputManifest | None) -> Self:
        erased = _read(folder, manifest["erased"]) if manifest and "erased" in manifest else cls()
        return replace(erased, partition_by=manifest.get("partition_by") if manifest else None)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rules = {
            tuple(rule["columns"]): Rule(
                frozenset(rule["hashes"]),
                None if rule.get("buckets") is None else frozenset(rule["buckets"]),
                rule.get("has_caseless", False),
                rule.get("in_paths", False),
            )
            for rule in stored["rules"]
        }
        return cls(stored["salt"], rules, frozenset(stored["partitions"]))

    def write(self, staging: Location) -> FileEntry:
        rules = [
            {"columns": columns}
            | {key: sorted(v) if isinstance(v, frozenset) else v for key, v in vars(rule).items()}
            for columns, rule in self.rules.items()
        ]
        name = f"_erased-{uuid.uuid4().hex[:16]}.json"
        write_json(
            staging / name, {"salt": self.salt, "rules": rules, "partitions": sorted(self.partitions)}, None
        )
        return {"name": name}

    def with_rows(
        self, columns: Sequence[str], rows: Collection[Row], caseless: bool = False, in_paths: bool = False
    ) -> Self:
        """Add `rows` of keys. With `caseless`, they match in any letter case."""
        if not rows:
            return self
        rule = self.rules.get(tuple(columns), Rule())
        texts = [pa.array(column, pa.large_string()) for column in zip(*rows, strict=True)]
        hashes, buckets = rule.hashes, rule.buckets
        for salt, spelling in self._cases(texts, caseless):
            hashes = hashes.union(_hashes(salt, [column.to_pylist() for column in spelling]))
            buckets = None if buckets is None else buckets.union(_buckets(salt, spelling).tolist())
        rule = Rule(hashes, buckets, rule.has_caseless or caseless, rule.in_paths or in_paths)
        return replace(self, rules=self.rules | {tuple(columns): rule})

    def matches(self, names: tuple[str, ...], columns: Sequence[pa.Array]) -> np.ndarray:
        """For each row, whether its values in the columns `names` were erased."""
        rule, keys = self.rules[names], list(map(as_keys, columns))
        spellings, matched = self._cases(keys, rule.has_caseless), np.zeros(len(keys[0]), bool)
        if rule.buckets is None:
            spellings += [(self.salt, texts) for texts in _other_spellings(columns, keys)]
        for salt, texts in spellings:
            likely = np.arange(len(matched))
            if rule.buckets is not None:
                likely = likely[np.isin(_buckets(salt, texts), list(rule.buckets), kind="table")]
            hashes = _hashes(salt, [column.take(integers(likely)).to_pylist() for column in texts])
            matched[likely] |= np.fromiter(map(rule.hashes.__contains__, hashes), bool, len(likely))
        return matched

    def _cases(self, keys: list[pa.Array], caseless: bool) -> list[tuple[str, list[pa.Array]]]:
        lowered = [(_CASELESS + self.salt, list(map(pc.utf8_lower, keys)))] if caseless else []
        return [(self.salt, keys), *lowered]

    def has_row(self, names: tuple[str, ...], row: Row) -> bool:
        """Like `matches`, for the values of one row as text."""
        if (names, row) not in self._answers:
            self._answers[names, row] = bool(self.matches(names, [repeated(text, 1) for text in row])[0])
        return self._answers[names, row]

    @cached_property
    def _answers(self) -> dict[tuple[tuple[str, ...], Row], bool]:
        return {}

    def with_partitions(
        self, dropped: Iterable[str | None] = (), restored: Iterable[str | None] = ()
    ) -> Self:
        more, fewer = (set(_hashes(self.salt, [values])) for values in (dropped, restored))
        return replace(self, partitions=(self.partitions | more) - fewer)

    def has_partition(self, value: str | None, restoring: bool = False) -> bool:
        """Whether a partition stays out. An erased one always does, an expired one unless `restoring`."""
        if (names := (str(self.partition_by),)) in self.rules and self.has_row(names, (value,)):
            return True
        return not restoring and _hashes(self.salt, [[value]])[0] in self.partitions

    def check_columns(self, names: Sequence[str], folder: Location) -> None:
        for name in (name for columns in self.rules for name in columns if name not in names):
            raise SparkpoolError(
                f"Rows were erased from {folder} by the column {name!r}, which this run does not write, so "
                "it could not leave them out. Keep that column, with --keep or --id."
            )


@lru_cache(maxsize=1)
def _read(folder: Location, name: str) -> Any:
    return Erased.from_json(read_json(folder, name))


def rows_to_record(columns: Sequence[pa.Array]) -> set[Row]:
    """The distinct rows of keys, and the rows as they are spelt, which release 0.2.0 looks for."""
    spellings = ([spell(column).to_pylist() for column in columns] for spell in (as_keys, as_spelt))
    return {row for texts in spellings for row in zip(*texts, strict=True)}


def _hashes(salt: str, columns: Sequence[Iterable[str | None]]) -> list[str]:
    parts = (["-" if text is None else f"{len(text)}:{text}" for text in column] for column in columns)
    return [hashlib.sha256("".join(row).encode()).hexdigest()[:32] for row in zip(repeat(salt), *parts)]


def _buckets(salt: str, columns: Sequence[pa.Array]) -> np.ndarray:
    """For each row of large strings, the sum of a salted weight for each of its bytes."""
    weights = np.frombuffer(hashlib.shake_128(salt.encode()).digest(512), "<u2")
    sums = np.zeros(len(columns[0]), np.uint16)
    for column in columns:
        if column.null_count:  # Arrow allows any bytes to lie under a null.
            column = column.fill_null(repeated("", 1).cast(column.type)[0])
        _, offsets, data = column.buffers()
        offsets = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
        running = np.zeros(offsets[-1] + 1, np.uint16)
        np.cumsum(weights[np.frombuffer(data, np.uint8, offsets[-1])], out=running[1:])
        sums += np.diff(running[offsets])
    return sums % _BUCKETS


def _other_spellings(columns: Sequence[pa.Array], keys: list[pa.Array]) -> Iterator[list[pa.Array]]:
    """How release 0.2.0 may have spelt these rows: as they are, or as doubles or decimals."""
    doubles = [_spelt_as_double(column) for column in keys]
    decimals = [[_with_ending(column, zeros) for column in keys] for zeros in (".0", ".00")]
    spellings = [list(map(as_spelt, columns)), doubles, *decimals]
    return (spelling for spelling in spellings if spelling != keys)


def _whole_numbers(keys: pa.Array) -> pa.Array:
    """Null for every other key."""
    return pc.if_else(pc.match_substring_regex(keys, WHOLE_NUMBER), keys, None)


def _spelt_as_double(keys: pa.Array) -> pa.Array:
    """Only whole numbers that a double holds exactly are spelt anew."""
    whole = _whole_numbers(keys)
    double = whole.cast(pa.float64())
    return pc.coalesce(pc.if_else(pc.equal(as_keys(double), whole), as_spelt(double), None), keys)


def _with_ending(keys: pa.Array, ending: str) -> pa.Array:
    """Only whole numbers get the ending."""
    past_the_end = 1 << 30
    return pc.coalesce(pc.utf8_replace_slice(_whole_numbers(keys), past_the_end, past_the_end, ending), keys)

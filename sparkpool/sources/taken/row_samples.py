"""Hashes of a few rows of each file, which later tell a corrected file from a new one of the same name.

Rows are hashed as parsed values, so their order, the order of the columns and the quoting do not matter.
A row that has an `--id` is hashed by that alone. Each stream has its own salt, since an id may be a person's.
"""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers
from sparkpool.columns import loose_name
from sparkpool.engine.interface import Engine
from sparkpool.sources.files.file_source import FileSource, good_rows, read_split
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.splits import Split
from sparkpool.sources.source import TRACE_SCHEMA, column_named, without_trace

SAMPLED_ROWS = 64
_HASH_CHARACTERS = 10  # Of base64, so 60 bits.
_ZERO_DECIMALS = re.compile(r"^(-?\d+)\.0*$")


def hashes_in(sample: str) -> list[str]:
    """A sample is its hashes, joined in the order of their rows."""
    return [sample[at : at + _HASH_CHARACTERS] for at in range(0, len(sample), _HASH_CHARACTERS)]


def joined(earlier: str, later: str) -> str:
    """The sample of a file that has grown."""
    hashes = hashes_in(earlier + later)
    return "".join(hashes[place] for place in _spread(len(hashes)))


def sample_rows(source: FileSource, id: str | None, salt: str, engine: Engine) -> dict[str, str]:
    """By file name. A sample has the file's first and last row, and others at even distances between."""
    numbered = defaultdict[str, list[tuple[int, str]]](list)
    for found in engine.map(source.splits, partial(_sample_split, _RowHasher.of(source, id, salt))):
        for name, number, row_hash in found:
            numbered[name].append((number, row_hash))
    return {name: joined("", "".join(each for _, each in sorted(rows))) for name, rows in numbered.items()}


def find_rows(source: FileSource, id: str | None, salt: str, wanted: set[str], engine: Engine) -> set[str]:
    """Which of the `wanted` hashes belong to any row of `source`. Every row is looked at."""
    hasher = _RowHasher.of(source, id, salt)
    return set().union(*engine.map(source.splits, partial(_find_in_split, hasher, wanted)))


@dataclass(frozen=True)
class _RowHasher:
    reader: SplitReader
    columns: list[str]
    id: str | None
    salt: str

    @classmethod
    def of(cls, source: FileSource, id: str | None, salt: str) -> "_RowHasher":
        """Nested columns are left out: they are slow to hash, and the others tell rows apart well enough."""
        id = id and column_named(id, source, "--id")
        columns = [f.name for f in without_trace(source.schema) if not pa.types.is_nested(f.type)]
        options = replace(source.reader.options, bad_rows="quarantine")
        return cls(replace(source.reader, options=options), sorted(columns, key=loose_name), id, salt)

    def batches(self, split: Split) -> Iterator[pa.RecordBatch]:
        return good_rows(read_split(self.reader, [*self.columns, *TRACE_SCHEMA.names], split))

    def hashes(self, batch: pa.RecordBatch) -> list[str]:
        ids = _texts(batch[self.id]) if self.id in self.columns else [""] * len(batch)
        if not all(ids):
            rows = zip(*(_texts(batch[name]) for name in self.columns), strict=True)
            # Empty values are left out, so that a column which joins later changes no earlier row's hash.
            ids = [id or "\0".join(filter(None, row)) for id, row in zip(ids, rows, strict=True)]
        digests = (hashlib.sha256((self.salt + text).encode()).digest()[:9] for text in ids)
        return [base64.b64encode(digest).decode()[:_HASH_CHARACTERS] for digest in digests]


def _texts(column: pa.Array) -> list[str]:
    """Padding does not count, and `7.0` is `7`, since a round trip through pandas changes such things."""
    if pa.types.is_temporal(column.type):  # Python's dates end in the year 9999.
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return ["" if v is None else _ZERO_DECIMALS.sub(r"\1", str(v).strip()) for v in column.to_pylist()]


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, SAMPLED_ROWS)).round().astype(np.int64)


def _sample_split(hasher: _RowHasher, split: Split) -> list[tuple[str, int, str]]:
    """The file name, the row number and the hash of some rows of each file in each batch."""
    found: list[tuple[str, int, str]] = []
    for batch in hasher.batches(split):
        files = batch[-2].dictionary_encode().indices.to_numpy()
        edges = [0, *(np.flatnonzero(np.diff(files)) + 1), len(batch)]
        places = np.concatenate([start + _spread(stop - start) for start, stop in pairwise(edges)])
        chosen = batch.take(integers(places))
        found += zip(chosen[-2].to_pylist(), chosen[-1].to_pylist(), hasher.hashes(chosen), strict=True)
    return found


def _find_in_split(hasher: _RowHasher, wanted: set[str], split: Split) -> set[str]:
    return {found for batch in hasher.batches(split) for found in wanted.intersection(hasher.hashes(batch))}

"""Recognising a reviewed row in the corpus, and reading the corpus with its labels corrected.

A row is known by hashes of its text and of its stored label. Unlike a row number, they outlast sorting and
appending, and unlike a long id, a spreadsheet program cannot round them. Users keep their workbooks, so the
hashes are part of a stored format.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.learning.data.labelled_data import RowReader
from sparkpool.learning.data.labels import join_as_text, label_texts, meaning_of
from sparkpool.learning.data.rows import HASH, KEY, LABEL, TEXT, WEIGHT, FeatureBatch
from sparkpool.learning.overlap import text_hashes
from sparkpool.sources.value_keys import as_keys

# The roles that `ReviewReader.identified` adds. HASH is the hash of the text.
LABEL_HASH = "label hash"
CORRECTION = "correction"  # the number of the correction that applies to the row, or -1

_SPELLING = re.compile(r"r([0-9a-f]{16})-([0-9a-f]{16})", re.IGNORECASE)


class RowFingerprint(NamedTuple):
    """Rows with the same fingerprint are copies of each other."""

    text: int
    label: int

    def __str__(self) -> str:
        return f"r{self.text:016x}-{self.label:016x}"

    @classmethod
    def parse(cls, cell: str) -> "RowFingerprint | None":
        match = _SPELLING.fullmatch(cell)
        return cls(int(match[1], 16), int(match[2], 16)) if match else None


def hash_texts(texts: pa.Array) -> np.ndarray:
    """uint64, and 0 for a blank text. Letter case and white space do not count."""
    return text_hashes(texts).view(np.uint64)


def _label_hashes(columns: Sequence[pa.Array], rows: int) -> np.ndarray:
    """They are made from the cells as stored, so that no option for reading labels changes them."""
    cells = [label_texts(column, exact=False) for column in columns] or [pa.nulls(rows, pa.large_string())]
    coded = join_as_text(cells, "|").dictionary_encode()
    meanings = pa.array(map(meaning_of, coded.dictionary.to_pylist()), pa.large_string())
    return hash_texts(meanings)[coded.indices.to_numpy()]


@dataclass(frozen=True)
class Relabelling:
    """The corrections as tasks apply them. Each has a number, and the highest that finds a row wins."""

    by_fingerprint: dict[RowFingerprint, int] = field(default_factory=dict)
    by_key: dict[str, int] = field(default_factory=dict)
    labels: Sequence[str | None] = ()  # for each number, the new label; None makes the row unlabelled
    changes: Sequence[bool] = ()  # False for a row that was checked and left as it is
    # Training must first see that the stored lists say yes or no to each label, as [0, 1, 0] does.
    needs_positions: bool = False
    weight: float = 1.0  # for a row that gets its first label, and has no weight


@dataclass(frozen=True, kw_only=True)
class ReviewReader(RowReader):
    """A `RowReader` that gives the corrected labels, whichever roles it is asked for."""

    identifying: dict[str, list[str]]  # the source's columns for TEXT, KEY and LABEL
    relabelling: Relabelling

    @classmethod
    def of(cls, reader: RowReader, relabelling: Relabelling) -> "ReviewReader":
        own: dict[str, Any] = {each.name: getattr(reader, each.name) for each in fields(RowReader)}
        identifying = {role: reader.columns[role] for role in (TEXT, KEY, LABEL)}
        return cls(**own, identifying=identifying, relabelling=relabelling)

    @property
    def names(self) -> list[str]:
        identifying = (name for names in self.identifying.values() for name in names)
        return list(dict.fromkeys([*super().names, *identifying]))

    def read(self, batch: pa.RecordBatch) -> FeatureBatch:
        rows = super().read(batch)
        if not any(self.relabelling.changes):
            return rows
        return self._corrected(rows, self._identities(batch)[CORRECTION].to_numpy())

    def identified(self, batch: pa.RecordBatch) -> FeatureBatch:
        """As `read`, with TEXT, KEY, HASH, LABEL_HASH and CORRECTION."""
        rows = super().read(batch).with_columns(self._identities(batch))
        return self._corrected(rows, rows.columns[CORRECTION].to_numpy())

    def _identities(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        arrays = dict(zip(self.names, batch.columns, strict=True))
        stored = {role: [arrays[name] for name in names] for role, names in self.identifying.items()}
        texts, keys = (self._column(role, stored[role], len(batch)) for role in (TEXT, KEY))
        hashes, label_hashes = hash_texts(texts), _label_hashes(stored[LABEL], len(batch))
        fingerprints = zip(hashes.tolist(), label_hashes.tolist(), strict=True)
        by_fingerprint: dict[Any, int] = self.relabelling.by_fingerprint
        numbers = np.array([by_fingerprint.get(each, -1) for each in fingerprints], np.int64)
        if by_key := self.relabelling.by_key:
            numbers = np.maximum(numbers, [by_key.get(key, -1) for key in as_keys(keys).to_pylist()])
        return {
            TEXT: texts,
            KEY: keys,
            HASH: pa.array(hashes),
            LABEL_HASH: pa.array(label_hashes),
            CORRECTION: pa.array(numbers, pa.int64()),
        }

    def _corrected(self, rows: FeatureBatch, numbers: np.ndarray) -> FeatureBatch:
        relabelling = self.relabelling
        if relabelling.needs_positions and not self.read_labels.by_position:
            return rows
        is_changed = np.array([number >= 0 and relabelling.changes[number] for number in numbers], bool)
        columns = {}
        if WEIGHT in rows.columns:
            weights = rows.columns[WEIGHT].to_numpy()
            is_changed &= weights != 0  # Such a row stays out of training, as it does with any label.
            columns[WEIGHT] = pa.array(np.where(is_changed & np.isnan(weights), relabelling.weight, weights))
        labels = pa.array([relabelling.labels[number] for number in numbers[is_changed]], pa.large_string())
        columns[LABEL] = pc.replace_with_mask(rows.columns[LABEL], pa.array(is_changed), labels)
        return rows.with_columns(columns)

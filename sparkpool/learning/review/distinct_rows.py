"""The rows that a review works on: one for each set of copies, and no more than fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.learning.data.rows import HASH, KEY, LABEL, TEXT, WEIGHT, FeatureBatch
from sparkpool.learning.review.review_reader import (
    CORRECTION,
    LABEL_HASH,
    ReviewReader,
    RowFingerprint,
)
from sparkpool.sources.source import Source

# A cell holds 32,767 UTF-16 units, and a character can take two.
MAX_CHARACTERS = 16_000
ALL_HASHES = (1 << 64) - 1


class ReviewRow(NamedTuple):
    """A row, which stands for its copies too."""

    fingerprint: RowFingerprint
    correction: int  # the number of the correction that applies to it, or -1
    key: str
    text: str  # If it has more than MAX_CHARACTERS, it is cut and ends in an ellipsis.
    label: str | None
    copies: int = 1

    @property
    def identity(self) -> tuple[RowFingerprint, int]:
        return self.fingerprint, self.correction


def rows_of(rows: FeatureBatch) -> Iterator[ReviewRow]:
    """`rows` come from `ReviewReader.identified`."""
    columns = (rows.columns[role].to_pylist() for role in (HASH, LABEL_HASH, CORRECTION, KEY, TEXT, LABEL))
    for text_hash, label_hash, correction, key, text, label in zip(*columns, strict=True):
        text = text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS)
        yield ReviewRow(RowFingerprint(text_hash, label_hash), correction, key or "", text, label)


def batch_of(rows: Iterable[ReviewRow]) -> FeatureBatch:
    """The texts and labels, with no features yet."""
    rows = list(rows)
    columns = {TEXT: [row.text for row in rows], LABEL: [row.label for row in rows]}
    arrays = {role: pa.array(values, pa.large_string()) for role, values in columns.items()}
    return FeatureBatch(np.empty((len(rows), 0), np.float32), arrays)


def merged_copies(one: ReviewRow, other: ReviewRow) -> ReviewRow:
    """The lowest key stands for both, so that the order of merging does not matter."""
    first = min(one, other, key=lambda row: (len(row.key), row.key, row.text, row.label or ""))
    return first._replace(copies=one.copies + other.copies)


@dataclass(frozen=True)
class DistinctRows:
    """A mergeable state."""

    rows: dict[tuple[RowFingerprint, int], ReviewRow] = field(default_factory=dict)

    def add(self, rows: Iterable[ReviewRow]) -> "DistinctRows":
        for row in rows:
            earlier = self.rows.get(row.identity)
            self.rows[row.identity] = merged_copies(earlier, row) if earlier else row
        return self

    def merge(self, other: "DistinctRows") -> "DistinctRows":
        return self.add(other.rows.values())

    def in_order(self) -> list[ReviewRow]:
        """By their hashes, which is a random order that no engine or partitioning changes."""
        return [self.rows[identity] for identity in sorted(self.rows)]


def usable_rows(reader: ReviewReader, batches: Iterator[pa.RecordBatch]) -> Iterator[FeatureBatch]:
    """A row with a blank text or a weight of 0 teaches nothing, whatever its label."""
    for rows in map(reader.identified, filter(len, batches)):
        is_usable = rows.hashes() != 0
        if WEIGHT in rows.columns:
            is_usable &= rows.columns[WEIGHT].to_numpy() != 0
        yield rows.take(is_usable)


def has_label(rows: FeatureBatch) -> np.ndarray:
    return rows.columns[LABEL].is_valid().to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class _TextBudget:
    """The texts with the lowest hashes that fit a budget (bottom-k sampling). A mergeable state."""

    max_texts: int
    max_bytes: int
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    highest: int = ALL_HASHES  # Every text whose hash is at most this is among `hashes`.

    def add(self, hashes: np.ndarray, sizes: np.ndarray, highest: int = ALL_HASHES) -> "_TextBudget":
        hashes, sizes = np.append(self.hashes, hashes), np.append(self.sizes, sizes)
        highest = min(self.highest, highest)
        # Copies may differ in their white space. The longest counts, whichever comes first.
        order = np.lexsort((-sizes, hashes))
        order = order[hashes[order] <= np.uint64(highest)]
        hashes, firsts = np.unique(hashes[order], return_index=True)
        sizes = sizes[order][firsts]
        count = min(self.max_texts, int(np.searchsorted(sizes.cumsum(), self.max_bytes, "right")))
        highest = int(hashes[count]) - 1 if count < len(hashes) else highest
        return _TextBudget(self.max_texts, self.max_bytes, hashes[:count], sizes[:count], highest)

    def merge(self, other: "_TextBudget") -> "_TextBudget":
        return self.add(other.hashes, other.sizes, other.highest)


@dataclass(frozen=True)
class _Cutoffs:
    labelled: _TextBudget
    unlabelled: _TextBudget

    def merge(self, other: "_Cutoffs") -> "_Cutoffs":
        return _Cutoffs(self.labelled.merge(other.labelled), self.unlabelled.merge(other.unlabelled))


@dataclass(frozen=True)
class ReviewSample:
    labelled: list[ReviewRow]
    unlabelled: list[ReviewRow]
    highest_labelled: int  # The labelled rows whose text has a higher hash are not in the sample.


def draw_sample(
    source: Source, reader: ReviewReader, labelled: int, unlabelled: int, max_bytes: int
) -> ReviewSample:
    """Up to so many texts of each kind, with up to `max_bytes` of text each.

    The first pass finds where the sample ends, so that the second sends only the sample to the driver.
    """
    empty = _Cutoffs(_TextBudget(labelled, max_bytes), _TextBudget(unlabelled, max_bytes))
    cutoffs = source.fold(reader.names, partial(_find_cutoffs, reader, empty), "Choosing rows to review")
    highest = cutoffs.labelled.highest, cutoffs.unlabelled.highest
    rows = source.fold(reader.names, partial(_gather, reader, *highest), "Gathering those rows").in_order()
    return ReviewSample(
        [row for row in rows if row.label is not None], [row for row in rows if row.label is None], highest[0]
    )


def _find_cutoffs(reader: ReviewReader, found: _Cutoffs, batches: Iterator[pa.RecordBatch]) -> _Cutoffs:
    for rows in usable_rows(reader, batches):
        hashes, labelled = rows.hashes(), has_label(rows)
        sizes = pc.binary_length(pc.utf8_slice_codeunits(rows.columns[TEXT], 0, MAX_CHARACTERS)).to_numpy()
        found = _Cutoffs(
            found.labelled.add(hashes[labelled], sizes[labelled]),
            found.unlabelled.add(hashes[~labelled], sizes[~labelled]),
        )
    return found


def _gather(
    reader: ReviewReader, highest_labelled: int, highest_unlabelled: int, batches: Iterator[pa.RecordBatch]
) -> DistinctRows:
    found = DistinctRows()
    for rows in usable_rows(reader, batches):
        highest = np.where(has_label(rows), np.uint64(highest_labelled), np.uint64(highest_unlabelled))
        found.add(rows_of(rows.take(rows.hashes() <= highest)))
    return found

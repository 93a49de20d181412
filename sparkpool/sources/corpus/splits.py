"""Divides files into splits of about equal size, one for each task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sparkpool.sources.corpus.layout import Extent, Layout, Stretch
from sparkpool.sources.corpus.listing import CorpusFile
from sparkpool.sources.corpus.options import BadRow

MIN_SPLIT_BYTES = 256 << 10
MAX_SPLIT_BYTES = 64 << 20
_COMPRESSION_RATIO = 3
_OPENING_COST = 1 / 16  # of a file, in smallest splits

Item = TypeVar("Item")


@dataclass(frozen=True)
class Source:
    """How to get the corpus's columns out of one file."""

    file: CorpusFile
    layout: Layout
    names: dict[str, str]  # from the corpus's name to the file's, for the columns that the file has
    partitions: dict[str, str | None]


@dataclass(frozen=True)
class Piece:
    source: Source
    extent: Extent


@dataclass(frozen=True)
class Split:
    pieces: tuple[Piece, ...] = ()
    bad_files: tuple[BadRow, ...] = ()  # found while planning, and reported when the split is read


def text_size(file: CorpusFile) -> int:
    """An estimate, for a compressed file."""
    return file.stored.size * (_COMPRESSION_RATIO if file.codec else 1)


@dataclass(frozen=True)
class Sizing:
    total: int
    parallelism: int

    @property
    def count(self) -> int:
        """Whole waves of tasks, unless the input is too small to be worth one."""
        waves = math.ceil(self.total / (self.parallelism * MAX_SPLIT_BYTES))
        return max(1, min(waves * self.parallelism, self.total // MIN_SPLIT_BYTES))

    @property
    def target(self) -> float:
        return max(self.total / self.count, 1)

    @property
    def step(self) -> int:
        """The distance between the places at which a file may be cut."""
        return math.ceil(self.target / 32)

    def _unbalances(self, size: int) -> bool:
        return self.parallelism > 1 and size > max(MIN_SPLIT_BYTES, self.total / (4 * self.parallelism))

    def is_large(self, size: int) -> bool:
        """Whether a file is worth the scan that cutting it takes."""
        return size > MAX_SPLIT_BYTES or self._unbalances(size)

    def hands(self, size: int) -> int:
        """Among how many tasks to deal out rows that each of them has to decode in full."""
        if not self._unbalances(size) or size < 2 * MIN_SPLIT_BYTES:
            return 1
        return min(
            self.parallelism, size // MIN_SPLIT_BYTES, math.ceil(2 * self.parallelism * size / self.total)
        )


def pack(items: Sequence[Item], sizes: Sequence[float], count: int) -> list[list[Item]]:
    """At most `count` runs of neighbours, of about equal size."""
    groups: dict[int, list[Item]] = {}
    total, before = sum(sizes), 0.0
    for item, size in zip(items, sizes, strict=True):
        groups.setdefault(int(count * (before + size / 2) / total), []).append(item)
        before += size
    return list(groups.values())


def plan_splits(
    files: Sequence[tuple[Source, Sequence[Stretch]]], bad_files: Sequence[BadRow], parallelism: int
) -> list[Split]:
    opening = _OPENING_COST * MIN_SPLIT_BYTES
    total = sum(opening + sum(stretch.size for stretch in stretches) for _, stretches in files)
    sizing = Sizing(int(total), parallelism)
    pieces, sizes = [], []
    for source, stretches in files:
        for extent, size in _extents(stretches, sizing):
            pieces.append(Piece(source, extent))
            sizes.append(size + opening / (len(stretches) * extent.hands))
    splits = [Split(_joined(group)) for group in pack(pieces, sizes, sizing.count)] or [Split()]
    return [replace(splits[0], bad_files=tuple(bad_files)), *splits[1:]]


def _extents(stretches: Sequence[Stretch], sizing: Sizing) -> Iterator[tuple[Extent, float]]:
    rows = 0
    for stretch in stretches:
        hands = 1 if stretch.rows == 1 else sizing.hands(stretch.size)
        for hand in range(hands):
            yield (
                Extent(stretch.start, stretch.stop, rows, range(hand, hand + 1), hands),
                stretch.size / hands,
            )
        rows += stretch.rows


def _joined(pieces: Sequence[Piece]) -> tuple[Piece, ...]:
    """Neighbouring pieces of one file become one."""
    joined = [pieces[0]]
    for piece in pieces[1:]:
        last, extent = joined[-1].extent, piece.extent
        same_file = piece.source is joined[-1].source
        if same_file and last.hands == extent.hands == 1 and last.stop == extent.start:
            joined[-1] = replace(piece, extent=replace(last, stop=extent.stop))
        elif same_file and extent.own.start:
            joined[-1] = replace(piece, extent=replace(last, own=range(last.own.start, extent.own.stop)))
        else:
            joined.append(piece)
    return tuple(joined)

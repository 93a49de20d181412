"""Divides files into splits of about equal size, one for each task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import pyarrow as pa

from sparkpool.sources.files.layout import Layout, RecordRange, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.files.schema import FieldPath
from sparkpool.sources.read_options import BadRow

MIN_SPLIT_BYTES = 256 << 10
MAX_SPLIT_BYTES = 32 << 20
_COMPRESSION_RATIO = 3
_OPENING_COST = 1 / 16  # of a file, in smallest splits

Item = TypeVar("Item")


@dataclass(frozen=True)
class FileColumns:
    """How to get the corpus's columns out of one file."""

    file: CorpusFile
    layout: Layout
    paths: dict[str, FieldPath]  # from the corpus's name to the file's, for the columns that the file has
    parents: dict[str, pa.DataType]  # the file's own types of the columns that longer paths lead through
    constants: dict[str, str | None]  # the columns that its folders give


@dataclass(frozen=True)
class FileSpan:
    source: FileColumns
    span: RecordRange


@dataclass(frozen=True)
class Split:
    file_spans: tuple[FileSpan, ...] = ()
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

    def shares(self, size: int) -> int:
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
    files: Sequence[tuple[FileColumns, Sequence[Segment]]], bad_files: Sequence[BadRow], parallelism: int
) -> list[Split]:
    opening = _OPENING_COST * MIN_SPLIT_BYTES
    total = sum(opening + sum(segment.size for segment in segments) for _, segments in files)
    sizing = Sizing(int(total), parallelism)
    file_spans, sizes = [], []
    for source, segments in files:
        for span, size in _spans(segments, sizing):
            file_spans.append(FileSpan(source, span))
            sizes.append(size + opening / (len(segments) * span.shares))
    splits = [Split(_joined(group)) for group in pack(file_spans, sizes, sizing.count)] or [Split()]
    return [replace(splits[0], bad_files=tuple(bad_files)), *splits[1:]]


def _spans(segments: Sequence[Segment], sizing: Sizing) -> Iterator[tuple[RecordRange, float]]:
    rows = 0
    for segment in segments:
        shares = 1 if segment.rows == 1 else sizing.shares(segment.size)
        for share in range(shares):
            yield (
                RecordRange(segment.start, segment.stop, rows, range(share, share + 1), shares),
                segment.size / shares,
            )
        rows += segment.rows


def _joined(file_spans: Sequence[FileSpan]) -> tuple[FileSpan, ...]:
    """Neighbouring spans of one file become one."""
    joined = [file_spans[0]]
    for file_span in file_spans[1:]:
        last, span = joined[-1].span, file_span.span
        same_file = file_span.source is joined[-1].source
        if same_file and last.shares == span.shares == 1 and last.stop == span.start:
            joined[-1] = replace(file_span, span=replace(last, stop=span.stop))
        elif same_file and span.own.start:
            joined[-1] = replace(file_span, span=replace(last, own=range(last.own.start, span.own.stop)))
        else:
            joined.append(file_span)
    return tuple(joined)

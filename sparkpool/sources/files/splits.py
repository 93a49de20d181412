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
_OPENING_COST = 1 / 16  # opening a file counts as reading this fraction of MIN_SPLIT_BYTES

Item = TypeVar("Item")


@dataclass(frozen=True)
class FileColumns:
    """How to get the corpus's columns out of one file."""

    file: CorpusFile
    layout: Layout
    paths: dict[str, FieldPath]  # where in the file each of the corpus's columns is, if the file has it
    parents: dict[str, pa.DataType]  # the types in this file of the columns whose nested fields are read
    constants: dict[str, str | None]  # the columns that come from folder names


@dataclass(frozen=True)
class FileSpan:
    source: FileColumns
    span: RecordRange


@dataclass(frozen=True)
class Split:
    """The input of one task."""

    file_spans: tuple[FileSpan, ...] = ()
    bad_files: tuple[BadRow, ...] = ()  # found while planning, and reported when the split is read


def text_size(file: CorpusFile) -> int:
    """The uncompressed size of what is to be read, which is an estimate if the file is compressed."""
    return (file.stored.size - file.resume_byte) * (_COMPRESSION_RATIO if file.codec else 1)


@dataclass(frozen=True)
class Sizing:
    """Chooses the number and the size of the splits."""

    total_bytes: int
    parallelism: int

    @property
    def split_count(self) -> int:
        """A multiple of the number of cores, so that none is idle at the end. A small input gets fewer."""
        waves = math.ceil(self.total_bytes / (self.parallelism * MAX_SPLIT_BYTES))
        return max(1, min(waves * self.parallelism, self.total_bytes // MIN_SPLIT_BYTES))

    @property
    def split_bytes(self) -> float:
        return max(self.total_bytes / self.split_count, 1)

    @property
    def segment_bytes(self) -> int:
        """Segments are much smaller than splits, so that they can be packed evenly."""
        return math.ceil(self.split_bytes / 32)

    def _would_straggle(self, size: int) -> bool:
        """Whether a task that read `size` bytes alone would keep the other cores waiting."""
        return self.parallelism > 1 and size > max(MIN_SPLIT_BYTES, self.total_bytes / (4 * self.parallelism))

    def is_worth_cutting(self, size: int) -> bool:
        """Cutting a text file into segments takes an extra scan, which pays only for a large one."""
        return size > MAX_SPLIT_BYTES or self._would_straggle(size)

    def shard_count(self, size: int) -> int:
        """How many tasks should share a segment, given that each of them has to decode all of it."""
        if not self._would_straggle(size) or size < 2 * MIN_SPLIT_BYTES:
            return 1
        proportional = math.ceil(2 * self.parallelism * size / self.total_bytes)
        return min(self.parallelism, size // MIN_SPLIT_BYTES, proportional)


def pack(items: Sequence[Item], sizes: Sequence[float], count: int) -> list[list[Item]]:
    """Divide `items`, keeping their order, into at most `count` groups of about equal size."""
    groups: dict[int, list[Item]] = {}
    total, before = sum(sizes), 0.0
    for item, size in zip(items, sizes, strict=True):
        groups.setdefault(int(count * (before + size / 2) / total), []).append(item)
        before += size
    return list(groups.values())


def plan_splits(
    files: Sequence[tuple[FileColumns, Sequence[Segment]]], bad_files: Sequence[BadRow], parallelism: int
) -> list[Split]:
    """Pack the files' segments into splits. There is always a first split, which reports the bad files."""
    opening_cost = _OPENING_COST * MIN_SPLIT_BYTES
    total = sum(opening_cost + sum(segment.size for segment in segments) for _, segments in files)
    sizing = Sizing(int(total), parallelism)
    file_spans, sizes = [], []
    for source, segments in files:
        for span, size in _ranges_with_sizes(segments, source.file.resume_row, sizing):
            file_spans.append(FileSpan(source, span))
            sizes.append(size + opening_cost / (len(segments) * span.shard_count))
    splits = [Split(_merge_adjacent(group)) for group in pack(file_spans, sizes, sizing.split_count)]
    first, *others = splits or [Split()]
    return [replace(first, bad_files=tuple(bad_files)), *others]


def _ranges_with_sizes(
    segments: Sequence[Segment], rows_before: int, sizing: Sizing
) -> Iterator[tuple[RecordRange, float]]:
    """One range for each segment, or for each shard of a large segment."""
    for segment in segments:
        count = 1 if segment.rows == 1 else sizing.shard_count(segment.size)
        for shard in range(count):
            span = RecordRange(segment.start, segment.stop, rows_before, range(shard, shard + 1), count)
            yield span, segment.size / count
        rows_before += segment.rows


def _merge_adjacent(file_spans: Sequence[FileSpan]) -> tuple[FileSpan, ...]:
    """Merge neighbouring segments of a file, or shards of a segment, so that they are read in one go."""
    merged = [file_spans[0]]
    for file_span in file_spans[1:]:
        last, span = merged[-1].span, file_span.span
        same_file = file_span.source is merged[-1].source
        if same_file and last.shard_count == span.shard_count == 1 and last.stop == span.start:
            merged[-1] = replace(file_span, span=replace(last, stop=span.stop))
        elif same_file and span.shards.start > 0:
            shards = range(last.shards.start, span.shards.stop)
            merged[-1] = replace(file_span, span=replace(last, shards=shards))
        else:
            merged.append(file_span)
    return tuple(merged)

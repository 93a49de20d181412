"""The interface of a file format. A layout holds what a survey found out about a file, and reads its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkpool.sources.files.casting import Column
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import BadRow

_MAX_SLICES_PER_BATCH = 4  # more would leave each task with very small batches


@dataclass(frozen=True)
class Segment:
    """The part of a file between two neighbouring positions at which reading can start.

    Positions are byte offsets in a text format, and row group numbers in Parquet.
    """

    start: int
    stop: int | None  # None is the end of the file
    rows: int
    size: int  # in uncompressed bytes


@dataclass(frozen=True)
class RecordRange:
    """The part of a file that one task reads: one or more neighbouring segments.

    A large segment, such as a whole gzip file, is sharded instead. Several tasks each decode all of it, deal
    its rows round-robin into `shard_count` shards, and keep only the rows of their own `shards`.
    """

    start: int
    stop: int | None = None
    rows_before: int = 0
    shards: range = range(1)
    shard_count: int = 1

    def own_rows(self, batch_number: int, row_count: int) -> np.ndarray:
        """The indices of the rows that this task keeps of a batch. Rows are dealt in contiguous slices."""
        slices = min(self.shard_count, _MAX_SLICES_PER_BATCH)
        slice_of_row = batch_number * slices + np.arange(row_count) * slices // max(row_count, 1)
        shard_of_row = slice_of_row % self.shard_count
        return np.flatnonzero((shard_of_row >= self.shards.start) & (shard_of_row < self.shards.stop))


@dataclass(frozen=True)
class ParsedRows:
    columns: dict[str, Column]
    numbers: np.ndarray  # each good row's number in its file, counted from 1
    bad: list[BadRow] = field(default_factory=list)
    blank: Sequence[int] = ()  # for each skipped blank row, the number of the row above it


class Layout(Protocol):
    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        """Read the columns of `schema`, which uses the file's own column names.

        Its types are only a hint. The caller casts any column that comes back in another type.
        """

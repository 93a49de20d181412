"""What the formats have in common: a layout found by a look at the file, and rows read by it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkpool.sources.files.casting import Column
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import BadRow

_MAX_TURNS = 4


@dataclass(frozen=True)
class RecordRange:
    """A run of a file's records, counted in bytes of text or in Parquet row groups.

    What cannot be entered midway is shared out instead: several tasks decode all of it, and divide its rows
    into `shares`. This one keeps those in `own`.
    """

    start: int
    stop: int | None = None  # None is the end of the file
    rows_before: int = 0
    own: range = range(1)
    shares: int = 1

    def own_rows(self, batch: int, count: int) -> np.ndarray:
        """The places of this span's own rows among the `count` rows of a batch."""
        turns = min(self.shares, _MAX_TURNS)  # more would make the batches small
        share = (batch * turns + np.arange(count) * turns // max(count, 1)) % self.shares
        return np.flatnonzero((share >= self.own.start) & (share < self.own.stop))


@dataclass(frozen=True)
class Segment:
    """The least that planning moves from one split to another."""

    start: int
    stop: int | None
    rows: int
    size: int  # bytes of text


@dataclass(frozen=True)
class ParsedRows:
    columns: dict[str, Column]
    numbers: np.ndarray  # of each row in its file, from 1
    bad: list[BadRow] = field(default_factory=list)
    blank: Sequence[int] = ()  # for each row of separators alone, the number of the row above it


class Layout(Protocol):
    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        """The columns in `schema`, under the file's own names. The types are a wish that may go unmet."""

"""The interface of a computation, which maps a batch of rows to a batch of any length."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkpool.destinations.destination import Exclusion
from sparkpool.engine.interface import Batches
from sparkpool.features.counters import ColumnCounter


class Computed(NamedTuple):
    """A computation's output batch.

    `origins` gives, for each output row, the position of the input row that it came from. A filter leaves
    positions out, and a match repeats them. None means one output row for each input row. The plan uses
    them to carry the kept columns along, and to count the rows that were dropped or added.
    """

    columns: list[pa.Array]
    origins: np.ndarray | None = None


class Computation(ABC):
    """It is pickled into every task, so it holds the names of shared files and nothing large."""

    @property
    @abstractmethod
    def fields(self) -> pa.Schema:
        """The columns that it adds."""

    @property
    def counters(self) -> Sequence[ColumnCounter]:
        """The totals of its columns that each written file records."""
        return ()

    @property
    def drops_counted_as(self) -> str:
        """The name under which input rows that give no output row are counted."""
        return "dropped_rows"

    @property
    def row_bytes(self) -> int:
        """About how much memory the output for one input row needs. It limits the size of a batch."""
        return 64

    @property
    def findings(self) -> dict[str, Any]:
        """What it found out before any row was written, such as a threshold. The manifest records it."""
        return {}

    def prepared_for(self, rows: Batches, key_width: int) -> "Computation":
        """The computation to run on `rows`, after any pass of its own over them.

        `rows` has its input columns, of which the last `key_width` identify the row. It lacks erased rows.
        """
        return self

    def avoiding(self, rules: Sequence[Exclusion]) -> "Computation":
        """Told of the rules on its own columns, it may avoid giving the rows that they would then drop."""
        return self

    @abstractmethod
    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        """From a batch's input columns to an array for each of `fields`."""


@dataclass(frozen=True)
class Erasure(Computation):
    """Drops the rows that a destination excludes, such as those of a user who was erased from it."""

    rule: Exclusion

    @property
    def fields(self) -> pa.Schema:
        return pa.schema([])

    @property
    def drops_counted_as(self) -> str:
        return self.rule.counted_as

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        excluded = self.rule.matches(columns)
        return Computed([], np.flatnonzero(~excluded) if excluded.any() else None)

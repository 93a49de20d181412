"""A source's rows without the erased ones, for a pass that comes before the writing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sparkpool.destinations.destination import Exclusion
from sparkpool.engine.interface import BatchTask, Result, State
from sparkpool.features.portable import as_batch
from sparkpool.sources.source import Source


@dataclass(frozen=True)
class RemainingRows:
    """`columns` of the rows that no rule excludes, as `Batches`."""

    source: Source
    columns: Sequence[str]
    rules: Sequence[Exclusion]
    ruled: pa.Schema  # the columns that the rules read, with the names and types that are written
    ruled_from: Sequence[str]  # their names in the source

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        if self.rules:
            task = partial(_on_remaining, self.rules, self.ruled, task)
        return self.source.fold([*self.ruled_from, *self.columns], task, label)


def is_excluded(rules: Sequence[Exclusion], batch: pa.RecordBatch) -> np.ndarray:
    """bool (rows,): whether any of the rules matches. `batch` has their columns."""
    excluded = np.zeros(batch.num_rows, bool)
    for rule in rules:
        excluded |= rule.matches([batch[name] for name in rule.columns])
    return excluded


def _on_remaining(
    rules: Sequence[Exclusion], ruled: pa.Schema, task: BatchTask[Result], batches: Iterator[pa.RecordBatch]
) -> Result:
    def remaining(batch: pa.RecordBatch) -> pa.RecordBatch:
        excluded = is_excluded(rules, as_batch(batch.columns[: len(ruled)], ruled))
        return batch.select(range(len(ruled), batch.num_columns)).filter(~excluded)

    return task(map(remaining, filter(len, batches)))

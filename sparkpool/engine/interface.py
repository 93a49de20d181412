"""What the rest of sparkpool needs from an engine: map items to results, and merge states."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Protocol, Self, TypeVar

import pyarrow as pa


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


State = TypeVar("State", bound=Mergeable)
Item = TypeVar("Item")
Result = TypeVar("Result")
BatchTask = Callable[[Iterator[pa.RecordBatch]], Result]


class SharedFile(Protocol):
    """A small, picklable name for a file that every task can open."""

    def path(self) -> Path: ...


class Engine(Protocol):
    """Runs tasks. A task may be pickled, run twice or run in a thread, so it is a module's function or a
    `partial` of one, and holds nothing large.

    `label` names the pass in progress reports; without one the pass is silent. `size` is about how many
    bytes the tasks read, which tells whether starting processes pays.
    """

    @property
    def parallelism(self) -> int: ...

    def share(self, file: Path) -> SharedFile:
        """Make a local file, which must not change from now on, readable by tasks."""

    def map(
        self, items: Sequence[Item], task: Callable[[Item], Result], label: str = "", size: int = 0
    ) -> list[Result]:
        """One small result for each item, in order."""

    def fold(
        self, items: Sequence[Item], task: Callable[[Item], State], label: str = "", size: int = 0
    ) -> State:
        """The merged states of one or more items. Only a bounded number of states reach the caller."""


class Batches(Protocol):
    """Partitioned rows that stay where they are: only states come back."""

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        """Run `task` on each partition, which may be empty, and merge the states."""


def merge_all(states: Iterator[State]) -> State:
    return reduce(lambda merged, state: merged.merge(state), states)


def even_runs(length: int, count: int) -> list[slice]:
    """Cut where `spark.range` cuts, so that both engines add up the same numbers in the same order."""
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


@dataclass(frozen=True)
class LocalFile:
    file: Path

    def path(self) -> Path:
        return self.file


class InlineEngine:
    """A loop in the calling thread."""

    parallelism = 1

    def share(self, file: Path) -> SharedFile:
        return LocalFile(file.absolute())

    def map(
        self, items: Sequence[Item], task: Callable[[Item], Result], label: str = "", size: int = 0
    ) -> list[Result]:
        return [task(item) for item in items]

    def fold(
        self, items: Sequence[Item], task: Callable[[Item], State], label: str = "", size: int = 0
    ) -> State:
        return merge_all(task(item) for item in items)


@dataclass(frozen=True)
class LocalBatches:
    """Rows in this process, as one partition."""

    table: pa.Table

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        return task(iter(self.table.to_batches(max_chunksize=10_000)))

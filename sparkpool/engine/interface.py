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
    """Runs tasks.

    A task may be pickled, run twice or run in a thread. So it must be a top-level function or a `partial` of
    one, and must hold nothing large.

    `label` names the pass in progress reports; without one the pass is silent. `size` is about how many
    bytes the tasks read, which tells whether starting processes is worth the time.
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
    """Partitioned rows, such as a DataFrame's. Tasks go to the rows, and only states come back."""

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        """Run `task` on each partition, which may be empty, and merge the states."""


def merge_all(states: Iterator[State]) -> State:
    return reduce(lambda merged, state: merged.merge(state), states)


def even_runs(length: int, count: int) -> list[slice]:
    """Split `range(length)` into `count` slices as `spark.range` does, so that both engines round alike."""
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


@dataclass(frozen=True)
class LocalFile:
    file: Path

    def path(self) -> Path:
        return self.file


class InlineEngine:
    """Runs tasks one after another in the calling thread."""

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

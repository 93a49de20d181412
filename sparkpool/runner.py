"""What fitting and training need from an engine: map parts to states, and merge the states."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Protocol, Self, TypeVar

import pyarrow as pa


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


State = TypeVar("State", bound=Mergeable)
Part = TypeVar("Part")
Result = TypeVar("Result")


class SharedFile(Protocol):
    """A small, picklable name for a file that every task can open."""

    def path(self) -> Path: ...


class Runner(Protocol):
    """Runs tasks. A task is pickled, so it holds nothing large, and it may be run twice.

    `label` names the pass in progress reports; without one the pass is silent.
    """

    @property
    def parallelism(self) -> int: ...

    def share(self, file: Path) -> SharedFile:
        """Make a local file, which must not change from now on, readable by tasks."""

    def map(self, parts: Sequence[Part], task: Callable[[Part], Result], label: str = "") -> list[Result]:
        """One small result for each part, in order."""

    def fold(self, parts: Sequence[Part], task: Callable[[Part], State], label: str = "") -> State:
        """The merged states of one or more parts. Only a bounded number of states reach the caller."""


class Batches(Protocol):
    """Partitioned rows that stay where they are: only states come back."""

    def fold(self, task: Callable[[Iterator[pa.RecordBatch]], State], label: str = "") -> State:
        """Run `task` on each partition, which may be empty, and merge the states."""


def merge_all(states: Iterator[State]) -> State:
    return reduce(lambda merged, state: merged.merge(state), states)


@dataclass(frozen=True)
class LocalFile:
    file: Path

    def path(self) -> Path:
        return self.file


class LocalRunner:
    """A loop in this process."""

    parallelism = 1

    def share(self, file: Path) -> SharedFile:
        return LocalFile(file.absolute())

    def map(self, parts: Sequence[Part], task: Callable[[Part], Result], label: str = "") -> list[Result]:
        return [task(part) for part in parts]

    def fold(self, parts: Sequence[Part], task: Callable[[Part], State], label: str = "") -> State:
        return merge_all(task(part) for part in parts)


@dataclass(frozen=True)
class LocalBatches:
    """Rows in this process, as one partition."""

    table: pa.Table

    def fold(self, task: Callable[[Iterator[pa.RecordBatch]], State], label: str = "") -> State:
        return task(iter(self.table.to_batches(max_chunksize=10_000)))

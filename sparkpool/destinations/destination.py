"""The interface of a destination: it begins a write, gives tasks a folder, and commits what they wrote.

A destination sees rows, counts and metadata, and knows nothing of what computed them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from sparkpool.engine.interface import Engine
from sparkpool.store.formats import Counts, FileEntry
from sparkpool.store.location import Location

Redaction = Callable[[dict[str, Any]], dict[str, Any]]  # from a bad row's record to what may be stored of it


class Exclusion(Protocol):
    """A rule for rows that must not reach a destination. Tasks apply it before they write anything.

    It is pickled into tasks. Its `repr` identifies it, since a resumed run must apply the same rules.
    """

    @property
    def columns(self) -> Sequence[str]:
        """The output columns that it reads."""

    @property
    def counted_as(self) -> str:
        """The name under which the excluded rows are counted, such as "erased_rows"."""

    def matches(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """A boolean for each row: True if it must be left out."""


@dataclass(frozen=True)
class StagedOutput:
    """What the accepted attempts of all tasks wrote. Other files in `folder` come from failed attempts."""

    folder: Location
    schema: pa.Schema
    files: list[FileEntry]  # Parquet files, which have "rows", and the files of the quarantine
    partitions: set[str | None]  # every value that the input had, even if none of its rows was written
    counts: Counts
    metadata: dict[str, Any]  # JSON to store with the rows


class Destination(ABC):
    """`begin` and `commit` are all that an implementation needs. The rest has defaults."""

    reserved_names: tuple[str, ...] = ()  # of columns that the destination adds itself
    has_spark_types: ClassVar[bool] = False  # whether its columns can have only the types that Spark has
    partition_by: str | None = None
    adds_columns = False  # whether new input columns may join the pinned ones

    @abstractmethod
    def begin(self) -> AbstractContextManager[Location]:
        """A staging folder for tasks to write into. Readers see nothing of it before `commit`."""

    @abstractmethod
    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        """Publish the staged files in one step. Returns what the job's summary should add."""

    def is_up_to_date(self) -> bool:
        """Whether it already holds this job's result. Raises if it holds one that must not be replaced."""
        return False

    def pinned_columns(self) -> pa.Schema | None:
        """The input columns of its earlier rows, if new input files must be read to fit them."""
        return None

    def check_schema(self, schema: pa.Schema) -> None:  # noqa: B027  (optional)
        """Raise if rows of this schema cannot be written here."""

    def exclusions(self, engine: Engine, partition_column: str | None) -> list[Exclusion]:
        """The rules that the tasks of `engine` must apply, in order.

        `partition_column` is the output's name for `partition_by`, which the user may have spelt otherwise.
        """
        return []

    def redaction(self, engine: Engine) -> Redaction | None:
        """How bad rows must be redacted in the quarantine, if at all."""
        return None

    def has_erasures(self) -> bool:
        """Whether rows were erased here, so that no sample of the input may be stored or shown."""
        return False

"""Reading labelled rows from sources. Training and evaluation read texts and stored features this way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES
from sparkpool.engine.interface import State, merge_all
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.data.input_options import InputOptions, as_numbers, blend_numbers
from sparkpool.learning.data.label_reading import LabelReading
from sparkpool.learning.data.labels import join_as_text
from sparkpool.learning.data.rows import GROUP, HASH, KEY, LABEL, NUMBERS, TERMS, TEXT, WEIGHT, FeatureBatch
from sparkpool.progress import log
from sparkpool.sources.source import Source

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class RowReader:
    """Turns a source's Arrow batches into a `FeatureBatch` with columns by role. It is pickled into tasks."""

    columns: dict[str, list[str]]  # for each role, the columns of the source that it is made from
    read_labels: LabelReading
    read_text: Callable[[Sequence[pa.Array]], pa.Array]  # from the columns of TEXT
    read_features: Callable[[pa.Array], np.ndarray] | None = None  # from the column of FEATURES

    def only(self, roles: Sequence[str]) -> Self:
        """A reader of `roles`, and of the roles that always come with them."""
        implied = [LABEL, GROUP, WEIGHT, *([NUMBERS, TERMS] if FEATURES in roles else [])]
        roles = [*roles, *(role for role in implied if role in self.columns)]
        return replace(self, columns={role: self.columns[role] for role in roles})

    @property
    def names(self) -> list[str]:
        """The columns to ask the source for."""
        return list(dict.fromkeys(name for names in self.columns.values() for name in names))

    def read(self, batch: pa.RecordBatch) -> FeatureBatch:
        """All rows of a batch that has the columns `names`, in that order."""
        arrays = dict(zip(self.names, batch.columns, strict=True))
        columns = {
            role: self._column(role, [arrays[name] for name in names], len(batch))
            for role, names in self.columns.items()
        }
        if WEIGHT in columns:  # A row of weight 0 must decide nothing, not even which classes there are.
            columns[LABEL] = pc.if_else(pc.equal(columns[WEIGHT], 0), None, columns[LABEL])
        if self.read_features and FEATURES in columns:
            return FeatureBatch(self.read_features(columns.pop(FEATURES)), columns)
        return FeatureBatch(np.empty((len(batch), 0), np.float32), columns)

    def labelled(self, batch: pa.RecordBatch) -> Iterator[FeatureBatch]:
        """The rows that have a label, in blocks that are never empty."""
        if len(batch):
            rows = self.read(batch)
            yield from rows.take(rows.columns[LABEL].is_valid().to_numpy(False)).blocks(_BLOCK_ROWS)

    def _column(self, role: str, arrays: list[pa.Array], rows: int) -> pa.Array:
        if not arrays:
            return pa.nulls(rows, pa.large_string())
        if role == LABEL:
            return self.read_labels(arrays)
        if role == TEXT:
            return self.read_text(arrays)
        if role == KEY:
            return join_as_text(arrays, ":", keep_nulls=True)
        if role == GROUP:
            return join_as_text(arrays)
        if role == NUMBERS:
            return blend_numbers(self.columns[role], arrays)
        if role == WEIGHT:
            return pa.array(as_numbers(self.columns[role][0], arrays[0], "--weight")[:, 0])
        return arrays[0]


@dataclass(frozen=True)
class Scan:
    """The result of a pass: how many rows it read, and the merged state of its task."""

    rows: int = 0
    labelled_rows: int = 0
    state: Any = None  # None until a labelled row has been seen

    def merge(self, other: "Scan") -> "Scan":
        states = [each.state for each in (self, other) if each.state is not None]
        state = merge_all(iter(states)) if states else None
        return Scan(self.rows + other.rows, self.labelled_rows + other.labelled_rows, state)


class LabelledData(ABC):
    """The labelled rows of one or more sources. Rows stay in the tasks, unless a sample is asked for."""

    texts: Sequence[str]  # the columns that a row's text is made from

    def __init__(
        self,
        readers: Sequence[tuple[Source, RowReader]],
        label: str | Sequence[str],
        options: InputOptions,
        name: str,
    ) -> None:
        """`name` says in messages where the rows are from."""
        self.readers, self.label, self.input_options, self.name = readers, label, options, name
        self.label_types = [
            source.schema.field(name).type for source, reader in readers for name in reader.columns[LABEL][:1]
        ]

    def read_labels_by_name(self, class_names: Sequence[str]) -> None:
        """Replace class numbers by names: a source's own or, if it has none, `class_names`."""
        self._change_reading(
            lambda own: replace(own, class_names=own.class_names or class_names, by_name=True)
        )

    def read_labels_by_position(self) -> None:
        self._change_reading(lambda own: replace(own, by_position=True))

    def _change_reading(self, change: Callable[[LabelReading], LabelReading]) -> None:
        self.readers = [
            (source, replace(reader, read_labels=change(reader.read_labels)))
            for source, reader in self.readers
        ]

    @property
    def class_names(self) -> list[str]:
        """The names that the sources give to class numbers. The first source's are in its own order."""
        return list(
            dict.fromkeys(name for _, reader in self.readers for name in reader.read_labels.class_names)
        )

    def scan(
        self, roles: Sequence[str] = (), task: Callable[[FeatureBatch], State] | None = None, step: str = ""
    ) -> Scan:
        """Count the rows, and run `task` on each block of labelled ones. `step` labels the progress."""
        self.check_any_label(found := self.scan_even_if_unlabelled(roles, task, step))
        return found

    def scan_even_if_unlabelled(
        self, roles: Sequence[str], task: Callable[[FeatureBatch], State] | None, step: str
    ) -> Scan:
        found = Scan()
        for source, reader in self.readers:
            reader = reader.only(roles)
            found = found.merge(source.fold(reader.names, partial(_scan_batches, reader, task), step))
        return found

    def check_any_label(self, found: Scan) -> None:
        if not found.labelled_rows:
            raise SparkpoolError(
                f"None of the {count_of(found.rows, 'row')} of {self.name} has a label in {self.label!r}"
                + (" and a --weight above 0" if self.input_options.weight else "")
                + (", where -1 stands for none" if self.class_names else "")
                + ". Check --label and --where."
            )

    def count_unlabelled(self, found: Scan) -> int:
        """Also warns the user if there are any."""
        if (unlabelled := found.rows - found.labelled_rows) and self.label:
            lacking = "no label, or a weight of 0" if self.input_options.weight else "no label"
            verb = "has" if unlabelled == 1 else "have"
            log.warning("%s of %s rows %s %s.", f"{unlabelled:,}", f"{found.rows:,}", verb, lacking)
        return unlabelled

    def sample(self, roles: Sequence[str], start: float, stop: float, step: str) -> FeatureBatch:
        """The labelled rows whose hash, as a fraction of its range, is from `start` up to `stop`.

        They are sorted by hash, so the result is the same however the input is ordered and cut into files.
        """
        blocks = self.scan(roles, partial(_choose_by_hash, start, stop), step).state.blocks
        rows = FeatureBatch.join(blocks, sum(map(len, blocks)), blocks[0].features.shape[1])
        blocks.clear()  # Sorting copies the rows once more.
        keys = pa.table({role: rows.columns[role] for role in (HASH, LABEL, WEIGHT) if role in rows.columns})
        order = pc.sort_indices(keys, [(role, "ascending") for role in keys.column_names]).to_numpy()
        return rows.copy_of(order)

    @abstractmethod
    def tuning_sample(self) -> FeatureBatch:
        """As many rows as are worth holding in memory to tune on."""


def _scan_batches(
    reader: RowReader, task: Callable[[FeatureBatch], Any] | None, batches: Iterator[pa.RecordBatch]
) -> Scan:
    def scans() -> Iterator[Scan]:
        for batch in batches:
            yield Scan(rows=len(batch))
            for block in reader.labelled(batch):
                yield Scan(labelled_rows=len(block), state=task(block) if task else None)

    return reduce(Scan.merge, scans(), Scan())


@dataclass(frozen=True)
class _Blocks:
    blocks: list[FeatureBatch]

    def merge(self, other: "_Blocks") -> "_Blocks":
        return _Blocks(self.blocks + other.blocks)


def _choose_by_hash(start: float, stop: float, rows: FeatureBatch) -> _Blocks:
    """The high bits of the hash decide here and the low bits decide the fold, so the two are independent."""
    rows = rows.with_hashes()
    fractions = (rows.hashes() >> np.uint64(11)) / 2.0**53
    # `take` may return a view, which would keep the whole block in memory.
    return _Blocks([rows.copy_of(np.flatnonzero((start <= fractions) & (fractions < stop)))])

"""Offers corpus files as a Source. Each task parses its own split, so no row passes through the driver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkpool.engine.interface import BatchTask, Engine, Result, State, merge_all
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.sources.files.reader import Rows, SplitReader
from sparkpool.sources.files.splits import Split, text_size
from sparkpool.sources.read_options import BadRow
from sparkpool.sources.source import TRACE_SCHEMA, RowTask, Tally

_SMALL_BATCH_BYTES = 128 << 10


class FileSource:
    """A file gives all of its rows or none.

    Damage may show only after some rows have been read. The file is then dropped from every split, and the
    tasks that had read from it are run again.
    """

    def __init__(self, splits: list[Split], reader: SplitReader, columns: list[str], engine: Engine) -> None:
        self.splits, self.reader, self.own_columns, self.engine = splits, reader, columns, engine
        self.schema = pa.schema([*reader.schema, *TRACE_SCHEMA], reader.schema.metadata)
        self.file_schema = pa.schema(map(self.schema.field, self.own_columns))
        self.tally = Tally()
        files = {span.source.file for split in self.splits for span in split.file_spans}
        constants = [set(span.source.constants) for split in self.splits for span in split.file_spans]
        self.folder_columns = sorted(set.intersection(*constants)) if constants else []
        self._size = sum(map(text_size, files))

    @property
    def bad_files(self) -> set[str]:
        """The names of the files that were quarantined as a whole."""
        return {bad.file for split in self.splits for bad in split.bad_files}

    def map(
        self,
        columns: Sequence[str],
        task: RowTask[Result],
        label: str = "",
        recall: Callable[[Split], tuple[Result, Tally] | None] = lambda _: None,
        note: Callable[[Split, Result, Tally], None] | None = None,
    ) -> list[Result]:
        """Run `task` on each split.

        Two callbacks let a killed run resume. Each task calls `note` to save its result, and a split for
        which `recall` returns a saved result is not read again.
        """
        run, outcomes = partial(_run_task, task, self.reader, columns, note=note), dict[int, _Outcome]()
        pending = list(range(len(self.splits)))
        while pending:
            saved = {n: _Outcome(*earlier) for n in pending if (earlier := recall(self.splits[n]))}
            to_run = {n: self.splits[n] for n in pending if n not in saved}
            size = self._size * len(to_run) // len(self.splits)
            fresh = self.engine.map(list(to_run.items()), run, label, size) if to_run else []
            outcomes |= saved | dict(zip(to_run, fresh, strict=True))
            pending = self._drop_files({name: bad for each in fresh for name, bad in each.damaged.items()})
        self.tally = merge_all(outcome.tally for outcome in outcomes.values())
        return [outcomes[number].result for number in sorted(outcomes)]

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        run = partial(_run_task, partial(_on_good_rows, task), self.reader, columns)
        while True:
            outcome = self.engine.fold(list(enumerate(self.splits)), run, label, self._size)
            if not self._drop_files(outcome.damaged):
                self.tally = outcome.tally
                return outcome.result

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        batches = (
            batch for split in self.splits for batch in good_rows(read_split(self.reader, columns, split))
        )
        return [] if (first := next(batches, None)) is None else [first.slice(0, count)]

    def _drop_files(self, damaged: dict[str, BadRow]) -> list[int]:
        """Replace each damaged file by one report of it. Returns the numbers of the splits that changed."""
        changed, unreported = [], dict(damaged)
        for number, split in enumerate(self.splits):
            if names := {span.source.file.name for span in split.file_spans} & damaged.keys():
                bad = [unreported.pop(name) for name in sorted(names) if name in unreported]
                spans = tuple(span for span in split.file_spans if span.source.file.name not in names)
                self.splits[number] = replace(split, file_spans=spans, bad_files=(*split.bad_files, *bad))
                changed.append(number)
        return changed


def read_split(reader: SplitReader, columns: Sequence[str], split: Split, tally: Tally | None = None) -> Rows:
    """Read a split as a Source offers it: `columns` may repeat, and may name the trace columns."""
    stored = [name for name in dict.fromkeys(columns) if name not in TRACE_SCHEMA.names]
    index_of = {name: index for index, name in enumerate([*stored, *TRACE_SCHEMA.names])}
    indices = [index_of[name] for name in columns]
    for item in (tally or Tally()).counting(_coalesce(reader.read(split, stored, tally))):
        stop_if_cancelled()
        yield item if isinstance(item, BadRow) else item.select(indices)


def _coalesce(rows: Rows) -> Rows:
    """Join the small batches of small files, because every batch has a fixed cost in the task."""
    held, size = list[pa.RecordBatch](), 0
    for item in rows:
        if isinstance(item, BadRow):
            yield item
            continue
        if held and size + item.nbytes > _SMALL_BATCH_BYTES:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
        if item.nbytes > _SMALL_BATCH_BYTES:
            yield item
        else:
            held.append(item)
            size += item.nbytes
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def good_rows(rows: Rows) -> Iterator[pa.RecordBatch]:
    return (item for item in rows if not isinstance(item, BadRow))


def _on_good_rows(task: BatchTask[Result], _: int, rows: Rows) -> Result:
    return task(good_rows(rows))


@dataclass
class _Outcome:
    result: Any = None
    tally: Tally = field(default_factory=Tally)
    damaged: dict[str, BadRow] = field(default_factory=dict)  # bad files that the survey had not noticed

    def merge(self, other: "_Outcome") -> "_Outcome":
        return _Outcome(
            self.result.merge(other.result), self.tally.merge(other.tally), other.damaged | self.damaged
        )


def _run_task(
    task: RowTask[Any],
    reader: SplitReader,
    columns: Sequence[str],
    numbered: tuple[int, Split],
    note: Callable[[Split, Any, Tally], None] | None = None,
) -> _Outcome:
    (number, split), outcome = numbered, _Outcome()

    def rows() -> Rows:
        for item in read_split(reader, columns, split, outcome.tally):
            if isinstance(item, BadRow) and item.row is None and item not in split.bad_files:
                outcome.damaged.setdefault(item.file, item)
            yield item

    outcome.result = task(number, rows())
    if note and not outcome.damaged:
        note(split, outcome.result, outcome.tally)
    return outcome

"""Corpus files as a source. They are parsed inside the tasks that use them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkpool.engine.interface import BatchTask, Engine, Result, State, merge_all
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.sources.files.opening import FileCorpus
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.splits import Split, text_size
from sparkpool.sources.read_options import BadRow
from sparkpool.sources.source import TRACE_SCHEMA, RowTask, Tally

_GATHERED_BYTES = 128 << 10


class FileSource:
    """A file is all or nothing. One that turns out damaged part of the way is set aside as a whole, and
    the work that had some of its rows is done again."""

    def __init__(self, corpus: FileCorpus, engine: Engine) -> None:
        self.splits, self.reader, self.engine = list(corpus.splits), corpus.reader, engine
        self.schema = pa.schema([*corpus.schema, *TRACE_SCHEMA])
        self.own_columns = [name for name in corpus.schema.names if name not in corpus.nested]
        self.file_schema = pa.schema(map(self.schema.field, self.own_columns))
        self.tally = Tally()
        files = {span.source.file for split in self.splits for span in split.file_spans}
        self._size = sum(map(text_size, files))

    @property
    def bad_files(self) -> set[str]:
        """The names of those that gave no rows."""
        return {bad.file for split in self.splits for bad in split.bad_files}

    def map(
        self,
        columns: Sequence[str],
        task: RowTask[Result],
        label: str = "",
        recall: Callable[[Split], tuple[Result, Tally] | None] = lambda _: None,
        note: Callable[[Split, Result, Tally], None] | None = None,
    ) -> list[Result]:
        """Tasks `note` each split that they finish, and one that `recall` knows is not read again."""
        run, outcomes = partial(_run, task, self.reader, columns, note=note), dict[int, _Outcome]()
        numbers = list(range(len(self.splits)))
        while numbers:
            known = {n: _Outcome(*earlier) for n in numbers if (earlier := recall(self.splits[n]))}
            work = {n: self.splits[n] for n in numbers if n not in known}
            size = self._size * len(work) // len(self.splits)
            found = self.engine.map(list(work.items()), run, label, size) if work else []
            outcomes |= known | dict(zip(work, found, strict=True))
            numbers = self._set_aside({name: bad for each in found for name, bad in each.damaged.items()})
        self.tally = merge_all(outcome.tally for outcome in outcomes.values())
        return [outcomes[number].result for number in sorted(outcomes)]

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        run = partial(_run, partial(_on_good_rows, task), self.reader, columns)
        while True:
            outcome = self.engine.fold(list(enumerate(self.splits)), run, label, self._size)
            if not self._set_aside(outcome.damaged):
                self.tally = outcome.tally
                return outcome.result

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        batches = (
            batch for split in self.splits for batch in good_rows(read_split(self.reader, columns, split))
        )
        return [] if (first := next(batches, None)) is None else [first.slice(0, count)]

    def _set_aside(self, damaged: dict[str, BadRow]) -> list[int]:
        """Returns the numbers of the splits that have changed."""
        changed, unreported = [], dict(damaged)
        for number, split in enumerate(self.splits):
            if names := {span.source.file.name for span in split.file_spans} & damaged.keys():
                bad = [unreported.pop(name) for name in sorted(names) if name in unreported]
                spans = tuple(span for span in split.file_spans if span.source.file.name not in names)
                self.splits[number] = replace(split, file_spans=spans, bad_files=(*split.bad_files, *bad))
                changed.append(number)
        return changed


def read_split(
    reader: SplitReader, columns: Sequence[str], split: Split, tally: Tally | None = None
) -> Iterator[pa.RecordBatch | BadRow]:
    stored = [name for name in dict.fromkeys(columns) if name not in TRACE_SCHEMA.names]
    order = {name: place for place, name in enumerate([*stored, *TRACE_SCHEMA.names])}
    places = [order[name] for name in columns]
    for item in (tally or Tally()).counting(_gathered(reader.read(split, stored, tally))):
        stop_if_cancelled()
        yield item if isinstance(item, BadRow) else item.select(places)


def _gathered(rows: Iterator[pa.RecordBatch | BadRow]) -> Iterator[pa.RecordBatch | BadRow]:
    """Small files give small batches, and a task pays for each batch."""
    held, size = list[pa.RecordBatch](), 0
    for item in rows:
        if isinstance(item, BadRow):
            yield item
            continue
        if held and size + item.nbytes > _GATHERED_BYTES:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
        if item.nbytes > _GATHERED_BYTES:
            yield item
        else:
            held.append(item)
            size += item.nbytes
    yield from pa.Table.from_batches(held).combine_chunks().to_batches() if held else ()


def good_rows(rows: Iterator[pa.RecordBatch | BadRow]) -> Iterator[pa.RecordBatch]:
    return (item for item in rows if not isinstance(item, BadRow))


def _on_good_rows(task: BatchTask[Result], _: int, rows: Iterator[pa.RecordBatch | BadRow]) -> Result:
    return task(good_rows(rows))


@dataclass
class _Outcome:
    result: Any = None
    tally: Tally = field(default_factory=Tally)
    damaged: dict[str, BadRow] = field(default_factory=dict)  # files that planning had taken for sound

    def merge(self, other: "_Outcome") -> "_Outcome":
        return _Outcome(
            self.result.merge(other.result), self.tally.merge(other.tally), other.damaged | self.damaged
        )


def _run(
    task: RowTask[Any],
    reader: SplitReader,
    columns: Sequence[str],
    numbered: tuple[int, Split],
    note: Callable[[Split, Any, Tally], None] | None = None,
) -> _Outcome:
    (number, split), outcome = numbered, _Outcome()

    def rows() -> Iterator[pa.RecordBatch | BadRow]:
        for item in read_split(reader, columns, split, outcome.tally):
            if isinstance(item, BadRow) and item.row is None and item not in split.bad_files:
                outcome.damaged.setdefault(item.file, item)
            yield item

    outcome.result = task(number, rows())
    if note and not outcome.damaged:
        note(split, outcome.result, outcome.tally)
    return outcome

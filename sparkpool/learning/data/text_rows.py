"""The labelled rows of a corpus, read from its source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Engine, State
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.dataset import Maybe, no_labels, role_column
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.rows import GROUP, KEY, LABEL, TEXT, WEIGHT, FeatureBatch
from sparkpool.pipeline.plan import ColumnChoice, text_columns
from sparkpool.sources.source import TRACE_COLUMNS, Source, column_named
from sparkpool.tokens.grams import count_grams, plain_texts
from sparkpool.tokens.terms import TermCounts
from sparkpool.tokens.texts import TextJoin

ENOUGH_TEXTS = 200  # different ones, to fit more than word counts on
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class _RowReader:
    """Small enough to send to a task. `places` are, for each role, its columns in a batch."""

    places: dict[str, list[int]]
    join: TextJoin
    input_options: InputOptions

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """A role that is a number is a column as it is, for a computation."""
        found = {}
        for role, places in self.places.items():
            own = batch.select(places)
            if role == TEXT:
                found[role] = plain_texts(self.join(own.columns))
            else:
                found[role] = own[0] if role.isdigit() else role_column(role, own, self.input_options)
        return found

    def fold(self, task: Callable[[FeatureBatch], State], batches: Iterator[pa.RecordBatch]) -> Maybe:
        def states() -> Iterator[Maybe]:
            for batch in batches:
                rows = FeatureBatch(np.empty((len(batch), 0), np.float32), self.columns(batch))
                labelled = rows.take(rows.columns[LABEL].is_valid().to_numpy(zero_copy_only=False))
                yield Maybe(None, len(batch))
                yield from (Maybe(task(block)) for block in labelled.blocks(_BLOCK_ROWS))

        return reduce(Maybe.merge, states(), Maybe())


class LabelledTexts:
    """Like a `Dataset` whose rows have no features yet."""

    def __init__(
        self, source: Source, columns: ColumnChoice, join: TextJoin, label: str, input_options: InputOptions
    ) -> None:
        def named(name: str | None, flag: str) -> list[str]:
            return [column_named(name, source, flag)] if name else []

        self.source, self.join, self.label, self.input_options = source, join, label, input_options
        self.texts, self.rows = text_columns(source, columns.text), 0
        second = text_columns(source, columns.pair_text) if columns.pair_text else ()
        given = [*self.texts, *second, *(column_named(name, source, "--input") for name in columns.numbers)]
        self.input_roles = [str(place) for place in range(len(given))]
        self._sources = {
            LABEL: named(label, "--label"),
            TEXT: list(self.texts),
            KEY: named(columns.id, "--id") or [n for n in TRACE_COLUMNS.values() if n in source.schema.names],
            GROUP: named(input_options.group, "--group"),
            WEIGHT: named(input_options.weight, "--weight"),
            **{role: [name] for role, name in zip(self.input_roles, given, strict=True)},
        }
        if self._sources[LABEL][0] in self.texts:
            raise SparkpoolError(f"{label!r} is the label, so it cannot be in --text too.")
        self.label_types = [source.schema.field(self._sources[LABEL][0]).type]

    def _reader(self, roles: Sequence[str]) -> tuple[list[str], _RowReader]:
        roles = [LABEL, *roles, *(role for role in (GROUP, WEIGHT) if self._sources[role])]
        names = list(dict.fromkeys(name for role in roles for name in self._sources[role]))
        places = {role: [names.index(name) for name in self._sources[role]] for role in roles}
        return names, _RowReader(places, self.join, self.input_options)

    def fold(
        self,
        engine: Engine,
        roles: Sequence[str],
        task: Callable[[FeatureBatch], State],
        label: str = "",
        features: bool = False,
    ) -> State:
        """The merged states of all blocks of labelled rows. From then on, `rows` counts all rows."""
        names, reader = self._reader(roles)
        found = self.source.fold(names, partial(reader.fold, task), label)
        self.rows = found.rows
        if found.state is None:
            raise no_labels(self.rows, "the corpus", self.label)
        return found.state

    def survey(self) -> "TextSurvey":
        names, reader = self._reader([TEXT])
        return self.source.fold(names, partial(_survey, reader), "Counting terms")

    def share(self, start: float, stop: float) -> FeatureBatch:
        """The labelled rows whose text's hash lies in this part of 0 to 1, in the order of the hashes, which
        are their KEY. Equal texts stay together, and files and engines make no difference."""
        found = self.fold(self.source.engine, [TEXT], partial(_draw, start, stop), "Reading labelled texts")
        table = pa.concat_tables(found.tables)
        table = table.sort_by([(name, "ascending") for name in table.column_names if name != TEXT])
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        return FeatureBatch(np.empty((len(table), 0), np.float32), columns)


@dataclass(frozen=True)
class TextSurvey:
    """Of all texts, with a label or not."""

    grams: TermCounts
    bytes: int
    labelled_bytes: int
    different: frozenset[int]  # hashes; once there are ENOUGH_TEXTS, not all

    def merge(self, other: "TextSurvey") -> "TextSurvey":
        sizes = self.bytes + other.bytes, self.labelled_bytes + other.labelled_bytes
        different = frozenset(sorted(self.different | other.different)[:ENOUGH_TEXTS])
        return TextSurvey(self.grams.merge(other.grams), *sizes, different)


def _survey(reader: _RowReader, batches: Iterator[pa.RecordBatch]) -> TextSurvey:
    sizes, different = [0, 0], set[int]()

    def texts() -> Iterator[pa.Array]:
        for columns in map(reader.columns, batches):
            lengths = pc.binary_length(columns[TEXT])
            sizes[0] += lengths.sum().as_py() or 0
            sizes[1] += lengths.filter(columns[LABEL].is_valid()).sum().as_py() or 0
            if len(different) <= ENOUGH_TEXTS:
                different.update(_hashes(columns[TEXT].unique()[: 2 * ENOUGH_TEXTS]).tolist())
            yield columns[TEXT]

    return TextSurvey(count_grams(texts()), sizes[0], sizes[1], frozenset(different))


def _hashes(texts: pa.Array) -> np.ndarray:
    from pandas.util import hash_array

    return hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


@dataclass(frozen=True)
class _Tables:
    tables: list[Any]

    def merge(self, other: "_Tables") -> "_Tables":
        return _Tables(self.tables + other.tables)


def _draw(start: float, stop: float, rows: FeatureBatch) -> _Tables:
    hashes = _hashes(rows.columns[TEXT])
    places = (hashes >> np.uint64(11)) / 2.0**53
    return _Tables([pa.table({KEY: hashes, **rows.columns}).filter((start <= places) & (places < stop))])

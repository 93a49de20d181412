"""A corpus's rows, from files or from a DataFrame, as tasks see them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import StructType

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW, find_column
from sparkpool.errors import SparkpoolError
from sparkpool.runner import Result, State
from sparkpool.sources.corpus import BadRow, FileCorpus, Split, SplitReader
from sparkpool.sources.corpus.schema import find_path, type_at
from sparkpool.spark.failures import user_errors
from sparkpool.spark.runner import BatchTask, SparkRunner
from sparkpool.spark.types import as_batch, portable_type, quoted

# How rows offer their source, beside any input columns that are called source_file and source_row.
TRACE_COLUMNS = {SOURCE_FILE: "__sparkpool_file", SOURCE_ROW: "__sparkpool_row"}
_TRACE_SCHEMA = pa.schema(zip(TRACE_COLUMNS.values(), (pa.string(), pa.int64()), strict=True))


class Rows(Protocol):
    runner: SparkRunner
    schema: pa.Schema  # every column that can be asked for
    own_columns: list[str]  # the input's, without nested fields and TRACE_COLUMNS

    def frame(self, columns: Sequence[str]) -> DataFrame:
        """`columns`, which may repeat, under the names c0, c1..."""

    def map(self, columns: Sequence[str], task: BatchTask[Result], label: str = "") -> list[Result]: ...

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State: ...

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        """At most `count` rows, on the driver."""


def column_named(name: str, rows: Rows, flag: str) -> str:
    """The column that a user means by `name`. A nested one must have been asked for on opening the rows."""
    return find_column(name, _visible(rows.schema).names, flag)


def _visible(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field for field in schema if field.name not in _TRACE_SCHEMA.names])


@dataclass(frozen=True)
class Selection:
    """Some columns of `rows`, as the `Batches` that fitting takes."""

    rows: Rows
    columns: Sequence[str]

    def fold(self, task: BatchTask[State], label: str = "") -> State:
        return self.rows.fold(self.columns, task, label)


class FileRows:
    """Parsed inside the tasks that use them, so the text never passes through the JVM."""

    def __init__(self, corpus: FileCorpus, runner: SparkRunner) -> None:
        self.corpus, self.runner = corpus, runner
        self.schema = pa.schema([*corpus.schema, *_TRACE_SCHEMA])
        self.own_columns = [name for name in corpus.schema.names if name not in corpus.nested]

    def frame(self, columns: Sequence[str]) -> DataFrame:
        kinds = (portable_type(self.schema.field(name).type, for_jvm=True) for name in columns)
        schema = pa.schema(zip(_numbered(columns), kinds, strict=True))
        read = partial(_read_for_jvm, self.corpus.reader, columns, schema)
        splits = self.corpus.splits
        return self.runner.spread(
            splits, read, from_arrow_schema(schema, prefer_timestamp_ntz=True), len(splits)
        )

    def map(self, columns: Sequence[str], task: BatchTask[Result], label: str = "") -> list[Result]:
        return self.runner.map(self.corpus.splits, partial(_run, task, self.corpus.reader, columns), label)

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        return self.runner.fold(self.corpus.splits, partial(_run, task, self.corpus.reader, columns), label)

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        first = next(read_split(self.corpus.reader, columns, self.corpus.splits[0]), None)
        return [] if first is None else [first.slice(0, count)]

    def where(self, condition: str) -> "FrameRows":
        """Only Spark knows what its SQL means, so these rows do pass through the JVM."""
        frame = self.frame(self.schema.names).toDF(*self.schema.names)
        with user_errors():
            rows = FrameRows(frame.where(condition), self.runner)
        rows.schema, rows.own_columns = self.schema, self.own_columns
        return rows


def read_split(
    reader: SplitReader, columns: Sequence[str], split: Split, on_bad: Callable[[BadRow], None] | None = None
) -> Iterator[pa.RecordBatch]:
    stored = [name for name in dict.fromkeys(columns) if name not in _TRACE_SCHEMA.names]
    places = [[*stored, *_TRACE_SCHEMA.names].index(name) for name in columns]
    return (batch.select(places) for batch in reader.read(split, stored, on_bad))


def _run(task: BatchTask[Result], reader: SplitReader, columns: Sequence[str], split: Split) -> Result:
    return task(read_split(reader, columns, split))


def _read_for_jvm(
    reader: SplitReader, columns: Sequence[str], schema: pa.Schema, splits: Iterator[Split]
) -> Iterator[pa.RecordBatch]:
    return (
        as_batch(batch.columns, schema) for split in splits for batch in read_split(reader, columns, split)
    )


class FrameRows:
    def __init__(self, frame: DataFrame, runner: SparkRunner, wanted: Sequence[str] = ()) -> None:
        """`wanted` may name nested fields, as in `post.body`."""
        self.runner, self._frame = runner, frame.toDF(*_numbered(frame.columns))
        self.schema = arrow_schema(frame.schema)
        self.own_columns = _visible(self.schema).names
        self._paths: dict[str, tuple[str, ...]] = dict(
            zip(frame.columns, zip(self._frame.columns), strict=True)
        )
        if len(self._paths) < len(self.schema):
            raise SparkpoolError(f"Two columns have one name among {', '.join(frame.columns)}. Rename one.")
        for path in (find_path(name, _visible(self.schema)) for name in wanted):
            if ".".join(path) not in self._paths:
                self._paths[".".join(path)] = (*self._paths[path[0]], *path[1:])
                self.schema = self.schema.append(pa.field(".".join(path), type_at(path, self.schema)))

    def frame(self, columns: Sequence[str]) -> DataFrame:
        return self._frame.select(*(quoted(*self._paths[name]) for name in columns)).toDF(*_numbered(columns))

    def map(self, columns: Sequence[str], task: BatchTask[Result], label: str = "") -> list[Result]:
        return self.runner.map_partitions(self.frame(columns), task, label)

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        return self.runner.fold_partitions(self.frame(columns), task, label)

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        with user_errors():
            rows = self.frame(columns).take(count)
        kinds = (self.schema.field(name).type for name in columns)
        arrays = [pa.array([row[place] for row in rows], kind) for place, kind in enumerate(kinds)]
        return [pa.RecordBatch.from_arrays(arrays, list(columns))]


def arrow_schema(schema: StructType) -> pa.Schema:
    fields = []
    for field in schema:
        try:
            fields.append((field.name, to_arrow_type(field.dataType)))
        except TypeError as error:
            raise SparkpoolError(
                f"Column {field.name!r} has the type {field.dataType.simpleString()}, which Arrow lacks. "
                "Cast it or drop it first."
            ) from error
    return pa.schema(fields)


def _numbered(columns: Sequence[str]) -> list[str]:
    """Names that Spark cannot mistake, whatever case, dots or repeats the real ones have."""
    return [f"c{place}" for place in range(len(columns))]

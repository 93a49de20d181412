"""A DataFrame as a source, and files as a DataFrame."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, Self

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import ArrayType, StringType, StructField, StructType

from sparkpool.columns import loose_name
from sparkpool.engine.interface import BatchTask, Result, State
from sparkpool.errors import SparkpoolError
from sparkpool.features.portable import as_batch, portable_type
from sparkpool.sources.files import BadRow
from sparkpool.sources.files.file_source import FileSource, good_rows, read_split
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.schema import paths_in
from sparkpool.sources.files.splits import Split
from sparkpool.sources.source import RowTask, Tally, without_trace
from sparkpool.spark.engine import SparkEngine, task_number
from sparkpool.spark.failures import user_errors
from sparkpool.store.location import Location


class FrameSource:
    """The columns are renamed to c0, c1... inside Spark, and `_paths` maps the real names to those."""

    file_schema: pa.Schema | None = None

    def __init__(self, frame: DataFrame, engine: SparkEngine, wanted: Sequence[str] = ()) -> None:
        """`wanted` may name nested fields, as in `post.body`."""
        self.folder_columns: list[str] = []
        self.engine, self._frame = engine, frame.toDF(*_numbered(frame.columns))
        self.schema, self.tally = arrow_schema(frame.schema), Tally()
        self.own_columns = without_trace(self.schema).names
        renamed = zip(frame.columns, self._frame.columns, strict=True)
        self._paths: dict[str, tuple[str, ...]] = {name: (number,) for name, number in renamed}
        self._files: FileSource | None = None
        if len(self._paths) < len(self.schema):
            raise SparkpoolError(f"Two columns have one name among {', '.join(frame.columns)}. Rename one.")
        # A name that matches nothing is reported by its user, who knows which option it came from.
        wanted_names = set(map(loose_name, wanted))
        for path, kind in paths_in(self.schema, through_lists=False).items():
            if (name := ".".join(path)) not in self._paths and loose_name(name) in wanted_names:
                self._paths[name] = (*self._paths[path[0]], *path[1:])
                self.schema = self.schema.append(pa.field(name, kind))

    @classmethod
    def over(
        cls, files: FileSource, engine: SparkEngine, columns: Sequence[str], where: str | None = None
    ) -> Self:
        """Files that tasks parse and hand to the JVM, so that Spark's SQL or its writer can be used.

        A DataFrame cannot carry bad rows, so a separate pass counts them first and sets damaged files aside.
        """
        columns = list(dict.fromkeys(columns))

        def frame() -> DataFrame:
            schema = pa.schema(map(files.schema.field, columns))
            read = partial(read_for_jvm, files.reader, schema)
            parsed = engine.spread(files.splits, read, spark_schema(schema), len(files.splits))
            return parsed.toDF(*columns).where(where or "true")

        with user_errors():
            frame().schema  # noqa: B018  (Report a mistake in the condition before the pass.)
            files.map(columns, read_through, "Checking the input")
            return cls(frame(), engine).standing_for(files)

    def standing_for(self, files: FileSource) -> Self:
        """Take the columns, and the counts of bad rows, from the files that this DataFrame was read from."""
        self.schema, self.own_columns, self.file_schema = files.schema, files.own_columns, files.file_schema
        self.folder_columns, self._files = files.folder_columns, files
        return self

    @property
    def has_bad_rows(self) -> bool:
        return bool(self._files and self._files.tally.bad_rows + self._files.tally.bad_files)

    def frame(self, columns: Sequence[str]) -> DataFrame:
        """`columns`, which may repeat, under the names c0, c1..."""
        return self._frame.select(*(quoted(*self._paths[name]) for name in columns)).toDF(*_numbered(columns))

    def map(self, columns: Sequence[str], task: RowTask[Result], label: str = "") -> list[Result]:
        counted = self.engine.map_partitions(self.frame(columns), partial(_counted, task), label)
        return [result for result, _ in counted] + self.map_bad_rows(task, sum(rows for _, rows in counted))

    def map_bad_rows(self, task: RowTask[Result], good_rows: int) -> list[Result]:
        """Finish a pass that read `good_rows` from the frame: set the tally, and run `task` on bad rows."""
        files, results = self._files, []
        self.tally = replace(files.tally if files else Tally(), rows=good_rows)
        if files and self.has_bad_rows:
            results = files.map(list(self._paths), partial(_on_bad_rows, task), "Setting bad rows aside")
        return results

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        self.tally = self._files.tally if self._files else Tally()
        return self.engine.fold_partitions(self.frame(columns), task, label)

    def head(self, columns: Sequence[str], count: int) -> list[pa.RecordBatch]:
        with user_errors():
            rows = self.frame(columns).take(count)
        kinds = (self.schema.field(name).type for name in columns)
        arrays = [pa.array([row[position] for row in rows], kind) for position, kind in enumerate(kinds)]
        return [pa.RecordBatch.from_arrays(arrays, list(columns))]


OpenSource = Callable[[DataFrame, Sequence[str]], FrameSource]  # from a batch and the columns named


def _counted(task: RowTask[Result], batches: Iterator[pa.RecordBatch]) -> tuple[Result, int]:
    tally = Tally()
    return task(task_number(), tally.counting(batches)), tally.rows


def read_through(_: int, rows: Iterator[Any]) -> None:
    deque(rows, maxlen=0)


def _on_bad_rows(task: RowTask[Result], number: int, rows: Iterator[Any]) -> Result:
    return task(number, (item for item in rows if isinstance(item, BadRow)))


def read_for_jvm(reader: SplitReader, schema: pa.Schema, splits: Iterable[Split]) -> Iterator[pa.RecordBatch]:
    """The good rows of the splits, as batches that fit `spark_schema(schema)`."""
    batches = (batch for split in splits for batch in good_rows(read_split(reader, schema.names, split)))
    target = _for_jvm(schema)
    return (as_batch(batch.columns, target) for batch in batches)


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(_for_jvm(schema), prefer_timestamp_ntz=True)


def _for_jvm(schema: pa.Schema) -> pa.Schema:
    kinds = (portable_type(kind, for_jvm=True) for kind in schema.types)
    return pa.schema(zip(_numbered(schema.names), kinds, strict=True))


def text_frame(spark: SparkSession, names: Sequence[str], rows: Sequence[tuple]) -> DataFrame:
    schema = StructType([StructField(name, StringType()) for name in names])
    # The rows go in as one JSON literal, since createDataFrame would start Python workers.
    listed = F.lit(json.dumps([dict(zip(names, row, strict=True)) for row in rows]))
    return spark.range(0, 1, 1, 1).select(F.inline(F.from_json(listed, ArrayType(schema))))


def quoted(*path: str) -> str:
    """Quote a column, or the path to a nested field, so that dots and backticks are part of the names."""
    return ".".join("`" + name.replace("`", "``") + "`" for name in path)


def spark_paths(files: Iterable[Location]) -> list[str]:
    """The files' URIs with glob characters escaped, since Spark's readers treat every path as a pattern."""
    return [re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", file.spark_uri) for file in files]


def file_path() -> Column:
    """The path of the file that Spark read a row from, in the form of `Location.path`."""
    encoded = F.regexp_replace("_metadata.file_path", "^[^:]+:(//[^/]*)?", "")
    return F.url_decode(F.regexp_replace(encoded, r"\+", "%2B"))  # url_decode takes a plus for a space


def with_file_columns(frame: DataFrame, names: Sequence[str], values: dict[str, tuple]) -> DataFrame:
    """Add `_metadata`, and the string columns `names`, whose `values` are looked up by file path."""
    key = "__sparkpool_path"
    added = text_frame(frame.sparkSession, [key, *names], [(path, *row) for path, row in values.items()])
    return frame.select("*", "_metadata", file_path().alias(key)).join(F.broadcast(added), key).drop(key)


def arrow_schema(schema: StructType) -> pa.Schema:
    fields = []
    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}
    for field in schema:
        try:
            fields.append((field.name, to_arrow_type(field.dataType, **zone)))
        except TypeError as error:
            raise SparkpoolError(
                f"Column {field.name!r} has the type {field.dataType.simpleString()}, which Arrow lacks. "
                "Cast it or drop it first."
            ) from error
    return pa.schema(fields)


def _numbered(columns: Sequence[str]) -> list[str]:
    """Names that Spark cannot mistake, whatever case, dots or repeats the real ones have."""
    return [f"c{position}" for position in range(len(columns))]

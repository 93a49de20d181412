"""A Kafka topic as a streaming DataFrame, and each of its batches as a source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from sparkpool.columns import loose_name
from sparkpool.engine.interface import Result, merge_all
from sparkpool.sources.messages import BadMessage, MessageFormat, read_messages
from sparkpool.sources.read_options import BadRow
from sparkpool.sources.source import RowTask, Tally
from sparkpool.spark.engine import SparkEngine, task_number
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, quoted

# The columns of Spark's Kafka source that `read_messages` needs, in its order, with their types.
_PLACE_COLUMNS = {"topic": "string", "partition": "int", "offset": "bigint"}
_MESSAGE_COLUMNS = [*_PLACE_COLUMNS, "value"]


def read_topic(spark: SparkSession, servers: str, topic: str, options: dict[str, str]) -> DataFrame:
    """From the oldest message on. `options` are those of Spark's Kafka source, and win over the defaults."""
    defaults = {
        "startingOffsets": "earliest",
        "kafka.isolation.level": "read_committed",  # Kafka's own default gives aborted messages too.
    }
    chosen = {"kafka.bootstrap.servers": servers, "subscribe": topic}
    with user_errors("Check --kafka, --topic and --kafka-config."):
        frame = spark.readStream.format("kafka").options(**defaults | options | chosen).load()
        frame.schema  # noqa: B018  (Spark Connect would report a missing connector only later)
    return frame


def reader_of_binary_text(frame: DataFrame, text: Sequence[str], quarantines: bool) -> "MessageReader | None":
    """A reader that decodes the text, if that is one binary column, as Kafka's `value` is."""
    for field in frame.schema:
        if [loose_name(field.name)] == list(map(loose_name, text)) and field.dataType == BinaryType():
            others = {name: quoted(name) for name in frame.columns if name != field.name}
            return MessageReader(MessageFormat((field.name,)), others, quarantines, field.name)
    return None


@dataclass(frozen=True)
class MessageReader:
    """Makes a source of a frame of messages. It has the fields of `format`, and the columns of `passed`."""

    format: MessageFormat
    passed: dict[str, str]  # SQL expressions on the frame, by the names that they get
    quarantines: bool = True
    value: str = "value"  # the column that holds the bytes

    def __call__(self, frame: DataFrame, wanted: Sequence[str]) -> "MessageSource":
        return MessageSource(frame, self, wanted)

    def rows(
        self, columns: Sequence[str], batches: Iterator[pa.RecordBatch], tally: Tally
    ) -> Iterator[pa.RecordBatch | BadRow]:
        """A message without a value only marks its key as deleted, so it counts as a blank row."""
        fields = [name if name in self.format.fields else None for name in columns]
        for batch in batches:
            values = batch.column(_MESSAGE_COLUMNS.index("value"))
            tally.blank_rows += values.null_count
            for item in read_messages(self.format, fields, batch.filter(values.is_valid())):
                if isinstance(item, BadMessage) and not self.quarantines:
                    raise item.as_error()
                yield item


class MessageSource(FrameSource):
    """Messages are decoded in the tasks that compute on them, so a batch is fetched from Kafka once."""

    def __init__(self, frame: DataFrame, reader: MessageReader, wanted: Sequence[str]) -> None:
        # Empty columns stand in for the fields, which gives the source its schema.
        offered = [F.lit(None).cast("string").alias(name) for name in reader.format.fields]
        offered += [F.expr(sql).alias(name) for name, sql in reader.passed.items()]
        super().__init__(frame.select(*offered), SparkEngine(frame.sparkSession), wanted)
        types = dict(frame.dtypes)
        place = [
            name if types.get(name) == kind else F.lit(None).cast(kind)
            for name, kind in _PLACE_COLUMNS.items()
        ]
        both = frame.select(*offered, *place, quoted(reader.value))
        self._frame = both.toDF(*self._frame.columns, *_MESSAGE_COLUMNS)
        self._reader = reader

    def _messages(self, columns: Sequence[str]) -> DataFrame:
        passed = (name for name in columns if name not in self._reader.format.fields)
        others = (F.col(quoted(*self._paths[name])).alias(f"c{n}") for n, name in enumerate(passed))
        return self._frame.select(*_MESSAGE_COLUMNS, *others)

    def map(self, columns: Sequence[str], task: RowTask[Result], label: str = "") -> list[Result]:
        run = partial(_run_on_rows, self._reader, columns, task)
        results = self.engine.map_partitions(self._messages(columns), run, label)
        self.tally = merge_all(chain([Tally()], (tally for _, tally in results)))
        return [result for result, _ in results]

    def frame(self, columns: Sequence[str]) -> DataFrame:
        """The good messages, for Spark's writer."""
        good_rows = partial(_good_rows, self._reader, columns)
        return self._messages(columns).mapInArrow(good_rows, super().frame(columns).schema)

    def map_bad_rows(self, task: RowTask[Result], good_rows: int) -> list[Result]:
        """`task` runs on the driver, since Spark's writer also serves storage that tasks cannot reach."""
        bad_rows = [bad for found in self.map([], _bad_rows) for bad in found]
        self.tally.rows = good_rows
        return [task(0, iter(bad_rows))] if bad_rows else []


def _run_on_rows(
    reader: MessageReader, columns: Sequence[str], task: RowTask[Result], batches: Iterator[pa.RecordBatch]
) -> tuple[Result, Tally]:
    tally = Tally()
    return task(task_number(), tally.counting(reader.rows(columns, batches, tally))), tally


def _good_rows(
    reader: MessageReader, columns: Sequence[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    return (item for item in reader.rows(columns, batches, Tally()) if not isinstance(item, BadRow))


def _bad_rows(_: int, rows: Iterator[pa.RecordBatch | BadRow]) -> list[BadRow]:
    return [item for item in rows if isinstance(item, BadRow)]

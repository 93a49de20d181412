"""Any streaming DataFrame into a stream's folder."""

import re
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.encoding.encoder import Encoder
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.spark.api import as_list, encoding_on
from sparkpool.spark.batches import BatchSink, check_same_stream
from sparkpool.spark.computation import Plan
from sparkpool.spark.failures import user_errors
from sparkpool.spark.planning import check_same_columns, describe_output, plan_output, text_columns
from sparkpool.spark.rows import FrameRows
from sparkpool.spark.runner import SparkRunner
from sparkpool.spark.sink import choose_writer
from sparkpool.store.batches import CHECKPOINT, OWNER, first_manifest
from sparkpool.store.gates import Gates
from sparkpool.store.ledger import lost_checkpoint
from sparkpool.store.location import PathLike, storage_errors
from sparkpool.store.manifest import BATCH_COLUMN, Manifest, read_manifest
from sparkpool.store.publish import Publisher

_SPARK_CHECKPOINT = f"{CHECKPOINT}/spark"
_GATE_IN_BATCH = re.compile(r"^sparkpool\.errors\.GateError: (.+)", re.M)


def write_stream(
    df: DataFrame,
    model: Encoder | PathLike,
    output: PathLike,
    text: str | Sequence[str] = "text",
    *,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
    writer: str = "auto",
    once: bool = False,
    every: float = 1.0,
    min_known_share: float | None = None,
    min_rows: int | None = None,
) -> "FeatureQuery":
    """Start to encode a streaming DataFrame into `output`, each row once. Returns the running query.

    The keywords are the flags of `sparkpool stream`. Spark's checkpoint is kept inside `output`.
    """
    if not df.isStreaming:
        raise SparkpoolError("write_stream needs a DataFrame from readStream. For a batch one, use encode.")
    if writer not in ("auto", "arrow", "spark"):
        raise SparkpoolError(f"writer is {writer!r}, but must be auto, arrow or spark.")
    gates, runner = Gates(None, min_known_share, min_rows), SparkRunner(df.sparkSession)
    encoder = model if isinstance(model, Encoder) else Encoder.load(model)
    kept = None if keep is None else as_list(keep)
    wanted = (*as_list(text), *([id] if id else []), *(kept or []))
    rows = FrameRows(df, runner, wanted)
    encoding = encoding_on(df.sparkSession, encoder)
    plan = plan_output(rows, text_columns(rows, text), encoding, kept, id, reserved=[BATCH_COLUMN])
    recipe = {
        "model": {"fingerprint": encoder.fingerprint},
        "settings": {"text": as_list(text), "id": id, "keep": kept},
    }
    with ExitStack() as stack:
        publisher = stack.enter_context(Publisher(output, "features"))
        sink = BatchSink(publisher.folder, choose_writer(writer, publisher.staging, runner), gates)
        header = {**recipe, **describe_output(plan, encoder), "inputs": [], "writer": sink.writer}
        each_batch = _EachBatch(sink, plan, wanted, header, owner=uuid.uuid4().hex.encode())
        _take_over(publisher, recipe, each_batch)
        trigger: Any = (
            {"availableNow": True} if once else {"processingTime": f"{round(every * 1000)} milliseconds"}
        )
        writing = df.writeStream.option("checkpointLocation", (sink.folder / _SPARK_CHECKPOINT).spark_uri)
        with user_errors("Check the streaming DataFrame."):
            query = writing.trigger(**trigger).foreachBatch(each_batch).start()
        return FeatureQuery(query, stack.pop_all())


def _take_over(publisher: Publisher, recipe: Manifest, each_batch: "_EachBatch") -> None:
    folder, existing = publisher.folder, publisher.existing
    check_same_stream(publisher, recipe, "dataframe")
    check_same_columns(existing, each_batch.header, folder)
    with storage_errors(f"write to {folder}"):
        existing = existing or publisher.publish(first_manifest(each_batch.header, "dataframe"), [])
        batches = existing["stream"]["batches"]
        offsets = folder / _SPARK_CHECKPOINT / "offsets"
        if not (offsets / str(max(batches - 1, 0))).exists():
            if batches:
                raise lost_checkpoint(folder)
            offsets.delete()  # Spark refuses to start beside a draft that a crash left of its first entry
        (folder / CHECKPOINT).make_folder()
        (folder / OWNER).write_bytes(each_batch.owner)


@dataclass(frozen=True)
class _EachBatch:
    """Under Spark Connect this runs on the server, where it cannot see the client's lock and may outlive the
    client. So it goes by a file that names its query, which the next job to take the lock removes."""

    sink: BatchSink
    plan: Plan
    wanted: tuple[str, ...]
    header: Manifest
    owner: bytes

    def __call__(self, frame: DataFrame, number: int) -> None:
        self._check_owner()
        published = read_manifest(self.sink.folder, with_batches=False)["stream"]["batches"]
        if number == published:
            rows = FrameRows(frame, SparkRunner(frame.sparkSession), self.wanted)
            self.sink.write(rows, self.plan, lambda: self.header, self._check_owner)
        elif number == published - 1:  # a replay; a query with state needs the batch to run all the same
            frame.write.format("noop").mode("append").save()
        else:
            raise lost_checkpoint(self.sink.folder)

    def _check_owner(self) -> None:
        with suppress(FileNotFoundError):
            if (self.sink.folder / OWNER).read_bytes() == self.owner:
                return
        raise SparkpoolError(f"Another job has taken over {self.sink.folder}, so this query stops.")


class FeatureQuery:
    """A `StreamingQuery`, with all its methods, that holds the lock on its folder until it ends."""

    def __init__(self, query: Any, held: ExitStack) -> None:
        self._query = query
        self._keeper = threading.Thread(target=self._release_at_end, args=[held], daemon=True)
        self._keeper.start()

    def _release_at_end(self, held: ExitStack) -> None:
        with held, suppress(Exception):  # the caller learns of a failure from awaitTermination
            self._query.awaitTermination()

    def awaitTermination(self, timeout: int | None = None) -> bool | None:
        with self._batch_errors():
            return self._query.awaitTermination(timeout)

    def processAllAvailable(self) -> None:
        with self._batch_errors():
            self._query.processAllAvailable()

    def stop(self) -> None:
        with self._batch_errors():
            self._query.stop()

    @contextmanager
    def _batch_errors(self) -> Iterator[None]:
        """When these return for a query that has ended, its folder is free."""
        try:
            with user_errors("Check the streaming DataFrame."):
                yield
        except Exception as error:
            if failed := _GATE_IN_BATCH.search(str(error)):
                raise GateError(failed[1]) from error
            raise
        finally:
            if not self._query.isActive:
                self._keeper.join()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._query, name)

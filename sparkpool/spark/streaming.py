"""Writing any streaming DataFrame to a stream's folder."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.destinations.destination import StagedOutput
from sparkpool.errors import SparkpoolError
from sparkpool.learning.prediction_job import predicting_operation
from sparkpool.learning.predictor import Predictor
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.encoding import encoding_operation
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.job import Job, Operation, OperationOptions, OutputOptions
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.sources.taken.ledger import lost_checkpoint
from sparkpool.spark.api import as_encoder, as_predictor, keep_alive, text_for
from sparkpool.spark.catalog_stream import catalog_batches
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, OpenSource
from sparkpool.spark.jvm_writer import choose_writer
from sparkpool.spark.kafka import reader_of_binary_text
from sparkpool.spark.shipping import with_package
from sparkpool.store.formats import OutputManifest, total_counts
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.stream_folder import CHECKPOINT, OWNER, first_manifest

_SPARK_CHECKPOINT = f"{CHECKPOINT}/spark"


def write_stream(
    df: DataFrame,
    model: Encoder | Predictor | PathLike,
    output: PathLike | None = None,
    text: str | Sequence[str] | None = None,
    *,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
    output_table: str | None = None,
    output_format: str | None = None,
    checkpoint: PathLike | None = None,
    pair_text: str | None = None,
    top: int | None = None,
    explain: bool = False,
    add_columns: bool = False,
    bits: int = 32,
    writer: str = "auto",
    once: bool = False,
    every: float = 1.0,
    min_known_share: float | None = None,
    min_rows: int | None = None,
    max_unfamiliar_share: float | None = None,
) -> "FeatureQuery":
    """Start to encode a streaming DataFrame into `output`, each row once. Returns the running query.

    With a predictor in place of a model, it writes predictions.
    The keywords are the flags of `sparkpool stream`. Spark's checkpoint is kept inside `output`.
    A catalog table has no place for it, so `output_table` needs the folder `checkpoint`.
    """
    if not df.isStreaming:
        raise SparkpoolError(
            "write_stream needs a DataFrame from readStream. For a batch one, use write_features."
        )
    gates = Gates(
        min_known_share=min_known_share, min_rows=min_rows, max_unfamiliar_share=max_unfamiliar_share
    )
    options = OutputOptions(
        output, gates, writer, add_columns, output_format=output_format, output_table=output_table
    )
    if bool(output_table) != (checkpoint is not None):
        raise SparkpoolError(
            "output_table needs a folder as checkpoint. Give both, or only output, which holds its own."
        )
    operation, text = _operation(model, OperationOptions(bits, pair_text, top=top, explain=explain), df, text)
    keep_alive(df.sparkSession, operation)
    job = Job(operation, operation.columns(text, id, keep), options)
    # A catalog table has no quarantine, so there a message that is not UTF-8 stops the query.
    open_source = reader_of_binary_text(df, job.columns.text, quarantines=not output_table) or _frame_source
    return start_query(df, job, open_source, None if once else every, checkpoint)


def start_query(
    df: DataFrame,
    job: Job,
    open_source: OpenSource,
    every: float | None,
    checkpoint: PathLike | None = None,
    is_repeatable: bool = False,
) -> "FeatureQuery":
    """Without `every`, the query ends once it has written what is there now.

    `is_repeatable` says that a new query on `df` starts with its oldest row.
    """
    source = open_source(df, [*job.columns.needed, *(job.columns.keep or ())])
    with ExitStack() as stack:
        each_batch: Callable[[DataFrame, int], None]
        if checkpoint is None:
            each_batch, kept_at, before = _batches_by_path(job, source, open_source, stack, is_repeatable)
        else:
            kept_at, before = Location.of(checkpoint), None
            each_batch = catalog_batches(job, source, open_source, kept_at)
        trigger: Any = (
            {"availableNow": True}
            if every is None
            else {"processingTime": f"{round(every * 1000)} milliseconds"}
        )
        writing = df.writeStream.option("checkpointLocation", kept_at.spark_uri)
        with user_errors("Check the streaming DataFrame."):
            query = writing.trigger(**trigger).foreachBatch(with_package(df.sparkSession, each_batch)).start()
        return FeatureQuery(query, stack.pop_all(), before)


def _frame_source(frame: DataFrame, wanted: Sequence[str]) -> FrameSource:
    return FrameSource(frame, SparkEngine(frame.sparkSession), wanted)


def _batches_by_path(
    job: Job, source: FrameSource, open_source: OpenSource, held: ExitStack, is_repeatable: bool
) -> tuple[Callable[[DataFrame, int], None], Location, OutputManifest | None]:
    """Take over a stream's folder or Delta table.

    Returns a writer of batches, the checkpoint's place, and the manifest before this query's first batch.
    """
    publisher = held.enter_context(job.stream_publisher())
    owner = _Owner(publisher.folder, uuid.uuid4().hex.encode())
    destination = job.stream_batches(publisher, [], owner)
    writer = choose_writer(job.output.writer, publisher.staging, source.engine)
    pipeline = replace(job.pipeline(source, destination, writer), label="")
    no_rows = StagedOutput(
        publisher.staging, pipeline.plan.schema, [], set(), total_counts([]), pipeline.metadata
    )
    before = owner.take_over(publisher, destination.manifest_for(no_rows), is_repeatable)
    return partial(_write_batch, owner, pipeline, open_source), publisher.folder / _SPARK_CHECKPOINT, before


def _operation(
    model: Any, options: OperationOptions, df: DataFrame, text: str | Sequence[str] | None
) -> tuple[Operation, str | Sequence[str]]:
    """`model` is an encoder, a predictor, or the folder of either. Also returns the text columns."""
    is_path = not isinstance(model, Encoder | Predictor)
    if isinstance(model, Predictor) or (is_path and read_manifest(Location.of(model))["kind"] == "predictor"):
        predictor = as_predictor(model)
        return predicting_operation(predictor, options), text_for(predictor, df, text)
    return encoding_operation(as_encoder(model), options), "text" if text is None else text


@dataclass(frozen=True)
class _Owner:
    """Decides which query may write, by a file that names it. The next job to take the lock removes the file.

    The lock alone is not enough. Under Spark Connect a batch runs on the server, which cannot see the
    client's lock and may outlive the client.
    """

    folder: Location
    query: bytes
    inputs: Sequence[str] = ()

    def take_over(
        self, publisher: Publisher[OutputManifest], content: OutputManifest, is_repeatable: bool
    ) -> OutputManifest:
        """Returns the manifest as it is before this query's first batch."""
        with storage_errors(f"write to {self.folder}"):
            manifest = publisher.existing or publisher.publish(first_manifest(content, "dataframe"), [])
            batches, offsets = manifest["stream"]["batches"], self.folder / _SPARK_CHECKPOINT / "offsets"
            if is_repeatable and not batches:  # The checkpoint may be that of another source.
                offsets.parent.delete()
            if not (offsets / str(max(batches - 1, 0))).exists():
                if batches:
                    raise lost_checkpoint(self.folder)
                offsets.delete()  # A crash may have left a draft of the first entry, which Spark refuses.
            (self.folder / CHECKPOINT).make_folder()
            (self.folder / OWNER).write_bytes(self.query)
        return manifest

    def check(self) -> None:
        with suppress(FileNotFoundError):
            if (self.folder / OWNER).read_bytes() == self.query:
                return
        raise SparkpoolError(f"Another job has taken over {self.folder}, so this query stops.")

    def prepare(self, content: OutputManifest) -> None:
        """There is nothing to record: Spark has already stored the batch's offsets."""


def _write_batch(
    owner: _Owner, pipeline: Pipeline, open_source: OpenSource, frame: DataFrame, number: int
) -> None:
    owner.check()
    published = read_manifest(owner.folder, with_batches=False)["stream"]["batches"]
    if number == published:
        pipeline.run(open_source(frame, pipeline.plan.columns), subject="The batch")
    elif number == published - 1:  # A replay. It must still run, or a stateful query loses its state.
        frame.write.format("noop").mode("append").save()
    else:
        raise lost_checkpoint(owner.folder)


class FeatureQuery:
    """A `StreamingQuery`, with all its methods, that holds the lock on its folder until it ends."""

    def __init__(self, query: Any, held: ExitStack, manifest_at_start: OutputManifest | None = None) -> None:
        self._query, self.manifest_at_start = query, manifest_at_start
        self._lock_holder = threading.Thread(target=self._release_at_end, args=[held], daemon=True)
        self._lock_holder.start()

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
        """Raise a batch's error as sparkpool's own. If the query has ended, wait for its lock's release."""
        try:
            with user_errors("Check the streaming DataFrame."):
                yield
        finally:
            if not self._query.isActive:
                self._lock_holder.join()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._query, name)

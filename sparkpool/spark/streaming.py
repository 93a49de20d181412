"""Any streaming DataFrame into a stream's folder."""

import re
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from pyspark.sql import DataFrame

from sparkpool.destinations.folder.batches import StreamBatches
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.learning.predictor import Predictor
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import Computation, feature_column, precision_of
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.pipeline import describe_output, write_output
from sparkpool.pipeline.plan import ColumnChoice, Plan, plan_output
from sparkpool.pipeline.writer import Writer
from sparkpool.sources.taken.ledger import lost_checkpoint
from sparkpool.spark.api import as_list, encoding_on
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.jvm_writer import choose_writer
from sparkpool.spark.predicting import predicting_on
from sparkpool.spark.shipping import with_package
from sparkpool.store.formats import OutputManifest, Recipe, total_counts
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.stream_folder import CHECKPOINT, OWNER, first_manifest

_SPARK_CHECKPOINT = f"{CHECKPOINT}/spark"
_GATE_IN_BATCH = re.compile(r"^sparkpool\.errors\.GateError: (.+)", re.M)


def write_stream(
    df: DataFrame,
    model: Encoder | Predictor | PathLike,
    output: PathLike,
    text: str | Sequence[str] = "text",
    *,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
    pair_text: str | None = None,
    add_columns: bool = False,
    bits: int = 32,
    writer: str = "auto",
    once: bool = False,
    every: float = 1.0,
    min_known_share: float | None = None,
    min_rows: int | None = None,
) -> "FeatureQuery":
    """Start to encode a streaming DataFrame into `output`, each row once. Returns the running query.

    With a predictor in place of a model, it writes predictions.
    The keywords are the flags of `sparkpool stream`. Spark's checkpoint is kept inside `output`.
    """
    if not df.isStreaming:
        raise SparkpoolError("write_stream needs a DataFrame from readStream. For a batch one, use encode.")
    if writer not in ("auto", "arrow", "spark"):
        raise SparkpoolError(f"writer is {writer!r}, but must be auto, arrow or spark.")
    gates, engine = Gates(None, min_known_share, min_rows), SparkEngine(df.sparkSession)
    kept = None if keep is None else as_list(keep)
    computation: Computation
    if predictor := _as_predictor(model):
        if bits != 32:
            raise SparkpoolError("bits= is for features. Leave it out with a predictor.")
        predictor.check_pairs(pair_text is not None, "pair_text")
        encoder, computation = predictor.encoders[0], predicting_on(df.sparkSession, predictor)
        columns = ColumnChoice(as_list(text), id, kept, pair_text, predictor.input_options.given_columns)
        made_by: Recipe = {"predictor": {"fingerprint": predictor.fingerprint, "classes": predictor.classes}}
        made_by["pair_text"] = pair_text
    else:
        if pair_text is not None:
            raise SparkpoolError(
                "pair_text= is for a predictor of pairs. For features use `sparkpool stream`."
            )
        encoder = model if isinstance(model, Encoder) else Encoder.load(cast(PathLike, model))
        column = feature_column(encoder, bits=bits)
        computation = replace(encoding_on(df.sparkSession, encoder), column=column)
        columns, made_by = ColumnChoice(as_list(text), id, kept), precision_of(column)
    source = FrameSource(df, engine, [*columns.needed, *(columns.keep or ())])
    recipe = {
        "model": {"fingerprint": encoder.fingerprint},
        **made_by,
        "settings": {"text": columns.text, "id": id, "keep": columns.keep},
        "inputs": [],
    }
    with ExitStack() as stack:
        publisher = stack.enter_context(
            Publisher[OutputManifest](output, "predictions" if predictor else "features")
        )
        owner = _Owner(publisher.folder, uuid.uuid4().hex.encode())
        destination = StreamBatches(publisher, recipe, "dataframe", owner, add_columns)
        plan = plan_output(source, columns, computation, encoder, destination)
        chosen = choose_writer(writer, publisher.staging, engine)
        owner.take_over(publisher, describe_output(source, plan, destination, chosen, total_counts([])))
        each_batch = _EachBatch(owner, plan, destination, chosen, gates)
        trigger: Any = (
            {"availableNow": True} if once else {"processingTime": f"{round(every * 1000)} milliseconds"}
        )
        writing = df.writeStream.option("checkpointLocation", (owner.folder / _SPARK_CHECKPOINT).spark_uri)
        with user_errors("Check the streaming DataFrame."):
            query = writing.trigger(**trigger).foreachBatch(with_package(df.sparkSession, each_batch)).start()
        return FeatureQuery(query, stack.pop_all())


def _as_predictor(model: Encoder | Predictor | PathLike) -> Predictor | None:
    if isinstance(model, Encoder | Predictor):
        return model if isinstance(model, Predictor) else None
    return Predictor.open(model) if read_manifest(Location.of(model))["kind"] == "predictor" else None


@dataclass(frozen=True)
class _Owner:
    """Under Spark Connect a batch runs on the server, where it cannot see the client's lock and may outlive
    the client. So it goes by a file that names its query, which the next job to take the lock removes."""

    folder: Location
    query: bytes
    inputs: Sequence[str] = ()

    def take_over(self, publisher: Publisher[OutputManifest], content: OutputManifest) -> None:
        with storage_errors(f"write to {self.folder}"):
            manifest = publisher.existing or publisher.publish(first_manifest(content, "dataframe"), [])
            batches, offsets = manifest["stream"]["batches"], self.folder / _SPARK_CHECKPOINT / "offsets"
            if not (offsets / str(max(batches - 1, 0))).exists():
                if batches:
                    raise lost_checkpoint(self.folder)
                offsets.delete()  # Spark refuses to start beside a draft that a crash left of its first entry
            (self.folder / CHECKPOINT).make_folder()
            (self.folder / OWNER).write_bytes(self.query)

    def check(self) -> None:
        with suppress(FileNotFoundError):
            if (self.folder / OWNER).read_bytes() == self.query:
                return
        raise SparkpoolError(f"Another job has taken over {self.folder}, so this query stops.")

    def prepare(self, content: OutputManifest) -> None:
        """Spark has noted the batch's offsets."""


@dataclass(frozen=True)
class _EachBatch:
    owner: _Owner
    plan: Plan
    destination: StreamBatches
    writer: Writer
    gates: Gates

    def __call__(self, frame: DataFrame, number: int) -> None:
        self.owner.check()
        published = read_manifest(self.owner.folder, with_batches=False)["stream"]["batches"]
        if number == published:
            source = FrameSource(frame, SparkEngine(frame.sparkSession), self.plan.columns)
            write_output(source, self.plan, self.destination, self.writer, self.gates, subject="The batch")
        elif number == published - 1:  # a replay; a query with state needs the batch to run all the same
            frame.write.format("noop").mode("append").save()
        else:
            raise lost_checkpoint(self.owner.folder)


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

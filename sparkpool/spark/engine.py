"""The engine that runs tasks on Spark.

Every operation can run through `mapInArrow`, so it also works on Spark Connect, which has no RDDs.
"""

import gc
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from sparkpool.arrays import integers
from sparkpool.engine.interface import BatchTask, Item, LocalFile, Result, SharedFile, State, merge_all
from sparkpool.errors import WorkerError
from sparkpool.progress import advance
from sparkpool.spark.failures import user_errors
from sparkpool.spark.session import is_one_process, spark_context

if TYPE_CHECKING:
    from pyspark import SparkContext

# With more partial states than this, the executors first merge them down to half this number.
MAX_DRIVER_STATES = 16
# The most that one query collects, which is far below spark.driver.maxResultSize and the default heap.
MAX_QUERY_BYTES = 128 << 20
# A task's pickled result, of `size` bytes, travels as rows that each hold the `piece` at the offset `start`.
# Pieces are small because Spark limits a batch by its rows, not its bytes. `task_id` is the task's number.
_RESULTS = "task_id long, start long, size long, attempt long, piece binary"
_PIECE_BYTES = 8 << 10
_BATCH_BYTES = 16 << 20


class SparkEngine:
    """Starts its session only when first needed, so that small jobs never wait for one."""

    def __init__(
        self,
        session: SparkSession | Callable[[], SparkSession],
        bare_context: "Callable[[], SparkContext | None]" = lambda: None,
    ) -> None:
        """`bare_context` may return a local SparkContext, which lets `map` run without a session."""
        self._session, self._bare_context = session, bare_context

    @cached_property
    def spark(self) -> SparkSession:
        from sparkpool.spark.shipping import ensure_package

        spark = self._session() if callable(self._session) else self._session
        ensure_package(spark)
        return spark

    @cached_property
    def _context(self) -> "SparkContext | None":
        return self._bare_context() or spark_context(self.spark)

    @property
    def parallelism(self) -> int:
        return self._context.defaultParallelism if self._context else self._remote_parallelism

    @cached_property
    def _remote_parallelism(self) -> int:
        """Spark Connect does not expose the default parallelism, so count the partitions of a range."""
        task_ids = self.spark.range(1 << 20).select(F.spark_partition_id().alias("task_id"))
        return task_ids.agg(F.max("task_id")).collect()[0][0] + 1

    def share(self, file: Path) -> SharedFile:
        from sparkpool.spark.shipping import ship

        return LocalFile(file.absolute()) if is_one_process(self._context) else ship(self.spark, file)

    def map(
        self, items: Sequence[Item], task: Callable[[Item], Result], label: str = "", size: int = 0
    ) -> list[Result]:
        if not items:
            return []
        if self._context is None:
            results = self.spread(items, partial(_each_result, task), _RESULTS, tasks=len(items))
            return self._collect(results, label)
        # Use an RDD where there is one, because planning and compiling a first SQL query takes seconds.
        tasks = self._context.parallelize([cloudpickle.dumps(item) for item in items], len(items))
        with user_errors(), self.watch(label):
            return list(map(pickle.loads, tasks.map(partial(_pickled_result, task)).collect()))

    def fold(
        self, items: Sequence[Item], task: Callable[[Item], State], label: str = "", size: int = 0
    ) -> State:
        tasks = min(len(items), self._most_tasks())
        return self._merge(self.spread(items, partial(_merged_result, task), _RESULTS, tasks), tasks, label)

    def map_partitions(self, frame: DataFrame, task: BatchTask[Result], label: str = "") -> list[Result]:
        """Run `task` on each partition's batches, and return the results, which must be small, in order."""
        return self._collect(frame.mapInArrow(partial(_partition_result, task), _RESULTS), label)

    def fold_partitions(self, frame: DataFrame, task: BatchTask[State], label: str = "") -> State:
        """Run `task` on the batches of each partition, and merge the states."""
        tasks = self._most_tasks()
        states = frame.coalesce(tasks).mapInArrow(partial(_partition_result, task), _RESULTS)
        return self._merge(states, tasks, label, if_none=lambda: task(iter(())))

    def spread(
        self,
        items: Sequence[Item],
        batches_of: Callable[[Iterator[Item]], Iterable[pa.RecordBatch]],
        schema: Any,
        tasks: int,
    ) -> DataFrame:
        """A DataFrame of `tasks` partitions, each holding `batches_of` its share of the items."""
        pickled = [cloudpickle.dumps(item) for item in items]  # Each task unpickles only its own items.
        indices = self.spark.range(0, len(items), 1, tasks)
        return indices.mapInArrow(partial(_run_on_items, pickled, batches_of), schema)

    def _most_tasks(self) -> int:
        """Enough tasks to balance the load, even on a growing cluster. Each adds a state to be merged."""
        if is_one_process(self._context):
            return 2 * self.parallelism
        return max(MAX_DRIVER_STATES, 4 * self.parallelism)

    def _merge(
        self, states: DataFrame, count: int, label: str, if_none: Callable[[], State] | None = None
    ) -> State:
        """Merge at most `count` pickled states on the driver. `if_none` gives the result if there are none.

        The first query collects all small states, and the first piece of each large one. The rest of a large
        state is fetched when its turn comes, so that the driver holds only one at a time. Where Spark
        will not keep the states between queries, the first query collects them all.
        """
        if count > MAX_DRIVER_STATES:
            count = MAX_DRIVER_STATES // 2
            grouped = states.repartition(count, "task_id").sortWithinPartitions("task_id", "start")
            states = grouped.mapInArrow(_merge_on_executor, _RESULTS)
        with persisted(states) as is_kept:
            small = (F.col("size") <= MAX_QUERY_BYTES // count) | (F.col("start") == 0)
            found = self._collect_pieces(states.where(small) if is_kept else states, label)
            if if_none and not found:
                return if_none()
            return merge_all(pickle.loads(self._fetch_rest(states, pieces)) for pieces in found)

    def _fetch_rest(self, states: DataFrame, pieces: list[Row]) -> bytearray:
        """Fetch the rest of a state from the same task attempt, since a retry's bytes may differ."""
        first, pickled = pieces[0], bytearray().join(row.piece for row in pieces)
        own = states.where(f"task_id = {first.task_id} and attempt = {first.attempt}")
        while len(pickled) < first.size:
            part = own.where(F.col("start").between(len(pickled), len(pickled) + MAX_QUERY_BYTES))
            if not (found := self._collect_pieces(part, "")):
                raise WorkerError("An executor was lost together with its result. Run the command again.")
            pickled += b"".join(row.piece for row in found[0])
        return pickled

    def _collect(self, results: DataFrame, label: str) -> list[Any]:
        found = self._collect_pieces(results, label)
        return [pickle.loads(b"".join(row.piece for row in pieces)) for pieces in found]

    def _collect_pieces(self, results: DataFrame, label: str) -> list[list[Row]]:
        with user_errors(), self.watch(label):
            rows = sorted(results.collect(), key=itemgetter(0, 1))
        return [list(pieces) for _, pieces in groupby(rows, itemgetter(0))]

    @contextmanager
    def watch(self, label: str) -> Iterator[None]:
        """Report the progress of Spark's tasks while the block runs."""
        if not label:
            yield
            return
        context, ended, total = self._context, threading.Event(), 1

        def poll() -> None:
            nonlocal total
            while context and not ended.wait(0.5):
                with suppress(Exception):  # If the JVM has died, the pass itself reports that.
                    tracker = context.statusTracker()
                    for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()[:1])):
                        total = stage.numTasks
                        advance(label, stage.numCompletedTasks, total)

        advance(label, 0)
        watcher = threading.Thread(target=poll, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
        advance(label, total, total)


@contextmanager
def persisted(frame: DataFrame) -> Iterator[bool]:
    """Keep a frame's rows on the executors' disks during the block. Gives False where that is forbidden."""
    try:
        frame.persist(StorageLevel.DISK_ONLY)
    except PySparkException:  # as on Databricks serverless
        yield False
        return
    try:
        yield True
    finally:
        with suppress(Exception):  # If the JVM has died, the pass itself reports that.
            frame.unpersist()


def task_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@cache
def _freeze_gc() -> None:
    """Hide loaded modules from the garbage collection that Spark runs after each task, to make it quick."""
    gc.freeze()


def _as_batches(result: Any) -> Iterator[pa.RecordBatch]:
    """Pickle a task's result into batches with the schema _RESULTS."""
    pickled, context = pa.py_buffer(cloudpickle.dumps(result)), TaskContext.get()
    constants = task_number(), len(pickled), context.taskAttemptId() if context else 0
    for first in range(0, len(pickled), _BATCH_BYTES):
        block = pickled[first : first + _BATCH_BYTES]
        starts = np.arange(0, len(block), _PIECE_BYTES)
        # Build from buffers, since `pa.array` would import pandas, which most tasks do not need.
        bounds = pa.py_buffer(np.append(starts, len(block)).astype(np.int32))
        task_id, size, attempt = (integers(np.full(len(starts), value)) for value in constants)
        piece = pa.Array.from_buffers(pa.binary(), len(starts), [None, bounds, block])
        columns = [task_id, integers(first + starts), size, attempt, piece]
        yield pa.RecordBatch.from_arrays(columns, ["task_id", "start", "size", "attempt", "piece"])


def _run_on_items(
    pickled: list[bytes],
    batches_of: Callable[[Iterator[Any]], Iterable[pa.RecordBatch]],
    indices: Iterable[Any],
) -> Iterator[pa.RecordBatch]:
    _freeze_gc()
    own = [index for batch in indices for index in batch[0].to_pylist()]
    yield from batches_of(pickle.loads(pickled[index]) for index in own)


def _pickled_result(task: Callable[[Any], Any], item: bytes) -> bytes:
    _freeze_gc()
    return cloudpickle.dumps(task(pickle.loads(item)))


def _each_result(task: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    return (batch for item in items for batch in _as_batches(task(item)))


def _merged_result(task: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    yield from _as_batches(merge_all(map(task, items)))


def _partition_result(task: BatchTask[Any], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    _freeze_gc()
    yield from _as_batches(task(iter(batches)))


def _merge_on_executor(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = (
        row
        for batch in batches
        for row in zip(batch["task_id"].to_pylist(), batch["piece"].to_pylist(), strict=True)
    )
    states = (pickle.loads(b"".join(map(itemgetter(1), own))) for _, own in groupby(rows, itemgetter(0)))
    if (first := next(states, None)) is not None:
        yield from _as_batches(merge_all(chain([first], states)))

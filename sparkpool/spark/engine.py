"""Passes on Spark. All can go through `mapInArrow`, which Spark Connect has too."""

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

# More states than this are first merged on the executors, into half as many.
MAX_DRIVER_STATES = 16
# The most that one query brings to the driver: far below spark.driver.maxResultSize and a default heap.
MAX_QUERY_BYTES = 128 << 20
# A pickled result of `size` bytes, in small pieces, since Spark counts its batches in rows.
_RESULTS = "place long, start long, size long, attempt long, piece binary"
_PIECE_BYTES = 8 << 10
_BATCH_BYTES = 16 << 20


class SparkEngine:
    """Starts its session at the first need, so that small work never waits for one."""

    def __init__(
        self,
        session: SparkSession | Callable[[], SparkSession],
        bare_context: "Callable[[], SparkContext | None]" = lambda: None,
    ) -> None:
        """`bare_context` may give a local context, which serves `map` with no session."""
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
        places = self.spark.range(1 << 20).select(F.spark_partition_id().alias("place"))
        return places.agg(F.max("place")).collect()[0][0] + 1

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
        # A first query takes seconds to plan and compile, and each later one more than this whole job.
        tasks = self._context.parallelize([cloudpickle.dumps(item) for item in items], len(items))
        with user_errors(), self.watch(label):
            return list(map(pickle.loads, tasks.map(partial(_pickled_result, task)).collect()))

    def fold(
        self, items: Sequence[Item], task: Callable[[Item], State], label: str = "", size: int = 0
    ) -> State:
        tasks = min(len(items), self._most_tasks())
        return self._merge(self.spread(items, partial(_merged_result, task), _RESULTS, tasks), tasks, label)

    def map_partitions(self, frame: DataFrame, task: BatchTask[Result], label: str = "") -> list[Result]:
        """One small result for each partition, in order."""
        return self._collect(frame.mapInArrow(partial(_partition_result, task), _RESULTS), label)

    def fold_partitions(self, frame: DataFrame, task: BatchTask[State], label: str = "") -> State:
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
        """A DataFrame of what each of `tasks` tasks makes of its share of the items."""
        pickled = [cloudpickle.dumps(item) for item in items]  # so that a task unpickles only its own
        places = self.spark.range(0, len(items), 1, tasks)
        return places.mapInArrow(partial(_own_items, pickled, batches_of), schema)

    def _most_tasks(self) -> int:
        """Enough to even out the work, and for a cluster that is still growing. Each more costs a state."""
        if is_one_process(self._context):
            return 2 * self.parallelism
        return max(MAX_DRIVER_STATES, 4 * self.parallelism)

    def _merge(
        self, states: DataFrame, count: int, label: str, if_none: Callable[[], State] | None = None
    ) -> State:
        if count > MAX_DRIVER_STATES:
            count = MAX_DRIVER_STATES // 2
            grouped = states.repartition(count, "place").sortWithinPartitions("place", "start")
            states = grouped.mapInArrow(_merged_again, _RESULTS)
        states = states.persist(StorageLevel.DISK_ONLY)  # large ones take several queries
        try:
            small = (F.col("size") <= MAX_QUERY_BYTES // count) | (F.col("start") == 0)
            found = self._collect_pieces(states.where(small), label)
            if if_none and not found:
                return if_none()
            return merge_all(pickle.loads(self._completed(states, pieces)) for pieces in found)
        finally:
            with suppress(Exception):  # the pass itself reports a JVM that has died
                states.unpersist()

    def _completed(self, states: DataFrame, pieces: list[Row]) -> bytearray:
        first, pickled = pieces[0], bytearray().join(row.piece for row in pieces)
        own = states.where(f"place = {first.place} and attempt = {first.attempt}")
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
        """Report the tasks that Spark finishes meanwhile."""
        if not label:
            yield
            return
        context, ended, total = self._context, threading.Event(), 1

        def poll() -> None:
            nonlocal total
            while context and not ended.wait(0.5):
                with suppress(Exception):  # the pass itself reports a JVM that has died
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


def task_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@cache
def _freeze_imports() -> None:
    """Spark collects a worker's garbage after each task, and would walk all its modules every time."""
    gc.freeze()


def _as_batches(result: Any) -> Iterator[pa.RecordBatch]:
    pickled, context = pa.py_buffer(cloudpickle.dumps(result)), TaskContext.get()
    constants = task_number(), len(pickled), context.taskAttemptId() if context else 0
    for first in range(0, len(pickled), _BATCH_BYTES):
        block = pickled[first : first + _BATCH_BYTES]
        starts = np.arange(0, len(block), _PIECE_BYTES)
        # Built from buffers: `pa.array` would import pandas, which most tasks have no other use for.
        bounds = pa.py_buffer(np.append(starts, len(block)).astype(np.int32))
        place, size, attempt = (integers(np.full(len(starts), value)) for value in constants)
        piece = pa.Array.from_buffers(pa.binary(), len(starts), [None, bounds, block])
        columns = [place, integers(first + starts), size, attempt, piece]
        yield pa.RecordBatch.from_arrays(columns, ["place", "start", "size", "attempt", "piece"])


def _own_items(
    pickled: list[bytes],
    batches_of: Callable[[Iterator[Any]], Iterable[pa.RecordBatch]],
    places: Iterable[Any],
) -> Iterator[pa.RecordBatch]:
    _freeze_imports()
    own = [place for batch in places for place in batch[0].to_pylist()]
    yield from batches_of(pickle.loads(pickled[place]) for place in own)


def _pickled_result(task: Callable[[Any], Any], item: bytes) -> bytes:
    _freeze_imports()
    return cloudpickle.dumps(task(pickle.loads(item)))


def _each_result(task: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    return (batch for item in items for batch in _as_batches(task(item)))


def _merged_result(task: Callable[[Any], Any], items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    yield from _as_batches(merge_all(map(task, items)))


def _partition_result(task: BatchTask[Any], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    _freeze_imports()
    yield from _as_batches(task(iter(batches)))


def _merged_again(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = (
        row
        for batch in batches
        for row in zip(batch["place"].to_pylist(), batch["piece"].to_pylist(), strict=True)
    )
    states = (pickle.loads(b"".join(map(itemgetter(1), own))) for _, own in groupby(rows, itemgetter(0)))
    if (first := next(states, None)) is not None:
        yield from _as_batches(merge_all(chain([first], states)))

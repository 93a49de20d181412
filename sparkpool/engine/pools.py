"""The standard library's two pools, made to stop at once and to leave nothing behind."""

import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from sparkpool.errors import WorkerError

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)
_MOST_PIPED_BYTES = 3000  # a pipe takes this much in one piece
_this_thread = threading.local()


def stop_if_cancelled() -> None:
    """A long task calls this between batches: unlike a process, a thread cannot be killed."""
    if hasattr(_this_thread, "cancelled") and _this_thread.cancelled.is_set():
        raise CancelledError


class Threads:
    def __init__(self, count: int) -> None:
        self._cancelled = threading.Event()
        self._pool = ThreadPoolExecutor(
            count, "sparkpool", setattr, (_this_thread, "cancelled", self._cancelled)
        )
        self._limits = threadpool_limits(1)  # as in any other worker, so that sums round alike

    def submit(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Future]:
        return [self._pool.submit(task, item) for item in items]

    def result(self, future: Future) -> Any:
        return future.result()

    def close(self) -> None:
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)
        self._limits.restore_original_limits()


class Processes:
    """Spawned, since a fork would inherit the folder's lock and the threads of an S3 client. A worker lives
    for as long as this process holds the other end of its lifeline, however this process ends."""

    def __init__(self, count: int) -> None:
        self._count = count
        spawning = multiprocessing.get_context("spawn")
        self._theirs, self._lifeline = spawning.Pipe(duplex=False)
        self._results = Path(tempfile.mkdtemp(prefix="sparkpool-"))
        try:
            self._pool = ProcessPoolExecutor(count, spawning, _start_worker, (self._theirs, self._results))
        except BaseException:
            self._results.rmdir()
            raise

    def submit(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Future]:
        with _deaths(), _as_workers_inherit():
            futures = [self._pool.submit(_run, task, item, self._results) for item in items]
            if len(items) == self._count:  # the pool watches a new worker only from the next submit on
                self._pool.submit(int)
            return futures

    def result(self, future: Future) -> Any:
        with _deaths():
            answer = future.result()
        if isinstance(answer, Path):
            file, answer = answer, answer.read_bytes()
            file.unlink()
        return pickle.loads(answer)

    def close(self) -> None:
        self._lifeline.close()
        self._pool.shutdown()
        self._theirs.close()
        shutil.rmtree(self._results, ignore_errors=True)


@contextmanager
def _deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise WorkerError(
            "A worker process died, most likely killed for lack of memory, and its work was not published. "
            "Run the command again; with fewer --cores it needs less memory."
        ) from error


@contextmanager
def _as_workers_inherit() -> Iterator[None]:
    """Ctrl-C and a service manager's SIGTERM reach the whole group, but only the driver decides to stop."""
    before = {name: os.environ.get(name) for name in _ONE_THREAD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        os.environ.update(_ONE_THREAD)
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(lifeline: Connection, results: Path) -> None:
    def end_with_driver() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        shutil.rmtree(results, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=end_with_driver, daemon=True).start()


def _run(task: Callable[[Any], Any], item: Any, results: Path) -> bytes | Path:
    """A large result goes by file: the pool would wait for ever for the rest of a dead worker's message."""
    pickled = pickle.dumps(task(item), pickle.HIGHEST_PROTOCOL)
    if len(pickled) <= _MOST_PIPED_BYTES:
        return pickled
    with tempfile.NamedTemporaryFile(dir=results, delete=False) as file:
        file.write(pickled)
    return Path(file.name)

"""Thread and process pools that stop promptly, and leave no process or temporary file behind."""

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
_MAX_PIPED_BYTES = 3000  # with the pool's own wrapping, this is still written to a pipe atomically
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
        # BLAS gets one thread, as in worker processes and on Spark, so that sums round alike everywhere.
        self._limits = threadpool_limits(1)

    def submit(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Future]:
        return [self._pool.submit(task, item) for item in items]

    def result(self, future: Future) -> Any:
        return future.result()

    def close(self) -> None:
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)
        self._limits.restore_original_limits()


class Processes:
    """Worker processes. They are spawned, since a fork would inherit the output's lock and S3's client state.

    Each worker watches a pipe, and exits when this process's end of it closes. That happens even if this
    process is killed.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        spawning = multiprocessing.get_context("spawn")
        self._workers_end, self._drivers_end = spawning.Pipe(duplex=False)
        self._results = Path(tempfile.mkdtemp(prefix="sparkpool-"))
        try:
            self._pool = ProcessPoolExecutor(
                count, spawning, _start_worker, (self._workers_end, self._results)
            )
        except BaseException:
            self._results.rmdir()
            raise

    def submit(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Future]:
        with _reporting_dead_workers(), _worker_environment():
            futures = [self._pool.submit(_run, task, item, self._results) for item in items]
            # The pool notices a new worker's death only after one more submit, so give it an empty task.
            if len(items) == self._count:
                self._pool.submit(int)
            return futures

    def result(self, future: Future) -> Any:
        with _reporting_dead_workers():
            answer = future.result()
        if isinstance(answer, Path):
            file, answer = answer, answer.read_bytes()
            file.unlink()
        return pickle.loads(answer)

    def close(self) -> None:
        self._drivers_end.close()
        self._pool.shutdown()
        self._workers_end.close()
        shutil.rmtree(self._results, ignore_errors=True)


@contextmanager
def _reporting_dead_workers() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise WorkerError(
            "A worker process died, most likely killed for lack of memory, and its work was not published. "
            "Run the command again; with fewer --cores it needs less memory."
        ) from error


@contextmanager
def _worker_environment() -> Iterator[None]:
    """Set up what new workers inherit: one thread for each numerical library, and blocked signals.

    Ctrl-C and a service manager's SIGTERM reach the whole process group, but only the driver should react.
    """
    before = {name: os.environ.get(name) for name in _ONE_THREAD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        os.environ.update(_ONE_THREAD)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(pipe: Connection, results: Path) -> None:
    def end_with_driver() -> None:
        with suppress(EOFError, OSError):
            pipe.recv_bytes()
        shutil.rmtree(results, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=end_with_driver, daemon=True).start()


def _run(task: Callable[[Any], Any], item: Any, results: Path) -> bytes | Path:
    """Run a task, and return its pickled result or, if that is large, a file that holds it.

    If a worker died halfway through sending a large message, the pool would wait for the rest for ever.
    """
    pickled = pickle.dumps(task(item), pickle.HIGHEST_PROTOCOL)
    if len(pickled) <= _MAX_PIPED_BYTES:
        return pickled
    with tempfile.NamedTemporaryFile(dir=results, delete=False) as file:
        file.write(pickled)
    return Path(file.name)

"""The engine for this machine's cores. It uses threads for a small input, and processes for a large one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from sparkpool.engine.interface import InlineEngine, Item, Result, State, even_runs, merge_all
from sparkpool.engine.pools import Processes, Threads
from sparkpool.progress import advance

# Threads start at once, but share the GIL. Processes take a second to start, which pays off on two cores
# from this input size on. More threads contend for the GIL far more, so the size falls with the square of
# the number of further cores, up to six of them.
PROCESS_BYTES = 1 << 30


class EmbeddedEngine(InlineEngine):
    """Worker processes are started when first needed, and are reused until `close`."""

    def __init__(self, cores: int | None = None) -> None:
        from joblib import cpu_count  # unlike os.cpu_count, it respects CPU affinity and container quotas

        self.parallelism = cores or cpu_count()
        self._processes: Processes | None = None

    def map(
        self, items: Sequence[Item], task: Callable[[Item], Result], label: str = "", size: int = 0
    ) -> list[Result]:
        return list(self._results(items, task, label, size))

    def fold(
        self, items: Sequence[Item], task: Callable[[Item], State], label: str = "", size: int = 0
    ) -> State:
        runs = [items[run] for run in even_runs(len(items), min(len(items), 2 * self.parallelism))]
        return merge_all(self._results(runs, partial(InlineEngine().fold, task=task), label, size))

    def _results(
        self, items: Sequence[Any], task: Callable[[Any], Any], label: str, size: int
    ) -> Iterator[Any]:
        """Yield results in order, so that every run reports the same error. An error stops all tasks."""
        report: Callable[..., None] = partial(advance, label) if label else lambda *_: None
        report(0, len(items))
        is_large = size * min(self.parallelism - 1, 6) ** 2 >= PROCESS_BYTES
        if is_large and min(len(items), self.parallelism) > 1 and not self._processes:
            # A process pool needs POSIX semaphores. Where there are none, as on AWS Lambda, use threads.
            with suppress(OSError, NotImplementedError):
                self._processes = Processes(self.parallelism)
        pool = self._processes if self._processes and is_large else Threads(self.parallelism)
        try:
            waiting: list[Future] = pool.submit(task, items)[::-1]
            while waiting:
                yield pool.result(waiting.pop())
                report(len(items) - len(waiting), len(items))
        except BaseException:
            self.close()
            raise
        finally:
            if isinstance(pool, Threads):
                pool.close()

    def close(self) -> None:
        processes, self._processes = self._processes, None
        if processes:
            processes.close()

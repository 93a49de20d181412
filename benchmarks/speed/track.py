"""Where jobs are timed side by side."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks.measure import reclaim_memory, seconds_of
from benchmarks.workspace import Workspace

_TIMED_ONCE = "mllib"  # One run of it takes minutes.


@dataclass(frozen=True)
class Track:
    work: Workspace
    runs: int
    scale: float

    def corpus(self, kind: str, rows: int) -> Path:
        return self.work.corpus(kind, max(round(rows * self.scale), 500))

    def encoding(self, model: Path, corpus: Path) -> list[object]:
        return ["encode", "--model", model, "--input", corpus, "--output", self.work.output]

    def clear(self) -> None:
        """Deleting the last run's output, and flushing it to disk, is nobody's time."""
        size = sum(file.stat().st_size for file in self.work.output.rglob("*"))
        shutil.rmtree(self.work.output, ignore_errors=True)
        os.sync()
        reclaim_memory(size + (1 << 30))  # The next job will write about as much as the last.

    def timed(self, job: Callable[[], object]) -> float:
        self.clear()
        return seconds_of(job)

    def race(self, title: str, jobs: dict[str, Callable[[int], float]]) -> None:
        """A job gives the seconds of one run. They take turns, so that a slow spell falls on all of them."""
        seconds: dict[str, list[float]] = {f"{name} {title}": [] for name in jobs}
        for run, (name, job) in product(range(self.runs), jobs.items()):
            if run == 0 or name != _TIMED_ONCE:
                seconds[f"{name} {title}"].append(round(job(run), 3))
        self.work.record(seconds)

"""Where jobs are timed side by side."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import reclaim_memory, seconds_of
from benchmarks.workspace import Workspace

_LARGEST_OUTPUT = 4 << 30


@dataclass(frozen=True)
class Track:
    work: Workspace
    runs: int
    scale: float

    def corpus(self, kind: str, rows: int, run: int = 0) -> Path:
        return self.work.corpus(kind, max(round(rows * self.scale), 500), run)

    def encoding(self, model: Path, corpus: Path) -> list[object]:
        return ["encode", "--model", model, "--input", corpus, "--output", self.work.output]

    def clear(self) -> None:
        """Deleting the last run's output, and flushing it to disk, is nobody's time."""
        shutil.rmtree(self.work.output, ignore_errors=True)
        os.sync()
        reclaim_memory(round(_LARGEST_OUTPUT * self.scale))

    def timed(self, job: Callable[[], object]) -> float:
        self.clear()
        return seconds_of(job)

    def race(self, title: str, jobs: dict[str, Callable[[int], float]]) -> None:
        """A job gives the seconds of one run. They take turns, so that a slow spell falls on all of them."""
        rounds = [[round(job(run), 3) for job in jobs.values()] for run in range(self.runs)]
        names = (f"{name} {title}" for name in jobs)
        self.work.record(dict(zip(names, zip(*rounds, strict=True), strict=True)))

"""Whole commands, from one prompt to the next."""

import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import run_measured, time_command
from benchmarks.speed.track import Track
from benchmarks.workspace import COMMAND, MINILM, ON_SPARK, minilm_in_model2vec

SIZES = (1000, 100_000, 2_000_000)
POSTS = (1000, 140_000, 1_400_000)  # the first stands for start-up
_FIRST_RELEASE = "cf41a7b"


def _race(track: Track, title: str, lines: dict[str, Sequence[object]]) -> None:
    jobs = {name: partial(time_command, line) for name, line in lines.items()}
    track.race(title, {name: lambda _, job=job: track.timed(job) for name, job in jobs.items()})


def _peer(name: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"benchmarks.speed.{name}", *arguments]


def _on_both_engines(track: Track, model: Path, corpus: Path) -> dict[str, Sequence[object]]:
    line = [*COMMAND, *track.encoding(model, corpus)]
    return {"embedded": line, "spark": [*line, *ON_SPARK]}


def sizes(track: Track) -> None:
    work = track.work
    model = work.model("mean", name="minilm", vectors=MINILM)
    theirs = work.made("model2vec-minilm", lambda folder: minilm_in_model2vec().save_pretrained(folder))
    for rows in SIZES:
        corpus = track.corpus("short", rows)
        lines = _on_both_engines(track, model, corpus)
        lines["model2vec"] = _peer("model2vec_pool", theirs, corpus, work.output)
        if rows == SIZES[0]:
            lines["idle"] = _peer("idle_job")
        if rows == SIZES[-1]:
            lines["8 bits"] = [*lines["embedded"], "--bits", 8]
        _race(track, f"{rows} texts", lines)
    for name in ("embedded", "8 bits"):
        track.timed(partial(time_command, lines[name]))
        work.record({f"{name} bytes": sum(file.stat().st_size for file in work.output.rglob("*.parquet"))})


def posts(track: Track) -> None:
    work = track.work
    for rows in POSTS:
        corpus = track.corpus("long", rows)
        lines = _on_both_engines(track, work.model("mean"), corpus)
        for name, line in lines.items():
            track.clear()
            work.record({f"{name} {rows} posts PSS": run_measured(line).pss})
        if rows == POSTS[-1]:
            lines["mllib"] = _peer("mllib", work.word_table(), corpus, work.output)
        _race(track, f"{rows} posts", lines)


def fit(track: Track) -> None:
    """Beside the first release, which this clone's history holds."""

    def unpack(folder: Path) -> None:
        archive = folder.with_suffix(".zip")
        subprocess.run(["git", "archive", "--output", archive, _FIRST_RELEASE, "sparkpool"], check=True)
        subprocess.run([sys.executable, "-m", "zipfile", "--extract", archive, folder], check=True)

    work = track.work
    old = work.made("first-release", unpack)
    line = ["fit", "--vectors", work.vectors, "--method", "ica+ggd-fv", "--model", work.output]
    from_old = ["env", f"PYTHONPATH={old}", "PYTHONSAFEPATH=1", *COMMAND]  # not from the current folder
    _race(track, "fit", {"embedded": [*COMMAND, *line], "first release": [*from_old, *line]})

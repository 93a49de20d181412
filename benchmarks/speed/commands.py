"""Whole commands, from one prompt to the next."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import run_measured, time_command
from benchmarks.speed.track import Track
from benchmarks.workspace import COMMAND, LAST_RELEASE, MINILM, minilm_in_model2vec

SIZES = (1000, 100_000, 2_000_000)
POSTS = (1000, 140_000, 1_400_000)  # the first stands for start-up
_ROOT = Path(__file__).parents[2]
_PYTHON = Path(sys.executable)
_SUBMIT = ["env", f"PYSPARK_PYTHON={_PYTHON}", _PYTHON.with_name("spark-submit"), "--master", "local[*]"]


def race_commands(track: Track, title: str, lines: dict[str, Sequence[object]]) -> None:
    jobs = {name: partial(time_command, line) for name, line in lines.items()}
    track.race(title, {name: lambda _, job=job: track.timed(job) for name, job in jobs.items()})


def record_memory(track: Track, title: str, line: Sequence[object]) -> None:
    track.clear()
    track.work.record({f"{title} PSS": run_measured(line).pss})


def _peer(name: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", f"benchmarks.speed.{name}", *arguments]


def _submitted_peer(name: str, *arguments: object) -> list[object]:
    return [*_SUBMIT, "--driver-memory", "4g", Path(__file__).with_name(f"{name}.py"), *arguments]


def sizes(track: Track) -> None:
    work = track.work
    model = work.model("mean", name="minilm", vectors=MINILM)
    theirs = work.made("model2vec-minilm", lambda folder: minilm_in_model2vec().save_pretrained(folder))
    for rows in SIZES:
        corpus = track.corpus("short", rows)
        lines = {"embedded": [*COMMAND, *track.encoding(model, corpus)]}
        lines["model2vec"] = _peer("model2vec_pool", theirs, corpus, work.output)
        if rows == SIZES[-1]:
            lines["8 bits"] = [*lines["embedded"], "--bits", 8]
            lines["release"] = [*work.release(LAST_RELEASE), *lines["embedded"]]
        race_commands(track, f"{rows} texts", lines)
    for name in ("embedded", "8 bits"):
        track.timed(partial(time_command, lines[name]))
        work.record({f"{name} bytes": sum(file.stat().st_size for file in work.output.rglob("*.parquet"))})


def posts(track: Track) -> None:
    work = track.work
    for rows in POSTS:
        corpus = track.corpus("long", rows)
        flags = track.encoding(work.model("mean"), corpus)[1:]
        lines = {"spark": [*_SUBMIT, _ROOT / "jobs/encode.py", *flags]}
        record_memory(track, f"spark {rows} posts", lines["spark"])
        if rows in (POSTS[0], POSTS[-1]):
            lines["release"] = [*work.release(LAST_RELEASE), *lines["spark"]]
        if rows == POSTS[-1]:
            lines["mllib"] = _submitted_peer("mllib", work.word_table(), corpus, work.output)
        race_commands(track, f"{rows} posts", lines)

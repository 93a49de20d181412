"""How the time and the memory of whole commands grow with ten times the rows, on the embedded engine."""

import sys
from dataclasses import replace

from benchmarks.speed.commands import race_commands, record_memory
from benchmarks.speed.predicting import default_predictor
from benchmarks.speed.track import Track
from benchmarks.workspace import COMMAND, MINILM

GROWTH_ROWS = (1000, 200_000, 2_000_000)  # The first stands for start-up.
GROWING = ("encode", "predict", "filter", "topics")


def growth(track: Track) -> None:
    work = track.work
    if work.data is None:
        print("The growth of the commands is left out: it needs --data.", file=sys.stderr)
        return
    model, predictor = work.model("mean", name="minilm", vectors=MINILM), default_predictor(work)
    flags = {
        "encode": ["--model", model, "--output", work.output],
        "predict": ["--predictor", predictor, "--output", work.output],
        "filter": [
            "--predictor",
            predictor,
            "--score-class",
            1,
            "--keep-share",
            0.2,
            "--output",
            work.output,
        ],
        "topics": ["--model", model, "--predictor", work.output],
    }
    for rows in GROWTH_ROWS:
        corpus = track.corpus("short", rows)
        lines = {name: [*COMMAND, name, *flags[name], "--input", corpus] for name in GROWING}
        for name, line in lines.items():
            record_memory(track, f"{name} {rows} rows", line)
        race_commands(replace(track, runs=min(track.runs, 3)), f"{rows} rows", lines)

"""Whole `encode` commands, from one prompt to the next, on each engine and beside a model2vec script."""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.measure import hardware, reclaim_memory, time_command
from benchmarks.workspace import COMMAND, MINILM, ON_SPARK, Workspace, add_flags, minilm_in_model2vec


def save_peer(folder: Path) -> None:
    minilm_in_model2vec().save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 100_000, 2_000_000])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="embedded, '8 bits', spark or model2vec")
    flags = parser.parse_args()
    work = Workspace(flags)
    model = work.model("mean", name="minilm", vectors=MINILM)
    peer = work.made("model2vec-minilm", save_peer)

    def seconds(line: list[object]) -> float:
        shutil.rmtree(work.output, ignore_errors=True)
        reclaim_memory(1 << 30)
        return time_command(line)

    print(hardware())
    for rows in flags.rows:
        corpus = work.corpus("short", rows)
        ours = [*COMMAND, "encode", "--model", model, "--input", corpus, "--output", work.output]
        lines = {"embedded": ours, "8 bits": [*ours, "--bits", 8], "spark": [*ours, *ON_SPARK]}
        lines["model2vec"] = [sys.executable, "-m", "benchmarks.model2vec_pool", peer, corpus, work.output]
        lines = {name: line for name, line in lines.items() if name in (flags.only or lines)}
        rounds = [[seconds(line) for line in lines.values()] for _ in range(flags.runs)]
        times = dict(zip(lines, map(median, zip(*rounds, strict=True)), strict=True))
        work.record({f"whole {name} {rows}": round(time, 2) for name, time in times.items()})
    shutil.rmtree(work.output)


if __name__ == "__main__":
    main()

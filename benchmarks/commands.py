"""Whole `encode` commands, from the shell's prompt to the next, on each engine."""

import argparse
import shutil
from statistics import median

from benchmarks.measure import hardware, reclaim_memory, time_command
from benchmarks.workspace import COMMAND, MINILM, ON_SPARK, Workspace, add_flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[4000, 100_000, 2_000_000])
    parser.add_argument("--runs", type=int, default=5)
    flags = parser.parse_args()
    work = Workspace(flags)
    model = work.model("mean", name="minilm", vectors=MINILM)

    def seconds(line: list[object]) -> float:
        shutil.rmtree(work.output, ignore_errors=True)
        reclaim_memory(1 << 30)
        return time_command(line)

    print(hardware())
    for rows in flags.rows:
        ours = [
            *COMMAND,
            "encode",
            "--model",
            model,
            "--input",
            work.corpus("short", rows),
            "--output",
            work.output,
        ]
        lines = {"embedded": ours, "spark": [*ours, *ON_SPARK]}
        rounds = [[seconds(line) for line in lines.values()] for _ in range(flags.runs)]
        times = dict(zip(lines, map(median, zip(*rounds, strict=True)), strict=True))
        work.record({f"whole {name} {rows}": round(time, 2) for name, time in times.items()})
    shutil.rmtree(work.output)


if __name__ == "__main__":
    main()

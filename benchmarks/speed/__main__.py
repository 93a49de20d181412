import argparse
import os
import shutil

from benchmarks.measure import hardware
from benchmarks.speed import commands, compact, growth, predicting, report, warm
from benchmarks.speed.track import Track
from benchmarks.workspace import Workspace, add_flags

PARTS = {
    "sizes": commands.sizes,
    "posts": commands.posts,
    "core": warm.one_core,
    "warm": warm.on_spark,
    "predict": predicting.predicting,
    "growth": growth.growth,
    "compact": compact.loss,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Time it beside peers.")
    add_flags(parser)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows, for a quick look")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    flags = parser.parse_args(arguments)
    work = Workspace(flags)
    for part in flags.only:
        PARTS[part](Track(work, flags.runs, flags.scale))
    shutil.rmtree(work.output, ignore_errors=True)
    results = work.record({"cores": os.cpu_count()})
    print(f"{hardware()}; medians of {flags.runs}; {flags.scale:.0%} of the rows; vectors {work.vectors}\n")
    print(report.tables(results))
    report.draw(results, work.folder / "speed.png")


if __name__ == "__main__":
    main()

"""What encoding costs on HDFS beside a disk, with both of Spark's routes to it.

It starts a NameNode and a DataNode on this machine, so it needs the environment of `make cluster-setup`.
All jobs run in one warm local session, which leaves start-up out.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil

from benchmarks.measure import hardware, reclaim_memory
from benchmarks.workspace import MINILM, Workspace, add_flags, command
from sparkpool.spark.session import start_session
from sparkpool.store.location import Location
from tests.cluster.servers import hdfs_server


def cpu_seconds() -> float:
    """Of this process and all below it: Spark, its workers and both servers."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def timed(model: Path, corpus: Location, output: Location, writer: str, rows: int) -> tuple[float, float]:
    """Wall seconds and CPU seconds."""
    reclaim_memory(rows * 2000)
    started, cpu = time.perf_counter(), cpu_seconds()
    flags = "--model", model, "--input", corpus, "--output", output, "--writer", writer
    summary = command("encode", *flags, on_spark=True)
    seconds = time.perf_counter() - started, cpu_seconds() - cpu
    assert summary["rows"] == rows, summary
    output.delete()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--rows", type=int, default=1_400_000)
    parser.add_argument("--runs", type=int, default=3, help="the median of so many is reported")
    flags = parser.parse_args()
    work, runs = Workspace(flags), defaultdict(list)
    model = work.model("mean", name="minilm", vectors=MINILM)
    with tempfile.TemporaryDirectory(dir=work.folder) as folder, hdfs_server(Path(folder), flags="") as hdfs:
        spark = start_session("local[*]")
        spark.conf.set("dfs.replication", "1")
        disk, lake = Location.of(folder), Location.of(f"hdfs://{hdfs.address}{hdfs.new_folder()}")
        routes = {"disk": (disk, "arrow"), "HDFS": (lake, "arrow"), "HDFS, Spark's writer": (lake, "spark")}
        for rows, repeats in (flags.rows // 20, 1), (flags.rows, flags.runs):  # The first round warms up.
            runs.clear()
            for place in disk, lake:
                Location.of(work.corpus("short", rows)).copy_to(place / "posts.parquet")
            for name, (place, writer) in [*routes.items()] * repeats:
                runs[name].append(timed(model, place / "posts.parquet", place / "features", writer, rows))
        spark.stop()
    wall, cpu = ({name: median(run[n] for run in found) for name, found in runs.items()} for n in (0, 1))
    print(hardware())
    for name in runs:
        ratios = f"{wall[name] / wall['disk']:.2f} and {cpu[name] / cpu['disk']:.2f} of the disk's"
        print(f"{name:22} {wall[name]:6.1f} s, {cpu[name]:6.1f} s of CPU   {ratios}")
    work.record({"hdfs": {name: round(seconds, 2) for name, seconds in wall.items()}})


if __name__ == "__main__":
    main()

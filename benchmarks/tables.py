"""What a Delta table by path costs beside a plain folder, and a rerun beside the first run.

The commands run in this process after a warm-up, so starting Python and loading the kernels are left out.
"""

import argparse
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.measure import hardware, reclaim_memory
from benchmarks.workspace import MINILM, Workspace, add_flags, command

COMPARED = {
    "Delta, whole": "plain folder",
    "following, first run": "plain folder",
    "nothing changed": "following, first run",
    "1% appended": "following, first run",
    "1% updated, scattered": "following, first run",
    "source compacted": "following, first run",
}


def timed(expected_rows: int, *arguments: object) -> tuple[float, float]:
    """Wall seconds, and the CPU seconds of this process and its workers."""
    started, cpu = time.perf_counter(), sum(os.times()[:4])
    summary = command("encode", *arguments)
    assert summary["rows"] == expected_rows, summary
    return time.perf_counter() - started, sum(os.times()[:4]) - cpu


def one_round(folder: Path, model: Path, posts: pa.Table, rows: int) -> dict[str, tuple[float, float]]:
    """`posts` has 1% more than `rows`, which arrive later."""
    source, output, found = folder / "posts", folder / "features", {}
    shutil.rmtree(source, ignore_errors=True)
    for start in range(0, rows, rows // 10):
        write_deltalake(source, posts.slice(start, min(rows // 10, rows - start)), mode="append")
    encode = "--model", model, "--input", source, "--id", "post_id", "--output", output
    follow = *encode, "--output-format", "delta", "--changed-only"
    for name, flags in (
        ("plain folder", encode),
        ("Delta, whole", follow[:-1]),
        ("following, first run", follow),
    ):
        shutil.rmtree(output, ignore_errors=True)
        os.sync()
        reclaim_memory(rows * 2000)
        found[name] = timed(rows, *flags)
    os.sync()
    found["nothing changed"] = timed(0, *follow)
    write_deltalake(source, posts.slice(rows), mode="append")
    found["1% appended"] = timed(len(posts) - rows, *follow)
    updated = DeltaTable(source).update({"text": "text || ' again'"}, predicate="post_id % 100 = 0")
    found["1% updated, scattered"] = timed(updated["num_updated_rows"], *follow)
    DeltaTable(source).optimize.compact(target_size=1 << 30)
    found["source compacted"] = timed(0, *follow)
    for table in (source, output):
        shutil.rmtree(table)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--rows", type=int, default=1_400_000)
    parser.add_argument("--runs", type=int, default=3, help="the median of so many is reported")
    flags = parser.parse_args()
    work = Workspace(flags)
    model = work.model("mean", name="minilm", vectors=MINILM)
    posts = pq.read_table(work.corpus("short", flags.rows * 101 // 100))
    posts = posts.append_column("post_id", pa.array(np.arange(len(posts))))
    one_round(work.folder, model, posts.slice(0, 10_100), 10_000)
    runs = defaultdict(list)
    for _ in range(flags.runs):
        for name, seconds in one_round(work.folder, model, posts, flags.rows).items():
            runs[name].append(seconds)
    wall, cpu = ({name: median(run[n] for run in found) for name, found in runs.items()} for n in (0, 1))
    print(hardware())
    for name in runs:
        line = f"{name:24} {wall[name]:6.2f} s, {cpu[name]:6.2f} s of CPU"
        if peer := COMPARED.get(name):
            line += f"   {wall[name] / wall[peer]:.2f} and {cpu[name] / cpu[peer]:.2f} of: {peer}"
        print(line)
    work.record({"tables": {name: round(seconds, 2) for name, seconds in wall.items()}})


if __name__ == "__main__":
    main()

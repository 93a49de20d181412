"""What a night's work costs in a folder with a history, beside the work that it should resemble."""

import argparse
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measure import hardware, seconds_of, time_command
from benchmarks.workspace import COMMAND, MINILM, Workspace, add_flags, command
from sparkpool.sources.files import list_files


def typical(work: Callable[[], object], runs: int = 3) -> float:
    return round(median(seconds_of(work) for _ in range(runs)), 3)


def idle_stream(work: Workspace, model: Path) -> None:
    """Nothing is new among 5,000 files."""
    inbox, rows = work.folder / "inbox", pq.read_table(work.corpus("short", 100_000))
    inbox.mkdir(exist_ok=True)
    for number in range(5000):
        pyarrow.csv.write_csv(rows.slice(20 * number, 20), inbox / f"{number}.csv")
    stream = "stream", "--model", model, "--input", inbox, "--output", work.output, "--once"
    first = seconds_of(lambda: command(*stream))
    listing, idle = typical(lambda: list_files(str(inbox))), typical(lambda: command(*stream))
    work.record({"5,000 files": {"encoding": round(first, 2), "listing": listing, "nothing new": idle}})
    shutil.rmtree(inbox)


def appended_row(work: Workspace, model: Path, rows: int = 900_000) -> None:
    """CPU seconds to take one row that was appended to a log of about 90 MB, beside hashing it."""
    log, words = work.folder / "logs/app.jsonl", "the quick brown fox jumps over the lazy dog " * 2
    log.parent.mkdir(exist_ok=True)
    lines = (json.dumps({"id": id, "text": words[id % 13 :][:75]}) + "\n" for id in itertools.count())
    log.write_text("".join(itertools.islice(lines, rows)))
    stream = (
        "stream",
        "--model",
        model,
        "--input",
        log.parent,
        "--output",
        work.output,
        "--once",
        "--cores",
        1,
    )

    def cpu_seconds(job: Callable[[], object]) -> float:
        started = time.process_time()
        job()
        return round(time.process_time() - started, 3)

    def take_one(path: Path) -> None:
        with path.open("a") as file:
            file.write(next(lines))
        assert command(*stream)["rows"] == 1

    def hash_it() -> None:
        with log.open("rb") as file:
            hashlib.file_digest(file, "sha256")

    seconds = {"encoding": cpu_seconds(lambda: command(*stream))}
    small = log.with_name("small.jsonl")
    jobs = {
        "one more row": lambda: take_one(log),
        "in a tiny log": lambda: take_one(small),
        "hashing": hash_it,
    }
    for name, job in jobs.items():
        seconds[name] = median(cpu_seconds(job) for _ in range(5))
    work.record({f"a log of {log.stat().st_size / 1e6:.0f} MB": seconds})
    shutil.rmtree(log.parent)


def interleaved(work: Workspace, model: Path) -> None:
    """200,000 rows in 2,000 partitions."""
    rows = pq.read_table(work.corpus("short", 200_000)).append_column(
        "day", pa.array(np.arange(200_000) % 2000)
    )
    encode = (
        "encode",
        "--model",
        model,
        "--input",
        work.made("days.parquet", lambda path: pq.write_table(rows, path)),
    )

    def anew(*flags: str) -> float:
        shutil.rmtree(work.output, ignore_errors=True)
        return time_command([*COMMAND, *encode, "--output", work.output, *flags])

    plain, by_day = (
        round(median(anew(*flags) for _ in range(3)), 2) for flags in ((), ("--partition-by", "day"))
    )
    work.record(
        {
            "2,000 partitions": {
                "plain": plain,
                "by day": by_day,
                "files": len(list(work.output.rglob("*.parquet"))),
            }
        }
    )


def killed_run(work: Workspace, model: Path, rows: int = 1_400_000) -> None:
    """A kill once 80% of the output's bytes are written."""
    encode = [
        *COMMAND,
        "encode",
        "--model",
        model,
        "--input",
        work.corpus("long", rows),
        "--output",
        work.output,
    ]
    whole, size = time_command(encode), _bytes_in(work.output)
    shutil.rmtree(work.output)
    with subprocess.Popen(list(map(str, encode))) as process:
        while sum(map(_bytes_in, work.folder.glob(".output.staging-*"))) < 0.8 * size:
            time.sleep(0.02)
        process.kill()
    summary = json.loads(subprocess.check_output([*map(str, encode), "--json"]))
    redone = round(1 - summary["resumed_rows"] / rows, 3)
    work.record({"1.4M rows": {"encoding": round(whole, 2), "redone": redone}})


def erasing(work: Workspace, _: Path, rows: int = 1_000_000) -> None:
    """CPU seconds of `delete`, and of a later run, for a million rows with ids in 300 partitions.

    Texts of three words and a model of eight features make erasure's share of a run as large as it can be.
    """
    numbers, vectors, values = np.arange(rows), work.folder / "tiny.txt", work.folder / "ids"
    np.savetxt(
        vectors, np.c_[np.arange(200), np.random.default_rng(0).normal(size=(200, 8))], "w%d" + " %f" * 8
    )
    model = work.model("mean", name="tiny", vectors=vectors)
    texts = [f"w{number % 200} w{number % 199} w{number % 197}" for number in range(rows)]
    table = pa.table({"id": [f"user-{n}" for n in range(rows)], "day": numbers * 300 // rows, "text": texts})
    corpus = work.made("users.parquet", lambda path: pq.write_table(table, path))
    encode = (
        "encode",
        "--model",
        model,
        "--input",
        corpus,
        "--id",
        "id",
        "--partition-by",
        "day",
        "--overwrite",
    )
    erased = work.folder / "erased"
    shutil.rmtree(erased, ignore_errors=True)

    def cpu_seconds(*arguments: object) -> float:
        before = os.times()
        time_command([*COMMAND, *arguments])
        return round(sum(os.times()[2:4]) - sum(before[2:4]), 2)

    def delete(ids: pa.ChunkedArray) -> float:
        values.write_text("\n".join(ids.to_pylist()))
        return cpu_seconds("delete", erased, "--column", "id", "--values", values)

    command(*encode, "--output", erased)
    seconds = {"erasing one": delete(table["id"][:1])}
    pairs = [[cpu_seconds(*encode, "--output", each) for each in (work.output, erased)] for _ in range(3)]
    seconds["encoding"], seconds["encoding with one erased"] = np.median(pairs, axis=0).tolist()
    seconds["erasing 300,000"] = delete(table["id"].filter(numbers % 10 < 3))
    seconds["encoding with 300,000 erased"] = cpu_seconds(*encode, "--output", erased)
    work.record({"erasing": seconds})
    shutil.rmtree(erased)


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.parquet"))


def main() -> None:
    parts = {part.__name__: part for part in (idle_stream, appended_row, interleaved, killed_run, erasing)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    flags = parser.parse_args()
    work = Workspace(flags)
    print(hardware())
    for name in flags.only:
        shutil.rmtree(work.output, ignore_errors=True)
        parts[name](work, work.model("mean", name="minilm", vectors=MINILM))
    shutil.rmtree(work.output)


if __name__ == "__main__":
    main()

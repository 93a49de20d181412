"""CPU time of the corpus readers alone, beside pyarrow's own.

python -m benchmarks.reading FOLDER [--data DATA_FOLDER]

FOLDER keeps the files, which are made on the first run: of the AG News texts in DATA_FOLDER, or else of
made-up ones. A time is the least of five runs in one thread.
"""

import argparse
import csv
import gzip
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import ReadOptions, list_files, open_corpus

ROWS = 240_000


def texts_of(data: Path | None) -> list[str]:
    if data:
        with gzip.open(data / "ag_news/train.csv.gz", "rt", newline="") as file:
            return [f"{row[place]} {row[3 - place]}" for row in csv.reader(file) for place in (1, 2)]
    words = np.random.default_rng(0).zipf(1.2, (ROWS, 40)) % 50_000
    return [" ".join(f"w{word}," if word % 9 == 0 else f"w{word}" for word in row) for row in words.tolist()]


def write_lines(path: Path, rows: list[dict]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def make_files(folder: Path, data: Path | None) -> None:
    texts = texts_of(data)
    table = pa.table({"id": range(len(texts)), "label": np.arange(len(texts)) % 4, "text": texts})
    (folder / "small-files").mkdir(parents=True)
    pyarrow.csv.write_csv(table, folder / "long.csv")
    (folder / "long.csv.gz").write_bytes(gzip.compress((folder / "long.csv").read_bytes(), 6))
    write_lines(folder / "long.jsonl", table.to_pylist())
    pq.write_table(table, folder / "long.parquet")
    pq.write_table(table, folder / "small-groups.parquet", row_group_size=1000)
    for number in range(500):
        pyarrow.csv.write_csv(table.slice(number * 100, 100), folder / f"small-files/{number}.csv")
    for width in 1000, 4000:
        wide = pa.table({"text": texts[:20]} | {f"c{place}": range(20) for place in range(1, width)})
        pyarrow.csv.write_csv(wide, folder / f"wide-{width}.csv")
        write_lines(folder / f"wide-{width}.jsonl", wide.to_pylist())
        pq.write_table(wide, folder / f"wide-{width}.parquet")
    write_lines(folder / "too-many-keys.jsonl", [{"text": "a", f"k{row}": 1} for row in range(10_001)])


def ours(path: Path) -> None:
    with suppress(*[SparkpoolError] * ("too-many" in path.name)):
        corpus = open_corpus(list_files(str(path)), ReadOptions(), ["text"], InlineEngine())
        for split in corpus.splits:
            deque(corpus.reader.read(split, corpus.reader.schema.names), maxlen=0)


def arrows(path: Path) -> None:
    if path.is_dir():
        deque(map(arrows, path.iterdir()), maxlen=0)
    elif ".csv" in path.name:
        deque(pyarrow.csv.open_csv(path, parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)), 0)
    elif path.suffix == ".jsonl":
        pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))
    else:
        deque(pq.ParquetFile(path).iter_batches(10_000, use_threads=False), maxlen=0)


def least_seconds(run: Callable[[], None]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        run()
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    pa.set_cpu_count(1)
    if not arguments.folder.exists():
        make_files(arguments.folder, arguments.data)
    print(f"{'input':24}{'sparkpool':>10}{'pyarrow':>10}  (CPU seconds)")
    for path in sorted(arguments.folder.iterdir()):
        peer = "" if "too-many" in path.name else f"{least_seconds(partial(arrows, path)):10.3f}"
        print(f"{path.name:24}{least_seconds(partial(ours, path)):10.3f}{peer}", flush=True)


if __name__ == "__main__":
    main()

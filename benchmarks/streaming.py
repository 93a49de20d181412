"""A running `sparkpool stream`, fed one file at a time: the delay, the CPU time and the memory of each batch.

python -m benchmarks.streaming                           # the delay, in about a minute
python -m benchmarks.streaming --batches 500 --every 0.1   # whether anything grows
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import hardware
from sparkpool import read_features

WORDS, WIDTH, TEXT_WORDS = 20_000, 300, 40
SPARKPOOL = [sys.executable, "-m", "sparkpool"]


def make_model(folder: Path, random: np.random.Generator) -> None:
    table = pd.DataFrame(random.normal(size=(WORDS, WIDTH)).round(3), [f"w{word}" for word in range(WORDS)])
    table.to_csv(folder / "vectors.txt", sep=" ", header=False)
    fit = ["fit", "--vectors", "vectors.txt", "--method", "mean", "--model", "model"]
    subprocess.run([*SPARKPOOL, *fit], cwd=folder, check=True, capture_output=True)


def usage(stream: psutil.Process) -> dict[str, float]:
    """CPU seconds so far and resident megabytes now, of the command and all that it started."""
    used = dict.fromkeys(("cpu_s", "driver_mb", "jvm_mb", "workers_mb"), 0.0)
    for process in [stream, *stream.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            role = "driver" if process is stream else "jvm" if process.name() == "java" else "workers"
            used["cpu_s"] += sum(process.cpu_times()[:4])
            used[f"{role}_mb"] += process.memory_info().rss / 1e6
    return used


def feed(folder: Path, stream: psutil.Popen, options: argparse.Namespace) -> pd.DataFrame:
    random, measured = np.random.default_rng(1), []
    for batch in range(options.batches + 1):
        words = random.integers(WORDS, size=(options.rows, TEXT_WORDS))
        texts = [" ".join(f"w{word}" for word in row) for row in words]
        ids = batch * options.rows + np.arange(options.rows)
        pd.DataFrame({"id": ids, "text": texts}).to_csv(folder / "draft", index=False)
        time.sleep(random.uniform(0, options.every))  # a file arrives at any point between two looks
        (folder / "draft").rename(folder / f"inbox/{batch:05}.csv")
        arrived = time.monotonic()
        while not (folder / f"features/batch={batch}").exists():
            if stream.poll() is not None:
                raise SystemExit((folder / "log").read_text())
            time.sleep(0.02)
        measured.append({"delay_s": time.monotonic() - arrived, **usage(stream)})
    table = pd.DataFrame(measured)
    return table.assign(cpu_s=table.cpu_s.diff()).iloc[1:]  # batch 0 waits for Spark to start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batches", type=int, default=30)
    parser.add_argument("--rows", type=int, default=200, help="in each file")
    parser.add_argument("--every", type=float, default=1.0, help="passed to the stream")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, open(Path(name, "log"), "w") as log:
        folder = Path(name)
        make_model(folder, np.random.default_rng(0))
        (folder / "inbox").mkdir()
        flags = f"stream --model model --input inbox --output features --id id --every {options.every}"
        stream = psutil.Popen([*SPARKPOOL, *flags.split()], cwd=folder, stdout=log, stderr=log)
        try:
            table = feed(folder, stream, options)
        finally:
            stream.terminate()
            code = stream.wait()
        ids = sorted(read_features(folder / "features", columns=["id"])[1].id.astype(int))
        if code or ids != list(range((options.batches + 1) * options.rows)):
            raise SystemExit(
                f"The stream ended with {code}, or with wrong ids:\n{(folder / 'log').read_text()}"
            )
    print(hardware())
    size = max(1, options.batches // 5)
    print("Medians, by the first batch of each group:")
    print(table.groupby((table.index - 1) // size * size + 1).median().round(2).to_string())
    print(f"Delay from arrival to features: median {table.delay_s.median():.2f} s, ", end="")
    print(f"95th percentile {table.delay_s.quantile(0.95):.2f} s.")


if __name__ == "__main__":
    main()

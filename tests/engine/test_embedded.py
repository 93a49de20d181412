"""Whole commands in processes of their own, on a machine with no Java."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from tests.feeds import check_folder, drop
from tests.topics import posts, write_vectors

# Every pass takes processes. A worker that reaches the kernel says so and waits, if the test has asked.
LAUNCHER = """
import json, os, pathlib, sys, time

sys.modules["pyspark"] = None
from sparkpool.cli.main import main
from sparkpool.sources.files import splits
from sparkpool.engine import embedded
from sparkpool.destinations.parquet_file import PartFile

embedded.PROCESS_BYTES, splits.MIN_SPLIT_BYTES = 0, 1000
if __name__ == "__main__":
    sys.exit(next(filter(None, (main(line.split()) for line in sys.argv[1:])), 0))
elif os.path.exists("hold"):
    PartFile.write = lambda *_: (pathlib.Path(f"{os.getpid()}.held").touch(), time.sleep(600))
"""


def launch(folder, *lines):
    (folder / "launcher.py").write_text(LAUNCHER)
    (folder / "tmp").mkdir(exist_ok=True)
    env = {**os.environ, "PATH": "", "JAVA_HOME": "", "TMPDIR": str(folder / "tmp")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(
        [sys.executable, "launcher.py", *lines], cwd=folder, env=env, start_new_session=True, **pipes
    )


def test_every_command_works_without_spark(tmp_path):
    write_vectors(tmp_path / "vectors.txt")
    (tmp_path / "in").mkdir()
    for seed in range(2):
        posts(400, seed).to_pandas().to_csv(tmp_path / f"in/{seed}.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'input = "in"\nvectors = "vectors.txt"\nmodel = "m"\nlabel = "label"\npredictor = "p"\ncores = 2\n'
        "[train]\nc = 1\nmemory = 0\n"
    )
    lines = ["fit", "encode --output f", "stream --output s --once --max-files 1", "compact s"]
    lines += ["train --features f", "evaluate --features s --memory 0", "predict --output o", "inspect s"]
    process = launch(tmp_path, *(f"{line} --config job.toml --json" for line in lines), "run job.toml --json")
    out, err = process.communicate()
    assert process.returncode == 0, err
    summaries = list(map(json.loads, out.splitlines()))
    assert [summary["ran_on"] for summary in summaries] == ["local"] * 9
    predicted = pd.read_parquet(tmp_path / "o")
    assert summaries[5]["accuracy"] == (predicted.prediction == predicted.label).mean() > 0.75
    assert (summaries[4]["engine"], len(predicted)) == ("passes", 800)
    steps = summaries[8]["results"][0]["steps"]
    assert steps["train"]["rows"] + steps["evaluate"]["rows"] == 800 and 120 < steps["evaluate"]["rows"] < 200
    assert "Encoding..." in err and not os.listdir(tmp_path / "tmp")


@pytest.mark.parametrize(
    ("victim", "sent", "code", "said"),
    [
        ("group", signal.SIGINT, 130, "interrupted"),
        ("group", signal.SIGTERM, 143, ""),
        ("worker", signal.SIGKILL, 1, "A worker process died"),
        ("driver", signal.SIGKILL, -9, ""),
    ],
)
def test_a_signal_leaves_no_process_and_publishes_nothing(cli, toy, tmp_path, victim, sent, code, said):
    source, out = drop(tmp_path / "in.csv", range(500)), tmp_path / "outputs/out"
    line = f"encode --model {toy.model} --input {source} --output {out} --cores 2"
    (tmp_path / "hold").touch()
    process = launch(tmp_path, line)
    while len(held := list(tmp_path.glob("*.held"))) < 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    family = process.children(recursive=True)
    os.kill({"group": -process.pid, "driver": process.pid, "worker": int(held[0].stem)}[victim], sent)
    err = process.communicate()[1]  # which ends only when no process holds the pipes
    assert process.returncode == code and said in err and "Traceback" not in err
    while any(member.is_running() and member.status() != psutil.STATUS_ZOMBIE for member in family):
        time.sleep(0.02)
    assert not out.exists() and not os.listdir(tmp_path / "tmp")
    assert victim == "driver" or not os.listdir(out.parent)
    assert cli(*line.split()).code == 0 and os.listdir(out.parent) == ["out"]
    check_folder(toy, out, range(500))

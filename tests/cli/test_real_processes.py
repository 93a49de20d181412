"""Commands and programs in processes of their own, in the surroundings that schedulers and servers give."""

import json
import os
import subprocess
import sys

import pytest

from sparkpool import Predictor
from tests.cluster.machines import ROOT, SPARK_BIN, environment, run
from tests.feeds import check_folder, drop

SPARKPOOL = [sys.executable, "-m", "sparkpool"]


@pytest.fixture
def encode(toy, tmp_path):
    """The arguments that encode 500 rows into `out`."""
    source = drop(tmp_path / "in.csv", range(500))
    return ["encode", "--model", toy.model, "--input", source, "--output", tmp_path / "out"]


def run_with(stream, state, arguments):
    """Run a command whose "stdout" or "stderr" is "closed", "full" or a "broken" pipe."""
    if state == "full" and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    reader, writer = os.pipe()
    os.close(reader)
    number = {"stdout": 1, "stderr": 2}[stream]
    redirection = {"closed": f"{number}>&-", "full": f"{number}>/dev/full", "broken": ""}[state]
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *SPARKPOOL, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    try:
        return subprocess.run(command, env=environment(), text=True, **pipes)
    finally:
        os.close(writer)


@pytest.mark.parametrize("state", ["closed", "full", "broken"])
def test_a_command_works_without_standard_error(encode, toy, tmp_path, state):
    done = run_with("stderr", state, [*encode, "--json"])
    assert done.returncode == 0 and json.loads(done.stdout)["rows"] == 500
    check_folder(toy, tmp_path / "out", range(500))
    refused = run_with("stderr", state, ["inspect", tmp_path / "missing"])
    assert (refused.returncode, refused.stdout) == (2, "")


@pytest.mark.parametrize("state", ["closed", "full", "broken"])
def test_the_exit_code_is_the_stored_one_without_standard_output(toy, tmp_path, state):
    done = run_with("stdout", state, ["inspect", toy.model, "--summary", tmp_path / "run.json"])
    assert done.returncode == json.loads((tmp_path / "run.json").read_text())["exit_code"] == 0


def test_a_summary_that_is_neither_printed_nor_stored_is_a_failure(toy):
    done = run_with("stdout", "full", ["inspect", toy.model])
    assert done.returncode == 1 and "Use --summary" in done.stderr and "Exception" not in done.stderr


WITHOUT_SEMAPHORES = """
import _multiprocessing, errno, os, sys

class SemLock(_multiprocessing.SemLock):
    def __new__(cls, *arguments, **keywords):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

_multiprocessing.SemLock = SemLock
from sparkpool.engine import embedded

embedded.PROCESS_BYTES = 0
engine = embedded.EmbeddedEngine(2)
print(engine.map([-1, -2, -3], abs, size=1))
engine.close()
"""


def run_script(script, tmp_path, *arguments):
    """What a script prints. It must leave no temporary file behind."""
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", script, *arguments]
    printed = subprocess.check_output(command, env=environment(TMPDIR=temporary), text=True)
    assert not os.listdir(temporary)
    return printed


def test_a_large_pass_runs_on_a_system_without_semaphores(tmp_path):
    assert run_script(WITHOUT_SEMAPHORES, tmp_path) == "[1, 2, 3]\n"


FORKING = """
import os, pickle, sys
from sparkpool import Predictor

# A predictor opens its files only when it is first asked, which is after the other process has ended.
predictor = pickle.loads(pickle.dumps(Predictor.load(sys.argv[1])))
reader, writer = os.pipe()
if (os.fork() == 0) == (sys.argv[2] == "child"):
    sys.exit()
os.close(writer)
os.read(reader, 1)  # returns when the other process has ended
print(predictor.scores(["w1"])[0, 0])
"""


@pytest.mark.parametrize("first_to_exit", ["child", "parent"])
def test_an_unpickled_predictor_lasts_until_both_sides_of_a_fork_have_ended(tmp_path, first_to_exit):
    stored = ROOT / "tests/stored/predictors-2/text"
    printed = run_script(FORKING, tmp_path, stored, first_to_exit)
    assert float(printed) == pytest.approx(Predictor.load(stored).scores(["w1"])[0, 0])


SUBMITTED_JOB = """
import subprocess, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
model, *encode = sys.argv[1:]
for arguments in (["inspect", model], encode, [*encode, "--overwrite", "--master", "local[1]"]):
    subprocess.run([sys.executable, "-m", "sparkpool", *arguments, "--json"], check=True)
assert spark.range(3).count() == 3
"""


@pytest.mark.slow
def test_a_submitted_job_can_run_commands_as_child_processes(encode, toy, save, tmp_path):
    submit = [SPARK_BIN / "spark-submit", "--master", "local[1]", save("job.py", SUBMITTED_JOB)]
    printed = run([*submit, toy.model, *encode], tmp_path, environment())
    summaries = [json.loads(line) for line in printed.splitlines() if line.startswith('{"')]
    assert [summary["ran_on"] for summary in summaries] == ["local", "local", "spark"]
    check_folder(toy, tmp_path / "out", range(500))

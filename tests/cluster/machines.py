"""Servers on loopback, and processes that see only a part of this machine."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
import pytest

ROOT = Path(__file__).parents[2]
SPARK_BIN = Path(pyspark.__file__).parent / "bin"
PATIENCE = 1200  # seconds; a busy machine is no failure
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def environment(**more):
    """This process's, without what tells Spark, Hadoop, Python or the AWS SDK about this machine."""
    own = ("SPARK_", "PYSPARK_", "PYTHON", "AWS_", "NUMBA_", "XDG_", "HADOOP_", "YARN_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    fixed = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": f"{QUICK_JVM} -Dspark.ui.enabled=false -Dspark.sql.shuffle.partitions=2"
        " -Dspark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
        "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",  # for Spark's scripts
    }
    return kept | fixed | {name: str(value) for name, value in more.items()}


def new_python(folder, *installed, borrows=True):
    """An environment that borrows the dependencies, but not the checkout, and gets `installed`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if borrows:
        site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if installed:
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
        subprocess.run([*pip, "--no-deps", "--ignore-installed", *installed], check=True)
    return folder / "bin/python"


def confined(command, read_only=(), hidden=()):
    """`command` with mounts of its own, which bind root too. Its `hidden` folders are private."""
    if subprocess.run("unshare --map-root-user --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("needs Linux's mount namespaces")
    mounts = [["mount", "-t", "tmpfs", "none", folder] for folder in hidden]
    mounts += [["mount", "--bind", "-o", "ro", folder, folder] for folder in read_only]
    script = " && ".join([*(shlex.join(map(str, mount)) for mount in mounts), 'exec "$@"'])
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]


@contextmanager
def running(command, folder, env):
    """The process, with its output in `.log`. All that it started ends with the block."""
    log = folder / f"process-{time.monotonic_ns()}.log"
    with log.open("w") as out:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, stdout=out, stderr=out, start_new_session=True
        )
    process.log = log
    try:
        yield process
    finally:
        # YARN puts each container into a process group of its own.
        started = descendants(process.pid) if process.poll() is None else []
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            os.killpg(process.pid, signal.SIGKILL)
        for each in started:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def descendants(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def run(command, folder, env, code=0):
    """Its output, both streams in one, as spark-submit gives them."""
    with running(command, folder, env) as process:
        assert process.wait(PATIENCE) == code, process.log.read_text()[-6000:]
    return process.log.read_text()


def wait_until(is_ready, *processes):
    """Fails as soon as one of the processes has ended."""
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(OSError):
            if is_ready():
                return
        for process in processes:
            assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()[-6000:]
        time.sleep(0.5)


def listens(port):
    with socket.create_connection(("127.0.0.1", port)):
        return True

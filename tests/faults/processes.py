"""Starting drivers and servers on loopback. Only these and their descendants are ever signalled."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

from tests.cluster.machines import environment, free_ports, listens, wait_until

ROOT = Path(__file__).parents[2]
DAEMON = "tests.faults.daemon"
PATIENCE = 900  # seconds; after that, a job counts as hung
SPECULATION = {
    "spark.speculation": "true",
    "spark.speculation.quantile": "0.1",
    "spark.speculation.task.duration.threshold": "3s",  # for a stage of one task
    "spark.speculation.efficiency.enabled": "false",
    "spark.executor.memory": "768m",
}


def is_a(process, word):
    with suppress(psutil.Error):
        return any(word in part for part in process.cmdline())
    return False


class Family:
    """Every process that the run has started, orphans too."""

    def __init__(self, folder):
        self.folder, self._members = folder, set()
        self.traps = folder / "traps"
        self.traps.mkdir()
        self._log = (folder / "processes.log").open("a")

    def start(self, command, options="", **pipes):
        env = environment(PYTHONPATH=ROOT, PYSPARK_PYTHON=sys.executable, FAULT_TRAPS=self.traps)
        env["SPARK_LOCAL_DIRS"] = str(self.folder / "spark")
        env["SPARK_DAEMON_JAVA_OPTS"] += " -Dspark.deploy.maxExecutorRetries=-1"
        env["SPARK_SUBMIT_OPTS"] += f" -Dspark.python.daemon.module={DAEMON} {options}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log, **pipes}
        process = psutil.Popen(list(map(str, command)), cwd=self.folder, env=env, text=True, **streams)
        self._members.add(process)
        return process

    def alive(self):
        for member in list(self._members):
            with suppress(psutil.Error):
                self._members.update(member.children(recursive=True))
        self._members = {member for member in self._members if member.is_running()}  # also tells a reused id
        return sorted(self._members, key=lambda member: member.pid)

    def kill(self, processes):
        self.alive()  # notes their children while they still have them
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _serve(self, port, script, *arguments):
        server = self.start([Path(pyspark.__file__).parent / "bin" / script, *arguments])
        server.log = Path(self._log.name)
        wait_until(lambda: listens(port), server)

    def serve(self, kind):
        """The --master for "local", "standalone" or "connect"."""
        port, *others = free_ports(3)
        if kind == "local":
            return "local[2]"
        if kind == "connect":
            binding = "spark.connect.grpc.binding"
            self._serve(
                *(port, "spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
                *(
                    "--master",
                    "local[2]",
                    "-c",
                    f"{binding}.port={port}",
                    "-c",
                    f"{binding}.address=127.0.0.1",
                ),
            )
            return f"sc://127.0.0.1:{port}"
        deploy, master = "org.apache.spark.deploy", f"spark://127.0.0.1:{port}"
        self._serve(
            port, "spark-class", f"{deploy}.master.Master", "-h", "127.0.0.1", "-p", port, "--webui-port", 0
        )
        # Spark speculates only on a host of another name.
        for host, port in zip(("127.0.0.1", "localhost"), others, strict=True):
            self._serve(
                *(port, "spark-class", f"{deploy}.worker.Worker", master, "-h", host, "-p", port),
                *("--webui-port", 0, "--cores", 1, "--memory", "1g", "--work-dir", self.folder / host),
            )
        return master


class Driver:
    def __init__(self, family, master):
        settings = SPECULATION if master.startswith("spark:") else {}
        options = " ".join(f"-D{name}={value}" for name, value in settings.items())
        command = [sys.executable, "-m", "tests.faults.driver", master]
        self.process = family.start(command, options, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._said = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        for line in self.process.stdout:
            if line.startswith("{"):
                self._said.put(json.loads(line))
        self._said.put({"code": None})

    def begin(self, command, pause_at=None):
        job = {"command": list(map(str, command)), "pause_at": pause_at}
        print(json.dumps(job), file=self.process.stdin, flush=True)

    @property
    def is_busy(self):
        return self._said.empty()

    def wait(self):
        """The job's exit code, or "paused"."""
        return self._said.get(timeout=PATIENCE).get("code", "paused")

    def jvms(self):
        return [child for child in self.process.children() if is_a(child, "SparkSubmit")]

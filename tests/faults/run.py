"""Faults at seeded moments, with a read after each one and a comparison of ids and vectors after the rerun.

The seed fixes the jobs, the targets and the moments. What a task has done by a moment depends on the machine.
"""

import os
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil

from tests.faults.embedded import run_embedded
from tests.faults.jobs import KINDS, Jobs
from tests.faults.processes import DAEMON, Driver, Family, is_a

# For each engine, how often each fault is made. Those in NOT_KILLS are on top of the kills.
FULL = {
    "embedded": {
        "driver at a step": 500,
        "driver by the clock": 440,
        "driver with workers": 30,
        "worker": 30,
    },
    "standalone": {"straggler": 3, "worker": 14, "executor": 6, "driver": 1},
    "local": {"worker": 6, "compact": 10, "driver": 8, "full disk": 8},
    "connect": {"driver": 10},
}
SHORT = {
    "embedded": {"driver at a step": 14, "driver by the clock": 8, "driver with workers": 1, "worker": 1},
    "standalone": {"straggler": 1, "worker": 2, "executor": 1},
    "local": {"full disk": 2, "worker": 1, "compact": 2, "driver": 2},
}
POINTS = ("after encoding a batch", "in mid-file", "with its file whole but not reported")  # see daemon.py
NOT_KILLS = ("straggler", "full disk")


def run_faults(folder, plan, seed, report=print):
    """Returns how often each fault was made. Raises at the first wrong result."""
    made = Counter()
    for kind, faults in plan.items():
        (folder / kind).mkdir(parents=True)
        if kind == "embedded":
            made += run_embedded(folder / kind, faults, seed, report)
            continue
        family = Family(folder / kind)
        try:
            with _outputs(folder / kind / "outputs") as (outputs, can_fill):
                run = _Run(family, kind, Jobs(folder / kind / "inputs", outputs), can_fill, seed, report)
                for fault in Counter(faults).elements():
                    run.make(fault)
                    made[fault] += 1
                run.finish()
        finally:
            family.kill(family.alive())
    return made


@contextmanager
def _outputs(folder):
    """A small file system of its own, where this user may mount one."""
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=768m", "tmpfs", folder]
    mounted = bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield folder, mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class _Run:
    def __init__(self, family, kind, jobs, can_fill, seed, report):
        self.family, self.kind, self.jobs, self.can_fill, self.report = family, kind, jobs, can_fill, report
        self.random, self.master = random.Random(f"{seed} {kind}"), family.serve(kind)
        self._drivers, self._deck, self.job = {}, [], None

    @property
    def driver(self):
        """compact needs no JVM, so it has a driver of its own that is cheap to kill."""
        name = self.job.kind == "compact"
        if name not in self._drivers:
            self._drivers[name] = Driver(self.family, self.master)
        return self._drivers[name]

    def finish(self):
        if self.job:
            self.driver.begin(self.job.command)
            assert self.driver.wait() == 0, f"the rerun failed; see {self.family.folder}/processes.log"
            self.jobs.check_end(self.job)
            if self.job.kind == "encode":
                shutil.rmtree(self.job.output)
        self.job = None

    def _next_job(self, fault):
        if self.job and fault == "driver" and self.job.kind != "compact" and self.random.random() < 0.3:
            return  # the rerun is hit in its turn
        self.finish()
        # A Connect server gives foreachBatch's Python ten seconds to start, which a busy machine misses.
        kinds = [kind for kind in KINDS if (self.kind, kind) != ("connect", "write_stream")]
        self._deck = self._deck or self.random.sample(kinds, len(kinds))
        writer = "spark" if self.random.random() < 0.25 else "arrow"
        if fault == "compact" or (fault == "full disk" and self.random.random() < 0.2):
            self.job = self.jobs.make("stream", "arrow")
            self.finish()
            self.job = self.jobs.make("compact", writer)
        else:
            self.job = self.jobs.make(self._deck.pop(), writer)

    def make(self, fault):
        """Tries again if the job ended before its fault."""
        inflict = {"full disk": self._fill_disk, "driver": self._hit_driver, "compact": self._hit_driver}.get(
            fault, self._hit_worker
        )
        for _ in range(20):
            self._next_job(fault)
            if said := inflict(fault):
                seen = self.jobs.check_meanwhile(self.job)
                writer = "spark" if "spark" in self.job.command else "arrow"
                self.report(f"{self.kind:<10} {self.job.kind:<12} {writer}  {said}; pandas saw: {seen}")
                return
        raise AssertionError(f"no job lasted until its fault ({fault})")

    def _begin_and_trap(self):
        """The worker that is held and where; None if the job ended first."""
        # With Spark's writer it is the JVM that writes the file.
        point = self.random.choice(POINTS[:1] if "spark" in self.job.command else POINTS)
        (self.family.traps / point).touch()
        self.driver.begin(self.job.command)
        while self.driver.is_busy and (self.family.traps / point).exists():
            time.sleep(0.1)
        caught = [file.stem for file in self.family.traps.glob("*.caught")]
        return next((member for member in self.family.alive() if str(member.pid) in caught), None), point

    def _release(self):
        for file in self.family.traps.iterdir():
            file.unlink()

    def _hit_worker(self, fault):
        worker, point = self._begin_and_trap()
        if worker and fault != "straggler":  # a straggler's job ends only if a speculative copy does its task
            executors = [parent for parent in worker.parents() if is_a(parent, "ExecutorBackend")]
            self.family.kill(executors[:1] if fault == "executor" else [worker])
        code = self.driver.wait()
        self._release()
        assert code == 0 or self.kind != "standalone", "a cluster should have run the task again"
        verb = {"straggler": "held a worker", "worker": "killed a worker", "executor": "killed an executor"}[
            fault
        ]
        return worker and f"{verb} {point}, exit {code}"

    def _hit_driver(self, fault):
        in_publish, step = self.random.random() < 0.6, self.random.randrange(self.job.steps)
        delay, victims = self.random.expovariate(1 / 0.05), self.random.choice(["Python", "JVM", "both"])
        if in_publish:
            self.driver.begin(self.job.command, pause_at=step)
            return (
                self._kill_driver("both", f"at rename step {step}")
                if self.driver.wait() == "paused"
                else None
            )
        if fault == "compact":
            self.driver.begin(self.job.command)
            while self.driver.is_busy and not any(self.job.output.parent.glob(".stream.staging-*")):
                time.sleep(0.02)
        else:
            self._begin_and_trap()
            self._release()
        time.sleep(delay)
        if self.driver.is_busy:
            return self._kill_driver(victims, f"{delay * 1000:.0f} ms into the work")
        self.driver.wait()
        return None

    def _kill_driver(self, victims, moment):
        driver, jvms = self.driver, self.driver.jvms()
        victims = victims if jvms else "Python"
        if victims == "JVM":  # its Python must then end by itself
            self.family.kill(jvms)
            moment += f", exit {driver.wait()}"
        self.family.kill([driver.process, *jvms * (victims == "both")])
        driver.process.wait()
        del self._drivers[self.job.kind == "compact"]
        return f"killed the driver ({victims}) {moment}"

    def _fill_disk(self, _):
        room = self.random.choice([0, 8 << 10, *[self.random.randrange(4 << 20)] * 4])
        with self._only_so_much_room(room):
            self.driver.begin(self.job.command)
            code = self.driver.wait()
        assert code in (0, 2), "a full disk must be reported as such"
        return code and f"left {room >> 10} KB on the disk, exit {code}"

    @contextmanager
    def _only_so_much_room(self, room):
        if self.can_fill:
            filler = self.jobs.outputs / "filler"
            with filler.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler).free - room)
            yield
            filler.unlink()
            return
        # With no file system of its own, the nearest thing is a limit on each file that tasks write.
        self.driver.begin(self.jobs.make("encode", "arrow").command)
        assert self.driver.wait() == 0
        limited = [member for member in self.family.alive() if is_a(member, DAEMON)]
        for process in limited:
            process.rlimit(psutil.RLIMIT_FSIZE, (room // 8, psutil.RLIM_INFINITY))
        yield
        for process in (member for member in self.family.alive() if is_a(member, DAEMON)):
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))

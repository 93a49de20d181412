"""SIGKILLs on the embedded engine. Drivers are forked from a process that has its imports done, so that a
thousand of them take minutes."""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from glob import glob

import psutil

from sparkpool.cli.main import main
from sparkpool.engine import embedded
from sparkpool.sources.files import splits
from sparkpool.store.location import Location
from tests.faults.jobs import Jobs

KINDS = ("encode", "overwrite", "days", "stream", "compact", "delete")
JOBS_TO_A_FOLDER = 15  # so that reading the outputs stays quick
_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload([__name__, "tests.faults.warm"])
SPLIT_BYTES = 5000, 20_000  # the least and the most
STAGED = ".*staging*/**/*.parquet"


def drive(command, log, steps, in_processes):
    """It kills itself after so many `steps`: moments before and after a change to the storage."""

    def step():
        nonlocal steps
        if (steps := steps - 1) == -1:
            os.kill(os.getpid(), signal.SIGKILL)

    def in_steps(change):
        return lambda *arguments: [step(), change(*arguments), step()][1]

    for name in ("move_to", "swap_with", "write_bytes", "delete"):
        setattr(Location, name, in_steps(getattr(Location, name)))
    splits.MIN_SPLIT_BYTES, splits.MAX_SPLIT_BYTES = SPLIT_BYTES
    embedded.PROCESS_BYTES = 0 if in_processes else embedded.PROCESS_BYTES
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    print(*command, flush=True)
    sys.exit(main(list(map(str, command))))


class _EmbeddedRun:
    def __init__(self, folder, seed):
        self.folder, self.random, self.log = folder, random.Random(seed), folder / "processes.log"
        self.seconds = dict.fromkeys(KINDS, 0.1)  # what each kind of job last took

    def start(self, job, steps=-1, in_processes=False):
        driver = _FORKING.Process(target=drive, args=(job.command, self.log, steps, in_processes))
        driver.start()
        return driver

    def finish(self, jobs, job):
        started, driver = time.monotonic(), self.start(job)
        driver.join()
        self.seconds[job.kind] = time.monotonic() - started
        assert driver.exitcode == 0, f"the rerun failed; see {self.log}"
        jobs.check_end(job)

    def hit(self, job, fault):
        """Whether the kill came before the job's end."""
        in_processes, workers = fault in ("worker", "driver with workers"), []
        driver = self.start(
            job, self.random.randrange(2 * job.steps) if fault == "driver at a step" else -1, in_processes
        )
        if fault == "driver by the clock":
            driver.join(self.random.uniform(0, self.seconds[job.kind]))
            driver.kill()
        elif in_processes:
            # Unlike Path.glob, glob passes over a folder that the job deletes meanwhile.
            while driver.is_alive() and not glob(STAGED, root_dir=job.output.parent, recursive=True):
                time.sleep(0.005)
            with suppress(psutil.Error):
                workers = [
                    p for p in psutil.Process(driver.pid).children() if "spawn_main" in " ".join(p.cmdline())
                ]
                (self.random.choice(workers) if fault == "worker" and workers else driver).kill()
        driver.join()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                while worker.status() != psutil.STATUS_ZOMBIE:  # none may outlive its driver
                    time.sleep(0.005)
        assert driver.exitcode in ((0, 1, -9) if fault == "worker" else (0, -9)), f"see {self.log}"
        return driver.exitcode == (1 if fault == "worker" else -9)

    def make(self, faults, made, report):
        jobs = Jobs(self.folder / "inputs", self.folder / "outputs", file_rows=200)
        self.finish(jobs, jobs.make("stream", "arrow"))
        for _ in range(JOBS_TO_A_FOLDER):
            job = jobs.make(self.random.choice(KINDS), "arrow")
            while (
                faults and (job.kind in KINDS[:4] or "worker" not in faults[-1]) and self.hit(job, faults[-1])
            ):
                made[fault := faults.pop()] += 1
                report(
                    f"embedded   {job.kind:<12} killed the {fault}; pandas saw: {jobs.check_meanwhile(job)}"
                )
                if self.random.random() < 0.4:  # else the rerun is hit in its turn
                    break
            self.finish(jobs, job)
            if not faults:
                break
        for name in ("inputs", "outputs"):
            shutil.rmtree(self.folder / name)


def run_embedded(folder, plan, seed, report):
    run, made, faults = _EmbeddedRun(folder, seed), Counter(), list(Counter(plan).elements())
    run.random.shuffle(faults)
    while faults:
        run.make(faults, made, report)
    return made

"""Time and memory of a command and of every process that it starts."""

import hashlib
import platform
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil


@dataclass
class Usage:
    seconds: float = 0.0
    pss: int = 0  # peak bytes of all processes together, a shared page counted once
    private: int = 0  # the same without the pages of files, which the system can drop
    output: str = ""


def run_measured(command: Sequence[object], watch: Callable[[list[int]], None] | None = None) -> Usage:
    """Reading PSS takes CPU from the command, so take times from `time_command`."""
    usage, started = Usage(), time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        while True:
            with suppress(psutil.Error):
                pids = [process.pid, *(p.pid for p in psutil.Process(process.pid).children(recursive=True))]
                sizes = [memory_of(pid) for pid in pids]
                usage.pss = max(usage.pss, sum(size.get("Pss", 0) for size in sizes))
                usage.private = max(usage.private, sum(size.get("Pss_Anon", 0) for size in sizes))
                if watch:
                    watch(pids)
            with suppress(subprocess.TimeoutExpired):
                usage.output = process.communicate(timeout=0.2)[0]
                break
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    usage.seconds = time.perf_counter() - started
    return usage


def memory_of(pid: int, mapping: str | None = None) -> dict[str, int]:
    """Linux's counters, in bytes, of a process, or of its mappings whose file name holds `mapping`."""
    try:
        text = Path(f"/proc/{pid}/{'smaps' if mapping else 'smaps_rollup'}").read_text()
    except OSError:  # it has just ended
        return {}
    totals: dict[str, int] = {}
    for block in re.split(r"\n(?=[0-9a-f]+-)", text):
        if mapping is None or mapping in block.partition("\n")[0]:
            for name, size in re.findall(r"^(\w+): +(\d+) kB", block, re.M):
                totals[name] = totals.get(name, 0) + 1024 * int(size)
    return totals


def time_command(command: Sequence[object]) -> float:
    return seconds_of(lambda: subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL))


def reclaim_memory(size: int) -> None:
    """A virtual machine may hand freed memory back to its host, and whoever touches it next waits for it."""
    np.ones(size, np.uint8)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@cache
def code_id() -> str:
    """A hash of the package and the benchmarks, so that a kept result serves only the code that made it."""
    root = Path(__file__).parents[1]
    files = sorted(file for folder in ("sparkpool", "benchmarks") for file in (root / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def folder_for_this_code(work: str) -> Path:
    """The type of a --work flag."""
    (folder := Path(work) / code_id()).mkdir(parents=True, exist_ok=True)
    return folder


def hardware() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return f"{psutil.cpu_count()} cores of {name[1] if name else platform.machine()}, {memory:.0f} GiB"

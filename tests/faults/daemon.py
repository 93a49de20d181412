"""PySpark's daemon, with traps that hold one worker at a chosen point of its task.

A task's file is open for milliseconds, so a kill by the clock would seldom land there.
"""

import os
import runpy
import time
from contextlib import suppress
from pathlib import Path

from sparkpool.destinations.parquet_file import PartFile
from sparkpool.pipeline.encoding import Encoding


def trap(point):
    """Of the workers that come by, the one whose rename succeeds waits until that file is removed."""
    folder = Path(os.environ["FAULT_TRAPS"])
    with suppress(FileNotFoundError):
        caught = (folder / point).rename(folder / f"{os.getpid()}.caught")
        while caught.exists():
            time.sleep(0.02)


def then_trap(method, point):
    def trapped(*arguments):
        result = method(*arguments)
        trap(point)
        return result

    return trapped


if __name__ == "__main__":
    Encoding.__call__ = then_trap(Encoding.__call__, "after encoding a batch")
    PartFile.write = then_trap(PartFile.write, "in mid-file")
    PartFile.close = then_trap(PartFile.close, "with its file whole but not reported")
    runpy.run_module("pyspark.daemon", run_name="__main__")

"""`make faults`; docs/testing.md says what it does."""

import argparse
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.faults.run import FULL, NOT_KILLS, run_faults

parser = argparse.ArgumentParser(description="Kill jobs at random moments, rerun them and compare every id.")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument(
    "--only", choices=list(FULL), action="append", help="an engine, or a kind of Spark; default: all"
)
options = parser.parse_args()

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
folder = Path(tempfile.mkdtemp(prefix="sparkpool-faults-"))
print(f"Seed {options.seed}. If a check fails, the logs stay in {folder}.", flush=True)
plan = {kind: FULL[kind] for kind in options.only or FULL}
made = run_faults(folder, plan, options.seed, partial(print, flush=True))
shutil.rmtree(folder)
kills = sum(count for fault, count in made.items() if fault not in NOT_KILLS)
print(f"Every id came out once, with its vector, after {kills} kills. Faults: {dict(made)}")

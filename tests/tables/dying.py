"""Runs a command that is killed on the way: `python -m tests.tables.dying STEP DELAY COMMAND...`.

It sends SIGKILL to its own process group, DELAY seconds after its STEP-th step. Start it in a new session.
"""

import itertools
import os
import signal
import sys
import threading
from functools import wraps

import pytest
from deltalake.table import DeltaTable, TableAlterer

from sparkpool.cli.main import main
from sparkpool.destinations.parquet_file import PartFile
from sparkpool.store.location import Location


def at_step(patch, number, action, in_catalog):
    """Call `action` at a step, which is the moment before or after a change to the output."""
    if in_catalog:
        from sparkpool.spark.catalog_output import CatalogDestination
        from sparkpool.spark.catalog_writer import CatalogWriter, OutputTable

        changes = [(CatalogWriter, "write"), (CatalogDestination, "commit"), (OutputTable, "set_record")]
    else:
        changes = [(PartFile, "write"), (Location, "move_to"), (DeltaTable, "create_write_transaction")]
        changes += [(DeltaTable, "create"), (TableAlterer, "set_table_properties")]
    steps = itertools.count(1)

    def between_steps(method):
        @wraps(method)
        def call(*arguments, **keywords):
            if next(steps) == number:
                action()
            result = method(*arguments, **keywords)
            if next(steps) == number:
                action()
            return result

        return call

    for owner, name in changes:
        patch.setattr(owner, name, between_steps(getattr(owner, name)))


if __name__ == "__main__":
    step, delay, command = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    assert os.getpgrp() == os.getpid()

    def die():
        os.killpg(os.getpid(), signal.SIGKILL)

    later = threading.Timer(delay, die)
    later.daemon = True
    at_step(pytest.MonkeyPatch(), step, later.start if delay else die, "--output-table" in command)
    sys.exit(main(command))

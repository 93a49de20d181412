import json
import os
import time

import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.store import lock
from sparkpool.store.location import Location


@pytest.fixture
def lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3.0)
    return lambda: lock._Lease(Location.of(tmp_path / "lease"), Location.of(tmp_path / "out"))


def test_a_lock_is_refused_while_held_and_free_once_its_process_is_gone(tmp_path):
    folder = Location.of(tmp_path / "out")
    held = lock.acquire_lock(folder)
    with pytest.raises(SparkpoolError, match="Another job"):
        lock.acquire_lock(folder)
    lock.acquire_lock(Location.of(tmp_path / "other")).release()
    os.close(held._descriptor)  # all that a kill does: the file stays

    lock.acquire_lock(folder).release()
    assert os.listdir(tmp_path) == []


def test_a_live_lease_is_refused(lease, tmp_path):
    held = lease()
    with pytest.raises(SparkpoolError, match="Another job"):
        lease()
    held.check()
    held.release()
    assert os.listdir(tmp_path) == []


def test_a_dead_lease_is_waited_out_and_its_owner_cannot_come_back(lease, tmp_path):
    stalled = lease()
    stalled._stopped.set()
    stalled._renewer.join()
    (tmp_path / "lease").write_text(json.dumps({"owner": stalled._owner, "expires": time.time() + 0.2}))

    held = lease()

    with pytest.raises(SparkpoolError, match="Another job"):
        stalled.check()
    stalled.release()
    held.check()
    held.release()


def test_a_lease_read_in_the_middle_of_its_renewal_is_still_refused(lease, monkeypatch):
    held, read, faults = lease(), Location.read_bytes, [OSError("java.io.EOFException")] * 2

    def torn_at_first(file):
        if faults:
            raise faults.pop()
        return read(file)

    monkeypatch.setattr(Location, "read_bytes", torn_at_first)
    with pytest.raises(SparkpoolError, match="Another job"):
        lease()
    held.release()

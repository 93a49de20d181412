"""Locks that allow one writer to a folder at a time. The lock of a writer that has died is released."""

import fcntl
import io
import json
import os
import threading
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location

LEASE_SECONDS = 60.0
_READ_ATTEMPTS = 5


class Lock(ABC):
    follows_crash: bool  # whether the last holder may have died
    _folder: Location

    @abstractmethod
    def _held(self) -> bool: ...

    @abstractmethod
    def release(self, unfinished: bool = False) -> None:
        """With `unfinished`, the next holder is told that it follows a crash."""

    def check(self) -> None:
        """Raise unless this job still holds the lock."""
        if not self._held():
            raise self._busy()

    def _busy(self) -> SparkpoolError:
        return SparkpoolError(
            f"Another job is writing to {self._folder}. Wait for it to end, or choose another folder."
        )


def acquire_lock(folder: Location) -> Lock:
    file = folder.parent / f".{folder.name}.lock"
    return _FileLock(file, folder) if folder.on_disk else _Lease(file, folder)


class _FileLock(Lock):
    """For disks: the operating system's lock on a file, which it releases when the process ends."""

    follows_crash = True  # this lock cannot tell

    def __init__(self, file: Location, folder: Location) -> None:
        self._path, self._folder = file.path, folder
        while True:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(self._descriptor)
                raise self._busy() from None
            if self._held():
                return
            os.close(self._descriptor)  # the last holder removed the file while we were opening it

    def _held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        except FileNotFoundError:
            return False

    def release(self, unfinished: bool = False) -> None:
        if self._held():
            os.unlink(self._path)
        os.close(self._descriptor)


class _Lease(Lock):
    """For storage with no locks: a file that names its owner, and expires unless it is renewed."""

    def __init__(self, file: Location, folder: Location) -> None:
        self._file, self._folder, self._owner = file, folder, uuid.uuid4().hex
        self.follows_crash = False
        self._in_use = threading.Lock()  # keeps a check from reading this job's own half-written renewal
        file.storage.with_retries(self._take)
        time.sleep(LEASE_SECONDS / 200)  # if two jobs wrote a lease at once, let the later write arrive
        self.check()
        self._stopped = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def _read(self) -> dict | None:
        """The current lease, or None if there is none.

        This takes several attempts, since Hadoop shows a file that is still being written: it is truncated,
        or does not match its size or checksum.
        """
        for tries_left in range(_READ_ATTEMPTS - 1, -1, -1):
            try:
                with self._in_use:
                    return json.loads(self._file.read_bytes())
            except (FileNotFoundError, ValueError):
                pass
            except OSError:
                if not tries_left:
                    raise
            if not self._file.exists():
                break
            time.sleep(LEASE_SECONDS / 200)
        return None

    def _take(self) -> None:
        self._wait_for_expiry()
        self._renew()

    def _wait_for_expiry(self) -> None:
        """Wait until another job's lease expires. If it is renewed meanwhile, its owner is alive: raise."""
        first = self._read()
        if first is None or first["owner"] == self._owner:
            return
        self.follows_crash = True
        deadline = min(first["expires"], time.time() + LEASE_SECONDS)
        while time.time() < deadline:
            time.sleep(LEASE_SECONDS / 60)
            lease = self._read()
            if lease is None:
                return
            if lease != first:
                raise self._busy()

    def _renew(self, expired: bool = False) -> None:
        lease = {"owner": self._owner, "expires": time.time() + (0 if expired else LEASE_SECONDS)}
        with self._in_use:
            # No retries: after a long wait this could overwrite the lease of a job that has taken over.
            self._file.storage.write(self._file.path, io.BytesIO(json.dumps(lease).encode()))

    def _held(self) -> bool:
        return (self._read() or {}).get("owner") == self._owner

    def _keep_renewing(self) -> None:
        while not self._stopped.wait(LEASE_SECONDS / 12):
            with suppress(OSError):  # the next renewal may succeed, and check() runs before publishing
                if not self._held():
                    return
                self._renew()

    def release(self, unfinished: bool = False) -> None:
        self._stopped.set()
        self._renewer.join()
        with suppress(OSError):  # it expires anyway
            if not self._held():
                return
            if unfinished:
                self._renew(expired=True)
            else:
                self._file.delete()

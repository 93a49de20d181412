"""Temporary folders on the local disk that last as long as an object needs them."""

import atexit
import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path


class Scratch:
    """A temporary folder that is deleted once no process refers to this object any more.

    A fork copies the object, and either process may outlive the other. So the folder is held under a shared
    lock, which forks inherit, and only the last process to release it deletes the folder.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="sparkpool-"))
        descriptor = os.open(self.path, os.O_RDONLY)
        with suppress(OSError):  # the file system has no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        weakref.finalize(self, _release, self.path, descriptor, os.getpid())


def _release(folder: Path, descriptor: int, creator: int) -> None:
    os.close(descriptor)
    if not _delete_if_unused(folder, creator):
        # The workers of a multiprocessing pool exit without running finalizers, so try again at the end.
        atexit.register(_delete_if_unused, folder, creator)


def _delete_if_unused(folder: Path, creator: int) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except BlockingIOError:
        return False
    except OSError:  # without locks, the folder belongs to the process that created it
        if os.getpid() != creator:
            return False
    shutil.rmtree(folder, ignore_errors=True)
    return True

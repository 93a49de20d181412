import errno
import os
from contextlib import contextmanager, suppress

import pytest

from sparkpool.store.location import Location
from sparkpool.store.storage import Disk


class Killed(BaseException):
    pass


def refuse(*_):
    raise OSError(errno.ENOTSUP, "Operation not supported")


@pytest.fixture(params=["disk", "object store", "no hard links", "no folder renames"])
def storage(request, monkeypatch):
    """An object store and two kinds of mount, imitated on the disk. tests/cluster has a real store."""
    if request.param == "object store":
        monkeypatch.setattr(Disk, "renames", False)
        move, write = Location.move_to, Location.write_bytes

        def move_a_file(self, target):
            assert self.info().is_file
            target.parent.make_folder()
            move(self, target)

        monkeypatch.setattr(Location, "move_to", move_a_file)
        monkeypatch.setattr(
            Location, "write_bytes", lambda self, b: (self.parent.make_folder(), write(self, b))
        )
    elif request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    elif request.param == "no folder renames":
        rename = Disk.move
        monkeypatch.setattr(Disk, "move", lambda s, a, b: refuse() if os.path.isdir(a) else rename(s, a, b))
        monkeypatch.setattr(Disk, "swap", lambda *_: False)
    return request.param


@pytest.fixture
def killed_after():
    """`with killed_after(n) as fate:` lets n changes through and none after, clean-up included."""

    @contextmanager
    def run(changes):
        fate = {"left": changes, "killed": False}

        def mortal(change):
            def changed(*arguments):
                fate["left"] -= 1
                if fate["left"] < 0:
                    fate["killed"] = True
                    raise Killed
                return change(*arguments)

            return changed

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for name in ("move_to", "swap_with", "write_bytes", "delete"):
                patch.setattr(Location, name, mortal(getattr(Location, name)))
            yield fate

    return run

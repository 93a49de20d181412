from contextlib import contextmanager, suppress

import pytest

from sparkpool.store.location import Location
from sparkpool.store.storage import Disk


class Killed(BaseException):
    pass


@pytest.fixture(params=["disk", "object store"])
def storage(request, monkeypatch):
    """The object store's way of publishing, run on the disk. tests/cluster has a real one."""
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

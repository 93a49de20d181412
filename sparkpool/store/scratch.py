"""Files on the local disk that last as long as an object needs them."""

import shutil
import tempfile
import weakref
from pathlib import Path


class Scratch:
    """A temporary folder that lives as long as something refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="sparkpool-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

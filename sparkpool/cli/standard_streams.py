"""Standard output and standard error that may be closed, on a full disk or a broken pipe."""

import io
import os
import sys
from typing import Any


class _BestEffortFile(io.FileIO):
    """Drops what cannot be written, and tries again with the next message."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content) or len(content)
        except OSError:
            return len(content)


def protect_standard_streams() -> None:
    """Make sure that a message which cannot be shown never stops the work.

    A stream that a host such as a notebook has put in place of Python's own is left alone.
    """
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # The next file to be opened would get this number, and libraries would write messages into it.
            _point_at_null_device(descriptor)
    if sys.stderr is sys.__stderr__:
        encoding = sys.stderr.encoding if sys.stderr else "utf-8"
        file = io.BufferedWriter(_BestEffortFile(2, "w", closefd=False))
        sys.stderr = io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=True)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a summary may quote words that the locale cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")


def print_result(text: str) -> None:
    """Print to standard output, and raise an OSError now if that fails."""
    try:
        print(text, flush=True)
    except OSError:
        # Python would try to write the text again as it exits, and change the exit code to 120.
        _point_at_null_device(sys.stdout.fileno())
        raise


def _point_at_null_device(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)

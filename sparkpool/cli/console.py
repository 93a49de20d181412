"""Standard output and standard error, which may be a terminal, a log, closed, full or a broken pipe."""

import io
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparkpool.progress import log
from sparkpool.store.redaction import scrubbed

_SECONDS_BETWEEN_LINES = 10


def _text(record: logging.LogRecord) -> str:
    return ("Warning: " if record.levelno >= logging.WARNING else "") + scrubbed(record.getMessage())


class _LineHandler(logging.Handler):
    """For a log file: every message, but a step's progress at most once every ten seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._label, self._shown_at = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = _text(record)
        if step := getattr(record, "step", None):
            label = step[0]
            if label != self._label:
                text = f"{label}..."
            elif time.monotonic() - self._shown_at < _SECONDS_BETWEEN_LINES:
                return
            self._label, self._shown_at = label, time.monotonic()
        print(text, file=sys.stderr, flush=True)


class _ProgressBarHandler(logging.Handler):
    """For a terminal: one progress bar for the current step, with messages printed above it."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def emit(self, record: logging.LogRecord) -> None:
        bar = self._progress
        if not (step := getattr(record, "step", None)):
            bar.console.print(_text(record), markup=False, highlight=False, soft_wrap=True)
            return
        label, done, total = step
        if bar.tasks and bar.tasks[0].description != label:
            bar.remove_task(bar.tasks[0].id)
        if not bar.tasks:
            bar.add_task(label, total=None)
            bar.start()
        bar.update(bar.tasks[0].id, completed=done, total=total)

    def close(self) -> None:
        self._progress.stop()
        super().close()


@contextmanager
def reporting() -> Iterator[None]:
    """Show the package's log records on standard error for the length of the block."""
    handler = _ProgressBarHandler() if sys.stderr.isatty() else _LineHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
        handler.close()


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

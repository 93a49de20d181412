"""The progress of a teacher's pass, which is slow enough that users want to know the time left."""

import time

from sparkpool.progress import advance


def report_progress(label: str, done: int, total: int, started: float) -> None:
    """`started` is the `time.monotonic()` at which the pass began."""
    if 0 < done < total:
        seconds = (time.monotonic() - started) * (total / done - 1)
        label += (
            f" (about {seconds:.0f} s left)" if seconds < 120 else f" (about {seconds / 60:.0f} min left)"
        )
    advance(label, done, total)

"""Progress and warnings travel as log records, so that the library prints nothing by itself."""

import logging

log = logging.getLogger("sparkpool")


def advance(label: str, done: int, total: int | None = None) -> None:
    """Say how far the step called `label` has come."""
    log.info(
        "%s: %s", label, f"{done:,}/{total:,}" if total else f"{done:,}", extra={"step": (label, done, total)}
    )

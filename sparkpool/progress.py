"""Progress and warnings are sent as log records, so that the library prints nothing by itself."""

import logging

log = logging.getLogger("sparkpool")


def advance(label: str, done: int, total: int | None = None) -> None:
    """Report that the step called `label` has finished `done` units of work out of `total`."""
    log.info(
        "%s: %s", label, f"{done:,}/{total:,}" if total else f"{done:,}", extra={"step": (label, done, total)}
    )

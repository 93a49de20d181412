"""The errors that a user can mend, and help in wording them."""

import difflib
from collections.abc import Iterable


class SparkpoolError(ValueError):
    """Bad input or settings. The message names the cause and the way out; commands exit with 2."""

    exit_code = 2


class OutOfDateError(SparkpoolError):
    """A folder holds a result of other inputs or settings, which only --overwrite replaces."""


class WorkerError(SparkpoolError):
    """A worker died, by no mistake of the user's. Commands exit with 1, and may be run again."""

    exit_code = 1


class GateError(SparkpoolError):
    """A result failed a gate such as --min-rows, and was not published. Commands exit with 3."""

    exit_code = 3

    def __init__(self, message: str, facts: dict | None = None) -> None:
        super().__init__(message)
        self.facts = facts or {}


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names a choice a slip of the finger away; else empty."""
    plain = {_plain(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(_plain(name), plain, n=1, cutoff=0.65)
    # A slip drops, adds, changes or swaps a letter or two: `context` is no misspelt `text`.
    is_near = nearest and sum(line[0] != " " for line in difflib.ndiff(_plain(name), nearest[0])) <= 2
    return f" Did you mean {plain[nearest[0]]!r}?" if is_near else ""


def _plain(name: str) -> str:
    return name.casefold().replace("_", "-").strip("- ")

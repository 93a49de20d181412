"""The errors that are reported to users without a traceback, and helpers for their messages."""

import difflib
from collections.abc import Iterable


class SparkpoolError(ValueError):
    """Bad input or settings. The message names the cause and the way out; commands exit with 2."""

    exit_code = 2


class OutOfDateError(SparkpoolError):
    """A folder holds a result made from other inputs or settings, and --overwrite was not given."""


class WorkerError(SparkpoolError):
    """A worker died through no mistake of the user's. Commands exit with 1, and may be run again."""

    exit_code = 1


class ConflictError(WorkerError):
    """Another writer committed to a table during a run, which has therefore published nothing."""

    def __init__(self, table: object, cause: object) -> None:
        super().__init__(
            f"Another writer changed {table} during this run, which has published nothing ({cause}). "
            "Run the command again."
        )


class GateError(SparkpoolError):
    """A result failed a gate such as --min-rows, and was not published. Commands exit with 3."""

    exit_code = 3

    def __init__(self, message: str, facts: dict | None = None) -> None:
        super().__init__(message)
        self.facts = facts or {}


class WaitingError(GateError):
    """Some rows wait for a person's decision, and all others were published. Commands exit with 3."""

    def __init__(self, message: str) -> None:
        super().__init__(message, {"status": "waiting"})


def count_of(number: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,000 rows". A verb may follow the noun: count_of(n, "row is", "rows are")."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence such as " Did you mean 'text'?" if `name` looks like a typo of a choice, or else ""."""
    plain = {_plain(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(_plain(name), plain, n=1, cutoff=0.65)
    # A typo changes only a letter or two: `context` is similar to `text`, but is no misspelling of it.
    is_near = nearest and sum(line[0] != " " for line in difflib.ndiff(_plain(name), nearest[0])) <= 2
    return f" Did you mean {plain[nearest[0]]!r}?" if is_near else ""


def _plain(name: str) -> str:
    return name.casefold().replace("_", "-").strip("- ")

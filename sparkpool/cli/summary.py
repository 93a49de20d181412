"""`--summary URI`: how a run ended, stored where a scheduler finds it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparkpool.corpus import is_temporary
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.progress import log
from sparkpool.steps.context import Context, Summary
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import now, write_json

FORMAT_VERSION = 1
FAILED = 1  # not by the user's mistake: a lost cluster, say, or a bug
INTERRUPTED = 130
_FOLDERS = ("input", "output", "model", "predictor", "report", "path")


def exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return int(error.code or 0)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else getattr(error, "exit_code", FAILED)


@contextmanager
def stored_summary(
    uri: str | None, command: str, values: dict[str, Any], context: Context
) -> Iterator[Summary]:
    """Fill the dict that this yields. It is first stored as "running", so that a killed run does not leave
    yesterday's success behind, and a place that cannot be written is found before the work."""
    summary: Summary = {}
    if uri is None:
        yield summary
        return
    file = Location.of(str(uri))
    _check_apart(file, values)
    header = {"format_version": FORMAT_VERSION, "command": command, "started": now()}

    def store(content: Summary) -> None:
        with storage_errors(f"write the summary {file}"):
            file.parent.make_folder()
            write_json(file, {**content, **header})

    store({"status": "running"})
    try:
        yield summary
    except BaseException as error:
        refused: Summary = {"status": "failed"}
        if isinstance(error, GateError):
            refused = {"status": "refused", **error.facts}
            if not context.so_far:  # else the counts at the top are those of a stream's published batches
                refused |= error.facts.get("refused", {})
        cause = str(error)[:2000] if isinstance(error, Exception) else "It was interrupted."
        try:
            store(
                {**context.so_far, **refused, "error": cause, "exit_code": exit_code(error), "ended": now()}
            )
        except Exception as second:  # the first error matters more
            log.warning("%s", second)
        raise
    store({"status": "done", **summary, "exit_code": 0, "ended": now()})


def _check_apart(file: Location, values: dict[str, Any]) -> None:
    for name in (name for name in _FOLDERS if isinstance(values.get(name), str) and values[name]):
        folder = Location.of(values[name])
        below = file.relative_to(folder)
        is_inside = folder.root == file.root and below.partition("/")[0] != ".."
        if is_inside and (name != "input" or below == "." or not is_temporary(below)):
            raise SparkpoolError(f"The summary {file} would lie in the {name} {folder}. Put it elsewhere.")

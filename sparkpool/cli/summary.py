"""`--summary URI` stores how a run ended, as a JSON file that a scheduler can read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any

from sparkpool.commands.common.context import Context, Summary
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.progress import log
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import MANIFEST, now, write_json
from sparkpool.store.redaction import scrubbed

FORMAT_VERSION = 1
FAILED = 1  # the exit code of a failure that is not the user's mistake, such as a lost cluster or a bug
INTERRUPTED = 130
# The settings that name a command's inputs and results. A summary must not be stored inside any of them.
_CORPORA = ("input", "train", "dev", "test")
_FOLDERS = ("output", "model", "features", "predictor", "report", "path", "vectors")
_HEADER = {"format_version", "command", "started"}


def exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return int(error.code or 0)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else getattr(error, "exit_code", FAILED)


@contextmanager
def stored_summary(
    uri: str | None, command: str, values: dict[str, Any], context: Context
) -> Iterator[Summary]:
    """Yield a dict for the command's summary, and store it at `uri` when the block ends, even by an error.

    The file is first written with the status "running". That way a killed run does not leave an earlier
    run's success behind, and a location that cannot be written is noticed before the work starts.
    """
    summary: Summary = {}
    if uri is None:
        yield summary
        return
    file = Location.of(str(uri))
    _check_location(file, values)
    header = {"format_version": FORMAT_VERSION, "command": command, "started": now()}

    def store(content: Summary) -> None:
        with storage_errors(f"write the summary {file}"):
            file.parent.make_folder()
            write_json(file, {**content, **header})

    store({"status": "running"})
    try:
        yield summary
    except BaseException as error:
        outcome: Summary = {"status": "failed"}
        if isinstance(error, GateError):
            outcome = {"status": "refused", **error.facts}
            # A stream reports the batches that it did publish. Otherwise report the refused counts.
            if not context.so_far:
                outcome |= error.facts.get("refused", {})
        cause = scrubbed(str(error))[:2000] if isinstance(error, Exception) else "It was interrupted."
        try:
            store(
                {
                    "ran_on": "spark" if context.uses_spark else "local",
                    **context.so_far,
                    **outcome,
                    "error": cause,
                    "exit_code": exit_code(error),
                    "ended": now(),
                }
            )
        except Exception as second:  # the first error matters more
            log.warning("%s", second)
        raise
    store({"status": "done", **summary, "exit_code": 0, "ended": now()})


def _check_location(file: Location, values: dict[str, Any]) -> None:
    """Refuse to overwrite anything but an earlier summary, or to write inside an input or a result."""
    from sparkpool.sources.files.listing import InputFolder

    real = file.resolved()
    with storage_errors(f"write the summary {file}"):
        if (info := file.info()).size != 0 and file.exists() and not (info.is_file and _is_summary(file)):
            raise SparkpoolError(
                f"{file} is no summary, and would be replaced by one. Put the summary elsewhere."
            )
        parents = [Location(str(above), real.root, real.query) for above in PurePosixPath(real.path).parents]
        for folder in parents[:2]:  # the file could be in a result, or in one of its partitions
            if (folder / MANIFEST).exists():
                raise SparkpoolError(
                    f"The summary {file} would lie in the result {folder}. Put it elsewhere."
                )
        for name, path in _paths_in(values):
            place = Location.of(path).resolved()
            if place.root != real.root:
                continue
            found = InputFolder.of(place) if name in _CORPORA else InputFolder(place, ())
            below = real.relative_to(found.folder)
            is_inside = below.partition("/")[0] != ".."
            # Inside a corpus's folder, only a name that would be read as input is a problem.
            if below == "." or (is_inside and (name not in _CORPORA or found.holds(below))):
                raise SparkpoolError(f"The summary {file} would lie in the {name} {place}. Put it elsewhere.")


def _paths_in(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in (*_CORPORA, *_FOLDERS):
        paths = values[name] if isinstance(values.get(name), list) else [values.get(name)]
        yield from ((name, path) for path in paths if path and isinstance(path, str))


def _is_summary(file: Location) -> bool:
    with suppress(ValueError, AttributeError), file.open() as opened:
        return (
            file.info().size < 1 << 28
            and opened.read(1) == b"{"
            and json.loads(b"{" + opened.read()).keys() >= _HEADER
        )
    return False

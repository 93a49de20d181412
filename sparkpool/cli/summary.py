"""`--summary URI`: how a run ended, stored where a scheduler finds it."""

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
FAILED = 1  # not by the user's mistake: a lost cluster, say, or a bug
INTERRUPTED = 130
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
        cause = scrubbed(str(error))[:2000] if isinstance(error, Exception) else "It was interrupted."
        try:
            store(
                {
                    "ran_on": "spark" if context.uses_spark else "local",
                    **context.so_far,
                    **refused,
                    "error": cause,
                    "exit_code": exit_code(error),
                    "ended": now(),
                }
            )
        except Exception as second:  # the first error matters more
            log.warning("%s", second)
        raise
    store({"status": "done", **summary, "exit_code": 0, "ended": now()})


def _check_apart(file: Location, values: dict[str, Any]) -> None:
    """A summary replaces only another, and lies where no command takes it for something else."""
    from sparkpool.sources.files.listing import InputFolder

    real = file.resolved()
    with storage_errors(f"write the summary {file}"):
        if (info := file.info()).size != 0 and file.exists() and not (info.is_file and _is_summary(file)):
            raise SparkpoolError(
                f"{file} is no summary, and would be replaced by one. Put the summary elsewhere."
            )
        results = [Location(str(above), real.root, real.query) for above in PurePosixPath(real.path).parents]
        for folder in (folder for folder in results[:2] if (folder / MANIFEST).exists()):
            raise SparkpoolError(f"The summary {file} would lie in the result {folder}. Put it elsewhere.")
        for name, path in _paths_in(values):
            place = Location.of(path).resolved()
            if place.root != real.root:
                continue
            found = InputFolder.of(place) if name in _CORPORA else InputFolder(place, ())
            below = real.relative_to(found.folder)
            if below == "." or (
                below.partition("/")[0] != ".." and (name not in _CORPORA or found.holds(below))
            ):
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

"""Going on with a killed run: each task notes the part that it has finished, and a rerun skips those."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from sparkpool import __version__
from sparkpool.errors import SparkpoolError, WorkerError
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import write_rows
from sparkpool.progress import log
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.splits import Split
from sparkpool.sources.source import Source, Tally
from sparkpool.store.formats import FileEntry, Recipe
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher

_FINISHED = "_finished"


def resume_key(recipe: Recipe) -> str:
    """Only a run with the same inputs, settings and release may use what another has left."""
    return _digest(json.dumps([__version__, recipe], sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


@dataclass(frozen=True)
class _Notes:
    """A part is known by its stretch of the input, so a rerun that cuts the input otherwise redoes it."""

    staging: Location
    columns: str

    def of(self, split: Split) -> Location:
        return self.staging / _FINISHED / f"{_digest(self.columns + repr(split))}.json"

    def write(self, split: Split, files: list[FileEntry], tally: Tally) -> None:
        with storage_errors(f"write to {self.staging.parent}"):
            sizes = {file["name"]: (self.staging / file["name"]).info().size for file in files}
            self.of(split).write_bytes(json.dumps([files, asdict(tally), sizes]).encode())


class ResumingWriter:
    """The Arrow writer, for files that the tasks read themselves."""

    name = "arrow"

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._resumed: set[str] = set()
        self.resumed_rows = 0

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> list[FileEntry]:
        assert isinstance(source, FileSource)
        notes = _Notes(staging, repr((plan.columns, plan.schema.names, plan.schema.types)))
        with storage_errors(f"write to {staging.parent}"):
            (staging / _FINISHED).make_folder()
            left = {file.location.relative_to(staging): file.size for file in staging.files()}
        recall = partial(self._recall, notes, left)
        try:
            parts = source.map(plan.columns, partial(write_rows, plan, staging), label, recall, notes.write)
        except BaseException as error:
            self._keep_after(error, staging)
            raise
        files = [file for part in parts for file in part]
        self.resumed_rows = sum(file.get("rows", 0) for file in files if file["name"] in self._resumed)
        return files

    def _recall(
        self, notes: _Notes, left: dict[str, int], split: Split
    ) -> tuple[list[FileEntry], Tally] | None:
        if (note := notes.of(split)).relative_to(notes.staging) not in left:
            return None
        with suppress(OSError, ValueError):  # a note that the kill cut short
            files, tally, sizes = json.loads(note.read_bytes())
            if sizes.items() <= left.items():
                self._resumed.update(sizes)
                return files, Tally(**tally)
        return None

    def _keep_after(self, error: BaseException, staging: Location) -> None:
        """Not after Ctrl-C, which gives the run up, nor after a refusal, which a rerun would repeat."""
        refused = isinstance(error, SparkpoolError) and not isinstance(error, WorkerError)
        with suppress(OSError):
            if not (refused or isinstance(error, KeyboardInterrupt)) and (staging / _FINISHED).files():
                self._publisher.keeps_staging = True
                log.warning("The finished parts stay in %s. Run the same command again to go on.", staging)

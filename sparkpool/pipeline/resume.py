"""Resuming an interrupted run: each task records the split that it has finished, and a rerun skips those."""

import hashlib
import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from sparkpool import __version__
from sparkpool.errors import SparkpoolError, WorkerError
from sparkpool.pipeline.computation import Erasure
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import Written, write_rows
from sparkpool.progress import log
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.splits import Split
from sparkpool.sources.source import Source, Tally
from sparkpool.store.formats import Recipe
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher

_FINISHED = "_finished"


def resume_key(recipe: Recipe) -> str:
    """Only a run with the same inputs, settings and release may use what another has left."""
    return _digest(json.dumps([__version__, recipe], sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


@dataclass(frozen=True)
class _FinishedSplits:
    """A record is named for its split and plan, so a rerun that changes either does the work again."""

    staging: Location
    plan_key: str

    def _name(self, split: Split) -> str:
        return f"{_FINISHED}/{_digest(self.plan_key + repr(split))}.json"

    def record(self, split: Split, written: Written, tally: Tally) -> None:
        with storage_errors(f"write to {self.staging.parent}"):
            sizes = {file["name"]: (self.staging / file["name"]).info().size for file in written.files}
            record = [written.files, written.row_counts, list(written.partitions), asdict(tally), sizes]
            (self.staging / self._name(split)).write_bytes(json.dumps(record).encode())

    def recall(self, staged_sizes: dict[str, int], split: Split) -> tuple[Written, Tally] | None:
        """What an earlier run wrote for `split`, if all its files are still whole."""
        if (name := self._name(split)) not in staged_sizes:
            return None
        with suppress(OSError, ValueError):  # The interruption may have cut the record short.
            files, row_counts, partitions, tally, sizes = json.loads((self.staging / name).read_bytes())
            if sizes.items() <= staged_sizes.items():
                rows = sum(file.get("rows", 0) for file in files)
                return Written(files, Counter(row_counts), set(partitions), rows), Tally(**tally)
        return None


@dataclass(frozen=True)
class ResumingWriter:
    """The Arrow writer for input files that the tasks read themselves."""

    publisher: Publisher
    name = "arrow"

    def write(self, source: Source, plan: Plan, staging: Location, label: str) -> Written:
        assert isinstance(source, FileSource)
        erasures = [step.computation for step in plan.steps if isinstance(step.computation, Erasure)]
        finished = _FinishedSplits(
            staging, repr((plan.columns, plan.schema.names, plan.schema.types, erasures))
        )
        with storage_errors(f"write to {staging.parent}"):
            (staging / _FINISHED).make_folder()
            sizes = staging.sizes()
        task, recall = partial(write_rows, plan, staging), partial(finished.recall, sizes)
        try:
            return Written.total(source.map(plan.columns, task, label, recall, finished.record))
        except BaseException as error:
            self._keep_finished_splits(error, staging)
            raise

    def _keep_finished_splits(self, error: BaseException, staging: Location) -> None:
        """Nothing is kept after Ctrl-C, which abandons the run, or after an error that would recur."""
        would_recur = isinstance(error, SparkpoolError) and not isinstance(error, WorkerError)
        with suppress(OSError):
            if not (would_recur or isinstance(error, KeyboardInterrupt)) and (staging / _FINISHED).files():
                self.publisher.keeps_staging = True
                log.warning("The finished parts stay in %s. Run the same command again to go on.", staging)

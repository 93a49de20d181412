"""The work of `sparkpool stream`: from one look at the input to the batches that it brings."""

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import combinations

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import SinkSettings
from sparkpool.commands.common.writing import knowing_formats, open_for
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError, WaitingError, count_of
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.pipeline.growth import Growth
from sparkpool.pipeline.job import Job
from sparkpool.pipeline.writer import Writer
from sparkpool.progress import log
from sparkpool.sources.files import CorpusFile, open_corpus
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.listing import InputFolder
from sparkpool.sources.taken.arrivals import Arrival, Arrivals
from sparkpool.sources.taken.ledger import Ledger
from sparkpool.sources.taken.log_names import unrotated
from sparkpool.sources.taken.settling import changed_since_listed
from sparkpool.store.formats import OutputManifest, total_counts
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import check_files
from sparkpool.store.stream_folder import first_manifest

_WAITING_SHOWN = 20
_DECISIONS = {
    "--take": "all its rows are new",
    "--take-rest": "it is that file, with new rows at its end",
    "--skip": "its rows are published already",
}

_PARTLY_NEW = "If only some of its rows are new, save those in a new file, and skip this one."

# For some of those flags, the names or patterns that they were given.
Decisions = Mapping[str, Sequence[str]]


class FileStream:
    """Enter `publisher` and call `start`, then `look` as often as needed.

    It is also its destination's `Checkpoint`, which records what a batch took just before the batch appears.
    """

    def __init__(self, settings: SinkSettings, job: Job, context: Context) -> None:
        self._settings, self._job, self._context = settings, job, context
        self._watched = InputFolder.to_watch(str(settings.input))
        self.publisher = job.stream_publisher()
        Input(settings, context, files=[]).check_apart_from(self.publisher.folder, self._watched.folder)
        self._batch: list[Arrival] = []
        self.summary: Summary = {"output": str(self.publisher.folder), "batches": 0, "files": 0}
        self.summary |= {**total_counts([]), "changed_files": []}
        context.so_far = self.summary

    def start(self) -> None:
        existing, folder, settings = self.publisher.existing, self.publisher.folder, self._settings
        self._destination = self._job.stream_batches(
            self.publisher, [{"path": str(self._watched.folder)}], self
        )
        with storage_errors(f"write to {folder}"):
            self._ledger = Ledger(folder, existing["stream"]["batches"] if existing else 0)
        self._arrivals = Arrivals(
            self._watched,
            self._destination.without_erased,
            self._ledger,
            self._context.engine,
            settings.read_options(),
            settings.id,
            self._open_file,
        )
        self._growth = Growth(
            self.publisher,
            self._ledger.record,
            self._open_file,
            lambda source: self._job.plan(source, self._destination, InlineEngine()),
        )
        if existing and self._ledger.batches:
            check_files(folder, existing)
            self._check_same_input(Location.of(existing["inputs"][0]["path"]))

    def _check_same_input(self, before: Location) -> None:
        """Names are recorded below the input, so it may move but must not be swapped for another folder."""
        now = self._watched.folder
        if str(before) == str(now) or before.root != now.root or not before.exists():
            return
        if not (now.on_disk and now.on_disk.samefile(before.path)):
            raise SparkpoolError(
                f"The stream in {self.publisher.folder} reads {before}, not {now}. "
                "Stream into a new folder, or if the input has moved, remove what is left of the old one."
            )

    def look(self, most_files: int, decisions: Decisions) -> Iterator[None]:
        """List the input once and publish what is new, pausing after each batch."""
        self._batch = []
        with storage_errors(f"go on with the stream in {self.publisher.folder}"):
            for batch in self._batches(most_files, decisions):
                self._publish(batch)
                yield
        self.summary["changed_files"] = sorted(self._arrivals.waiting)

    def _batches(self, most_files: int, decisions: Decisions) -> Iterator[list[Arrival]]:
        """A decision about a file that does not wait is ignored, so the same command can be run again."""
        yield from self._arrivals.batches(most_files)
        named = {flag: self._files_named(decisions.get(flag, ()), flag) for flag in _DECISIONS}
        for first, second in combinations(named, 2):
            if both := named[first] & named[second] & self._arrivals.waiting.keys():
                raise SparkpoolError(f"Both {first} and {second} name {min(both)}. Choose one of them.")
        yield from self._arrivals.decided(named["--take"], named["--take-rest"], named["--skip"], most_files)
        for name in sorted(named["--take-rest"] & self._arrivals.waiting.keys()):
            log.warning("%s is not a taken file with rows added at its end, so it has no rest to take.", name)

    def _files_named(self, patterns: Sequence[str], flag: str) -> set[str]:
        listing, chosen = self._arrivals.listing, set[str]()
        for pattern in patterns:
            names = {pattern} if pattern in listing else {n for n in listing if fnmatchcase(n, pattern)}
            if not names:
                raise SparkpoolError(
                    f"{flag} names {pattern}, but there is no such file in {self._watched.folder}. "
                    "Give its path below that folder."
                )
            chosen |= names
        return chosen

    def questions(self) -> list[str]:
        """For the first few waiting files, why each waits and how to settle it."""
        questions = []
        for name, waiting in sorted(self._arrivals.waiting.items())[:_WAITING_SHOWN]:
            flags = (flag for flag in _DECISIONS if flag != "--take-rest" or waiting.has_rest)
            lines = [f"{name} {waiting.verdict.reason}. Run once with one of:"]
            lines += [f"  {shlex.quote(f'{flag}={name}')}  if {_DECISIONS[flag]}" for flag in flags]
            if not waiting.has_rest:
                lines.append(f"  {_PARTLY_NEW}")
            questions.append("\n".join(lines))
        return questions

    def check_none_waits(self) -> None:
        if count := len(self._arrivals.waiting):
            subject = "One file waits" if count == 1 else f"{count:,} files wait"
            lines = [
                f"{subject} for a decision. The rows of all other files are published.",
                *self.questions(),
            ]
            raise WaitingError("\n".join(lines))

    def batch_has_changed(self) -> bool:
        """Whether a file of the last batch that was tried has changed or gone since it was listed."""
        return bool(changed_since_listed([arrival.file for arrival in self._batch]))

    def _open_file(self, file: CorpusFile) -> FileSource:
        """Open one file on the driver, with the stream's columns, setting its bad rows aside."""
        options, engine = replace(self._settings.read_options(), bad_rows="quarantine"), InlineEngine()
        pinned = self._destination.pinned_columns()
        return open_corpus([file], options, self._job.columns.needed, engine, pinned)

    @cached_property
    def _writer(self) -> Writer:
        return self._context.writer(self._settings.writer, self.publisher.staging)

    def _publish(self, batch: list[Arrival]) -> None:
        started, self._batch, names = time.monotonic(), batch, [arrival.file.name for arrival in batch]
        files = [self._growth.resume(a.file, a.earlier) if a.earlier else a.file for a in batch]
        files = knowing_formats(files, (unrotated(e.name) for e in self._ledger.record if not e.ignored))
        self._reading = Input(self._settings, self._context, files)
        source = open_for(self._destination, self._reading, self._job.columns.needed)
        subject = f"The batch of {names[0]}" + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
        pipeline = replace(self._job.pipeline(source, self._destination, self._writer), label="")
        result = pipeline.run(source, subject=subject, input_files=len(names))
        counts = result.counts
        self.summary |= total_counts([self.summary, counts])
        self.summary["batches"] += 1
        self.summary["files"] += len(names)
        bad = counts["quarantined_rows"] + counts["quarantined_files"]
        log.info(
            "Batch %d: %s from %s in %.1f s%s.",
            result.facts["batch"],
            count_of(counts["rows"], "row"),
            count_of(len(names), "file"),
            time.monotonic() - started,
            f"; {count_of(bad, 'row or file', 'rows or files')} quarantined" if bad else "",
        )
        warn_of_coverage(
            counts["known_tokens"],
            counts["tokens"],
            self._job.operation.encoder.model.tokenizer,
            lambda: [each["word"] for each in self._job.unknown_words(source, pipeline)],
        )

    # The `Checkpoint` protocol.

    @property
    def inputs(self) -> Sequence[str]:
        return [arrival.file.name for arrival in self._batch]

    def check(self) -> None:
        self.publisher.lock.check()

    def prepare(self, content: OutputManifest) -> None:
        entries = self._arrivals.entries_for(self._batch, self._reading.read)
        if self.publisher.existing is None:
            self.publisher.publish(first_manifest(content, "files"), [])
        self._ledger.add_page(entries)

"""The work of `sparkpool stream`: from one look at the input to the batches that it brings."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import SinkSettings
from sparkpool.commands.common.writing import knowing_formats, open_for
from sparkpool.destinations.folder.batches import StreamBatches
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.pipeline.growth import Growth
from sparkpool.pipeline.job import Job
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.writer import Writer
from sparkpool.progress import log
from sparkpool.sources.files import CorpusFile, open_corpus
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.listing import InputFolder
from sparkpool.sources.source import Source
from sparkpool.sources.taken.arrivals import Arrival, Arrivals
from sparkpool.sources.taken.ledger import Ledger
from sparkpool.store.formats import OutputManifest, total_counts
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import check_files
from sparkpool.store.publish import Publisher
from sparkpool.store.stream_folder import first_manifest

_CHANGED_NAMED = 20


class FileStream:
    """It is its destination's `Checkpoint`. Enter `publisher`, then call `resume`."""

    def __init__(self, settings: SinkSettings, job: Job, context: Context) -> None:
        self.settings, self.job, self.context, self.gates = settings, job, context, job.output.gates
        self.watched = InputFolder.to_watch(str(settings.input))
        self.publisher = Publisher[OutputManifest](settings.output, job.operation.kind)
        self._corpus = Input(settings, context, files=[])
        self._corpus.check_apart_from(self.publisher.folder, self.watched.folder)
        self._columns = job.columns
        self._batch: list[Arrival] = []
        self.summary: Summary = {"output": str(self.publisher.folder), "batches": 0, "files": 0}
        self.summary |= {**total_counts([]), "changed_files": []}
        context.so_far = self.summary

    def resume(self) -> None:
        existing, folder = self.publisher.existing, self.publisher.folder
        recipe = self.job.stream_recipe([{"path": str(self.watched.folder)}])
        self._destination = StreamBatches(self.publisher, recipe, "files", self, self.settings.add_columns)
        with storage_errors(f"write to {folder}"):
            self._ledger = Ledger(folder, existing["stream"]["batches"] if existing else 0)
        self._arrivals = Arrivals(
            self.watched.folder, self._ledger, self.context.engine, self._report_changed
        )
        if existing and self._ledger.batches:
            check_files(folder, existing)
            self._check_same_input(Location.of(existing["inputs"][0]["path"]))

    def _check_same_input(self, before: Location) -> None:
        """Files are known by their names below the input, so it may move but not be swapped for another."""
        now = self.watched.folder
        if str(before) == str(now) or before.root != now.root or not before.exists():
            return
        if not (now.on_disk and now.on_disk.samefile(before.path)):
            raise SparkpoolError(
                f"The stream in {self.publisher.folder} reads {before}, not {now}. "
                "Stream into a new folder, or if the input has moved, remove what is left of the old one."
            )

    def _report_changed(self, name: str) -> None:
        if name not in (changed := self.summary["changed_files"]):
            changed.append(name)
            if len(changed) <= _CHANGED_NAMED:
                log.warning(
                    "%s has changed since it was encoded, and is not read again. "
                    "Put new rows in a file of a new name.",
                    name,
                )

    def look(self, most_files: int) -> Iterator[None]:
        """List the input once and publish what is new, pausing after each batch."""
        files = self._arrivals.unfamiliar(self.watched.files())
        for start in range(0, len(files), most_files):
            with storage_errors(f"go on with the stream in {self.publisher.folder}"):
                arrivals = map(self._resumed, self._arrivals.examine(files[start : start + most_files]))
                self._batch = list(filter(None, arrivals))
            if self._batch:
                self._publish()
            yield
        if self._arrivals.must_look_again:
            yield from self.look(most_files)

    def _resumed(self, arrival: Arrival) -> Arrival | None:
        if arrival.earlier is None:
            return arrival
        growth = Growth(self.publisher, self._on_driver, lambda source: self._plan(source, InlineEngine()))
        if file := growth.resumed(arrival, self._ledger):
            return replace(arrival, file=file)
        self._arrivals.report_changed(arrival.file)
        return None

    def _on_driver(self, file: CorpusFile) -> FileSource:
        options, engine = replace(self._corpus.options, bad_rows="quarantine"), InlineEngine()
        pinned = self._destination.pinned_columns()
        return open_corpus([file], options, self._columns.needed, engine, pinned)

    def _plan(self, source: Source, engine: Engine) -> Plan:
        return self.job.plan(source, self._destination, engine)

    @cached_property
    def _writer(self) -> Writer:
        return self.context.writer(self.settings.writer, self.publisher.staging)

    def _publish(self) -> None:
        started, names = time.monotonic(), self.inputs
        earlier = (name for name, taken in self._ledger.files.items() if not taken.bad)
        self._reading = Input(
            self.settings, self.context, knowing_formats([a.file for a in self._batch], earlier)
        )
        source = open_for(self._destination, self._reading, self._columns.needed)
        subject = f"The batch of {names[0]}" + f" and {len(names) - 1:,} more" * (len(names) > 1)
        pipeline = replace(self.job.pipeline(source, self._destination, self._writer), label="")
        delivery = pipeline.run(source, subject=subject, input_files=len(names))
        counts = delivery.counts
        self.summary |= total_counts([self.summary, counts])
        self.summary["batches"] += 1
        self.summary["files"] += len(names)
        bad = counts["quarantined_rows"] + counts["quarantined_files"]
        log.info(
            "Batch %d: %s rows from %s files in %.1f s%s.",
            *(delivery.facts["batch"], f"{counts['rows']:,}", f"{len(names):,}", time.monotonic() - started),
            f"; {bad:,} rows or files quarantined" if bad else "",
        )
        warn_of_coverage(
            counts["known_tokens"],
            counts["tokens"],
            self.job.operation.encoder.model.tokenizer,
            lambda: [each["word"] for each in self.job.unknown_words(source, pipeline)],
        )

    @property
    def inputs(self) -> Sequence[str]:
        return [arrival.file.name for arrival in self._batch]

    def check(self) -> None:
        self.publisher.lock.check()

    def prepare(self, content: OutputManifest) -> None:
        page = self._arrivals.page(self._batch, self._reading.read.bad_files if self._reading.read else set())
        if self.publisher.existing is None:
            self.publisher.publish(first_manifest(content, "files"), [])
        self._ledger.add(page)

"""`sparkpool stream`: each file that arrives in a folder is encoded once, into batches of Parquet."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from sparkpool.corpus import CorpusFile
from sparkpool.corpus.listing import InputFolder
from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.output.batches import StreamBatches
from sparkpool.output.computation import encoding_by
from sparkpool.output.ledger import Ledger, SizeAndTime
from sparkpool.output.pipeline import write_output
from sparkpool.output.plan import ColumnChoice, plan_output
from sparkpool.output.writer import Writer
from sparkpool.progress import log
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.input import Input
from sparkpool.steps.settings import AnyCase, SinkSettings, setting
from sparkpool.steps.wording import describe_counts, warn_of_coverage
from sparkpool.store.formats import OutputManifest, total_counts
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import check_files, in_threads
from sparkpool.store.publish import Publisher
from sparkpool.store.stream_folder import first_manifest

_CHANGED_NAMED = 20


class StreamSettings(SinkSettings):
    model: str = setting(..., "DIR", "a model from `sparkpool fit`")
    once: bool = setting(False, "", "encode what is new, and exit")
    every: Annotated[float, Field(ge=0.01, le=86400)] = setting(1.0, "SECONDS", "how often to look for files")
    max_files: Annotated[int, Field(ge=1)] = setting(1000, "N", "the most files in one batch")
    bad_rows: Annotated[Literal["fail", "quarantine"], AnyCase] = setting(
        "quarantine", "", "stop at a malformed row or file, or set it aside and go on"
    )


def stream(settings: StreamSettings, context: Context) -> Summary:
    if settings.table or not settings.input:
        raise SparkpoolError(
            "stream watches a folder: give it with --input. "
            "For a table, pass spark.readStream.table(NAME) to sparkpool.spark.write_stream."
        )
    started, stop = time.monotonic(), threading.Event()
    job = _FileStream(settings, context)
    with job.publisher, _each_warning_once(), nullcontext() if settings.once else _stopping_on_sigterm(stop):
        job.resume()
        if not settings.once:
            log.info("Watching %s.", Location.of(settings.input))
        while True:
            new = job.new_among(job.watched.files())
            for start in range(0, len(new), settings.max_files):
                if not stop.is_set():
                    job.encode(new[start : start + settings.max_files])
            if settings.once or stop.wait(settings.every):
                break
    if settings.once and not job.summary["batches"]:
        job.gates.check(total_counts([]), subject="No file is new, so a batch")
    status = "stopped" if stop.is_set() else "written" if job.summary["batches"] else "up to date"
    return {"status": status, **job.summary, "seconds": round(time.monotonic() - started, 2)}


@contextmanager
def _stopping_on_sigterm(stop: threading.Event) -> Iterator[None]:
    """The first SIGTERM lets the batch under way finish. A second one does not wait."""

    def ask_to_stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, before)
        stop.set()

    before = signal.signal(signal.SIGTERM, ask_to_stop)
    try:
        yield
    except Exception as error:
        if isinstance(error, SparkpoolError) or not stop.is_set():
            raise
        log.info("Spark was stopped too. The next start encodes what was under way.")
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """A warning about a column would else come again with every batch."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        subject = record.msg, str(next(iter(record.args or ()), ""))
        is_first = subject not in said
        said.add(subject)
        return is_first

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


class _FileStream:
    def __init__(self, settings: StreamSettings, context: Context) -> None:
        self.settings, self.context, self.gates = settings, context, settings.gates()
        self.encoder = Encoder.load(settings.model)
        self.watched = InputFolder.to_watch(str(settings.input))
        self.publisher = Publisher[OutputManifest](settings.output, "features")
        Input(settings, context, files=[]).check_apart_from(self.publisher.folder, self.watched.folder)
        self.recipe: dict[str, Any] = {
            "model": {"fingerprint": self.encoder.fingerprint},
            "settings": {**settings.corpus_recipe(), "keep": settings.keep},
            "inputs": [{"path": str(self.watched.folder)}],
        }
        del self.recipe["settings"]["bad_rows"]  # it decides whether a batch is written, not what is in it
        self._changed: set[str] = set()
        self.summary = context.so_far = {}
        self.summary |= {
            "output": str(self.publisher.folder),
            "batches": 0,
            "files": 0,
            **total_counts([]),
            "changed_files": [],
        }

    def resume(self) -> None:
        self.destination = StreamBatches(self.publisher, self.recipe, "files", self)
        existing, folder = self.publisher.existing, self.publisher.folder
        self.next_batch = existing["stream"]["batches"] if existing else 0
        with storage_errors(f"write to {folder}"):
            self.ledger = Ledger(folder, self.next_batch)
        if existing and self.next_batch:
            check_files(folder, existing)
            self._check_same_input(Location.of(existing["inputs"][0]["path"]))

    def _check_same_input(self, before: Location) -> None:
        """Files are known by their names below the input, so it may move but not be swapped for another."""
        now = self.watched.folder
        if str(before) == str(now) or before.root != now.root or not before.exists():
            return
        if not (now.on_disk and os.path.samefile(before.path, now.path)):
            raise SparkpoolError(
                f"The stream in {self.publisher.folder} reads {before}, not {now}. "
                "Stream into a new folder, or if the input has moved, remove what is left of the old one."
            )

    def new_among(self, files: Sequence[CorpusFile]) -> list[CorpusFile]:
        """Oldest first. A file with no bytes may yet be filled, so it stays new."""
        new = []
        for file in files:
            if file.name in self.ledger.stamps:
                self._report_if_changed(file)
            elif file.stored.size:
                new.append(file)
        return sorted(new, key=lambda file: (file.stored.modified_ns, file.name))

    def _report_if_changed(self, file: CorpusFile) -> None:
        size, modified = self.ledger.stamps[file.name]
        if (size, modified // 10**6) == (file.stored.size, file.stored.modified_ns // 10**6):
            return
        if file.name in self._changed:
            return
        if any(_stamp(now) != (size, modified) for now in _as_it_is_now([file])):  # listings round the time
            self._changed.add(file.name)
            self.summary["changed_files"].append(file.name)
            if len(self._changed) <= _CHANGED_NAMED:
                log.warning(
                    "%s has changed since it was encoded, and is not read again. "
                    "Put new rows in a file of a new name.",
                    file.name,
                )

    @cached_property
    def _writer(self) -> Writer:
        return self.context.writer(self.settings.writer, self.publisher.staging)

    @property
    def inputs(self) -> list[str]:
        return [file.name for file in self._batch]

    def check(self) -> None:
        self.publisher.lock.check()

    def prepare(self, content: OutputManifest) -> None:
        if self.publisher.existing is None:
            self.publisher.publish(first_manifest(content, "files"), [])
        self.ledger.add(self.next_batch, {file.name: _stamp(file) for file in self._batch})

    def encode(self, files: Sequence[CorpusFile]) -> None:
        started, settings, encoder = time.monotonic(), self.settings, self.encoder
        if not (files := _as_it_is_now(files)):
            return
        self._batch = files
        corpus, columns = (
            Input(settings, self.context, files),
            ColumnChoice(settings.text, settings.id, settings.keep),
        )
        source = corpus.open(columns.needed, self.destination.pinned_columns())
        encoding = encoding_by(encoder, self.context.engine.share(encoder.file), corpus.join)
        plan = plan_output(source, columns, encoding, encoder, self.destination)
        subject = f"The batch of {files[0].name}" + f" and {len(files) - 1:,} more" * (len(files) > 1)
        counts = write_output(
            source, plan, self.destination, self._writer, self.gates, subject=subject, input_files=len(files)
        ).content["counts"]
        self.summary |= total_counts([self.summary, counts])
        self.summary["batches"] += 1
        self.summary["files"] += len(files)
        bad = counts["quarantined_rows"] + counts["quarantined_files"]
        log.info(
            "Batch %d: %s rows from %s files in %.1f s%s.",
            *(self.next_batch, f"{counts['rows']:,}", f"{len(files):,}", time.monotonic() - started),
            f"; {bad:,} rows or files quarantined" if bad else "",
        )
        warn_of_coverage(counts["known_tokens"], counts["tokens"])
        self.next_batch += 1


def _stamp(file: CorpusFile) -> SizeAndTime:
    return file.stored.size, file.stored.modified_ns


def _as_it_is_now(files: Sequence[CorpusFile]) -> list[CorpusFile]:
    """Since it was listed, a file may have grown or gone."""
    with storage_errors("read the input"):
        found = in_threads(
            lambda file: [replace(file, stored=now) for now in file.stored.location.files()], files
        )
    return [file for each in found for file in each]


def describe(summary: Summary) -> list[str]:
    lines = [f"Nothing to do: no file is new to {summary['output']}."]
    if summary["batches"]:
        lines = [
            f"Encoded {summary['rows']:,} rows of {summary['files']:,} files to {summary['output']} "
            f"in {summary['batches']:,} batches and {summary['seconds']:.1f} s.",
            *describe_counts(summary),
        ]
    if changed := summary["changed_files"]:
        lines.append(f"Files that changed after they were encoded: {len(changed):,}, such as {changed[0]}.")
    return lines

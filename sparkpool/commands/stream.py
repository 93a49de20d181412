"""`sparkpool stream`: each file that arrives in a folder is encoded once, into batches of Parquet."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.file_stream import Decisions, FileStream
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.kafka_stream import KafkaSettings, stream_topic
from sparkpool.commands.common.settings import AnyCase, Names, setting
from sparkpool.commands.common.table_writing import write_table
from sparkpool.commands.common.wording import describe_counts
from sparkpool.commands.common.writing import make_job, operation_options
from sparkpool.commands.encode import FeatureSettings
from sparkpool.errors import ConflictError, SparkpoolError, count_of
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.encoding import encoding_operation
from sparkpool.pipeline.job import Operation
from sparkpool.progress import log
from sparkpool.sources.read_options import Unreachable
from sparkpool.store.delta_log import is_delta
from sparkpool.store.formats import total_counts
from sparkpool.store.location import Location


class StreamSettings(FeatureSettings, KafkaSettings):
    # A TOML file may set these at its top level for `encode` and `predict`. That must not change its stream.
    not_shared: ClassVar[tuple[str, ...]] = ("predictor", "pair_text", "pair_features", "similarities", "top")
    not_shared += ("explain", "max_unfamiliar_share")
    superseded_by: ClassVar[dict[str, tuple[str, ...]]] = {"predictor": ("bits",)}

    input: str | None = setting(None, "PATH", "the folder to watch, a glob in it, or a Delta table")
    model: str | None = setting(None, "DIR", "a model from `sparkpool fit`, or a predictor")
    predictor: str | None = setting(None, "DIR", "write its predictions, in place of the features of --model")
    top: int | None = setting(None, "K", "with --predictor, add top_labels: the K best labels")
    explain: bool = setting(False, "", "with --predictor, add explanation: the words behind each answer")
    max_unfamiliar_share: float | None = setting(
        None, "SHARE", "with --predictor, publish nothing if more texts are unlike those of training (0 to 1)"
    )
    once: bool = setting(False, "", "encode what is new, and exit")
    every: Annotated[float, Field(ge=0.01, le=86400)] = setting(1.0, "SECONDS", "how often to look for files")
    max_files: Annotated[int, Field(ge=1)] = setting(1000, "N", "the most files in one batch")
    take: Names = setting([], "NAME", "a waiting file, or a glob of them: take all its rows")
    take_rest: Names = setting([], "NAME", "likewise: take the rows after those that were taken before")
    skip: Names = setting([], "NAME", "likewise: take none of its rows")
    allow_shrink: bool = setting(False, "", "when following a table, go on even though the output loses rows")
    bad_rows: Annotated[Literal["fail", "quarantine"], AnyCase] = setting(
        "quarantine", "", "stop at a malformed row or file, or set it aside and go on"
    )


def stream(settings: StreamSettings, context: Context) -> Summary:
    if settings.topic or (settings.kafka and not (settings.input or settings.table)):
        return _stream_from_kafka(settings, context)
    if settings.table or (settings.input and is_delta(Location.of(settings.input))):
        return _follow_table(settings, context)
    if not settings.input:
        raise SparkpoolError("Give stream a folder, a table or a topic, with --input, --table or --topic.")
    if settings.output_table:
        raise SparkpoolError(
            "A stream of files keeps its checkpoint in its output, so it needs a path. Give --output with "
            "--output-format delta, or pass a streaming DataFrame to sparkpool.spark.write_stream."
        )
    started, stop = time.monotonic(), threading.Event()
    settings, operation = _with_operation(settings, context)
    job = make_job(settings, operation)
    files = FileStream(settings, job, context)
    decisions = {"--take": settings.take, "--take-rest": settings.take_rest, "--skip": settings.skip}
    with files.publisher, _each_warning_once():
        files.start()
        if settings.once:
            for _ in files.look(settings.max_files, decisions):
                pass
            files.check_none_waits()
        else:
            with _stopping_on_sigterm(stop):
                _watch(files, settings, decisions, stop)
    if settings.once and not files.summary["batches"]:
        job.output.gates.check(total_counts([]), subject="No file is new, and the empty batch")
    status = "stopped" if stop.is_set() else "written" if files.summary["batches"] else "up to date"
    return {"status": status, **files.summary, "seconds": round(time.monotonic() - started, 2)}


def _watch(files: FileStream, settings: StreamSettings, decisions: Decisions, stop: threading.Event) -> None:
    log.info("Watching %s.", Location.of(str(settings.input)))
    while not stop.is_set():
        try:
            for _ in files.look(settings.max_files, decisions):
                if stop.is_set():
                    break
            decisions = {}  # A decision is about the files as they were at the start.
        except Unreachable:
            if not files.batch_has_changed():
                raise
            log.info("A file was rotated or removed while it was being read. The next look sorts that out.")
        for question in files.questions():
            log.warning("%s", question)
        stop.wait(settings.every)


def _follow_table(settings: StreamSettings, context: Context) -> Summary:
    """A table's rows may change and go, so each look at it is a run of `encode --changed-only`."""
    if not (settings.id and (settings.output_table or settings.output_format == "delta")):
        raise SparkpoolError(
            "stream follows a table only into another table. Give --id, and --output-format delta or "
            "--output-table. To append its new rows to a folder, pass spark.readStream.table(NAME) to "
            "sparkpool.spark.write_stream."
        )
    started, stop, seen = time.monotonic(), threading.Event(), None
    settings, operation = _with_operation(settings, context)
    job = make_job(settings, operation)
    job.output.changed_only = True
    context.so_far = total = {"batches": 0, "removed_rows": 0, **total_counts([]), "changed_files": []}
    with _each_warning_once(), nullcontext() if settings.once else _stopping_on_sigterm(stop):
        while not stop.is_set():
            corpus = Input(settings, context)
            if seen != (stamps := corpus.stamps()):
                try:
                    done, seen = write_table(corpus, context, job), stamps
                except ConflictError:
                    if settings.once:
                        raise
                    log.info("Another writer, such as OPTIMIZE, has changed the output. Comparing again.")
                    continue
                total |= {"output": done["output"], **total_counts([total, done])}
                total["batches"] += done["status"] == "written"
                total["removed_rows"] += done.get("removed_rows", 0)
                job.output.allow_shrink = False  # It was a decision about the table as it was at the start.
            if settings.once:
                break
            stop.wait(settings.every)
    status = "stopped" if stop.is_set() else "written" if total["batches"] else "up to date"
    return {"status": status, **total, "seconds": round(time.monotonic() - started, 2)}


def _stream_from_kafka(settings: StreamSettings, context: Context) -> Summary:
    settings.check_kafka()
    started, stop = time.monotonic(), threading.Event()
    settings, operation = _with_operation(settings, context)
    job = make_job(settings, operation)
    with _each_warning_once(), nullcontext() if settings.once else _stopping_on_sigterm(stop):
        stream_topic(settings, job, context, None if settings.once else settings.every, stop)
    summary = context.so_far
    if settings.once and not summary.get("batches"):
        job.output.gates.check(total_counts([]), subject="No message is new, so a batch")
    status = "stopped" if stop.is_set() else "written" if summary["batches"] else "up to date"
    return {"status": status, **summary, "seconds": round(time.monotonic() - started, 2)}


def _with_operation(settings: StreamSettings, context: Context) -> tuple[StreamSettings, Operation]:
    options = operation_options(settings)
    if settings.predictor:  # Imported here, so that a stream of features does not load the learners.
        from sparkpool.commands.common.trained_text import with_trained_text
        from sparkpool.learning.prediction_job import predicting_operation
        from sparkpool.learning.predictor import Predictor

        predictor = Predictor.open(settings.predictor)
        return with_trained_text(settings, predictor, context), predicting_operation(predictor, options)
    if not settings.model:
        raise SparkpoolError(
            "--model is missing: a model from `sparkpool fit`. For predictions, give --predictor."
        )
    return settings, encoding_operation(Encoder.load(settings.model), options)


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
    """Without this, a warning about a column would be repeated for every batch."""
    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        subject = record.msg, str(next(iter(record.args or ()), ""))
        is_first = subject not in seen
        seen.add(subject)
        return is_first

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def describe(summary: Summary) -> list[str]:
    if "removed_rows" in summary:
        written, removed = summary["rows"], summary["removed_rows"]
        return [f"Followed the table: {count_of(written, 'row')} written, and {removed:,} removed."]
    topic = summary.get("topic")
    lines = [f"Nothing to do: no {'message' if topic else 'file'} is new to {summary['output']}."]
    if summary["batches"]:
        origin = f"the topic {topic}" if topic else f"{count_of(summary['files'], 'file')}"
        lines = [
            f"Wrote {count_of(summary['rows'], 'row')} of {origin} to {summary['output']} "
            f"in {count_of(summary['batches'], 'batch', 'batches')} and {summary['seconds']:.1f} s.",
            *describe_counts(summary),
        ]
    if changed := summary.get("changed_files"):
        lines.append(f"Files that wait for a decision: {len(changed):,}, such as {changed[0]}.")
    return lines

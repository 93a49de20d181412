"""The work of `sparkpool stream --kafka`: from its settings to a running query, and that query's summary."""

import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from sparkpool.columns import loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import SinkSettings, flag_of, setting
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.pipeline.job import Job
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.progress import log
from sparkpool.sources.messages import MessageFormat
from sparkpool.store.formats import OutputManifest, total_counts
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import read_manifest

# The settings that concern files and tables only.
_FILE_SETTINGS = ("input", "table", "where", "columns", "encoding", "delimiter", "quote", "escape", "rows_at")
# What Kafka knows about a message. The prefix keeps these columns apart from the message's own fields.
_KAFKA_COLUMNS = {
    "kafka_partition": "partition",
    "kafka_offset": "offset",
    "kafka_key": "cast(key as string)",
    "kafka_timestamp": "timestamp",
}
_ALWAYS_KEPT = ("kafka_partition", "kafka_offset")
# In a Java properties file: a comment, or a setting with the lines that continue it; and an escape.
_PROPERTY_LINE = re.compile(r"[ \t]*(?:[#!][^\n]*|((?:\\.|[^\\\n])*))", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:\n[ \t]*|u([0-9a-fA-F]{4})|(.))")
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}


class KafkaSettings(SinkSettings):
    kafka: str | None = setting(
        None, "HOST:PORT", "Kafka's brokers, with commas between, in place of --input"
    )
    topic: str | None = setting(None, "NAME", "the Kafka topic; give --format text or jsonl for its messages")
    kafka_config: str | None = setting(None, "FILE", "a Kafka client's properties, such as those of SASL")
    max_messages: Annotated[int, Field(ge=1)] = setting(200_000, "N", "the most messages in one batch")
    skip_lost_messages: bool = setting(False, "", "go on although Kafka has deleted unread messages")

    @property
    def needs_spark(self) -> bool:
        return super().needs_spark or bool(self.topic)

    def check_kafka(self) -> None:
        if not (self.kafka and self.topic):
            raise SparkpoolError("Give both --kafka HOST:PORT and --topic NAME.")
        if self.format not in ("text", "jsonl"):
            raise SparkpoolError(
                "Say what the topic's messages are: --format text if each is one text, "
                "or --format jsonl if each is a JSON object."
            )
        if self.output_table:
            raise SparkpoolError(
                "A stream from Kafka keeps its checkpoint in its output, so it needs a path. Give --output "
                "with --output-format delta, or pass the topic's DataFrame to sparkpool.spark.write_stream."
            )
        for name in _FILE_SETTINGS:
            if getattr(self, name) != KafkaSettings.model_fields[name].default:
                raise SparkpoolError(f"{flag_of(name)} does not go with --kafka. Leave it out.")


def stream_topic(
    settings: KafkaSettings, job: Job, context: Context, every: float | None, stop: threading.Event
) -> None:
    """Run until `stop` is set or, without `every`, until the messages that are there now are written.

    The summary grows in `context.so_far`, so that it also tells what a failed or stopped run has published.
    """
    from sparkpool.spark.kafka import MessageReader, read_topic
    from sparkpool.spark.streaming import start_query

    context.so_far = {"output": str(Location.of(job.output.place)), "topic": settings.topic, "batches": 0}
    context.so_far |= total_counts([])
    format = _message_format(job.columns, is_json=settings.format == "jsonl")
    options = {f"kafka.{key}": value for key, value in _client_properties(settings.kafka_config).items()}
    options["maxOffsetsPerTrigger"] = str(settings.max_messages)
    options["failOnDataLoss"] = str(not settings.skip_lost_messages)
    messages = read_topic(context.spark, str(settings.kafka), str(settings.topic), options)

    reader = MessageReader(format, _KAFKA_COLUMNS, quarantines=settings.bad_rows == "quarantine")
    columns = replace(job.columns, keep=[*(job.columns.keep or ()), *_ALWAYS_KEPT])
    # The brokers are not recorded, since their addresses may change while the topic stays.
    job = replace(job, columns=columns, read_settings=job.read_settings | {"topic": settings.topic})
    query = start_query(messages, job, reader, every, is_repeatable=True)
    progress = _QueryProgress(query, job, context.so_far)
    if every is not None:
        log.info("Reading the topic %s.", settings.topic)
    try:
        while not (query.awaitTermination(1) or stop.is_set()):
            progress.update_if_advanced()
    finally:
        query.stop()
        progress.update()


def _client_properties(path: str | None) -> dict[str, str]:
    """The `key=value` lines of a Java properties file, with its continued lines and its escapes."""
    if path is None:
        return {}
    file = Location.of(path)
    with storage_errors(f"read {file}"):
        content = file.read_bytes().decode("utf-8-sig", errors="replace")
    properties = {}
    for line in filter(str.strip, _PROPERTY_LINE.findall(content.replace("\r", ""))):
        key, equals, value = line.partition("=")
        if not equals:  # The line is not quoted, since it may hold a password.
            raise SparkpoolError(f"{file} has a line without `=`. Write each setting as key=value.")
        properties[key.strip()] = _ESCAPE.sub(_unescaped, value).strip()
    # Spark keeps the offsets and fetches bytes, so it refuses the settings that would change either.
    own = ("group.id", "auto.offset.reset", "enable.auto.commit", "key.deserializer", "value.deserializer")
    return {key: value for key, value in properties.items() if key not in own}


def _unescaped(escape: re.Match[str]) -> str:
    code, character = escape.groups(default="")
    return chr(int(code, 16)) if code else _CONTROL_CHARACTERS.get(character, character)


def _message_format(columns: ColumnChoice, is_json: bool) -> MessageFormat:
    def fields(*names: str | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for n in names if n and loose_name(n) not in _KAFKA_COLUMNS))

    if not is_json:
        if len(named := fields(*columns.needed, *(columns.keep or ()))) > 1:
            raise SparkpoolError(
                f"A plain message is one text, but the flags name the fields {', '.join(named)}. "
                f"Use --format jsonl, or let --id and --keep name only {', '.join(_KAFKA_COLUMNS)}."
            )
        return MessageFormat(named or ("text",))
    return MessageFormat(
        fields(*columns.needed, *(columns.keep or ())),
        is_json=True,
        required=fields(columns.id, columns.pair_text),
        texts=fields(*columns.text),
    )


def _totals_of(manifest: OutputManifest) -> Mapping[str, Any]:
    """What a stream's batches have counted so far."""
    return manifest["stream"].get("totals", {}) if "table" in manifest else manifest["counts"]


class _QueryProgress:
    """Follows a query by what it has published, since under Spark Connect its batches run on the server."""

    def __init__(self, query: Any, job: Job, summary: Summary) -> None:
        self._query, self._job, self._spark_batch = query, job, None
        self._folder, self._seen = Location.of(job.output.place), query.manifest_at_start
        self.summary = summary

    def update_if_advanced(self) -> None:
        if (latest := self._query.lastProgress) and latest["batchId"] != self._spark_batch:
            self._spark_batch = latest["batchId"]
            self.update()

    def update(self) -> None:
        before, self._seen = self._seen, read_manifest(self._folder, with_batches=False)
        batches = self._seen["stream"]["batches"]
        if batches == before["stream"]["batches"]:
            return
        counts, earlier = _totals_of(self._seen), _totals_of(before)
        sums = [name for name in counts if not name.endswith("_share")]
        new = total_counts([{name: counts[name] - earlier.get(name, 0) for name in sums}])
        self.summary |= total_counts([self.summary, new])
        self.summary["batches"] += batches - before["stream"]["batches"]
        bad = (
            f"; {count_of(new['quarantined_rows'], 'message')} quarantined" if new["quarantined_rows"] else ""
        )
        log.info("Up to batch %d: %s%s.", batches - 1, count_of(new["rows"], "new row"), bad)
        warn_of_coverage(new["known_tokens"], new["tokens"], self._job.operation.encoder.model.tokenizer)

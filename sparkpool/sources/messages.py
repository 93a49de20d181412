"""Turning the bytes of Kafka messages into rows, and setting aside those that cannot be read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.errors import SparkpoolError
from sparkpool.sources.read_options import CONTENT_BYTES, BadRow


@dataclass(frozen=True)
class BadMessage(BadRow):
    """Its `file` is the topic, and its `row` repeats the offset. A frame may lack all three."""

    partition: int | None = None
    offset: int | None = None

    def as_error(self) -> SparkpoolError:
        place = message_place(self.file, self.partition, self.offset)
        return SparkpoolError(
            f"Cannot read {place}: {self.content[:200]!r}. {self.reason} "
            "Set such messages aside with --bad-rows quarantine, in an output by path."
        )


def message_place(topic: str, partition: int | None, offset: int | None) -> str:
    return (
        "a message"
        if offset is None
        else f"the message at offset {offset} in partition {partition} of {topic}"
    )


class _BadValue(Exception):
    """Holds the reason why a message is bad."""


@dataclass(frozen=True)
class MessageFormat:
    """How a message's value becomes columns of text.

    A plain message is one text, with the one name in `fields`. A JSON message is an object, and `fields`
    are the keys to take from it.
    """

    fields: tuple[str, ...]
    is_json: bool = False
    required: tuple[str, ...] = ()  # A JSON message that lacks one of these fields is bad.
    texts: tuple[str, ...] = ()  # So is one that lacks all of these.

    def decode(self, values: Iterable[bytes]) -> tuple[list[pa.Array], dict[int, str]]:
        """The `fields` of the good messages, and the reason for each bad one, by its position."""
        rows, reasons = [], {}
        for position, value in enumerate(values):
            try:
                text = value.decode("utf-8-sig")
                rows.append(self._fields_of(text) if self.is_json else [text])
            except UnicodeError:
                reasons[position] = "It is not valid UTF-8."
            except _BadValue as error:
                reasons[position] = str(error)
        return [pa.array([row[n] for row in rows], pa.string()) for n in range(len(self.fields))], reasons

    def _fields_of(self, text: str) -> list[bytes | None]:
        try:
            message = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise _BadValue(f"It is not valid JSON: {error}.") from None
        if not isinstance(message, dict):
            raise _BadValue('It is not a JSON object, such as {"text": "..."}.')
        found = {name: value for name in self.fields for value in _values_at(name, message)}
        for names in (self.texts, *([name] for name in self.required)):
            if names and found.keys().isdisjoint(names):
                raise _BadValue(f"It has no field {' or '.join(map(repr, names))}.")
        for name in self.texts:
            if isinstance(found.get(name), dict | list):
                raise _BadValue(f"Its field {name!r} holds an object or an array, not a text.")
        return [_as_utf8(found.get(name)) for name in self.fields]


def _values_at(name: str, message: dict[str, Any]) -> Iterator[Any]:
    """The value of a field, if the message has it. As in files, a name may be dotted and in any case."""
    if name in message:
        yield message[name]
        return
    wanted = loose_name(name)
    for key, value in message.items():
        if loose_name(key) == wanted:
            yield value
        elif isinstance(value, dict) and wanted.startswith(prefix := f"{loose_name(key)}."):
            yield from _values_at(wanted.removeprefix(prefix), value)


def _as_utf8(value: Any) -> bytes | None:
    """A topic has no schema, so all values become strings. An escape of half a character raises here."""
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()


def read_messages(
    format: MessageFormat, columns: Sequence[str | None], messages: pa.RecordBatch
) -> Iterator[pa.RecordBatch | BadMessage]:
    """The bad messages, and then the good ones as one batch.

    `messages` holds the topic, partition, offset and value, and then other columns. Each of `columns` names
    a field of `format`, or is None for the next of those other columns.
    """
    topics, partitions, offsets, values, *others = messages.columns
    fields, reasons = format.decode(values.to_pylist())
    for position, reason in reasons.items():
        topic, partition, offset = (column[position].as_py() for column in (topics, partitions, offsets))
        content = values[position].as_py()[:CONTENT_BYTES].decode(errors="backslashreplace")
        yield BadMessage(topic or "", offset or 0, reason, content, partition=partition, offset=offset)
    if reasons:
        is_good = pa.array([position not in reasons for position in range(len(values))])
        others = [column.filter(is_good) for column in others]
    decoded, rest = dict(zip(format.fields, fields, strict=True)), iter(others)
    arrays = [_as_valid_text(next(rest)) if name is None else decoded[name] for name in columns]
    if len(reasons) < len(values):
        yield pa.RecordBatch.from_arrays(arrays, [f"c{position}" for position in range(len(arrays))])


def _as_valid_text(column: pa.Array) -> pa.Array:
    r"""Spark casts bytes, such as a message's key, to a string unchecked. Invalid ones become \xNN here."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        values = column.cast(pa.binary()).to_pylist()
        texts = [None if value is None else value.decode(errors="backslashreplace") for value in values]
        return pa.array(texts, column.type)
    return column

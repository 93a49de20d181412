"""Texts as Arrow arrays: converting users' input, joining columns, slicing, and reading the raw buffers."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html.entities import html5
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import LIST_TYPES, integers
from sparkpool.errors import SparkpoolError

_ENTITY = re.compile(r"&(#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|\w{1,32});")


def large_strings(values: Iterable[str]) -> pa.Array:
    """Like `pa.array`, but without its slow import of pandas."""
    encoded = [value.encode() for value in values]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, encoded)]))
    return pa.LargeStringArray.from_buffers(len(encoded), offsets, pa.py_buffer(b"".join(encoded)))


def numbers_of(array: pa.Array) -> np.ndarray:
    """Integers or booleans as int64, with 0 for a null. Unlike `to_numpy`, this does not import pandas."""
    filled = pc.coalesce(array.cast(pa.int64()), integers(np.zeros(1))[0])
    return np.frombuffer(filled.buffers()[1] or b"", np.int64, len(filled), filled.offset * 8)


def _is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_string(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def is_word_list(kind: pa.DataType) -> bool:
    return isinstance(kind, LIST_TYPES) and _is_string(kind.value_type)


def check_text_types(fields: Sequence[pa.Field]) -> None:
    """Refuse columns that cannot be read as one text."""
    for field in fields:
        if is_word_list(field.type) and len(fields) > 1:
            raise SparkpoolError(
                f"The array column {field.name!r} cannot be joined to others. Give one --text."
            )
        if field.type in (pa.binary(), pa.large_binary()):
            raise SparkpoolError(
                f"The column {field.name!r} holds binary, not text. If its bytes are UTF-8, cast it first, "
                f"as with CAST({field.name} AS STRING)."
            )
        if not (_is_string(field.type) or is_word_list(field.type)):
            raise SparkpoolError(
                f"The column {field.name!r} holds {field.type}, not text. "
                "Choose a column of strings, or of arrays of strings, with --text."
            )


def _as_array(texts: Any) -> pa.Array:
    if hasattr(texts, "dtype"):
        return pa.array(texts, from_pandas=True)
    texts = list(texts)
    # Naming the type spares a pass to infer it, and a cast.
    kind = pa.large_string() if texts and isinstance(texts[0], str) else None
    return pa.array(texts, kind, from_pandas=True)


def as_texts(texts: Any) -> pa.Array:
    """Convert a sequence, a pandas or Polars column or an Arrow array to the form that tokenizers take.

    That is one Arrow array of large strings, or of large lists of them for texts already split into words.
    """
    if isinstance(texts, str | bytes):
        raise SparkpoolError("Expected a list of texts, and got one string. Write [text].")
    if hasattr(texts, "columns") or isinstance(texts, dict):
        raise SparkpoolError("Expected one column of texts, and got a table. Pass table['name'].")
    if hasattr(texts, "to_arrow"):
        texts = texts.to_arrow()
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        try:
            texts = _as_array(texts)
        except (pa.ArrowException, UnicodeError, TypeError) as error:
            raise SparkpoolError(f"Each text must be a string, a list of strings or None: {error}") from error
    if texts.null_count == len(texts):  # pandas gives an all-null column a float type.
        return pa.nulls(len(texts), pa.large_string())
    if isinstance(texts, pa.LargeStringArray):
        return texts
    if not (_is_string(texts.type) or is_word_list(texts.type)):
        raise SparkpoolError(f"Each text must be a string, a list of strings or None, not {texts.type}.")
    if is_word_list(texts.type):
        texts = texts.cast(pa.large_list(pa.large_string()))
    else:
        texts = texts.cast(pa.large_string())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def plain_texts(texts: pa.Array) -> pa.Array:
    """Turn the result of `as_texts` into strings: word lists are joined by spaces, and nulls become empty."""
    if is_word_list(texts.type):
        words = pa.LargeListArray.from_arrays(texts.offsets, texts.values.fill_null(""))
        texts = pc.binary_join(words, pa.scalar(" ", pa.large_string()))
    return texts.fill_null("") if texts.null_count else texts


def unescaped(texts: pa.Array) -> pa.Array:
    """Decode HTML entities. Only those that end in a semicolon count, so `?a=1&copy=2` stays as it is."""

    def character(match: re.Match[str]) -> str:
        return html.unescape(match[0]) if match[1][0] == "#" else html5.get(match[0][1:], match[0])

    if is_word_list(texts.type):
        return pa.LargeListArray.from_arrays(texts.offsets, unescaped(texts.values))
    escaped = pc.match_substring_regex(texts, r"&#?\w+;").fill_null(False)
    plain = [_ENTITY.sub(character, text) for text in texts.filter(escaped).to_pylist()]
    return pc.replace_with_mask(texts, escaped, pa.array(plain, texts.type)) if plain else texts


@dataclass(frozen=True)
class TextJoin:
    """Joins a row's text columns into one text, with a space between them and nulls skipped."""

    escaped_newlines: bool = False  # Read a backslash followed by n as a line break.
    unescape_html: bool = False  # Only fitting sets this, since a fitted model decodes entities itself.

    def __call__(self, columns: Sequence[Any]) -> pa.Array:
        first, *rest = (as_texts(column) for column in columns)
        space = large_strings([" "])[0]
        if any(column.null_count for column in (first, *rest)):
            for column in rest:
                first = pc.coalesce(pc.binary_join_element_wise(first, column, space), first, column)
        elif rest:
            first = pc.binary_join_element_wise(first, *rest, space)
        if self.escaped_newlines and not is_word_list(first.type):
            first = pc.replace_substring(first, "\\n", "\n")
        return unescaped(first) if self.unescape_html else first


def buffers_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The UTF-8 bytes of an array of large strings, and int64 offsets into them. A null counts as empty."""
    if strings.null_count:
        strings = strings.fill_null(large_strings([""])[0])  # Arrow lets a null span leftover bytes.
    _, offsets, data = strings.buffers()
    bounds = (
        np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
        if len(strings)
        else np.zeros(1, np.int64)
    )
    content = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    content.flags.writeable = False  # numba would compile again for a writable array.
    return content, bounds - bounds[0]


def ascii_lowered(strings: pa.Array) -> pa.Array:
    """The strings with their ASCII letters in lower case.

    A slice that was cast to large strings has offsets that do not start at 0. Arrow's `ascii_lower` keeps
    those offsets but moves the bytes, so it is given a copy, whose offsets do.
    """
    return pc.ascii_lower(pa.concat_arrays([strings]))


def batches_of(texts: pa.Array) -> Iterator[pa.Array]:
    """Slices large enough for `add_rows` to gain from repeated words, and small enough to bound memory."""
    return small_slices(texts, max_rows=1 << 15, max_bytes=16 << 20)


def small_slices(texts: pa.Array, max_rows: int, max_bytes: int = 1 << 20) -> Iterator[pa.Array]:
    """Consecutive slices within both limits. A text longer than `max_bytes` gets a slice of its own."""
    if (
        0 < len(texts) <= max_rows
        and texts.get_total_buffer_size() <= max_bytes
        and not is_word_list(texts.type)
    ):
        yield texts  # Measuring each text would take longer than tokenizing a few.
        return
    if is_word_list(texts.type):
        offsets = np.append(0, np.cumsum(numbers_of(pc.list_value_length(texts)) * 8))
    else:
        offsets = buffers_of(texts)[1]
    start = 0
    while start < len(texts):
        fitting = int(offsets.searchsorted(offsets[start] + max_bytes, side="right")) - 1
        stop = min(max(fitting, start + 1), start + max_rows)
        yield texts.slice(start, stop - start)
        start = stop

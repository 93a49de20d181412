"""A file of word counts: a word and a number on each line."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.store.location import Location, PathLike
from sparkpool.vectors.file_bytes import Unreadable, blocks_of, decompressed, excerpt, line_blocks, reading
from sparkpool.vectors.table import MAX_WORDS

_SEPARATORS = "\t;, "  # the first wins a tie
_COUNT = re.compile(r"\+?([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE](-[0-9]+|\+?[0-9]{1,2}))?")
_HEADING = re.compile(r"(?!(nan|n/?a|inf|infinity|null|none)$)[^\W\d].*", re.I)
_COMMA_IN_COUNT = re.compile(rb"[ \t;][0-9]+,[0-9]+\s*$")  # "the 1,234" is not 234 times "the 1"
_TOTALS = {"", "total", "totals", "grand total", "sum", "all"}


def read_counts(path: PathLike) -> tuple[pa.LargeStringArray, np.ndarray]:
    """The words and their float64 counts, in the file's order. A word may come more than once."""
    location = Location.of(path)
    words, counts = [], array("d")
    with reading(f"the word counts in {location}"):
        if not location.info().is_file:
            raise Unreadable("There is no such file. Check --counts.")
        with location.open() as file:
            entries = _entries(line_blocks(blocks_of(decompressed(file))))
            while batch := list(islice(entries, 1 << 16)):
                words.append(pa.array([word for word, _ in batch], pa.large_string()))
                counts.extend(count for _, count in batch)
                if len(counts) > MAX_WORDS:
                    raise Unreadable(
                        f"It has more than the limit of {MAX_WORDS:,} words. Keep the commonest."
                    )
        if not any(counts):
            raise Unreadable("It counts no word. Give a word and its count on each line.")
        for word, count in ((words[0][0].as_py(), counts[0]), (words[-1][-1].as_py(), counts[-1])):
            is_label = len(counts) > 2 and loose_name(word).rstrip(":") in _TOTALS
            if is_label and math.isclose(2 * count, sum(counts), rel_tol=1e-4):  # shares may be rounded
                raise Unreadable(
                    f"The count of {word!r} is the sum of the others, so it is a total. Remove that line."
                )
    return pa.concat_arrays(words), np.array(counts)


def _entries(blocks: Iterator[tuple[int, list[bytes]]]) -> Iterator[tuple[str, float]]:
    lines = (line for first, block in blocks for line in enumerate(block, first) if line[1].strip())
    head = list(islice(lines, 200))
    separator, names = _named_columns(head[0][1] if head else b"")
    if names:
        del head[0]
    separator, may_be_header = separator or _likeliest_separator(head), not names
    header_width = 0
    for number, line in chain(head, lines):
        try:
            line.decode()
        except UnicodeDecodeError as error:
            raise Unreadable(f"Line {number:,} is not UTF-8: {excerpt(line)}. Save it as UTF-8.") from error
        if not (fields := _fields(line, separator)):
            continue
        entry = _pick(fields, names) if names else fields
        if _is_entry(entry, separator, line) and not 2 < len(entry) == header_width:
            yield " ".join(entry[:-1]), float(entry[-1])
        elif may_be_header and len(fields) > 1 and _HEADING.fullmatch(fields[-1]):
            header_width = len(fields)
        else:
            raise Unreadable(
                f"Line {number:,} is not a word and a count: {excerpt(line)}. Give two columns, the word "
                "first, or name them word and count in a header. Counts must be 0 or more, with no "
                "thousands separators."
            )
        may_be_header = False


def _named_columns(header: bytes) -> tuple[str, list[str]]:
    """The separator and the names, if the header places word and count other than as usual."""
    for separator in _SEPARATORS:
        names = list(map(loose_name, _fields(header, separator)))
        if {"word", "count"} <= set(names) and names != ["word", "count"]:
            return separator, names
    return "", []


def _pick(fields: list[str], names: list[str]) -> list[str]:
    row = dict(zip(names, fields, strict=False))
    return [row.get("word", ""), row.get("count", "")] if len(fields) <= len(names) else []


def _likeliest_separator(head: list[tuple[int, bytes]]) -> str:
    sample = [line for _, line in head if not _COMMA_IN_COUNT.search(line)]
    return max(
        _SEPARATORS, key=lambda mark: sum(_is_entry(_fields(line, mark), mark, line) for line in sample)
    )


def _fields(line: bytes, separator: str) -> list[str]:
    text = line.decode(errors="replace").strip(" \r")
    if separator == " ":
        return text.split()
    fields = text.split(separator)
    if '"' in text and (separator != "\t" or text.endswith('"')):  # between tabs, a quote is usually a word
        with suppress(csv.Error):
            fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _is_entry(fields: list[str], separator: str, line: bytes) -> bool:
    """Only between spaces may a word have several parts. A number or separator among them is a column."""
    if len(fields) > 2 and (
        separator != " "
        or any(map(_COUNT.fullmatch, fields[:-1]))
        or b"\t" in line.strip().rsplit(None, 1)[0]
        or all(part[1:].endswith((",", ";")) for part in fields[:-1])
    ):
        return False
    is_blank_word = len(fields) == 1 and separator == " "
    return (is_blank_word or len(fields) > 1) and bool(_COUNT.fullmatch(fields[-1]))

"""Reading a file of word counts, which has a word and its count on each line."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.store.location import Location, PathLike
from sparkpool.vectors.file_bytes import MAX_LINE_BYTES, Unreadable, decompressed, excerpt, reading
from sparkpool.vectors.table import check_size

_SEPARATORS = "\t;, "  # If several fit equally well, the first is used.
_COUNT = re.compile(r"\+?([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE](-[0-9]+|\+?[0-9]{1,2}))?")
# If all counts look like 987 (group 1) or 1.234 (group 2), the point may be a thousands separator.
_MAYBE_GROUPED = re.compile(r"([0-9]{1,3})|([1-9][0-9]{0,2}\.[0-9]{3})")
_HEADING = re.compile(r"(?!(nan|n/?a|inf|infinity|null|none)$)[^\W\d].*", re.I)
# "the 1,234" must not be read as "the 1" with the count 234.
_COMMA_IN_COUNT = re.compile(r"[ \t;][0-9]+,[0-9]+\s*$")
# A field that looks like a further column, not like a word of a phrase.
_EXTRA_COLUMN = re.compile(r"^[0-9.]+$|.[,;]$|\t")
_TOTALS = {"", "total", "totals", "grand total", "sum", "all"}


def read_counts(path: PathLike) -> tuple[pa.LargeStringArray, np.ndarray]:
    """The words and their float64 counts, in the file's order. A word may come more than once."""
    location = Location.of(path)
    words, counts, forms = [], array("d"), set[int | None]()
    with reading(f"the word counts in {location}"):
        if not location.info().is_file:
            raise Unreadable("There is no such file. Check --counts.")
        with location.open() as file, _as_text(file) as text:
            entries = _entries(text)
            while batch := list(islice(entries, 1 << 16)):
                words.append(pa.array([word for word, _ in batch], pa.large_string()))
                counts.extend(float(count) for _, count in batch)
                forms |= {(form := _MAYBE_GROUPED.fullmatch(count)) and form.lastindex for _, count in batch}
                check_size(len(counts))
        if not any(counts):
            raise Unreadable("It counts no word. Give a word and its count on each line.")
        if forms == {1, 2}:
            raise Unreadable(
                "Its counts are like 987 and 1.234, where the point may divide thousands. Save them without "
                "thousands separators or, if they are fractions, all with a point."
            )
        for word, count in ((words[0][0].as_py(), counts[0]), (words[-1][-1].as_py(), counts[-1])):
            is_label = len(counts) > 2 and loose_name(word).rstrip(":") in _TOTALS
            # Counts may be rounded fractions.
            if is_label and math.isclose(2 * count, sum(counts), rel_tol=1e-4):
                raise Unreadable(
                    f"The count of {word!r} is the sum of the others, so it is a total. Remove that line."
                )
    return pa.concat_arrays(words), np.array(counts)


@contextmanager
def _as_text(file: pa.NativeFile) -> Iterator[IO[str]]:
    try:
        yield io.TextIOWrapper(decompressed(file), "utf-8-sig", newline="")
    except UnicodeError as error:
        raise Unreadable("It is not UTF-8. Save it as UTF-8.") from error
    except csv.Error as error:
        raise Unreadable(f"It cannot be parsed ({error}). Give a word and its count on each line.") from error


def _entries(text: IO[str]) -> Iterator[tuple[str, str]]:
    """Yield each word and its count, using the separator that parses most of the first lines."""
    lines = iter(partial(text.readline, MAX_LINE_BYTES), "")
    head = list(islice(lines, 200))
    # In tab- or space-separated files a quotation mark can be a word, unless every line starts with one.
    is_quoted = all(line.startswith('"') for line in head if line.strip())
    readers = [
        partial(
            _rows, separator=mark, quoting=csv.QUOTE_MINIMAL if is_quoted or mark in ",;" else csv.QUOTE_NONE
        )
        for mark in _SEPARATORS
    ]
    sample = [line for line in head if not _COMMA_IN_COUNT.search(line)]
    read = max(readers, key=lambda read: sum(1 if entry else -1 for _, entry in read(sample)))
    for number, entry in read(chain(head, lines)):
        if entry is None:
            shown = f": {excerpt(head[number - 1].strip().encode())}" if number <= len(head) else ""
            raise Unreadable(
                f"Line {number:,} is not a word and a count{shown}. Give two columns, the word first, or "
                "name them word and count in a header. Counts must be 0 or more, with no thousands "
                "separators."
            )
        yield entry


def _rows(lines: Iterable[str], separator: str, quoting: Any) -> Iterator[tuple[int, tuple[str, str] | None]]:
    """Yield each row's line number with its word and count, or with None if the row has no such pair.

    Blank rows and a header are skipped.
    """
    rows = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    names: list[str] | None = None
    end = 0
    for row in rows:
        number, end, fields = end + 1, rows.line_num, [field.strip() for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if not fields:
            continue
        if names is None:
            names = list(map(loose_name, fields))
            is_named = {"word", "count"} <= set(names)
            if is_named or (len(fields) > 1 and _HEADING.fullmatch(fields[-1])):
                continue
            names = []
        if is_named and len(fields) <= len(names):
            named = dict(zip(names, fields, strict=False))
            fields = [named.get("word", ""), named.get("count", "")]
        elif separator == " " and len(names) <= 2 and not any(map(_EXTRA_COLUMN.search, fields[1:-1])):
            fields = [" ".join(fields[:-1]), fields[-1]]  # The word may be a phrase with spaces.
        is_entry = len(fields) == 2 and number == end and _COUNT.fullmatch(fields[1])
        yield number, (fields[0], fields[1]) if is_entry else None

"""A file of word counts: a word and a number on each line."""

import csv
import re
from array import array

import numpy as np
import pyarrow as pa

from sparkpool.sources.streams import Unreadable, blocks_of, decompressed, excerpt, line_blocks, reading
from sparkpool.sources.vectors.table import MAX_WORDS
from sparkpool.store.location import Location, PathLike

# In this order, so that "the 1,234" is refused and not read as 234 times "the 1".
_SEPARATORS = ("\t", ";", ", ", " ", ",")
_COUNT = re.compile(r"\+?([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE](-[0-9]+|\+?[0-9]{1,2}))?")
_NAME = re.compile(r"(?!(nan?|inf|infinity|null|none)$)[^\W\d].*", re.I)


def read_counts(path: PathLike) -> tuple[pa.LargeStringArray, np.ndarray]:
    """The words and their float64 counts, in the file's order. A word may come more than once."""
    location = Location.of(path)
    words, counts = [], array("d")
    with reading(f"the word counts in {location}"):
        if not location.info().is_file:
            raise Unreadable("There is no such file. Check --counts.")
        with location.open() as file:
            separator, may_be_header = "", True
            for first, lines in line_blocks(blocks_of(decompressed(file))):
                separator = separator or _separator_of(lines[:200])
                found = []
                for number, line in enumerate(lines, first):
                    fields = _fields(line, number, separator)
                    if not fields:
                        continue
                    if _is_entry(fields, separator):
                        found.append(" ".join(fields[:-1]))
                        counts.append(float(fields[-1]))
                    elif not (may_be_header and len(fields) > 1 and _NAME.fullmatch(fields[-1])):
                        raise Unreadable(
                            f"Line {number:,} is not a word and a count: {excerpt(line)}. Give two columns, the "
                            "word first, and counts of 0 or more with no thousands separators."
                        )
                    may_be_header = False
                words.append(pa.array(found, pa.large_string()))
                if len(counts) > MAX_WORDS:
                    raise Unreadable(
                        f"It has more than the limit of {MAX_WORDS:,} words. Keep the commonest."
                    )
        if not any(counts):
            raise Unreadable("It counts no word. Give a word and its count on each line.")
    return pa.concat_arrays(words), np.array(counts)


def _separator_of(lines: list[bytes]) -> str:
    filled = [line.strip() for line in lines if line.strip()]
    in_most = (
        mark for mark in _SEPARATORS if 2 * sum(mark.encode() in line for line in filled) > len(filled)
    )
    return next(in_most, " ")[0]


def _fields(line: bytes, number: int, separator: str) -> list[str]:
    try:
        text = line.decode().strip()
        if separator == " ":
            fields = text.split()
        elif separator == "\t" or '"' not in text:
            fields = text.split(separator)
        else:
            fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise Unreadable(f"Line {number:,} is not UTF-8 text: {excerpt(line)}. Save it as UTF-8.") from error
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _is_entry(fields: list[str], separator: str) -> bool:
    """Only between spaces may a word have several parts, and a number among them is a third column."""
    if len(fields) > 2 and (separator != " " or any(map(_COUNT.fullmatch, fields[:-1]))):
        return False
    return bool(_COUNT.fullmatch(fields[-1])) and (len(fields) > 1 or separator in " \t")

"""The classes of `--classes`: a name on each line of a file and, after a tab, an optional description."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.data.labels import meaning_of
from sparkpool.learning.data.targets import MAX_CLASSES
from sparkpool.progress import log
from sparkpool.store.location import Location, PathLike, storage_errors

# A file, a list of names, or each name with its description.
GivenClasses = PathLike | Iterable[Any] | Mapping[Any, str | None]
_Line = tuple[int, str, str]  # its number, a name and a description

_MAX_FILE_BYTES = 4 << 20
_HEADING = re.compile(r"(class|label|category|topic)[ _]?(names?)?|names?|classes|labels|categories|topics")
_DESCRIPTION_HEADINGS = ("description", "descriptions")
_COMMENT = re.compile(r"# .*|```\w*")  # A list that was pasted from a chat has a code fence around it.
_OTHER_SEPARATOR = re.compile(r"\S {3,}\S|\\t|[,;|] ?\"?description\b", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f]")
_FORM = "Give a name on each line and, after a tab, an optional description."


@dataclass(frozen=True)
class NamedClasses:
    descriptions: dict[str, str]  # by name; "" for a class that has none
    label_type: str = "string"  # of the answers, unless a label column decides it

    @classmethod
    def of(cls, given: GivenClasses | None) -> Self | None:
        if given is None:
            return None
        if isinstance(given, str | os.PathLike):
            file = Location.of(given)
            return cls(_checked(_read_lines(file), str(file), "line"))
        pairs = list(given.items()) if isinstance(given, Mapping) else [(name, "") for name in given]
        are_numbers = all(isinstance(name, Integral) and not isinstance(name, bool) for name, _ in pairs)
        if not are_numbers and (others := [name for name, _ in pairs if not isinstance(name, str)]):
            raise SparkpoolError(f"The class names must be all strings or all integers, not {others[0]!r}.")
        # pandas gives NaN for a description that was left blank.
        items = [
            (at, str(name), about if isinstance(about, str) else "")
            for at, (name, about) in enumerate(pairs, 1)
        ]
        return cls(_checked(items, "classes", "item"), "integer" if are_numbers else "string")

    @property
    def checksum(self) -> str:
        """Of what the file says, so that saving or sorting it changes nothing."""
        return hashlib.sha256(json.dumps(sorted(self.descriptions.items())).encode()).hexdigest()

    def as_text(self, name: str) -> str:
        """What stands for a class among the texts. A name such as `card_lost` is read as words."""
        return ": ".join(filter(None, [name.replace("_", " "), self.descriptions[name]]))


def _read_lines(file: Location) -> list[_Line]:
    """The lines that hold a class."""
    with storage_errors(f"read {file}"):
        if not file.info().is_file:
            raise SparkpoolError(f"There is no file {file}. --classes takes a file. {_FORM}")
        if file.info().size > _MAX_FILE_BYTES:
            raise SparkpoolError(f"{file} is over {_MAX_FILE_BYTES >> 20} MB, too large for classes. {_FORM}")
        content = file.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SparkpoolError(f"{file} is not UTF-8 text. Save it as plain text in UTF-8. {_FORM}")

    # A spreadsheet program puts quotes around some cells.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter="\t", strict=True)
    lines, second_cells = [], []
    try:
        for cells in reader:
            if meaning_of("".join(cells)) and (cells[1:] or not _COMMENT.fullmatch(cells[0])):
                second_cells.append("".join(cells[1:2]))
                lines.append((reader.line_num, cells[0], " ".join(cells[1:])))
    except csv.Error as error:
        raise SparkpoolError(
            f"{file} has a quotation mark that does not enclose a whole name or description, on or before "
            f"line {reader.line_num} ({error}). Remove it."
        ) from error
    if not any(description.strip() for *_, description in lines):
        _check_needs_no_tab(file, text)
    return _below_headings(file, lines, second_cells)


def _below_headings(file: Location, lines: list[_Line], second_cells: list[str]) -> list[_Line]:
    for at, ((number, name, _), second) in enumerate(zip(lines, second_cells, strict=True)):
        if _is_heading(name) and meaning_of(second) in _DESCRIPTION_HEADINGS:
            return lines[at + 1 :]
        if not at and meaning_of(name) in _DESCRIPTION_HEADINGS and _is_heading(second):
            raise SparkpoolError(f"Line {number} of {file} puts the descriptions first. {_FORM}")
    if lines and _is_heading(name := lines[0][1]) and not lines[0][2].strip():
        log.warning("%r in %s is taken for a heading. If it is a class, move it down a line.", name, file)
        return lines[1:]
    return lines


def _is_heading(name: str) -> bool:
    return bool(_HEADING.fullmatch(meaning_of(name)))


def _check_needs_no_tab(file: Location, text: str) -> None:
    """Refuse descriptions that follow another separator, since they would become part of the names."""
    # In a name, a space follows a comma or a semicolon.
    is_csv = all(re.search(r"[,;]\S", line) for line in text.splitlines() if line.strip())
    is_csv = is_csv or file.name.lower().endswith(".csv")
    for number, line in enumerate(text.splitlines(), 1):
        if _OTHER_SEPARATOR.search(line) or (is_csv and re.search(r'^[^"]*[,;]|"[,;]', line)):
            raise SparkpoolError(
                f"Line {number} of {file} seems to have columns, but no tab between them: {line[:80]!r}. "
                + _FORM
            )


def _checked(items: Iterable[_Line], source: str, unit: str) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    first_places: dict[str, int] = {}
    for number, name, description in items:
        name, meaning, place = name.strip(), meaning_of(name), f"{unit} {number} of {source}"
        if not meaning:
            raise SparkpoolError(f"The class on {place} has a blank name. Name it, or remove that {unit}.")
        if _CONTROL.search(name):
            raise SparkpoolError(
                f"The name {name[:80]!r} on {place} holds a line break or a control character. Remove it."
            )
        if first_places.setdefault(meaning, number) != number:
            raise SparkpoolError(
                f"The class {name[:80]!r} on {place} repeats that on {unit} {first_places[meaning]}. "
                "Rename one, or join their descriptions."
            )
        descriptions[name] = " ".join(description.split())
    if not 2 <= len(descriptions) <= MAX_CLASSES:
        raise SparkpoolError(
            f"A classifier needs from 2 to {MAX_CLASSES:,} classes, and {source} has "
            f"{count_of(len(descriptions), 'name')}." + f" {_FORM}" * (unit == "line")
        )
    return descriptions

"""Finds the separator and the header of a CSV or TSV file, from its first lines."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from sparkpool.columns import loose_name
from sparkpool.corpus.content import HEAD_BYTES, read_head
from sparkpool.corpus.delimited import DelimitedLayout
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.read_options import (
    ENCODING_ADVICE,
    MAX_COLUMNS,
    BadFile,
    MissingColumn,
    ReadOptions,
)
from sparkpool.progress import log

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 30
_SAMPLE_ROWS = 20
HEADER_ADVICE = (
    " If the file has no header, name its columns with --columns; if they ran together, give --delimiter."
)


@dataclass(frozen=True)
class _Row:
    """The row that starts on some line, if fields are divided by some delimiter."""

    lines: Sequence[str]
    line: int
    delimiter: str

    @property
    def is_padded(self) -> bool:
        """Whether a space follows every delimiter, as in a file typed by hand."""
        line = "".join(self.lines[self.line : self.line + 1])
        return self.delimiter not in "\t " and 0 < line.count(self.delimiter) == line.count(
            f"{self.delimiter} "
        )

    def _reader(self, **dialect: Any) -> Any:
        lines = islice(self.lines, self.line, None)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.is_padded, **dialect)

    @cached_property
    def _parsed(self) -> tuple[list[str], int]:
        reader = self._reader()
        cells: list[str] = next(reader, [])
        end = self.line + reader.line_num
        if self.delimiter == "\t" and _has_break(cells):  # the scanner's rule for stray quotes
            first_tabs, last_tabs = (self.lines[line].count("\t") for line in (self.line, end - 1))
            if self.has_broken_quote() or first_tabs == last_tabs >= len(cells) - 1:
                return next(self._reader(quoting=csv.QUOTE_NONE)), self.line + 1
        return cells, end

    def has_broken_quote(self) -> bool:
        try:
            next(self._reader(strict=True), None)
        except csv.Error:
            return True
        return False

    @property
    def cells(self) -> list[str]:
        return self._parsed[0]

    @property
    def next_line(self) -> int:
        return self._parsed[1]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    def holds(self, names: Sequence[str]) -> bool:
        return bool(self.filled) and set(map(loose_name, names)) <= set(map(loose_name, self.cells))

    def agreement(self, width: int) -> float:
        """The share of the rows from here on that have `width` fields."""
        widths = [len(row) for row in islice(filter(None, self._reader()), _SAMPLE_ROWS)]
        return widths.count(width) / max(len(widths), 1)

    def follows_data(self) -> bool:
        """Whether the line above is a full row, so that this one is data that happens to hold a name."""
        if not self.line or len(self.cells) == 1:
            return False
        above = _Row(self.lines, self.line - 1, self.delimiter)
        return len(above.cells) == len(self.cells) and 2 * above.filled > len(self.cells)


def _has_break(cells: Sequence[str]) -> bool:
    return any("\n" in cell or "\r" in cell for cell in cells)


def plain_layout(file: CorpusFile, options: ReadOptions) -> DelimitedLayout:
    """Of plain text. Spreadsheets save tables as .txt too, and their rows would pass for texts."""
    names = options.columns or ("text",)
    if len(names) > 1:
        raise BadFile("It is plain text, with one column, but --columns names more. Give --format.")
    head, start = read_head(file, options.encoding)
    first = b"".join(head.lstrip().splitlines()[:1]).decode(errors="replace")
    cells = [cell.strip('"').casefold() for cell in re.split(f"[{_DELIMITERS}]", first)]
    if not options.format and len(cells) > 1 and loose_name(names[0]) in cells:
        raise BadFile(
            f"Its first line looks like a table's header: {first[:60]!r}. "
            "Give --delimiter if it is a table, or --format text if each line is a text."
        )
    return DelimitedLayout(start, options.encoding, names, None)


def find_layout(
    file: CorpusFile, usual: str, options: ReadOptions, wanted: Sequence[str]
) -> DelimitedLayout | None:
    """None for a blank file. `usual` is the delimiter that the format suggests."""
    head, offset = read_head(file, options.encoding)
    delimiters = options.delimiter or usual + _DELIMITERS.replace(usual, "")
    is_whole = offset + len(head) < HEAD_BYTES
    if is_whole and not head.strip(b" \t\r\n" + delimiters.encode()):
        return None
    raw = head.splitlines(keepends=True)[: None if is_whole else -1][:1000]
    lines = [line.decode(errors="replace") for line in raw]

    if options.columns:
        delimiter = _delimiter_for(len(options.columns), lines, delimiters)
        header = _first_filled(lines, delimiter)
        given = {loose_name(name): name for name in options.columns}
        if sorted(map(loose_name, header.cells)) != sorted(given):
            if set(map(loose_name, header.cells)) & set(given):
                log.warning(
                    "The first row of %s looks like a header, but --columns makes it data.", file.name
                )
            elif header.filled == 1 and len(header.cells) > 2:
                log.warning("The first row of %s looks like a title, but --columns makes it data.", file.name)
            return DelimitedLayout(offset, options.encoding, options.columns, delimiter)
        names = tuple(given[loose_name(cell)] for cell in header.cells)  # it has a header after all
    else:
        header = _find_header(lines, delimiters, wanted)
        if _has_break(header.cells) and header.has_broken_quote():
            raise BadFile(
                f"Its header, on line {header.line + 1}, opens a quote that is not properly closed. "
                "Close or remove that quote."
            )
        names = _unique_names(header.cells, wanted)
    written = b"".join(raw[header.line : header.next_line])
    try:
        written.decode()
    except UnicodeDecodeError:
        raise BadFile(f"Its header is not valid {options.encoding}. {ENCODING_ADVICE}") from None
    if any(line.strip(" \t\r\n" + header.delimiter) for line in lines[: header.line]):
        log.warning(
            "The header of %s is on line %d; the lines above are skipped.", file.name, header.line + 1
        )
    start = offset + sum(map(len, raw[: header.next_line]))
    written = written.rstrip(b"\r\n")
    return DelimitedLayout(start, options.encoding, names, header.delimiter, written, header.is_padded)


def _first_filled(lines: Sequence[str], delimiter: str) -> _Row:
    rows = (_Row(lines, line, delimiter) for line in range(len(lines)))
    return next((row for row in rows if row.filled), _Row(lines, 0, delimiter))


def _delimiter_for(width: int, lines: Sequence[str], delimiters: str) -> str:
    """The delimiter that gives most rows `width` fields."""
    shares = {delimiter: _Row(lines, 0, delimiter).agreement(width) for delimiter in delimiters}
    best = [delimiter for delimiter, share in shares.items() if share == max(shares.values())]
    if width == 1 or not shares[best[0]]:
        return delimiters[0]
    if len(best) > 1 and best[0] != "\t":  # a tab in every row of a TSV file is no accident
        raise BadFile(
            f"Both {best[0]!r} and {best[1]!r} divide its rows into {width} fields. Choose with --delimiter."
        )
    return best[0]


def _find_header(lines: Sequence[str], delimiters: str, wanted: Sequence[str]) -> _Row:
    """The first row that holds the wanted names and fits the rows below it; else the likeliest first row."""
    if not lines:
        raise MissingColumn(f"It has no header within its first {HEAD_BYTES:,} bytes.{HEADER_ADVICE}")
    best, best_share = None, -1.0
    for line in range(min(len(lines), _MAX_TITLE_LINES) if wanted else 0):
        rows = [_Row(lines, line, delimiter) for delimiter in delimiters]
        holding = [row for row in rows if row.holds(wanted) and not row.follows_data()]
        if best and rows[0].filled and all(row.is_padded for row in holding):
            return best  # what follows the lone name is prose, not a header
        if not holding:
            continue
        row = max(holding, key=lambda row: len(row.cells))
        share = row.agreement(len(row.cells))
        if len(row.cells) > 1 or share == 1:
            return row if share >= best_share or best is None else best
        if best is None:  # a lone name right above a wider header may be a title
            best, best_share = row, share
    firsts = [_first_filled(lines, delimiter) for delimiter in delimiters]
    return best or max(firsts, key=lambda row: (len(row.cells) > 1) * row.agreement(len(row.cells)))


def _unique_names(cells: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """An unnamed third column is `column_3`, and a third that repeats the name `note` is `note_3`."""
    if len(cells) > MAX_COLUMNS:
        raise BadFile(f"It has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}. Check --format.")
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        if cell in names and loose_name(cell) in map(loose_name, wanted):
            raise BadFile(f"It has two columns called {cell!r}. Rename one of them.")
        name = cell if cell.strip() else f"column_{place}"
        while name in names or (name != cell and name in cells):
            name = f"{name}_{place}"
        names[name] = None
    return tuple(names)

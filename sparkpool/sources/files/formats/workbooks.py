"""Converts a sheet of an .xlsx workbook into CSV.

openpyxl's public reader that streams rows hides merged cells, and shows either a formula or its value. Its
sheet parser, which is private, gives all three in one pass. That is why pyproject.toml bounds its version.
"""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from sparkpool.columns import loose_name
from sparkpool.sources.read_options import MAX_WHOLE_BYTES, BadFile, MissingColumn, ReadOptions

_MAX_NOTE_LINES = 30
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml/spreadsheetml/main"
# A number format for codes, such as 00000, 000\-00\-0000 or "A"000: zeros among literal characters.
_CODE_FORMAT = re.compile(r'(?:0|[-+() ]|\\.|"[^"]*")+')
_CODE_PIECE = re.compile(r'(0)|\\(.)|"([^"]*)"|(.)')


def sheet_as_csv(content: bytes, options: ReadOptions) -> bytes:
    """The sheet that --rows-at names, or else the only sheet that holds more than notes."""
    name = options.rows_at
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts, which are not read
    try:
        names, sheets = _filled_sheets(content, name)
    except (BadFile, MemoryError, ImportError):
        raise
    except Exception as error:  # openpyxl has no exception class of its own for a damaged file
        raise BadFile(f"It is cut off, damaged or no .xlsx workbook: {str(error)[:200]}.") from error
    tables = [sheet for sheet in sheets if options.columns or not sheet.is_notes(options.texts)]
    sheets = tables or sheets
    if len(sheets) > 1 or name not in (None, *names):
        raise MissingColumn(f"Its sheets are {names}. Choose one with --rows-at.")
    return sheets[0].as_csv() if sheets else b""


def _filled_sheets(content: bytes, name: str | None) -> tuple[list[str], list["_Sheet"]]:
    """The names of all sheets, and those sheets that are not empty and that `name` allows."""
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.read()
    book, settings = reader.wb, reader.archive.read(reader.parser.workbook_part_name)
    if _STRICT_NAMESPACE in settings:
        raise BadFile("It is saved as Strict Open XML. Save it as an ordinary Excel workbook, or as CSV.")
    # openpyxl leaves out a sheet that it cannot find, so the workbook would pass for empty.
    if not 0 < len(book.sheetnames) == len(reader.parser.sheets):
        raise ValueError("a sheet is missing")
    awaits_calculation = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
    sheets = [_Sheet(sheet, awaits_calculation) for sheet in book.worksheets if name in (None, sheet.title)]
    return book.sheetnames, [sheet for sheet in sheets if sheet.rows or sheet.uncomputed]


class _Sheet(WorkSheetParser):
    """The text of a sheet's filled cells, by row and column."""

    def __init__(self, sheet: Any, awaits_calculation: bool) -> None:
        self.rows: dict[int, dict[int, str]] = {}
        self.uncomputed: list[str] = []  # the addresses of formulas that have no stored value
        # A library that writes formulas cannot compute them. It stores nothing, or stores 0 and asks the
        # spreadsheet program to calculate when it opens the workbook.
        self._placeholders = ("", "0") if awaits_calculation else ("",)
        book = sheet.parent
        with sheet._get_source() as source:
            super().__init__(
                source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
            )
            for _, cells in self.parse():
                for cell in (ReadOnlyCell(sheet, **each) for each in cells):
                    if cell.value is not None and cell.data_type != "e" and (text := _text_of(cell)):
                        self.rows.setdefault(cell.row, {})[cell.column] = text
        self._fill_merged_cells()

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        stored, is_number = element.findtext(VALUE_TAG), element.get("t", "n") == "n"
        is_missing = stored is None and cell["value"] is None
        is_placeholder = is_number and stored in self._placeholders
        if element.find(FORMULA_TAG) is not None and (is_missing or is_placeholder):
            self.uncomputed.append(f"{get_column_letter(cell['column'])}{cell['row']}")
        return cell

    def _fill_merged_cells(self) -> None:
        """A cell that is merged over several rows belongs to each. Across columns it stays one field."""
        for merged in self.merged_cells.mergeCell if self.merged_cells else ():
            if text := self.rows.get(merged.min_row, {}).get(merged.min_col):
                for row in filter(self.rows.__contains__, range(merged.min_row + 1, merged.max_row + 1)):
                    self.rows[row][merged.min_col] = text

    def is_notes(self, text_columns: Sequence[str]) -> bool:
        """Whether the sheet is a few lines in one column, none of which is the heading of a text column."""
        if self.uncomputed or len(self.rows) > _MAX_NOTE_LINES or len(set().union(*self.rows.values())) > 1:
            return False
        lines = {loose_name(text) for row in self.rows.values() for text in row.values()}
        return lines.isdisjoint(map(loose_name, text_columns))

    def as_csv(self) -> bytes:
        if self.uncomputed:
            listed = ", ".join(self.uncomputed[:5]) + " and others" * (len(self.uncomputed) > 5)
            raise BadFile(
                f"Its formulas in {listed} have no stored value. Open the workbook in a spreadsheet "
                "program, recalculate it and save it. If they are texts that start with =, export CSV."
            )
        width, text = max(map(max, self.rows.values())), io.StringIO()
        if width * max(self.rows) > MAX_WHOLE_BYTES:
            raise BadFile(f"Its sheet spans more than {MAX_WHOLE_BYTES:,} cells. Clear any stray ones.")
        writer = csv.writer(text)
        for number in range(1, max(self.rows) + 1):
            row = self.rows.get(number, {})
            fields = [row.get(column, "") for column in range(1, width + 1)]
            writer.writerow([] if fields == [""] else fields)  # csv would write a lone empty field as ""
        return text.getvalue().encode(errors="surrogatepass")


def _text_of(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        # Escapes are UTF-16 units, so an emoji is a pair of them. Half of a pair makes its row bad.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime) and is_datetime(cell.number_format.lower()) == "date":
        return str(value.date())
    if isinstance(value, date | time):
        return str(value)
    positive_format = cell.number_format.partition(";")[0]
    if "00" in positive_format and _CODE_FORMAT.fullmatch(positive_format) and value >= 0 and value % 1 == 0:
        return _as_code(int(value), positive_format)
    # A spreadsheet shows 15 digits, which hides the noise of binary fractions. A long id stays whole.
    return str(int(value)) if value % 1 == 0 and abs(value) < 2**63 else f"{value:.15g}"


def _as_code(number: int, number_format: str) -> str:
    """Put the digits in the places of the format's zeros. The first place takes any that are left over."""
    pieces = _CODE_PIECE.findall(number_format)
    places = sum(bool(zero) for zero, *_ in pieces)
    digits = str(number).zfill(places)
    surplus = len(digits) - places
    filling = iter([digits[: surplus + 1], *digits[surplus + 1 :]])
    return "".join(next(filling) if zero else "".join(literal) for zero, *literal in pieces)

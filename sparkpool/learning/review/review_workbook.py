"""The layout of a review's workbook, and writing one."""

import io
import re
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from sparkpool.learning.data.labels import JOINER

SUSPECTS, UNLABELLED, EARLIER = "Suspects", "Unlabelled", "Earlier corrections"
CLASSES, HELP = "Classes", "Help"
CLASS_HEADING = "class"

_TEXT_WIDTH, _MAX_TEXT_LINES, _LINE_POINTS = 90, 12, 15
_SPARE_CLASSES = 50  # The list to choose from has room for classes that the reader adds.
# XML cannot hold these, and a carriage return would come back as a line feed.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_HELP_LINES = [
    "How to review",
    f"{SUSPECTS} lists the rows whose label is most likely wrong, the likeliest first.",
    f"{UNLABELLED} lists the rows whose labels would teach most, the most useful first.",
    "Put the right label into the yellow column. The suggestion is only a guess, and is not used by itself.",
    "If a row needs no change, put an x under checked, and later reviews will leave it out.",
    "Clear a label to make its row unlabelled. A change also applies to the row's copies.",
    f"To use a new class, first add it to the sheet {CLASSES}.",
    "You may stop anywhere, and sort, filter or delete rows. Keep the headings and the grey columns.",
    "Save the file, and give it to sparkpool train with --corrections.",
]


class SheetLine(NamedTuple):
    """The fields are the headings of the columns."""

    key: str
    text: str
    label: str
    suggestion: str
    checked: str
    copies: int
    old_label: str  # A line whose label differs from this has been edited.
    fingerprint: str


def separator_for(classes: Sequence[str]) -> str:
    """What stands between several labels in a cell: a sign that no class has in its name."""
    return next((sign for sign in ";|/#" if not any(sign in name for name in classes)), "¦")


def label_cell(label: str | None, separator: str) -> str:
    """A separator alone says that no label applies, and a blank that the row is unlabelled."""
    return "" if label is None else label.replace(JOINER, f"{separator} ") or separator


def printable(text: str) -> str:
    """A control character becomes its symbol, such as ␀."""

    def symbol(match: re.Match[str]) -> str:
        return chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd"

    return _UNWRITABLE.sub(symbol, text.replace("\r\n", "\n"))


def workbook_bytes(
    sheets: Mapping[str, Sequence[SheetLine]], classes: Sequence[str], separator: str | None
) -> bytes:
    """`classes` is empty for a regression. `separator` is given if a text can have several labels."""
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        _fill_lines(sheet, lines)
        if classes and lines and not separator:
            _offer_classes(sheet, len(classes))
    if classes:
        _fill_list(book.create_sheet(CLASSES), [CLASS_HEADING, *classes], 40)
    several = [f"Write several labels as a{separator} b. A {separator} alone says that no label applies."]
    _fill_list(book.create_sheet(HELP), _HELP_LINES + several * bool(separator), 110)
    book.active = next((place for place, lines in enumerate(sheets.values()) if lines), 0)
    for sheet in book:
        sheet.sheet_view.tabSelected = sheet is book.active
    book.save(content := io.BytesIO())
    return content.getvalue()


def _put(sheet: Any, row: int, column: int, value: str | int) -> Any:
    """A string stays a string, also when it is edited: it never becomes a formula, a number or a date."""
    if isinstance(value, int):
        return sheet.cell(row, column, value)
    cell = sheet.cell(row, column, _LOOKS_ESCAPED.sub("_x005F_", printable(value)) or None)
    if value:
        cell.data_type, cell.quotePrefix = "s", value.startswith(("=", "+", "-", "@", "'"))
    if len(value) < 256:  # Some versions of Excel show a longer text in this format as ####.
        cell.number_format = "@"
    return cell


def _column_letter(heading: str) -> str:
    return chr(ord("A") + SheetLine._fields.index(heading))


def _fill_lines(sheet: Any, lines: Sequence[SheetLine]) -> None:
    from openpyxl.formatting.rule import FormulaRule
    from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

    yellow, green = PatternFill("solid", "FFF8DC"), PatternFill(bgColor="C6EFCE")
    bold, grey, rule = Font(bold=True), Font(color="808080"), Border(bottom=Side("thin", color="D0D0D0"))
    wrapped = Alignment(horizontal="left", vertical="top", wrap_text=True)
    for column, heading in enumerate(SheetLine._fields, 1):
        _put(sheet, 1, column, heading).font = bold
        longest = max((len(str(line[column - 1])) for line in lines), default=0)
        least = 18 if heading == "label" else len(heading) + 5  # The filter's button needs room.
        width = _TEXT_WIDTH if heading == "text" else max(least, min(longest + 3, 38))
        sheet.column_dimensions[_column_letter(heading)].width = width
        for row, line in enumerate(lines, 2):
            cell = _put(sheet, row, column, line[column - 1])
            cell.alignment, cell.border = wrapped, rule
            if heading in ("label", "checked"):
                cell.fill = yellow
            elif heading in ("old_label", "fingerprint"):
                cell.font = grey
    for row, line in enumerate(lines, 2):
        text_lines = sum(ceil(len(each) / _TEXT_WIDTH) or 1 for each in line.text.split("\n"))
        sheet.row_dimensions[row].height = _LINE_POINTS * min(text_lines, _MAX_TEXT_LINES) + 4
    sheet.freeze_panes, sheet.auto_filter.ref = "A2", sheet.dimensions
    if lines:
        label, old = _column_letter("label"), _column_letter("old_label")
        is_edited = FormulaRule([f"${label}2<>${old}2"], fill=green)
        sheet.conditional_formatting.add(f"{label}2:{label}{sheet.max_row}", is_edited)


def _offer_classes(sheet: Any, count: int) -> None:
    from openpyxl.worksheet.datavalidation import DataValidation

    choices = DataValidation(
        "list",
        f"{CLASSES}!$A$2:$A${1 + count + _SPARE_CLASSES}",
        allow_blank=True,
        showErrorMessage=True,
        errorStyle="warning",
        error=f"This is no class. To use a new one, add it to the sheet {CLASSES}.",
    )
    choices.add(f"{_column_letter('label')}2:{_column_letter('label')}{sheet.max_row}")
    sheet.add_data_validation(choices)


def _fill_list(sheet: Any, lines: Sequence[str], width: int) -> None:
    """One column, whose first line is its heading."""
    from openpyxl.styles import Font

    for row, line in enumerate(lines, 1):
        _put(sheet, row, 1, line)
    sheet["A1"].font = Font(bold=True)
    sheet.column_dimensions["A"].width, sheet.column_dimensions["A"].number_format = width, "@"

"""A sheet gives the fields that its CSV would have."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from sparkpool.errors import SparkpoolError


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book, edit=lambda name, xml: xml):
    """The workbook's bytes. `edit` may change the XML of a part, or drop the part by returning None."""
    book.save(original := io.BytesIO())
    with zipfile.ZipFile(original) as parts, zipfile.ZipFile(content := io.BytesIO(), "w") as edited:
        for name in parts.namelist():
            if (xml := edit(name, parts.read(name).decode())) is not None:
                edited.writestr(name, xml)
    return content.getvalue()


def test_a_sheet_reads_as_its_csv_would(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for row in ["Sample"], [], ["Text", "label"], ['a, "b"\nc_x000D_', 1], [], [7, 2.5], ["007"]:
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(path)
    expected = [('a, "b"\nc\r', "1"), ("7", "2.5"), ("007", "")]
    assert read(path, encoding="cp1252").values == expected
    book["Notes"].append(["by Ann"])
    book.save(path)
    assert read(path).values == expected
    book["Notes"].append(["text"])  # Now it may hold texts too.
    book.save(path)
    with pytest.raises(SparkpoolError, match=r"'Sheet', 'Notes'.*--rows-at"):
        read(path)
    assert read(path, rows_at="Sheet").values == expected


CELLS = [
    (date(2024, 1, 31), "yyyy-mm-dd", "2024-01-31"),
    (datetime(2024, 1, 31, 9, 30), "DD/MM/YYYY", "2024-01-31"),
    (datetime(2024, 1, 31), "yyyy-mm-dd hh:mm:ss", "2024-01-31 00:00:00"),
    (time(9, 30), "hh:mm:ss", "09:30:00"),
    (timedelta(hours=26, seconds=5), "[h]:mm:ss", "26:00:05"),
    (123, "00000", "00123"),
    (1234567, "00000", "1234567"),
    (12345678, r"000\-00\-0000", "012-34-5678"),
    (7, '"A0"000', "A0007"),
    (0.125, "0.0%", "0.125"),
    (1234.5, "#,##0", "1234.5"),
    (1 / 3, "General", "0.333333333333333"),
    (1e15, "0", "1000000000000000"),
    (True, "General", "TRUE"),
    ("ok _xD83D__xDE00_", "General", "ok 😀"),
    ("#N/A", "General", ""),
    ("#DIV/0!", "General", ""),
]


@pytest.mark.parametrize(("value", "number_format", "expected"), CELLS)
def test_a_cell_is_spelt_by_its_kind_and_format(read, save, value, number_format, expected):
    book = workbook(["text", "cell"], ["a", value])
    book.active["B2"].number_format = number_format
    assert read(save("a.xlsx", saved(book)))["cell"] == [expected]


def test_half_of_an_emoji_spoils_only_its_row(read, save):
    result = read(save("a.xlsx", saved(workbook(["text"], ["_xD83D_"], ["b"]))), bad_rows="quarantine")
    assert (result["text"], [bad.row for bad in result.bad]) == (["b"], [1])


def test_a_merged_cell_belongs_to_each_of_its_rows(read, save):
    book = workbook(
        ["Tickets"], ["label", "text"], ["x", "a"], [None, "b"], [None, "c"], [None, "d"], ["y", "e"]
    )
    for cells in "A1:B1", "A3:A5", "A7:A50":
        book.active.merge_cells(cells)
    assert read(save("a.xlsx", saved(book))).values == [
        ("x", "a"),
        ("x", "b"),
        ("x", "c"),
        ("", "d"),
        ("y", "e"),
    ]


def with_formula(kind, stored, awaits_calculation=False):
    def edit(name, xml):
        xml = re.sub(r'<c r="B2">.*?</c>', f'<c r="B2" t="{kind}"><f>A2</f>{stored}</c>', xml)
        return xml if awaits_calculation else xml.replace('fullCalcOnLoad="1"', "")

    return saved(workbook(["subject", "text"], ["a", "=A2"]), edit)


@pytest.mark.parametrize("cell", [("n", "<v/>"), ("str", ""), ("n", "<v>0</v>", True)])
def test_a_formula_that_was_never_computed_is_refused(read, save, cell):
    with pytest.raises(SparkpoolError, match=r"formulas in B2 .*Open the workbook.*save it"):
        read(save("a.xlsx", with_formula(*cell)))


@pytest.mark.parametrize(("kind", "value"), [("str", "a"), ("str", ""), ("n", "0")])
def test_a_computed_formula_gives_its_value(read, save, kind, value):
    assert read(save("a.xlsx", with_formula(kind, f"<v>{value}</v>")))["text"] == [value]


def as_strict(name, xml):
    xml = xml.replace("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml")
    return xml.replace("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (as_strict, "Strict Open XML"),
        (lambda name, xml: None if "sheet1" in name else xml, "sheet is missing"),
    ],
)
def test_a_workbook_that_cannot_be_read_does_not_pass_for_empty(read, save, tmp_path, edit, message):
    save("a.xlsx", saved(workbook(["text"], ["a"])))
    save("b.xlsx", saved(workbook(["text"], ["b"]), edit))
    with pytest.raises(SparkpoolError, match=rf"b\.xlsx.*{message}"):
        read(tmp_path)


def test_a_stray_cell_in_the_far_corner_is_refused_quickly(read, save):
    book = workbook(["text"], ["a"])
    book.active["XFD1048576"] = "x"
    with pytest.raises(SparkpoolError, match="stray"):
        read(save("a.xlsx", saved(book)))


def test_the_questions_of_a_qualtrics_workbook_are_no_row(read, save):
    book = workbook(["ResponseId", "Q1"], ["Response ID", "What went wrong?"], ["R_1", "a"])
    assert read(save("a.xlsx", saved(book)), ["Q1"]).values == [("R_1", "a")]

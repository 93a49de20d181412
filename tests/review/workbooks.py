"""Reading and editing a review as a person would, with openpyxl in the place of a spreadsheet program."""

import pandas as pd
from openpyxl import load_workbook


def sheet(file, title="Suspects"):
    return pd.read_excel(file, sheet_name=title, dtype=str, keep_default_na=False)


def edit(file, title, cells, column="label"):
    """`cells` has the new value for each key."""
    book = load_workbook(file)
    place = [cell.value for cell in book[title][1]].index(column)
    rows = {row[0].value: row for row in book[title].iter_rows(min_row=2)}
    for key, value in cells.items():
        rows[key][place].value = value
    book.save(file)

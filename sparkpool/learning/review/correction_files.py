"""Reading an edited review, as a workbook or as any table that the readers of corpora take."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sparkpool.columns import SOURCE_ROW, loose_name
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.label_reading import NO
from sparkpool.learning.data.labels import label_texts, meaning_of
from sparkpool.learning.review.review_reader import RowFingerprint
from sparkpool.learning.review.review_workbook import CLASS_HEADING, CLASSES, EARLIER
from sparkpool.progress import log
from sparkpool.sources.files import CorpusFile, ReadOptions, open_corpus
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import TRACE_COLUMNS, Source
from sparkpool.store.location import Location, PathLike, storage_errors

MAX_CORRECTIONS = 100_000
_HEADER_ROWS = 30  # A title may stand above the headings.
_ADVICE = "Give the review as a workbook or as CSV in UTF-8, with its headings."


@dataclass(frozen=True)
class CorrectedLine:
    """A line that a person has edited or checked."""

    sheet: int  # counts through all files, and a later sheet overrules an earlier one
    place: str  # for messages
    fingerprint: RowFingerprint | None
    key: str
    text: str  # blank if the fingerprint or the key finds the row
    label: str
    is_edited: bool


@dataclass(frozen=True)
class CorrectionFiles:
    lines: list[CorrectedLine]
    classes: list[str]  # those that the workbooks list

    @property
    def checksum(self) -> str | None:
        """Of what the files say, so that saving or sorting one changes nothing."""
        said = sorted(
            (line.sheet, str(line.fingerprint), line.key, line.text, line.label, line.is_edited)
            for line in self.lines
        )
        return hashlib.sha256(json.dumps(said).encode()).hexdigest() if said else None


@dataclass(frozen=True)
class CorrectionReader:
    """A table that a user makes may have the corpus's own names for the columns."""

    id: str | None
    text: Sequence[str]
    label: Sequence[str]
    exact_labels: bool

    def read(self, paths: Sequence[PathLike]) -> CorrectionFiles:
        lines, classes, sheets = list[CorrectedLine](), list[str](), 0
        for location in map(Location.of, paths):
            file, before = _file_at(location), len(lines)
            titles, has_classes = self._sheets_of(file) if file.named_format == "xlsx" else ([None], False)
            for title in titles:
                name = f"the sheet {title} of {location}" if title else str(location)
                source = _open(file, title, self._headings("label", self.label), name)
                lines += self._lines(source, name, sheets := sheets + 1)
            if has_classes:
                source = _open(file, CLASSES, [CLASS_HEADING], name := f"the sheet {CLASSES} of {location}")
                classes += filter(None, _cells(source, _column(source, [CLASS_HEADING]), name))
            if len(lines) == before:
                log.warning("%s has no changed label and no checked row. Was it saved?", location)
            if len(lines) > MAX_CORRECTIONS:
                raise SparkpoolError(
                    f"With {location} the corrections are more than the limit of {MAX_CORRECTIONS:,}. "
                    "Put so many labels into the corpus itself."
                )
        return CorrectionFiles(lines, classes)

    @staticmethod
    def _headings(usual: str, own: Sequence[str | None]) -> list[str]:
        return [usual, *filter(None, own if len(own) == 1 else ())]

    def _sheets_of(self, file: CorpusFile) -> tuple[list[str | None], bool]:
        """The sheets that hold lines of a review, whatever their names, and whether one lists classes."""
        from openpyxl import load_workbook

        location = file.stored.location
        with storage_errors(f"read {location}"):
            content = location.read_bytes()
        telling = set(map(loose_name, ["fingerprint", *self._headings("label", self.label)]))
        try:
            tops = {
                sheet.title: {loose_name(str(cell)) for row in _top_rows(sheet) for cell in row}
                for sheet in load_workbook(io.BytesIO(content), read_only=True).worksheets
            }
        except Exception as error:  # openpyxl has no exception class of its own for a damaged file
            raise SparkpoolError(
                f"{location} is cut off, damaged or no .xlsx workbook: {str(error)[:200]}. {_ADVICE}"
            ) from error
        titles = [title for title, cells in tops.items() if title != CLASSES and cells & telling]
        if not titles:
            raise SparkpoolError(f"No sheet of {location} has a column 'label'. {_ADVICE}")
        return sorted(titles, key=lambda title: title != EARLIER), CLASS_HEADING in tops.get(CLASSES, ())

    def _lines(self, source: Source, name: str, sheet: int) -> Iterator[CorrectedLine]:
        def cells(*headings: str) -> list[str]:
            return _cells(source, _column(source, headings), name)

        labels, old_labels = cells(*self._headings("label", self.label)), cells("old_label", "old label")
        keys, fingerprints = cells(*self._headings("key", [self.id])), cells("fingerprint")
        numbers, texts = cells(TRACE_COLUMNS[SOURCE_ROW]), cells(*self._headings("text", self.text))
        for at, checked in enumerate(cells("checked")):
            label, old_label, key = labels[at], old_labels[at], keys[at]
            is_edited = (
                label != old_label if self.exact_labels else meaning_of(label) != meaning_of(old_label)
            )
            if not is_edited and meaning_of(checked) in {"", *NO}:
                continue
            place = f"the row {key[:80]!r} in {name}" if key else f"row {numbers[at]} of {name}"
            fingerprint, text = RowFingerprint.parse(fingerprints[at]), ""
            if fingerprints[at] and not fingerprint:
                raise SparkpoolError(f"The fingerprint of {place} was changed. Restore it, or clear it.")
            if not (fingerprint or (self.id and key) or (text := texts[at])):
                raise SparkpoolError(
                    f"Nothing tells which row of the corpus is meant by {place}. It needs its "
                    "fingerprint, its text, or a key together with --id."
                )
            yield CorrectedLine(sheet, place, fingerprint, key, text, label, is_edited)


def _top_rows(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # Some programs store a wrong size.
    return sheet.iter_rows(max_row=_HEADER_ROWS, values_only=True)


def _file_at(location: Location) -> CorpusFile:
    with storage_errors(f"read {location}"):
        if not location.info().is_file:
            raise SparkpoolError(f"There is no file {location}. Check --corrections.")
        return CorpusFile(location.files()[0], location.name, is_whole_input=True)


def _open(file: CorpusFile, sheet: str | None, headings: Sequence[str], name: str) -> FileSource:
    """The table must have a column with one of the `headings`."""
    # A spreadsheet program saves a table with tabs as .txt.
    options = ReadOptions("tsv" if file.named_format == "text" else None, rows_at=sheet, texts=())
    errors = []
    for heading in headings:
        try:
            return open_corpus([file], options, [heading], InlineEngine())
        except SparkpoolError as error:
            errors.append(error)
    raise _unreadable(name, errors[0]) from errors[0]


def _unreadable(name: str, error: SparkpoolError) -> SparkpoolError:
    """The readers advise flags, but those describe the corpus and would not help here."""
    sentences = re.split(r"(?<=[.?]) (?=[A-Z])", str(error))
    cause = " ".join(each for each in sentences if not re.search(r" --[a-z]", each) or "Cannot" in each)
    return SparkpoolError(f"The corrections in {name} cannot be used. {cause} {_ADVICE}")


def _column(source: Source, headings: Sequence[str]) -> str | None:
    columns = {loose_name(name): name for name in reversed(source.schema.names)}
    return next((columns[each] for each in map(loose_name, headings) if each in columns), None)


def _cells(source: Source, column: str | None, name: str) -> list[str]:
    """A column's cells without their padding. If the table lacks the column, they are all blank."""
    try:
        parts = source.map([column or TRACE_COLUMNS[SOURCE_ROW]], lambda _, batches: list[Any](batches))
    except SparkpoolError as error:
        raise _unreadable(name, error) from error
    arrays = [batch[0] for part in parts for batch in part]
    if not column:
        return [""] * sum(map(len, arrays))
    return [(cell or "").strip() for each in arrays for cell in label_texts(each, exact=True).to_pylist()]

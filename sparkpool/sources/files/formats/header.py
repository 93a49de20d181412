"""Detects the layout of a CSV, TSV or plain text file from its first lines: the delimiter and the header."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparkpool.columns import loose_name
from sparkpool.progress import log
from sparkpool.sources.files.content import HEAD_BYTES, read_head
from sparkpool.sources.files.formats.delimited import FASTTEXT_LABEL, DelimitedLayout, FastTextLayout
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import ENCODING_ADVICE, MAX_COLUMNS, BadFile, ReadOptions

_DELIMITERS = ",;\t|"
_SPARK_FILE_NAME = re.compile(r"part-\d+-[0-9a-f-]{36}[-.]c\d+\.")
_MAX_TITLE_ROWS = 30
_SAMPLE_ROWS = 40


class _Sample:
    """A file's first rows, up to `limit` that are not blank, as one candidate layout divides them."""

    def __init__(self, layout: DelimitedLayout, head: bytes, limit: int = _SAMPLE_ROWS) -> None:
        self.layout, self.data = layout, np.frombuffer(bytearray(head), np.uint8)
        self.rows: list[list[str]] = []
        self.starts = [0]  # the offset of each row, and of the end of the last
        lenient, filled_rows = replace(layout, is_padded=layout.delimiter not in ("\t", " ")), 0
        while self.starts[-1] < len(head) and filled_rows < limit and len(self.rows) < 1000:
            cells, next_start = lenient.cells_at(self.data, self.starts[-1])
            self.rows.append(cells or lenient.cells_at(self.data, self.starts[-1], quoting=False)[0] or [])
            self.starts.append(next_start)
            filled_rows += bool(_count_filled(self.rows[-1]))
        self.first_filled = next((index for index, row in enumerate(self.rows) if _count_filled(row)), 0)

    @property
    def first_row(self) -> list[str]:
        return self.rows[self.first_filled]

    def is_padded(self, index: int) -> bool:
        """Whether a space follows every delimiter in a row, as in a file that was typed by hand."""
        line = self.data[self.starts[index] : self.starts[index + 1]].tobytes()
        delimiter = str(self.layout.delimiter).encode()
        return delimiter not in b"\t " and 0 < line.count(delimiter) == line.count(delimiter + b" ")

    def share_with_width(self, width: int, start: int = 0) -> float:
        """The share of the rows from `start` on that have `width` fields. Blank rows do not count."""
        widths = [len(row) for row in self.rows[start:] if _count_filled(row)]
        return widths.count(width) / max(len(widths), 1)

    def could_be_header(self, index: int) -> bool:
        """Whether the rows above this one look like a title, and most rows below it are as wide as it is.

        A row above that is as wide, and mostly filled, looks like data. One is tolerated, but not directly
        above: this row would then be data that happens to contain a column's name.
        """
        width = len(self.rows[index])
        is_data = [len(row) == width and 2 * _count_filled(row) > width for row in self.rows[:index]]
        is_below_title = not any(is_data[-1:]) and sum(is_data) < 2
        return width > 1 and is_below_title and self.share_with_width(width, index + 1) >= 0.5


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def detect_text_layout(file: CorpusFile, options: ReadOptions) -> DelimitedLayout:
    """The layout of a file with a text on each line: plain, or with fastText's labels."""
    names = options.columns or ("text",)
    if len(names) > 1:
        raise BadFile("It is plain text, with one column, but --columns names more. Give --format.")
    head, start = read_head(file, options)
    newline = "\r" if b"\r" in head.rstrip(b"\r") and b"\n" not in head else "\n"
    first_line = b"".join(head.lstrip().splitlines()[:1]).decode(errors="replace")
    if options.format == "fasttext" or (not options.format and FASTTEXT_LABEL.search(first_line)):
        return FastTextLayout(start, options, names, None, newline)
    # Spreadsheets save tables as .txt too, and each whole row of one would be taken for a text.
    cells = [cell.strip('"').casefold() for cell in re.split(f"[{_DELIMITERS}]", first_line)]
    if not options.format and len(cells) > 1 and loose_name(names[0]) in cells:
        raise BadFile(
            f"Its first line looks like a table's header: {first_line[:60]!r}. "
            "Give --delimiter if it is a table, or --format text if each line is a text."
        )
    return DelimitedLayout(start, options, names, None, newline)


def detect_table_layout(
    file: CorpusFile, usual_delimiter: str, options: ReadOptions, wanted: Sequence[str]
) -> DelimitedLayout | None:
    """The layout of a CSV or TSV file whose header should have the `wanted` names. None if it is blank."""
    head, offset = read_head(file, options)
    delimiters = options.delimiter or usual_delimiter + _DELIMITERS.replace(usual_delimiter, "")
    is_whole_file = offset + len(head) < HEAD_BYTES
    if is_whole_file and not head.strip(b" \t\r\n" + delimiters.encode()):
        return None
    newline = "\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) else "\n"
    may_escape = bool(_SPARK_FILE_NAME.search(file.name)) and not (options.quote or options.escape)
    candidates = [
        DelimitedLayout(offset, options, options.columns or (), delimiter, newline, may_escape=may_escape)
        for delimiter in delimiters
        if delimiter == delimiters[0] or delimiter.encode() in head
    ]
    given = {loose_name(name): name for name in options.columns or ()}
    if options.columns:
        sample = _best_for_width(len(options.columns), [_Sample(layout, head) for layout in candidates])
        index, first_row = sample.first_filled, list(map(loose_name, sample.first_row))
        if sorted(first_row) != sorted(given):  # the file has no header, as --columns implies
            looks_like_title = _count_filled(first_row) == 1 and len(first_row) > 2
            if looks_like_title or set(first_row) & set(given):
                log.warning("%s starts like a header or title, which --columns makes a row.", file.name)
            return sample.layout
    else:
        sample, index = _find_header(candidates, head, wanted)
    layout = replace(sample.layout, is_padded=sample.is_padded(index))
    cells, end = layout.cells_at(sample.data, sample.starts[index])
    end = _after_survey_headers(layout, sample.data, cells or [], end)
    if end > len(head) and not is_whole_file:
        raise BadFile(f"It has no header in its first {HEAD_BYTES:,} bytes. If it has none, give --columns.")
    if cells is None:
        raise BadFile(f"Its header, on line {index + 1}, has an open quote. If it is data, give --columns.")
    if re.search("[\0\udc80-\udcff]", "".join(cells)):  # a NUL, or a byte that could not be decoded
        raise BadFile(f"Its header is not valid {options.encoding}. {ENCODING_ADVICE}")
    if index > sample.first_filled:
        log.warning("The header of %s is on line %d; the lines above are skipped.", file.name, index + 1)
    names = tuple(given[name] for name in first_row) if given else _unique_names(cells, wanted)
    return replace(layout, start=offset + min(end, len(head)), names=names, header=tuple(cells))


def _after_survey_headers(layout: DelimitedLayout, data: np.ndarray, header: list[str], end: int) -> int:
    """Where the rows start, given the `end` of the header.

    Below the header, Qualtrics writes the questions, and in CSV and TSV then a row of {"ImportId": ...}.
    """
    if end >= len(data):
        return end
    questions, after_questions = layout.cells_at(data, end)
    if after_questions < len(data):
        ids, after_ids = layout.cells_at(data, after_questions)
        if ids and re.match(r"""\{["']ImportId["']:""", ids[0]):
            return after_ids
    has_questions = ("ResponseId", "Response ID") in zip(header, questions or (), strict=False)
    return after_questions if has_questions else end


def _best_for_width(width: int, samples: Sequence[_Sample]) -> _Sample:
    """The sample in which the most rows have `width` fields. The first sample is the default."""
    shares = [sample.share_with_width(width) for sample in samples]
    best = [sample for sample, share in zip(samples, shares, strict=True) if share == max(shares)]
    if width == 1 or not max(shares):
        return samples[0]
    if len(best) > 1 and best[0].layout.delimiter != "\t":  # in a file named as TSV, tabs win a tie
        one, other = (sample.layout.delimiter for sample in best[:2])
        raise BadFile(f"Both {one!r} and {other!r} give its rows {width} fields. Choose with --delimiter.")
    return best[0]


def _find_header(layouts: list[DelimitedLayout], head: bytes, wanted: Sequence[str]) -> tuple[_Sample, int]:
    """Choose the delimiter and the header. Returns that delimiter's sample, and the header's index in it.

    The first row is the header if some delimiter divides it into fields that include the wanted names.
    Otherwise the header may be a single column or lie below a title, and the candidate that is as wide as
    the most rows below it wins.
    """

    def has_wanted(cells: Sequence[str]) -> bool:
        return set(map(loose_name, wanted)) <= set(map(loose_name, cells))

    for sample in (_Sample(layout, head, limit=1) for layout in layouts):
        if len(sample.first_row) > 1 and has_wanted(sample.first_row):
            return sample, sample.first_filled
    samples = [_Sample(layout, head) for layout in layouts]
    default = samples[0], samples[0].first_filled
    is_one_column = has_wanted(samples[0].first_row)
    candidates = [default] if is_one_column else []
    for sample in samples:
        for index, row in enumerate(sample.rows[:_MAX_TITLE_ROWS]):
            is_prose = is_one_column and sample.is_padded(index)  # such as "a word, text, and so on"
            if has_wanted(row) and sample.could_be_header(index) and not is_prose:
                candidates.append((sample, index))
    if not candidates:  # a column is missing, and the message should list the likeliest header
        candidates = [(sample, sample.first_filled) for sample in samples if len(sample.first_row) > 1]
    shares = [sample.share_with_width(len(sample.rows[index]), index + 1) for sample, index in candidates]
    return candidates[shares.index(max(shares))] if candidates else default


def _unique_names(cells: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """Name the columns. An unnamed third one is `column_3`, and a third that repeats `note` is `note_3`."""
    if len(cells) > MAX_COLUMNS:
        raise BadFile(f"It has more than {MAX_COLUMNS:,} columns, which is the limit. Check --format.")
    names, written = dict[str, None](), set(cells)
    for number, cell in enumerate(cells, 1):
        if cell in names and loose_name(cell) in map(loose_name, wanted):
            raise BadFile(f"It has two columns called {cell!r}. Rename one of them.")
        name = cell if cell.strip() else f"column_{number}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{number}"
        names[name] = None
    return tuple(names)

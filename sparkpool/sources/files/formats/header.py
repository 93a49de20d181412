"""Finds the separator and the header of a CSV or TSV file, from its first lines."""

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
_BY_SPARK = re.compile(r"part-\d+-[0-9a-f-]{36}[-.]c\d+\.")
_TITLE_ROWS, _SAMPLE_ROWS = 30, 40


class _Sample:
    """A file's first rows, if its fields are divided by some delimiter."""

    def __init__(self, layout: DelimitedLayout, head: bytes, most: int) -> None:
        self.layout, self.data = layout, np.frombuffer(bytearray(head), np.uint8)
        self.rows, self.starts = list[list[str]](), [0]
        padded, filled = replace(layout, is_padded=layout.delimiter not in ("\t", " ")), 0
        while self.starts[-1] < len(head) and filled < most and len(self.rows) < 1000:
            cells, start = padded.cells_at(self.data, self.starts[-1])
            self.rows.append(cells or padded.cells_at(self.data, self.starts[-1], quoting=False)[0] or [])
            self.starts.append(start)
            filled += bool(_filled(self.rows[-1]))
        self.first = next((place for place, row in enumerate(self.rows) if _filled(row)), 0)

    def is_padded(self, place: int) -> bool:
        """Whether a space follows every delimiter, as in a file typed by hand."""
        line, mark = str(bytes(self.data[self.starts[place] : self.starts[place + 1]])), self.layout.delimiter
        return mark not in ("\t", " ") and 0 < line.count(f"{mark}") == line.count(f"{mark} ")

    def agreement(self, place: int, width: int) -> float:
        """The share of the rows from here on that have `width` fields."""
        widths = [len(row) for row in self.rows[place:] if _filled(row)]
        return widths.count(width) / max(len(widths), 1)

    def is_below_title(self, place: int) -> bool:
        """Rows above that are as full as this one make it data that happens to hold a name."""
        width = len(self.rows[place])
        full = [len(row) == width < 2 * _filled(row) for row in self.rows[:place]]
        return width > 1 and not any(full[-1:]) and sum(full) < 2 and self.agreement(place + 1, width) >= 0.5


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def plain_layout(file: CorpusFile, options: ReadOptions) -> DelimitedLayout:
    """Of plain text. Spreadsheets save tables as .txt too, and their rows would pass for texts."""
    names = options.columns or ("text",)
    if len(names) > 1:
        raise BadFile("It is plain text, with one column, but --columns names more. Give --format.")
    head, start = read_head(file, options)
    newline = "\r" if b"\r" in head.rstrip(b"\r") and b"\n" not in head else "\n"
    first = b"".join(head.lstrip().splitlines()[:1]).decode(errors="replace")
    if options.format == "fasttext" or (not options.format and FASTTEXT_LABEL.search(first)):
        return FastTextLayout(start, options, names, None, newline)
    cells = [cell.strip('"').casefold() for cell in re.split(f"[{_DELIMITERS}]", first)]
    if not options.format and len(cells) > 1 and loose_name(names[0]) in cells:
        raise BadFile(
            f"Its first line looks like a table's header: {first[:60]!r}. "
            "Give --delimiter if it is a table, or --format text if each line is a text."
        )
    return DelimitedLayout(start, options, names, None, newline)


def find_layout(
    file: CorpusFile, usual: str, options: ReadOptions, wanted: Sequence[str]
) -> DelimitedLayout | None:
    """None for a blank file. `usual` is the delimiter that the format suggests."""
    head, offset = read_head(file, options)
    delimiters = options.delimiter or usual + _DELIMITERS.replace(usual, "")
    is_whole = offset + len(head) < HEAD_BYTES
    if is_whole and not head.strip(b" \t\r\n" + delimiters.encode()):
        return None
    newline = "\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) else "\n"
    may_escape = bool(_BY_SPARK.search(file.name)) and not (options.quote or options.escape)
    start = DelimitedLayout(offset, options, options.columns or (), None, newline, may_escape=may_escape)
    layouts = [replace(start, delimiter=d) for d in delimiters if d == delimiters[0] or d.encode() in head]
    if options.columns:
        sample = _sample_for(len(options.columns), [_Sample(each, head, _SAMPLE_ROWS) for each in layouts])
        given, place = {loose_name(name): name for name in options.columns}, sample.first
        own = list(map(loose_name, sample.rows[place]))
        if sorted(own) != sorted(given):
            if set(own) & set(given) or _filled(own) == 1 < len(own) - 1:
                log.warning("%s starts like a header or title, which --columns makes a row.", file.name)
            return sample.layout
    else:
        sample, place = _find_header(layouts, head, wanted)
    layout = replace(sample.layout, is_padded=sample.is_padded(place))
    cells, end = layout.cells_at(sample.data, sample.starts[place])
    if end > len(head) and not is_whole:
        raise BadFile(f"It has no header in its first {HEAD_BYTES:,} bytes. If it has none, give --columns.")
    if cells is None:
        raise BadFile(f"Its header, on line {place + 1}, has an open quote. If it is data, give --columns.")
    if re.search("[\0\udc80-\udcff]", "".join(cells)):
        raise BadFile(f"Its header is not valid {options.encoding}. {ENCODING_ADVICE}")
    if place > sample.first:
        log.warning("The header of %s is on line %d; the lines above are skipped.", file.name, place + 1)
    names = tuple(given[name] for name in own) if options.columns else _unique_names(cells, wanted)
    return replace(layout, start=offset + min(end, len(head)), names=names, header=tuple(cells))


def _sample_for(width: int, samples: Sequence[_Sample]) -> _Sample:
    """The one in which most rows have `width` fields."""
    shares = [sample.agreement(0, width) for sample in samples]
    best = [sample for sample, share in zip(samples, shares, strict=True) if share == max(shares)]
    if width == 1 or not max(shares):
        return samples[0]
    if len(best) > 1 and best[0].layout.delimiter != "\t":  # a tab in every row of a TSV file is no accident
        one, other = (sample.layout.delimiter for sample in best[:2])
        raise BadFile(f"Both {one!r} and {other!r} give its rows {width} fields. Choose with --delimiter.")
    return best[0]


def _find_header(layouts: list[DelimitedLayout], head: bytes, wanted: Sequence[str]) -> tuple[_Sample, int]:
    """The first row, unless it lacks the wanted names or fits no row below it, and one below a title does."""

    def holds(cells: Sequence[str]) -> bool:
        return set(map(loose_name, wanted)) <= set(map(loose_name, cells))

    for sample in (_Sample(layout, head, 1) for layout in layouts):
        if len(sample.rows[sample.first]) > 1 and holds(sample.rows[sample.first]):
            return sample, sample.first
    samples = [_Sample(layout, head, _SAMPLE_ROWS) for layout in layouts]
    is_lone = holds(samples[0].rows[samples[0].first])
    found = [(samples[0], samples[0].first)] * is_lone + [
        (sample, place)
        for sample in samples
        for place, row in enumerate(sample.rows[:_TITLE_ROWS])
        if holds(row) and sample.is_below_title(place) and not (is_lone and sample.is_padded(place))  # prose
    ]
    found = found or [(each, each.first) for each in samples if len(each.rows[each.first]) > 1]
    shares = [sample.agreement(place + 1, len(sample.rows[place])) for sample, place in found]
    return found[shares.index(max(shares))] if found else (samples[0], samples[0].first)


def _unique_names(cells: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """An unnamed third column is `column_3`, and a third that repeats the name `note` is `note_3`."""
    if len(cells) > MAX_COLUMNS:
        raise BadFile(f"It has more than {MAX_COLUMNS:,} columns, which is the limit. Check --format.")
    names, written = dict[str, None](), set(cells)
    for place, cell in enumerate(cells, 1):
        if cell in names and loose_name(cell) in map(loose_name, wanted):
            raise BadFile(f"It has two columns called {cell!r}. Rename one of them.")
        name = cell if cell.strip() else f"column_{place}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{place}"
        names[name] = None
    return tuple(names)

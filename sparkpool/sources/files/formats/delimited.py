"""Rows of CSV, TSV, plain text, fastText's lines and whole documents."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers, strings
from sparkpool.columns import loose_name
from sparkpool.sources.files.column_types import ONE_LABEL, TEXT
from sparkpool.sources.files.formats import records as blocks
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.formats.records import Parsed, Records, TextLayout
from sparkpool.sources.read_options import BATCH_ROWS, MAX_COLUMNS, BadFile

_BATCH_FIELDS = 1 << 20
_LETTER = 1 << 20  # weighs more than all the quotes of a header
FASTTEXT_LABEL = re.compile(r"__label__(?<!\S__label__)(\S*)\s*")
_TWO_LABELS = re.compile(rb"__label__(?<!\S__label__)[^\r\n]*[ \t]__label__")


@dataclass(frozen=True)
class DelimitedLayout(TextLayout):
    names: tuple[str, ...] = ("text",)
    delimiter: str | None = None  # None for plain text, where a line is one field and quotes mean nothing
    newline: str = "\n"  # or CR, in a file that has no other line ends
    header: tuple[str, ...] = ()  # as written, to know it again in files that were joined end to end
    is_padded: bool = False  # whether a space follows each delimiter
    may_escape: bool = False  # Spark wrote it, with backslashes as escapes unless it was told otherwise

    def schema_of(self, _: Iterator[Records]) -> pa.Schema:
        return pa.schema([(name, TEXT) for name in self.names])

    @property
    def may_be_stray(self) -> bool:
        return self.delimiter == "\t" and not (self.options.quote or self.options.escape)

    def _dialect(self, quoting: bool = True) -> tuple[scanners.Marks, int]:
        quote = self.options.quote or '"'
        marks = ord(self.delimiter or "\n"), ord(self.options.escape or quote[0]), ord(self.newline)
        is_quoted = quoting and self.delimiter and quote != "none"
        return (*marks, int(self.is_padded)), ord(quote) if is_quoted else scanners.NO_QUOTE

    def cells_at(self, data: np.ndarray, at: int, quoting: bool = True) -> tuple[list[str] | None, int]:
        """The fields of one record, or None if a quote is broken, and where the next record starts."""
        values, offsets = np.empty(len(data), np.uint8), np.zeros(MAX_COLUMNS + 2, np.int32)
        count, end, _ = scanners.split_fields(data, at, *self._dialect(quoting), values, offsets)
        ends = pairwise(offsets[: max(count, 0) + 1].tolist())
        cells = [str(values.data[start:stop], "utf-8", "surrogateescape") for start, stop in ends]
        if quoting and self.may_be_stray and (count < 0 or any({"\t", self.newline} <= {*c} for c in cells)):
            return self.cells_at(data, at, quoting=False)
        return cells or None, end + 1

    def scan(self, data: np.ndarray, final: bool, split: bool) -> Records:
        width, (marks, quote) = len(self.names), self._dialect()
        found = np.empty((min(BATCH_ROWS, _BATCH_FIELDS // width, len(data)), 4), np.int64)
        values, offsets = np.empty(len(data) * split, np.uint8), np.empty(len(found) * width + 1, np.int32)
        # A blank row weighs nothing, and the header the same whatever its order, quotes, spaces and case.
        letters = "".join(self.header if width > 1 else ()).encode()  # a lone text may equal its heading
        weights, lower = np.full(scanners.NO_QUOTE + 1, -1), np.array([*letters.lower()], np.int64)
        weights[lower] = weights[[*letters.upper()]] = _LETTER * (lower**3 + 1)
        weights[[*b" \t\r\n", marks[0]]], weights[quote] = 0, 1
        is_long = len(data) > blocks.MAX_ROW_BYTES
        count, end = scanners.scan_delimited(
            data, final, is_long, marks, quote, self.may_be_stray, weights, values, offsets, found
        )
        found, fields = found[:count], strings(values, offsets[: count * width + 1]) if split else None
        has_escapes = self.may_escape and ord("\\") in data and re.search(rb'\\[\\"]', data.data)
        if has_escapes or scanners.DOUBTFUL_QUOTE in found[:, 2]:
            raise BadFile(
                """Its quoting is ambiguous. Give --escape '\\' if \\" stands for a quote, as in Spark, """
                """--quote '"' if quotes enclose fields as in CSV, or --quote none if they mean nothing."""
            )
        is_blank = (found[:, 3] == 0) & bool(self.delimiter)
        is_row = ~is_blank
        if letters:
            like = found[:, 3] // _LETTER == weights[list(letters)].sum() // _LETTER
            is_row[like] &= np.array([not self._is_header(data[a:b]) for a, b in found[like, :2]], bool)
        if fields is not None and not is_row.all():
            fields = fields.take(integers(np.flatnonzero(is_row.repeat(width))))
        is_blank &= (width == 1) | (found[:, 2] != 1)  # an empty line is no row, but in a lone column
        return Records(data[:end], found[is_row, :2], found[is_row, 2], fields, is_row.cumsum()[is_blank])

    def _is_header(self, raw: np.ndarray) -> bool:
        cells = replace(self, is_padded=True).cells_at(raw, 0)[0] or []
        own, first = list(map(loose_name, cells)), list(map(loose_name, self.header))
        if own != first and sorted(own) == sorted(first):  # setting it aside would leave those below swapped
            raise BadFile(
                f"Its header comes again with the columns in another order: {', '.join(own)[:200]}. "
                "Save the parts as separate files, which are matched by column name."
            )
        return own == first

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        assert records.fields is not None
        if len(chosen) == len(records.fields):  # one column and every row: no copy
            return {self.names[0]: records.fields}, {}
        firsts, wanted = chosen * len(self.names), set(schema.names)
        places = {name: place for place, name in enumerate(self.names) if name in wanted}
        return {name: records.fields.take(integers(firsts + place)) for name, place in places.items()}, {}

    def explain(self, flaw: int, raw: np.ndarray) -> str:
        row, way = raw.tobytes().decode(errors="replace"), ""
        if not self.options.quote and re.search(f"(^|{re.escape(self.delimiter or '')}) ?'", row):
            way = """ If its fields are in single quotes, give --quote "'"."""
        if not self.options.escape and (flaw < 0 or '\\"' in row):
            way = """ If \\" stands for a quote, as Spark writes it, give --escape '\\'.""" + way
        if flaw < 0:
            return f"A quote is left open, or not doubled.{way} If quotes mean nothing, give --quote none."
        way = way or " A field that holds the separator needs quotes; --delimiter names another separator."
        return f"It has {flaw} fields, not {len(self.names)}, when divided at {self.delimiter!r}.{way}"


class FastTextLayout(DelimitedLayout):
    def schema_of(self, batches: Iterator[Records]) -> pa.Schema:
        has_lists = any(_TWO_LABELS.search(each.data.data) for each in batches)
        return pa.schema({self.names[0]: TEXT, "label": pa.list_(TEXT) if has_lists else ONE_LABEL})

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        assert records.fields is not None
        lines = [FASTTEXT_LABEL.split(line) for line in records.fields.take(integers(chosen)).to_pylist()]
        is_list = "label" in schema.names and pa.types.is_list(schema.field("label").type)
        labels = [p[1::2] if is_list or len(p) > 3 else p[1] if len(p) > 1 else None for p in lines]
        return {"label": labels, self.names[0]: pa.array(["".join(p[::2]).strip() for p in lines], TEXT)}, {}


class DocumentLayout(DelimitedLayout):
    def scan(self, data: np.ndarray, final: bool, split: bool) -> Records:
        span = np.array([3 * (data[:3].tobytes() == codecs.BOM_UTF8), len(data)])
        return Records(
            data if final else data[:0], span[None], np.array([scanners.SOUND]), strings(data, span)
        )

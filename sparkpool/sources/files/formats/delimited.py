"""Reads CSV, TSV, plain text, fastText's lines and whole documents."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers, strings
from sparkpool.columns import loose_name
from sparkpool.sources.files.column_types import ONE_LABEL, TEXT
from sparkpool.sources.files.formats import records as record_limits
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.formats.records import Parsed, Records, TextLayout
from sparkpool.sources.read_options import BATCH_ROWS, MAX_COLUMNS, BadFile

_BATCH_FIELDS = 1 << 20
_LETTER_WEIGHT = 1 << 20  # see `_byte_weights`
# People often put commas or semicolons between labels. Those are not part of a label.
FASTTEXT_LABEL = re.compile(r"__label__(?<![^\s,;]__label__)(\S+?|)(?:[,;]*(?!\S)|[,;]+(?=__label__))\s*")
_TWO_LABELS = re.compile(rb"__label__(?<![^\s,;]__label__)[^\r\n]*[ \t,;]__label__")


@dataclass(frozen=True)
class DelimitedLayout(TextLayout):
    names: tuple[str, ...] = ("text",)
    delimiter: str | None = None  # None for plain text, where a line is one field and quotes mean nothing
    newline: str = "\n"  # "\r" in a file whose lines end in CR alone
    header: tuple[str, ...] = ()  # as written, to recognise its repeats in files that were concatenated
    is_padded: bool = False  # whether a space follows each delimiter
    may_escape: bool = False  # Spark wrote the file, so a backslash may be an escape

    def schema_of(self, _: Iterator[Records]) -> pa.Schema:
        return pa.schema([(name, TEXT) for name in self.names])

    @property
    def quotes_may_be_literal(self) -> bool:
        """Some programs quote TSV fields as in CSV, and others write quotes as ordinary characters."""
        return self.delimiter == "\t" and not (self.options.quote or self.options.escape)

    def _dialect(self, quoting: bool = True) -> tuple[scanners.Dialect, int]:
        """The dialect and the quote byte, as the scanners take them."""
        quote = self.options.quote or '"'
        delimiter, escape = self.delimiter or "\n", self.options.escape or quote[0]
        dialect = ord(delimiter), ord(escape), ord(self.newline), int(self.is_padded)
        has_quotes = quoting and self.delimiter and quote != "none"
        return dialect, ord(quote) if has_quotes else scanners.NO_QUOTE

    def cells_at(self, data: np.ndarray, at: int, quoting: bool = True) -> tuple[list[str] | None, int]:
        """The fields of the record at offset `at` (None if a quote is broken), and where the next starts."""
        values, offsets = np.empty(len(data), np.uint8), np.zeros(MAX_COLUMNS + 2, np.int32)
        count, end, _ = scanners.split_fields(data, at, *self._dialect(quoting), values, offsets)
        spans = pairwise(offsets[: max(count, 0) + 1].tolist())
        cells = [str(values.data[start:stop], "utf-8", "surrogateescape") for start, stop in spans]
        if quoting and self.quotes_may_be_literal:
            swallowed_rows = any("\t" in cell and self.newline in cell for cell in cells)
            if count < 0 or swallowed_rows:
                return self.cells_at(data, at, quoting=False)
        return cells or None, end + 1

    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        width, (dialect, quote) = len(self.names), self._dialect()
        found = np.empty((min(BATCH_ROWS, _BATCH_FIELDS // width, len(data)), 4), np.int64)
        values = np.empty(len(data) if with_fields else 0, np.uint8)
        offsets = np.empty(len(found) * width + 1, np.int32)
        # In a file of one column a text may equal the heading, so repeats of the header are not looked for.
        header = "".join(self.header).encode() if width > 1 else b""
        weights = _byte_weights(header, dialect[0], quote)
        is_full = len(data) > record_limits.MAX_ROW_BYTES
        count, end = scanners.scan_delimited(
            data, final, is_full, dialect, quote, self.quotes_may_be_literal, weights, values, offsets, found
        )
        spans, statuses, checksums = found[:count, :2], found[:count, 2], found[:count, 3]
        self._refuse_ambiguous_quoting(data, statuses)
        is_blank = (checksums == 0) & bool(self.delimiter)
        is_row = ~is_blank
        if header:
            like_header = checksums // _LETTER_WEIGHT == weights[list(header)].sum() // _LETTER_WEIGHT
            for record in np.flatnonzero(like_header):
                is_row[record] &= not self._is_header(data[slice(*spans[record])])
        fields = strings(values, offsets[: count * width + 1]) if with_fields else None
        if fields is not None and not is_row.all():
            fields = fields.take(integers(np.flatnonzero(is_row.repeat(width))))
        if width > 1:  # an empty line, which has one field, counts as a blank row only in a lone column
            is_blank &= statuses != 1
        return Records(data[:end], spans[is_row], statuses[is_row], fields, is_row.cumsum()[is_blank])

    def _refuse_ambiguous_quoting(self, data: np.ndarray, statuses: np.ndarray) -> None:
        has_escapes = self.may_escape and ord("\\") in data and re.search(rb'\\[\\"]', data.data)
        if has_escapes or scanners.AMBIGUOUS_QUOTE in statuses:
            raise BadFile(
                """Its quoting is ambiguous. Give --escape '\\' if \\" stands for a quote, as in Spark, """
                """--quote '"' if quotes enclose fields as in CSV, or --quote none if they mean nothing."""
            )

    def _is_header(self, raw: np.ndarray) -> bool:
        cells = replace(self, is_padded=True).cells_at(raw, 0)[0] or []
        names, header = list(map(loose_name, cells)), list(map(loose_name, self.header))
        if names != header and sorted(names) == sorted(header):
            # Refuse the file: skipping only this line would put the rows below it in the wrong columns.
            raise BadFile(
                f"Its header comes again with the columns in another order: {', '.join(names)[:200]}. "
                "Save the parts as separate files, which are matched by column name."
            )
        return names == header

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        assert records.fields is not None
        if len(chosen) == len(records.fields):  # every row of a single column needs no copy
            return {self.names[0]: records.fields}, {}
        row_starts, wanted = chosen * len(self.names), set(schema.names)
        indices = {name: index for index, name in enumerate(self.names) if name in wanted}
        return {name: records.fields.take(integers(row_starts + i)) for name, i in indices.items()}, {}

    def values_in(self, raw: np.ndarray) -> dict[str, str | None]:
        cells = (self.delimiter and self.cells_at(raw, 0)[0]) or []
        return dict(zip(self.names, cells, strict=True)) if len(cells) == len(self.names) else {}

    def explain(self, status: int, raw: np.ndarray) -> str:
        row, advice = raw.tobytes().decode(errors="replace"), ""
        if not self.options.escape and (status < 0 or '\\"' in row):
            advice += """ If \\" stands for a quote, as Spark writes it, give --escape '\\'."""
        if not self.options.quote and re.search(f"(^|{re.escape(self.delimiter or '')}) ?'", row):
            advice += """ If its fields are in single quotes, give --quote "'"."""
        if status < 0:
            return f"A quote is left open, or not doubled.{advice} If quotes mean nothing, give --quote none."
        advice = advice or " A field that holds the separator needs quotes; --delimiter names another one."
        return f"It has {status} fields, not {len(self.names)}, when divided at {self.delimiter!r}.{advice}"


def _byte_weights(header: bytes, delimiter: int, quote: int) -> np.ndarray:
    """A weight for each byte value, whose sum over a record is a cheap test for blank rows and headers.

    Spaces and delimiters weigh 0, so a blank row sums to 0. The header's letters weigh a multiple of
    _LETTER_WEIGHT, the same in either case, and a quote weighs 1. A repeat of the header therefore has the
    header's sum, divided by _LETTER_WEIGHT, whatever its order, case, spacing and quoting. Every other byte
    gets -1, at which the scanner stops summing, so an ordinary row costs only its first few bytes.
    """
    weights = np.full(scanners.NO_QUOTE + 1, -1)
    lower = np.array(list(header.lower()), np.int64)
    weights[lower] = weights[list(header.upper())] = _LETTER_WEIGHT * (lower**3 + 1)
    weights[[*b" \t\r\n", delimiter]] = 0
    weights[quote] = 1
    return weights


class FastTextLayout(DelimitedLayout):
    """Lines of plain text, in which each word that starts with `__label__` is a label."""

    def schema_of(self, batches: Iterator[Records]) -> pa.Schema:
        is_multilabel = any(_TWO_LABELS.search(records.data.data) for records in batches)
        return pa.schema({self.names[0]: TEXT, "label": pa.list_(TEXT) if is_multilabel else ONE_LABEL})

    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        assert records.fields is not None
        wants_lists = "label" in schema.names and pa.types.is_list(schema.field("label").type)
        texts, labels = [], []
        for line in records.fields.take(integers(chosen)).to_pylist():
            pieces = FASTTEXT_LABEL.split(line)  # text and labels alternate
            found = pieces[1::2]
            texts.append("".join(pieces[::2]).strip())
            labels.append(found if wants_lists or len(found) > 1 else next(iter(found), None))
        return {"label": labels, self.names[0]: pa.array(texts, TEXT)}, {}

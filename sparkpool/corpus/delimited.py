"""Rows of CSV, TSV and plain text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers, strings
from sparkpool.corpus import records as blocks
from sparkpool.corpus import scanners
from sparkpool.corpus.read_options import BATCH_ROWS, BadFile
from sparkpool.corpus.records import Records, TextLayout

_BATCH_FIELDS = 1 << 20


@dataclass(frozen=True)
class DelimitedLayout(TextLayout):
    names: tuple[str, ...]
    delimiter: str | None  # None for plain text, where a line is one field and quotes mean nothing
    header: bytes = b""  # as written, to know it again in files that were joined end to end
    is_padded: bool = False  # whether a space follows each delimiter

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.names])

    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        width = len(self.names)
        capacity = min(BATCH_ROWS, _BATCH_FIELDS // width)
        values = np.empty(len(data) if with_fields else 0, np.uint8)
        offsets = np.empty(capacity * width + 1, np.int32)
        spans, flaws = np.empty((capacity, 2), np.int64), np.empty(capacity, np.int64)
        count, end = scanners.scan_delimited(
            data,
            final,
            len(data) > blocks.MAX_ROW_BYTES,
            ord(self.delimiter) if self.delimiter else scanners.NO_DELIMITER,
            self.is_padded,
            width,
            np.frombuffer(self.header if width > 1 else b"", np.uint8),  # a lone text may equal its heading
            values,
            offsets,
            spans,
            flaws,
        )
        if (
            scanners.REORDERED_HEADER in flaws[:count]
        ):  # setting one row aside would leave those below swapped
            start, stop = spans[flaws[:count].tolist().index(scanners.REORDERED_HEADER)]
            raise BadFile(
                "Its header comes again with the columns in another order: "
                f"{data[start:stop].tobytes().decode(errors='replace')[:200]!r}. "
                "Save the parts as separate files, which are matched by column name."
            )
        fields = strings(values, offsets[: count * width + 1]) if with_fields else None
        return Records(data[:end], spans[:count], flaws[:count], fields)

    def parse(
        self, records: Records, chosen: np.ndarray, schema: pa.Schema
    ) -> tuple[dict[str, pa.Array], dict[int, str]]:
        assert records.fields is not None
        if len(chosen) == len(records.fields) and schema.names:  # one column and every row: no copy
            return {self.names[0]: records.fields}, {}
        firsts = chosen * len(self.names)
        return {
            name: records.fields.take(integers(firsts + place))
            for place, name in enumerate(self.names)
            if schema.get_field_index(name) >= 0
        }, {}

    def explain(self, flaw: int, raw: np.ndarray) -> str:
        if flaw == scanners.OPEN_QUOTE:
            return "It opens a quote that is never closed."
        if flaw == scanners.TEXT_AFTER_QUOTE:
            return 'A quoted field is not closed, or a quote inside it is not doubled (as "", not \\").'
        if flaw == scanners.DOUBTFUL_QUOTE:
            return (
                "Its quotes span several lines, which may be one text or several. "
                "Use --format csv for one, or --format text for several."
            )
        return (
            f"It has {flaw} fields, not {len(self.names)}, when divided at {self.delimiter!r}. "
            "A field that holds the separator needs quotes; --delimiter names another separator."
        )

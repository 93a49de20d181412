"""What the text formats share: a file is read in blocks, which are divided into whole records.

A record is the bytes of one row before they are parsed. In CSV and JSON it may span several lines.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparkpool.arrays import is_utf8
from sparkpool.sources.files.casting import Column
from sparkpool.sources.files.content import can_seek, decoding, open_text
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.layout import ParsedRows, RecordRange, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import CONTENT_BYTES, ENCODING_ADVICE, BadFile, BadRow, ReadOptions

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 256 << 20
# The columns of the records that could be parsed, and the reason for each other record, by its index.
Parsed = tuple[dict[str, Column], dict[int, str]]


@dataclass(frozen=True)
class Records:
    """A batch of records."""

    data: np.ndarray  # uint8: the bytes that the batch covers, including skipped blank rows
    spans: np.ndarray  # (records, 2): where each record starts and ends in `data`
    statuses: np.ndarray  # (records,): one of the status codes in `scanners`
    fields: pa.Array | None = None  # for a delimited file, all fields in row-major order
    blank: Iterable[int] = ()  # for each skipped blank row, the number of records above it

    def __len__(self) -> int:
        return len(self.statuses)

    def raw(self, record: int) -> np.ndarray:
        return self.data[self.spans[record, 0] : self.spans[record, 1]]

    def excerpt(self, record: int) -> str:
        start = self.raw(record)[:CONTENT_BYTES].tobytes().rstrip(b"\r")
        return start.decode(errors="backslashreplace")[:CONTENT_BYTES]

    def validate(self) -> np.ndarray:
        """Mark the records that are not valid text, and return a mask of those whose status is still OK."""
        if not _is_text(self.data):
            invalid = [record for record in range(len(self)) if not _is_text(self.raw(record))]
            self.statuses[invalid] = scanners.INVALID_BYTES
        return self.statuses == scanners.OK


def _is_text(data: np.ndarray) -> bool:
    """Valid UTF-8 with no NUL byte. Without the second test, English saved as UTF-16 would pass."""
    return bool(data.min(initial=1)) and is_utf8(data)


@dataclass(frozen=True)
class TextLayout(ABC):
    start: int  # the offset of the first record, after any byte-order mark and header
    options: ReadOptions
    closing: bytes = field(default=b"", kw_only=True)  # what must follow the last record, as `]` in JSON

    @abstractmethod
    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        """Find a batch of whole records at the front of `data`. `final` says that no more data follows."""

    @abstractmethod
    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed:
        """Parse the records whose indices are in `chosen`."""

    @abstractmethod
    def explain(self, status: int, raw: np.ndarray) -> str:
        """Tell the user what is wrong with a record that `scan` gave this status."""

    def values_in(self, raw: np.ndarray) -> dict[str, str | None]:
        """A bad record's values as text, if it can still be divided into its columns with certainty."""
        return {}

    def records(
        self, file: CorpusFile, start: int, stop: int | None, with_fields: bool = True
    ) -> Iterator[Records]:
        """Yield consecutive batches that cover the text from `start` to `stop`, both record boundaries.

        A survey needs only the boundaries, and saves copying the fields with `with_fields=False`.
        """
        data = np.empty(0, np.uint8)  # read, but not yet part of a whole record
        position, final, is_closed = start, False, not self.closing
        end = file.stored.size if stop is None and can_seek(file, self.options) else stop
        with open_text(file, self.options, start) as stream:
            while not final:
                if len(data) > MAX_ROW_BYTES:
                    raise BadFile(
                        f"A row is longer than the limit, {MAX_ROW_BYTES >> 20} MB. Check --format."
                    )
                # An unfinished row is scanned again after each read. Reads grow with it, to stay linear.
                size = max(BLOCK_BYTES, len(data) // 2)
                size = size if end is None else min(size, end - position)
                buffer = np.empty(len(data) + size, np.uint8)
                buffer[: len(data)] = data
                with decoding():
                    added = stream.readinto(buffer[len(data) :])
                data, position = buffer[: len(data) + added], position + added
                final = not added or position == end
                while len(data) and len((records := self.scan(data, final, with_fields)).data):
                    yield records
                    after_last = records.data[records.spans[-1, 1] if len(records) else 0 :].tobytes()
                    is_closed = self.closing in after_last or (is_closed and not len(records))
                    data = data[len(records.data) :]
                records = after_last = None  # type: ignore[assignment]  # free them before the next read
        if stop is None and not is_closed:
            raise BadFile(f"It is cut off: it does not end with `{self.closing.decode()}`.")

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        first_row = span.rows_before + 1
        for batch_number, records in enumerate(self.records(file, span.start, span.stop)):
            own = span.own_rows(batch_number, len(records))
            is_ok = records.validate()[own] if len(own) else np.ones(0, bool)
            columns, reasons = self.parse(records, own[is_ok], schema)
            for record in own[~is_ok].tolist():
                if (status := int(records.statuses[record])) == scanners.INVALID_BYTES:
                    reasons[record] = f"It has a NUL, or is not {self.options.encoding}. {ENCODING_ADVICE}"
                else:
                    reasons[record] = self.explain(status, records.raw(record))
            bad = [
                BadRow(
                    file.name, first_row + i, reasons[i], records.excerpt(i), self.values_in(records.raw(i))
                )
                for i in sorted(reasons)
            ]
            good = np.setdiff1d(own, list(reasons)) if bad else own
            # Every shard sees every blank row, so only the first shard counts them.
            blank = [first_row - 1 + int(above) for above in records.blank if 0 in span.shards]
            yield ParsedRows(columns, first_row + good, bad, blank)
            first_row += len(records)


def cut_into_segments(batches: Iterator[Records], start: int, stop: int | None, step: int) -> list[Segment]:
    """Cut the text that `batches` cover at record boundaries, about `step` bytes apart."""
    cuts = [(start, 0)]  # the offset of each cut, and the number of rows before it
    position, rows = start, 0
    for records in batches:
        starts = position + records.spans[:, 0]
        while (record := int(np.searchsorted(starts, cuts[-1][0] + step))) < len(records):
            cuts.append((int(starts[record]), rows + record))
        position, rows = position + len(records.data), rows + len(records)
    return [
        Segment(begin, stop if end == position else end, rows_after - rows_before, end - begin)
        for (begin, rows_before), (end, rows_after) in pairwise([*cuts, (position, rows)])
    ]

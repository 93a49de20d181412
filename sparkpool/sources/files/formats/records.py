"""Reads a text file block by block, and hands out whole records."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparkpool.arrays import is_utf8
from sparkpool.sources.files.casting import Column
from sparkpool.sources.files.content import can_seek, open_text
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.layout import ParsedRows, RecordRange, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import CONTENT_BYTES, ENCODING_ADVICE, BadFile, BadRow, ReadOptions

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 256 << 20
Parsed = tuple[dict[str, Column], dict[int, str]]  # columns, and the reason for each record that they lack


@dataclass(frozen=True)
class Records:
    data: np.ndarray  # uint8: these records, and the blank ones among them
    spans: np.ndarray  # (records, 2): where each starts and ends in `data`
    flaws: np.ndarray  # (records,): see `scanners`
    fields: pa.Array | None = None  # of a delimited file, row after row
    blank: Iterable[int] = ()  # for each row of separators alone, how many records are above it

    def __len__(self) -> int:
        return len(self.flaws)

    def raw(self, record: int) -> np.ndarray:
        return self.data[self.spans[record, 0] : self.spans[record, 1]]

    def excerpt(self, record: int) -> str:
        start = self.raw(record)[:CONTENT_BYTES].tobytes().rstrip(b"\r")
        return start.decode(errors="backslashreplace")[:CONTENT_BYTES]

    def are_sound(self) -> np.ndarray:
        """Which records have no flaw, now that their bytes are checked too."""
        if not _is_text(self.data):
            self.flaws[[at for at in range(len(self)) if not _is_text(self.raw(at))]] = scanners.INVALID_BYTES
        return self.flaws == scanners.SOUND


def _is_text(data: np.ndarray) -> bool:
    """ASCII saved as UTF-16 is valid UTF-8, but for its NUL bytes."""
    return bool(data.min(initial=1)) and is_utf8(data)


@dataclass(frozen=True)
class TextLayout(ABC):
    start: int
    options: ReadOptions
    closing: bytes = field(default=b"", kw_only=True)  # what must follow the last record

    @abstractmethod
    def scan(self, data: np.ndarray, final: bool, split: bool) -> Records:
        """A batch of whole records from the front of `data`."""

    @abstractmethod
    def parse(self, records: Records, chosen: np.ndarray, schema: pa.Schema) -> Parsed: ...

    @abstractmethod
    def explain(self, flaw: int, raw: np.ndarray) -> str: ...

    def records(
        self, file: CorpusFile, start: int, stop: int | None, split: bool = True
    ) -> Iterator[Records]:
        """Consecutive batches that cover the text between two record boundaries; `split` into fields."""
        data, position, final, is_closed = np.empty(0, np.uint8), start, False, not self.closing
        end = file.stored.size if stop is None and can_seek(file, self.options) else stop
        with open_text(file, self.options, start) as stream:
            while not final:
                if len(data) > MAX_ROW_BYTES:
                    raise BadFile(
                        f"A row is longer than the limit, {MAX_ROW_BYTES >> 20} MB. Check --format."
                    )
                size = max(BLOCK_BYTES, len(data) // 2)  # growing, or a long row would take quadratic time
                size = size if end is None else min(size, end - position)
                buffer = np.empty(len(data) + size, np.uint8)
                buffer[: len(data)] = data
                added = stream.readinto(buffer[len(data) :])
                data, position = buffer[: len(data) + added], position + added
                final = not added or position == end
                while len(data) and len((records := self.scan(data, final, split)).data):
                    yield records
                    rest = records.data[records.spans[-1, 1] if len(records) else 0 :].tobytes()
                    is_closed = self.closing in rest or (is_closed and not len(records))
                    data = data[len(records.data) :]
                records = rest = None  # type: ignore[assignment]  # they hold buffers as large as `data`
        if stop is None and not is_closed:
            raise BadFile(f"It is cut off: it does not end with `{self.closing.decode()}`.")

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        first = span.rows_before + 1
        for batch, records in enumerate(self.records(file, span.start, span.stop)):
            own = span.own_rows(batch, len(records))
            is_sound = records.are_sound()[own] if len(own) else np.ones(0, bool)
            columns, reasons = self.parse(records, own[is_sound], schema)
            for record in own[~is_sound].tolist():
                if (flaw := int(records.flaws[record])) == scanners.INVALID_BYTES:
                    reasons[record] = f"It has a NUL, or is not {self.options.encoding}. {ENCODING_ADVICE}"
                else:
                    reasons[record] = self.explain(flaw, records.raw(record))
            bad = [BadRow(file.name, first + at, reasons[at], records.excerpt(at)) for at in sorted(reasons)]
            blank = [first - 1 + int(above) for above in records.blank if 0 in span.own]
            yield ParsedRows(columns, first + (np.setdiff1d(own, [*reasons]) if bad else own), bad, blank)
            first += len(records)


def segments(batches: Iterator[Records], start: int, stop: int | None, step: int) -> list[Segment]:
    """Cut the text that `batches` cover at record boundaries, about `step` bytes apart."""
    cuts, position, rows = [(start, 0)], start, 0
    for records in batches:
        starts = position + records.spans[:, 0]
        while (record := int(np.searchsorted(starts, cuts[-1][0] + step))) < len(records):
            cuts.append((int(starts[record]), rows + record))
        position, rows = position + len(records.data), rows + len(records)
    return [
        Segment(begin, stop if end == position else end, after - before, end - begin)
        for (begin, before), (end, after) in zip(cuts, [*cuts[1:], (position, rows)], strict=True)
    ]

"""Reads a text file block by block, and hands out whole records."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkpool.arrays import is_utf8
from sparkpool.corpus import scanners
from sparkpool.corpus.casting import Column
from sparkpool.corpus.content import open_text
from sparkpool.corpus.layout import ParsedRows, RecordRange, Segment
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.read_options import CONTENT_BYTES, ENCODING_ADVICE, BadFile, BadRow

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 256 << 20


@dataclass(frozen=True)
class Records:
    data: np.ndarray  # uint8: these records, and the blank ones among them
    spans: np.ndarray  # (records, 2): where each starts and ends in `data`
    flaws: np.ndarray  # (records,): see `scanners`
    fields: pa.Array | None = None  # of a delimited file, row after row

    def __len__(self) -> int:
        return len(self.flaws)

    def raw(self, record: int) -> np.ndarray:
        return self.data[self.spans[record, 0] : self.spans[record, 1]]

    def mark_invalid_bytes(self) -> None:
        if not is_utf8(self.data):
            invalid = [record for record in range(len(self)) if not is_utf8(self.raw(record))]
            self.flaws[invalid] = scanners.INVALID_BYTES


@dataclass(frozen=True)
class TextLayout(ABC):
    start: int
    encoding: str

    @abstractmethod
    def scan(self, data: np.ndarray, final: bool, with_fields: bool) -> Records:
        """A batch of whole records from the front of `data`."""

    @abstractmethod
    def parse(
        self, records: Records, chosen: np.ndarray, schema: pa.Schema
    ) -> tuple[dict[str, Column], dict[int, str]]:
        """The columns of the chosen records, but for those that fail, which come with their reasons."""

    @abstractmethod
    def explain(self, flaw: int, raw: np.ndarray) -> str: ...

    def check_ending(self, last_byte: bytes) -> None:  # noqa: B027
        """Raise BadFile if a whole file cannot end so."""

    def records(
        self, file: CorpusFile, start: int, stop: int | None, with_fields: bool = True
    ) -> Iterator[Records]:
        """Consecutive batches that cover the text between two record boundaries."""
        data, position, final, last_byte = np.empty(0, np.uint8), start, False, b""
        with open_text(file, self.encoding, start) as stream:
            while not final:
                if len(data) > MAX_ROW_BYTES:
                    raise BadFile(
                        f"A row is longer than the limit of {MAX_ROW_BYTES >> 20} MB. "
                        "Check --format, or divide the text into several rows."
                    )
                size = max(BLOCK_BYTES, len(data) // 2)  # growing, or a long row would take quadratic time
                before = len(data)
                data = _extended(data, stream, size if stop is None else min(size, stop - position))
                position += len(data) - before
                final = len(data) == before or position == stop
                last_byte = _last_filled(data[before:]) or last_byte
                data = yield from self._whole_records(data, final, with_fields)
        if stop is None:
            self.check_ending(last_byte)

    def _whole_records(
        self, data: np.ndarray, final: bool, with_fields: bool
    ) -> Generator[Records, None, np.ndarray]:
        """Returns what is left of `data`."""
        while len(data) and len((records := self.scan(data, final, with_fields)).data):
            yield records
            data = data[len(records.data) :]
        return data

    def read(self, file: CorpusFile, span: RecordRange, schema: pa.Schema) -> Iterator[ParsedRows]:
        first = span.rows_before + 1
        try:
            for batch, records in enumerate(self.records(file, span.start, span.stop)):
                own = span.own_rows(batch, len(records))
                if len(own):
                    yield self._rows(file.name, records, own, first, schema)
                first += len(records)
        except BadFile as fault:
            raise fault.at_row(first) from fault

    def _rows(
        self, name: str, records: Records, own: np.ndarray, first: int, schema: pa.Schema
    ) -> ParsedRows:
        records.mark_invalid_bytes()
        is_sound = records.flaws[own] == scanners.SOUND
        columns, reasons = self.parse(records, own[is_sound], schema)
        for record in own[~is_sound].tolist():
            flaw = int(records.flaws[record])
            if flaw == scanners.INVALID_BYTES:
                reasons[record] = f"Its bytes are not valid {self.encoding}. {ENCODING_ADVICE}"
            else:
                reasons[record] = self.explain(flaw, records.raw(record))
        bad = [
            BadRow(name, first + record, reason, _excerpt(records.raw(record)))
            for record, reason in sorted(reasons.items())
        ]
        return ParsedRows(columns, first + (own[~np.isin(own, list(reasons))] if reasons else own), bad)


def _extended(data: np.ndarray, stream: pa.NativeFile, size: int) -> np.ndarray:
    buffer = np.empty(len(data) + size, np.uint8)
    buffer[: len(data)] = data
    return buffer[: len(data) + stream.readinto(buffer[len(data) :])]


def _last_filled(data: np.ndarray) -> bytes:
    return (data[-64:].tobytes().rstrip() or data.tobytes().rstrip())[-1:]


def _excerpt(raw: np.ndarray) -> str:
    return raw[:CONTENT_BYTES].tobytes().decode(errors="backslashreplace")[:CONTENT_BYTES]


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

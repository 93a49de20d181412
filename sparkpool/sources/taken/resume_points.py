"""Where to start reading a large file when it has grown, so that its earlier rows are not parsed again."""

import numpy as np

from sparkpool.engine.interface import Engine
from sparkpool.sources.files.content import can_seek
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.formats.records import TextLayout
from sparkpool.sources.files.listing import CorpusFile

# The rows of this many last bytes are read again. They show the reader the columns, whatever is appended.
OVERLAP_BYTES = 64 << 10


def resume_points(source: FileSource, engine: Engine) -> dict[str, tuple[int, int]]:
    """By file name: the byte at which a row starts, and the number of rows above it.

    Small files have none, nor have those that cannot be entered midway, such as compressed ones.
    """
    if source.reader.options.format == "documents":
        return {}
    layouts = {span.source.file: span.source.layout for split in source.splits for span in split.file_spans}
    large = [
        (file, layout)
        for file, layout in layouts.items()
        if isinstance(layout, TextLayout) and can_seek(file, layout.options)
        if file.stored.size - file.resume_byte > 2 * OVERLAP_BYTES
    ]
    found = engine.map(large, _last_safe_row) if large else []
    return {file.name: point for (file, _), point in zip(large, found, strict=True)}


def _last_safe_row(laid_out: tuple[CorpusFile, TextLayout]) -> tuple[int, int]:
    """It lies above any quote that is still open, because more bytes may close that and join the lines."""
    file, layout = laid_out
    point = file.resume_byte, file.resume_row
    position, rows = max(layout.start, file.resume_byte), file.resume_row
    for records in layout.records(file, position, None, with_fields=False):
        starts = position + records.spans[:, 0]
        is_below_open_quote = np.cumsum(records.statuses == scanners.OPEN_QUOTE) > 0
        is_safe = (records.statuses == scanners.OK) & (starts <= file.stored.size - OVERLAP_BYTES)
        for last in np.flatnonzero(is_safe & ~is_below_open_quote)[-1:].tolist():
            point = int(starts[last]), rows + last
        if is_below_open_quote.any():
            break
        position, rows = position + len(records.data), rows + len(records)
    return point

"""The names that compression and log rotation give to a file."""

import posixpath
import re
from dataclasses import replace

from sparkpool.sources.files.listing import CODECS, CorpusFile

_ROTATION_SUFFIX = re.compile(r"(\.[A-Za-z]+)[-._]\d[\d._T-]*$")


def uncompressed(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in CODECS else name


def unrotated(name: str) -> str:
    """`app.jsonl` for itself, for `app.jsonl.2.gz` and for `app.jsonl-20240131`."""
    return _ROTATION_SUFFIX.sub(r"\1", uncompressed(name))


def is_rotated_name(name: str, of: str) -> bool:
    return uncompressed(name) != unrotated(name) == uncompressed(of)


def with_format(file: CorpusFile, *earlier_names: str) -> CorpusFile:
    """A rotated file's name no longer ends in its format, so the name from before the rotation tells it."""
    if file.named_format:
        return file
    formats = (replace(file, name=unrotated(name)).named_format for name in (file.name, *earlier_names))
    return replace(file, earlier_format=next(filter(None, formats), None))

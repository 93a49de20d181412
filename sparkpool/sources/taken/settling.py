"""Files that are still being written. Only their size and time are watched, which works on any storage."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from sparkpool.sources.files import CorpusFile
from sparkpool.sources.taken.fingerprints import Fingerprint
from sparkpool.sources.taken.record import WorkRecord, stamp
from sparkpool.store.manifest import in_threads

QUIET_SECONDS = 1.0  # How long a file that looks unfinished must stay unchanged to be taken as it is.
_LINE_FORMATS = ("csv", "tsv", "text", "fasttext", "jsonl")

Hashed = list[tuple[CorpusFile, Fingerprint]]


def holds_lines(file: CorpusFile, format: str | None) -> bool:
    """Whether rows can be appended to it."""
    return (format or file.named_format) in _LINE_FORMATS


def as_they_are_now(files: Sequence[CorpusFile]) -> list[CorpusFile]:
    """Since it was listed, a file may have grown or gone."""
    found = in_threads(
        lambda file: [replace(file, stored=now) for now in file.stored.location.files()], files
    )
    return [file for each in found for file in each]


def changed_since_listed(files: Sequence[CorpusFile]) -> set[str]:
    now = {file.name: stamp(file.stored) for file in as_they_are_now(files)}
    return {file.name for file in files if now.get(file.name) != stamp(file.stored)}


def settled(
    files: Sequence[CorpusFile],
    hashed: Callable[[Sequence[CorpusFile]], Hashed],
    record: WorkRecord,
    format: str | None,
) -> Hashed:
    """The files with their fingerprints. One that is still changing is cut to its whole lines or left out."""
    found = hashed([file for file in as_they_are_now(files) if file.stored.size])
    unfinished = [
        file
        for file, content in found
        if file.stored.location.storage.reached_by_tasks
        if not content.sha256 or (content.is_cut and not file.codec)
    ]
    ages = [time.time() - file.stored.modified_ns / 1e9 for file in unfinished]
    time.sleep(max((QUIET_SECONDS - age for age in ages if abs(age) < QUIET_SECONDS), default=0))
    growing, whole_lines = changed_since_listed(unfinished), []
    for file, content in found:
        if file.name in growing and not file.codec and holds_lines(file, format):
            taken = (e.length for prefix in content.prefixes for e in record.with_content(file, prefix))
            if content.whole_lines_length > max(taken, default=0):
                whole_lines.append(
                    replace(file, stored=replace(file.stored, size=content.whole_lines_length))
                )
    return [(file, content) for file, content in found if file.name not in growing] + hashed(whole_lines)

"""Hashes of a file's decompressed content, by which it is recognised under any name and compression."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from sparkpool.engine.interface import Engine, InlineEngine, even_runs
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.files.content import open_content
from sparkpool.sources.read_options import BadFile, Unreachable
from sparkpool.sources.taken.record import Taken

ENOUGH_BYTES = 200  # Two files whose rows agree for this long do not agree by chance.
DRIVER_BYTES = 64 << 20  # Up to here the driver is done before tasks would have started.
_BLOCK_BYTES = 1 << 20
_WHOLE_ENDINGS = (b"\n", b"\n\0", b"PAR1", b"ARROW1")  # A line in UTF-8 or UTF-16, Parquet and Arrow.


@dataclass
class Fingerprint:
    """`sha256` is empty if the content cannot be decompressed to its end, or was not read."""

    sha256: str = ""
    length: int = 0
    start_hash: str = ""  # Of the ENOUGH_BYTES after the first line, which may be a header that files share.
    first_line_length: int = 0
    whole_lines_length: int = 0
    is_cut: bool = False  # It ends within a line.
    # The hashes of known contents that this one begins with, each with whether a line goes on from there.
    prefixes: dict[str, bool] = field(default_factory=dict)


class KnownContents:
    """The contents to look for at the beginning of each file, in the same pass that hashes all of it."""

    def __init__(self, contents: Iterable[Taken | Fingerprint] = ()) -> None:
        self.hashes: set[str] = set()
        self._lengths = defaultdict[str, set[int]](set)
        for content in contents:
            if content.sha256:
                self.hashes.add(content.sha256)
                self._lengths[content.start_hash].add(content.length)

    def lengths_for(self, start_hash: str) -> list[int]:
        """Contents that start otherwise are ruled out. Those with no start hash cannot be."""
        return sorted(self._lengths.get(start_hash, set()) | self._lengths.get("", set()))


def engine_for(files: Iterable[CorpusFile], engine: Engine) -> Engine:
    unread = sum(file.stored.size - file.resume_byte for file in files)
    return engine if unread > DRIVER_BYTES else InlineEngine()


def fingerprints(
    engine: Engine, files: Sequence[CorpusFile], known: KnownContents | None = None
) -> list[Fingerprint | None]:
    """None stands for a file that has gone or shrunk since it was listed."""
    if not files or not files[0].stored.location.storage.reached_by_tasks:
        return [Fingerprint() for _ in files]  # Hashing would pull each file through the driver's JVM.
    engine = engine_for(files, engine)
    groups = [files[run] for run in even_runs(len(files), min(len(files), 2 * engine.parallelism))]
    found = engine.map(groups, partial(_fingerprint_each, known or KnownContents()))
    return [fingerprint for group in found for fingerprint in group]


def _fingerprint_each(known: KnownContents, files: Sequence[CorpusFile]) -> list[Fingerprint | None]:
    found: list[Fingerprint | None] = []
    for file in files:
        try:
            found.append(_fingerprint(file, known))
        except Unreachable:
            if any(now.size >= file.stored.size for now in file.stored.location.files()):
                raise
            found.append(None)
        except BadFile:
            found.append(Fingerprint())
    return found


def _fingerprint(file: CorpusFile, known: KnownContents) -> Fingerprint:
    found, digest, ending = Fingerprint(), hashlib.sha256(), b""
    with open_content(file) as content:
        block = content.read(_BLOCK_BYTES)
        found.first_line_length = first = block.find(b"\n") + 1
        if first and len(start := block[first : first + ENOUGH_BYTES]) == ENOUGH_BYTES:
            found.start_hash = hashlib.sha256(start).hexdigest()[:16]
        stops = known.lengths_for(found.start_hash)[::-1]
        while block:
            stop_if_cancelled()
            view, hashed = memoryview(block), 0
            while stops and stops[-1] < found.length + len(block):
                stop = stops.pop() - found.length
                digest.update(view[hashed:stop])
                hashed = stop
                if (prefix := digest.hexdigest()) in known.hashes:
                    found.prefixes[prefix] = block[stop] not in b"\r\n"
            digest.update(view[hashed:])
            if line_end := block.rfind(b"\n") + 1:
                found.whole_lines_length = found.length + line_end
            found.length += len(block)
            ending = (ending + block[-8:])[-8:]
            block = content.read(_BLOCK_BYTES)
    found.sha256, found.is_cut = digest.hexdigest(), not ending.endswith(_WHOLE_ENDINGS)
    return found

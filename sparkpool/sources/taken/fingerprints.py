"""A file's content in a few numbers, by which a stream knows it again under any name and compression."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sparkpool.engine.interface import Engine, InlineEngine, even_runs
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.files.content import open_content
from sparkpool.sources.read_options import BadFile, Unreachable

OPENING_BYTES = 200  # two files that agree this far and on to the middle of a line are one, cut and whole
_DRIVER_BYTES = 64 << 20
_WHOLE_ENDINGS = (b"\n", b"\n\0", b"PAR1", b"ARROW1")


@dataclass
class Fingerprint:
    """Of the decompressed content. `sha256` is empty if that is cut off or damaged."""

    sha256: str = ""
    length: int = 0
    opening: str = ""
    ends_whole: bool = False
    last_line: int = 0  # where it starts
    # For lengths that earlier files had: the hash up to there, and whether a line goes on across the place.
    starts: dict[int, tuple[str, bool]] = field(default_factory=dict)


def fingerprints(
    engine: Engine,
    files: Sequence[tuple[CorpusFile, Collection[int]]],
    cut_off: Mapping[str, Collection[int]],
) -> list[Fingerprint | None]:
    """Each file comes with the lengths to stop at, and `cut_off` has more of them by `opening`.

    None stands for a file that has gone or shrunk since it was listed.
    """
    engine = engine if sum(file.stored.size for file, _ in files) > _DRIVER_BYTES else InlineEngine()
    runs = (
        [files[run] for run in even_runs(len(files), min(len(files), 2 * engine.parallelism))]
        if files
        else []
    )
    return [found for run in engine.map(runs, partial(_of_each, cut_off)) for found in run]


def _of_each(
    cut_off: Mapping[str, Collection[int]], files: Sequence[tuple[CorpusFile, Collection[int]]]
) -> list[Fingerprint | None]:
    found: list[Fingerprint | None] = []
    for file, lengths in files:
        try:
            found.append(_of_one(file, set(lengths), cut_off))
        except Unreachable:
            if any(now.size >= file.stored.size for now in file.stored.location.files()):
                raise
            found.append(None)
        except BadFile:
            found.append(Fingerprint())
    return found


def _of_one(file: CorpusFile, lengths: set[int], cut_off: Mapping[str, Collection[int]]) -> Fingerprint:
    found, digest, ending = Fingerprint(), hashlib.sha256(), b""
    with open_content(file) as content:
        while block := content.read(1 << 20):
            stop_if_cancelled()
            if not found.length and len(block) >= OPENING_BYTES:
                found.opening = hashlib.sha256(block[:OPENING_BYTES]).hexdigest()[:16]
                lengths.update(cut_off.get(found.opening, ()))
            view, done = memoryview(block), 0
            for place in sorted(at for length in lengths if 0 <= (at := length - found.length) < len(block)):
                digest.update(view[done:place])
                found.starts[found.length + place], done = (
                    (digest.hexdigest(), block[place] not in b"\r\n"),
                    place,
                )
            digest.update(view[done:])
            found.last_line = found.length + block.rfind(b"\n") + 1 if b"\n" in block else found.last_line
            found.length, ending = found.length + len(block), (ending + block[-8:])[-8:]
    found.sha256, found.ends_whole = digest.hexdigest(), ending.endswith(_WHOLE_ENDINGS)
    return found


def open_for_writing() -> set[str]:
    """The files that processes on this machine are writing, as far as Linux tells."""
    paths = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in os.scandir(process / "fd"):
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & 0o200:
                        paths.add(os.readlink(link))
    return paths

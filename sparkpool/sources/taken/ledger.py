"""The checkpoint of a stream over files: what has been taken of which file, and in which batch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location
from sparkpool.store.manifest import in_threads, read_json, write_json
from sparkpool.store.stream_folder import CHECKPOINT

_PAGE = re.compile(r"files-(\d+)-(\d+)\.json")  # the first batch and the last
_NOTES = "notes.json"
_MOST_PAGES = 50


def lost_checkpoint(folder: Location) -> SparkpoolError:
    return SparkpoolError(
        f"The checkpoint {folder / CHECKPOINT} is missing or does not match the batches beside it, so "
        "nothing tells which rows are encoded already. The features are still readable. "
        "Restore the checkpoint, or stream into a new folder."
    )


@dataclass(frozen=True)
class Taken:
    """What is known of the file that last had some name. The fields' names are part of the format."""

    size: int
    modified_ns: int
    sha256: str = ""  # of the `length` bytes of content that were taken; empty if only the stamp is known
    length: int = 0
    opening: str = ""  # a hash of its start, if that content ends within a line
    inode: int = 0
    batch: int = 0  # which has its last rows,
    read_as: str = ""  # and the name that it had then, if that was another
    bad: bool = False  # it gave no rows
    moved: bool = False  # its rows are now known by another name

    def stored(self, batch: int, name: str) -> list[Any]:
        more = {f.name: value for f in fields(self)[2:] if (value := getattr(self, f.name)) != f.default}
        return [batch, name, self.size, self.modified_ns, more]


class Ledger:
    """A batch's page is written before the batch, and counts only if the batch came to exist. What needs no
    batch, such as a move, is kept in notes beside the pages."""

    def __init__(self, folder: Location, batches: int) -> None:
        self._folder, self.batches = folder, batches
        names = [child.name for child in (folder / CHECKPOINT).children()]
        pages, spare, covered = [], [], 0
        for page in sorted(filter(None, map(_PAGE.fullmatch, names)), key=lambda p: (int(p[1]), -int(p[2]))):
            if int(page[1]) == covered and int(page[2]) < batches:
                pages.append(f"{CHECKPOINT}/{page[0]}")
                covered = int(page[2]) + 1
            else:  # merged already, or of a batch that was never published
                spare.append(f"{CHECKPOINT}/{page[0]}")
        if covered != batches:
            raise lost_checkpoint(folder)
        entries = [
            entry for page in in_threads(lambda name: read_json(folder, name), pages) for entry in page
        ]
        notes = read_json(folder, f"{CHECKPOINT}/{_NOTES}") if _NOTES in names else []
        self._notes = {note[1]: note for note in notes}
        # By name below the input, so that the input may move. A note precedes the batch of its number.
        self.files: dict[str, Taken] = {
            name: Taken(size, modified, **(more[0] if more else {}))
            for _, name, size, modified, *more in sorted(notes + entries, key=lambda entry: entry[0])
        }
        if len(pages) > _MOST_PAGES:  # so that a start stays quick
            self._write(f"files-0-{batches - 1}.json", entries)
            spare += pages
        for name in spare:
            (folder / name).delete()

    def add(self, files: dict[str, Taken]) -> None:
        """The page of the next batch."""
        page = [taken.stored(self.batches, name) for name, taken in files.items()]
        self._write(f"files-{self.batches}-{self.batches}.json", page)
        self.files |= files
        self.batches += 1

    def note(self, files: dict[str, Taken]) -> None:
        self._notes |= {name: taken.stored(self.batches, name) for name, taken in files.items()}
        self._write(_NOTES, list(self._notes.values()))
        self.files |= files

    def _write(self, name: str, entries: Sequence[list]) -> None:
        (self._folder / CHECKPOINT).make_folder()
        write_json(self._folder / CHECKPOINT / name, entries, indent=None)

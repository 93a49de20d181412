"""The checkpoint of a stream over files: which files went into which batch."""

import re
from collections.abc import Sequence

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location
from sparkpool.store.manifest import in_threads, read_json, write_json
from sparkpool.store.stream_folder import CHECKPOINT

SizeAndTime = tuple[int, int]  # a file's size, and its modification time in nanoseconds

_PAGE = re.compile(r"files-(\d+)-(\d+)\.json")  # the first batch and the last
_MOST_PAGES = 50


def lost_checkpoint(folder: Location) -> SparkpoolError:
    return SparkpoolError(
        f"The checkpoint {folder / CHECKPOINT} is missing or does not match the batches beside it, so "
        "nothing tells which rows are encoded already. The features are still readable. "
        "Restore the checkpoint, or stream into a new folder."
    )


class Ledger:
    """A batch's page is written before the batch, and counts only if the batch came to exist."""

    def __init__(self, folder: Location, batches: int) -> None:
        self._folder = folder
        found = filter(None, (_PAGE.fullmatch(child.name) for child in (folder / CHECKPOINT).children()))
        pages, spare, covered = [], [], 0
        for page in sorted(found, key=lambda page: (int(page[1]), -int(page[2]))):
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
        # By name below the input, so that the input may move.
        self.stamps: dict[str, SizeAndTime] = {name: (size, modified) for _, name, size, modified in entries}
        if len(pages) > _MOST_PAGES:  # so that a start stays quick
            self._write(0, batches - 1, entries)
            spare += pages
        for name in spare:
            (folder / name).delete()

    def add(self, batch: int, stamps: dict[str, SizeAndTime]) -> None:
        self._write(batch, batch, [[batch, name, *stamp] for name, stamp in stamps.items()])
        self.stamps |= stamps

    def _write(self, first: int, last: int, entries: Sequence[list]) -> None:
        (self._folder / CHECKPOINT).make_folder()
        write_json(self._folder / CHECKPOINT / f"files-{first}-{last}.json", entries, indent=None)

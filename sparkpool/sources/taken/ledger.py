"""Stores a stream's record of work in its `_checkpoint` folder. docs/formats.md describes the files."""

import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.sources.taken.log_names import uncompressed, unrotated
from sparkpool.sources.taken.record import Taken, WorkRecord
from sparkpool.store.location import Location
from sparkpool.store.manifest import in_threads, read_json, write_json
from sparkpool.store.stream_folder import CHECKPOINT

VERSION = 2
_PAGE = re.compile(r"files-(\d+)-(\d+)\.json")  # The numbers are those of its first and last batch.
_NOTES = "notes.json"
_MOST_PAGES = 50

_Line = tuple[int, Taken]  # An entry, after the number of batches that there were when it was written.


def lost_checkpoint(folder: Location) -> SparkpoolError:
    return SparkpoolError(
        f"The checkpoint {folder / CHECKPOINT} is missing or does not match the batches beside it, so "
        "nothing tells which rows are encoded already. The features are still readable. "
        "Restore the checkpoint, or stream into a new folder."
    )


class Ledger:
    """Each batch has a page of entries. It is written first, and counts only if its batch came to exist.

    Changes that need no batch, such as a move, are kept in one file of notes beside the pages.
    """

    def __init__(self, folder: Location, batches: int) -> None:
        self._folder, self.batches = folder, batches
        # For `row_samples`. Reading the checkpoint replaces it with the stored one.
        self.salt = secrets.token_hex(16)
        names = [child.name for child in (folder / CHECKPOINT).children()]
        pages, spare = self._choose_pages(names)
        lines = [line for page in in_threads(self._read, pages) for line in page]
        notes = self._read(_NOTES) if _NOTES in names else []
        self._notes = {entry.key: (batch, entry) for batch, entry in notes}
        # The sort is stable, so a note comes before the page of the same number, as it was written.
        self.record = WorkRecord(entry for _, entry in sorted(notes + lines, key=lambda line: line[0]))
        if len(pages) > _MOST_PAGES:  # Merge them, so that a start stays quick.
            self._replace_pages(list(self.record))
        else:
            for name in spare:
                (folder / CHECKPOINT / name).delete()

    def _replace_pages(self, entries: list[Taken]) -> None:
        """Make `entries` the whole record, in one page."""
        last = self.batches - 1
        self._write(merged := f"files-0-{last}.json", [(last, entry) for entry in entries])
        self._notes, self.record = {}, WorkRecord(entries)
        for file in (self._folder / CHECKPOINT).children():
            if file.name != merged and (file.name == _NOTES or _PAGE.fullmatch(file.name)):
                file.delete()

    def forget_names(self, erased_among: Callable[[Iterable[str]], set[str]]) -> None:
        """Take erased names out. Their entries stay, so that such a file is not taken again if it moves."""
        names = erased_among(name for e in self.record for name in (e.name, e.read_as, *e.former_names))
        if names and self.batches:
            staying = (entry for entry in self.record if not (entry.ignored and entry.name in names))
            self._replace_pages([entry.without_names(names) for entry in staying])

    def add_page(self, entries: list[Taken]) -> None:
        """Record what the next batch takes."""
        entries, batch = self.record.with_displaced(entries), self.batches
        self._write(f"files-{batch}-{batch}.json", [(batch, entry) for entry in entries])
        self.record.update(entries)
        self.batches += 1

    def add_notes(self, entries: list[Taken]) -> None:
        entries = self.record.with_displaced(entries)
        self._notes |= {entry.key: (self.batches, entry) for entry in entries}
        self._write(_NOTES, list(self._notes.values()))
        self.record.update(entries)

    def _choose_pages(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The pages that cover all batches, and those that were merged or whose batch never appeared."""
        pages, spare, covered = [], [], 0
        for page in sorted(filter(None, map(_PAGE.fullmatch, names)), key=lambda p: (int(p[1]), -int(p[2]))):
            if int(page[1]) == covered and int(page[2]) < self.batches:
                pages.append(page[0])
                covered = int(page[2]) + 1
            else:
                spare.append(page[0])
        if covered != self.batches:
            raise lost_checkpoint(self._folder)
        return pages, spare

    def _read(self, name: str) -> list[_Line]:
        stored = read_json(self._folder, f"{CHECKPOINT}/{name}")
        if isinstance(stored, list):
            return [(batch, entry) for batch, *line in stored for entry in _from_version_1(*line)]
        if stored["version"] > VERSION:
            raise SparkpoolError(f"A newer release wrote {self._folder / CHECKPOINT}. Upgrade sparkpool.")
        self.salt = stored["salt"]
        return [
            (batch, Taken(**entry | {"former_names": tuple(entry.get("former_names", ()))}))
            for batch, entry in stored["files"]
        ]

    def _write(self, name: str, lines: Sequence[_Line]) -> None:
        (self._folder / CHECKPOINT).make_folder()
        files = [(batch, _without_defaults(entry)) for batch, entry in lines]
        stored = {"version": VERSION, "salt": self.salt, "files": files}
        write_json(self._folder / CHECKPOINT / name, stored, indent=None)


def _without_defaults(entry: Taken) -> dict[str, Any]:
    return {f.name: value for f in fields(entry) if (value := getattr(entry, f.name)) != f.default}


def _from_version_1(
    name: str, size: int, modified_ns: int, more: dict[str, Any] | None = None
) -> list[Taken]:
    """Version 1 had one entry for each name, and marked a name whose file was bad or had moved away."""
    more = {"length": size if uncompressed(name) == name else 0} | (more or {})
    kept: dict[str, Any] = {key: more[key] for key in ("sha256", "length", "batch", "read_as") if key in more}
    kept["former_names"] = (unrotated(more["read_as"]),) if "read_as" in more else ()
    entry = Taken(name, size, modified_ns, key=name, is_cut=bool(more.get("opening")), **kept)
    if more.get("bad") or more.get("moved"):
        return [Taken(name, size, modified_ns, key=name, ignored=True), Taken.ignoring(name, entry)]
    return [entry]

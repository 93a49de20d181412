"""Bad rows, set aside as JSON Lines, which no reader of `**/*.parquet` picks up."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict

import pyarrow as pa

from sparkpool.destinations.parquet_file import attempt_name
from sparkpool.sources.files import BadRow
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location

QUARANTINE = "_quarantine"


class Quarantine(ExitStack):
    """One task's file, made at the first need."""

    def __init__(self, folder: Location, task: int) -> None:
        super().__init__()
        self._folder, self._name = folder, f"{QUARANTINE}/{attempt_name(task, '.jsonl')}"
        self.entries: list[FileEntry] = []

    def sifted(self, rows: Iterator[pa.RecordBatch | BadRow]) -> Iterator[pa.RecordBatch]:
        for item in rows:
            if isinstance(item, BadRow):
                self.add(item)
            else:
                yield item

    def add(self, bad: BadRow) -> None:
        if not self.entries:
            (self._folder / QUARANTINE).make_folder()
            self._stream = self.enter_context((self._folder / self._name).create())
            self.entries.append(FileEntry(name=self._name, quarantined_rows=0, quarantined_files=0))
        self._stream.write(json.dumps(asdict(bad)).encode() + b"\n")
        self.entries[0]["quarantined_files" if bad.row is None else "quarantined_rows"] += 1


def first_fault(folder: Location, files: Sequence[FileEntry]) -> str:
    """A sentence, with a leading space; empty if nothing is in quarantine."""
    for name in (file["name"] for file in files if "quarantined_rows" in file):
        with (folder / name).open() as file:
            bad = BadRow(**json.loads(file.read(1 << 20).partition(b"\n")[0]))
        return f" The first fault is in {f'row {bad.row} of ' if bad.row else ''}{bad.file}: {bad.reason}"
    return ""

"""Bad rows, set aside as JSON Lines, so that no reader of `**/*.parquet` picks them up."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa

from sparkpool.destinations.destination import Redaction
from sparkpool.destinations.parquet_file import attempt_name
from sparkpool.sources.files import BadRow
from sparkpool.sources.messages import message_place
from sparkpool.store.formats import FileEntry
from sparkpool.store.location import Location
from sparkpool.store.table_record import QUARANTINE


class Quarantine(ExitStack):
    """One task's file of bad rows. It is created only if there is one."""

    def __init__(self, folder: Location, task: int, redaction: Redaction | None) -> None:
        super().__init__()
        self._folder, self._name = folder, f"{QUARANTINE}/{attempt_name(task, '.jsonl')}"
        self._redact = redaction or dict
        self.entries: list[FileEntry] = []

    def divert_bad_rows(self, rows: Iterator[pa.RecordBatch | BadRow]) -> Iterator[pa.RecordBatch]:
        """Write the bad rows, and yield the batches of good ones."""
        for item in rows:
            if isinstance(item, BadRow):
                self._add(item)
            else:
                yield item

    def _add(self, bad: BadRow) -> None:
        if not self.entries:
            (self._folder / QUARANTINE).make_folder()
            self._stream = self.enter_context((self._folder / self._name).create())
            self.entries.append(FileEntry(name=self._name, quarantined_rows=0, quarantined_files=0))
        record = self._redact({key: value for key, value in vars(bad).items() if value != {}})
        self._stream.write(json.dumps(record).encode() + b"\n")
        entry = self.entries[0]
        entry["quarantined_files" if bad.row is None else "quarantined_rows"] += 1
        if "withheld" in record:
            entry["withheld_rows"] = entry.get("withheld_rows", 0) + 1


def describe_first_bad_row(folder: Location, files: Sequence[FileEntry]) -> str:
    """A sentence with a leading space, or nothing if the quarantine is empty."""
    name = next((file["name"] for file in files if "quarantined_rows" in file), None)
    if name is None:
        return ""
    with (folder / name).open() as file:
        bad = json.loads(file.read(1 << 20).partition(b"\n")[0])
    place = f"row {bad['row']} of {bad['file']}" if bad["row"] else bad["file"]
    if "offset" in bad:
        place = message_place(bad["file"], bad["partition"], bad["offset"])
    return f" The first fault is in {place}: {bad['reason']}"

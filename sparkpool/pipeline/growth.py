"""A file that has grown since a stream took it: where to go on, and which rows were cut short.

The file as it was, and as it is, are read side by side. From the first row in which they differ, the old
rows are withdrawn from the output and the new ones are taken.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.rewriting import with_bad_rows_changed, without_rows
from sparkpool.features.folder import FeatureFile
from sparkpool.pipeline.plan import Plan
from sparkpool.sources.files import BadRow, CorpusFile
from sparkpool.sources.files.content import open_content
from sparkpool.sources.files.file_source import FileSource, good_rows, read_split
from sparkpool.sources.taken.arrivals import Arrival
from sparkpool.sources.taken.ledger import Ledger, Taken
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location, StoredFile
from sparkpool.store.manifest import batch_name, read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.scratch import Scratch


@dataclass(frozen=True)
class Growth:
    publisher: Publisher[OutputManifest]
    open: Callable[[CorpusFile], FileSource]  # on the driver, setting bad rows aside
    plan: Callable[[FileSource], Plan]

    def resumed(self, arrival: Arrival, ledger: Ledger) -> CorpusFile | None:
        """The file with `rows_taken` set, once no row above that number is in the output. None if it can
        no longer be read."""
        earlier, scratch = arrival.earlier, Scratch()
        assert earlier is not None
        name = earlier.read_as or arrival.earlier_name
        key = f"{earlier.batch}/{name}"
        stream = read_manifest(self.publisher.folder, with_batches=False)["stream"]
        if key in stream.get("withdrawn", {}):  # by a run that did not get to its batch
            return replace(arrival.file, rows_taken=stream["withdrawn"][key])
        before = _as_it_was(arrival.file, earlier, scratch)
        if (found := _rows_in_common(self.open(before), self.open(arrival.file))) is None:
            return None
        common, had = found
        if common < had:
            unsettled = {f"{t.batch}/{t.read_as or n}" for n, t in ledger.files.items() if not t.moved}
            record = {k: rows for k, rows in stream.get("withdrawn", {}).items() if k in unsettled} | {
                key: common
            }
            self._withdraw(self.open(replace(before, rows_taken=common)), name, earlier.batch, record)
        return replace(arrival.file, rows_taken=common)

    def _withdraw(self, source: FileSource, name: str, batch: int, record: dict[str, int]) -> None:
        folder, staging, plan = self.publisher.folder, self.publisher.staging, self.plan(source)
        items = [item for split in source.splits for item in read_split(source.reader, plan.columns, split)]
        rows = [row for batch in good_rows(iter(items)) for row in plan.apply(batch).to_pylist()]
        if len(plan.key_columns) > 1:  # the file may have had another name
            rows = [row | {plan.key_columns[0]: name} for row in rows]
        bad = {(name, item.row) for item in items if isinstance(item, BadRow)}
        manifest: OutputManifest = read_manifest(folder)
        staging.make_folder()
        changed: dict[str, FileEntry] = {}
        for entry in sorted(
            manifest["files"], key=lambda entry: not entry["name"].startswith(f"{batch_name(batch)}/")
        ):
            new = None
            if (
                rows
                and entry.get("rows")
                and (gone := _take_out(rows, folder, entry, plan.key_columns)).any()
            ):
                new = without_rows(folder, entry, gone, staging)
            elif bad and entry.get("quarantined_rows"):
                new = with_bad_rows_changed(
                    folder, entry, lambda row: None if (row["file"], row["row"]) in bad else row, staging
                )
            changed |= {entry["name"]: new} if new else {}
        manifest["stream"]["withdrawn"] = record
        self.publisher.existing = manifest  # batches have joined since it took the lock
        replace_files(self.publisher, manifest, set(changed), list(changed.values()))


def _as_it_was(file: CorpusFile, earlier: Taken, scratch: Scratch) -> CorpusFile:
    if not file.codec:
        return replace(file, stored=replace(file.stored, size=earlier.length))
    with open_content(file) as content, (scratch.path / "copy").open("wb") as copy:
        while block := content.read(min(1 << 24, earlier.length - copy.tell())):
            copy.write(block)
    stored = StoredFile(Location.of(scratch.path / "copy"), earlier.length, 0)
    return replace(file, stored=stored, name=file.name.rpartition(".")[0])


def _rows_in_common(before: FileSource, now: FileSource) -> tuple[int, int] | None:
    """How many of its first rows `now` shares with `before`, and how many that had."""
    bad: tuple[dict, dict] = {}, {}
    (old, new), last, differing = map(_numbered, (before, now), bad), 0, math.inf
    theirs = None
    for ours in old:
        last = ours[-1][-1].as_py()
        while len(ours) and differing == math.inf:
            theirs = theirs if theirs is not None and len(theirs) else next(new, None)
            if theirs is None:
                differing = ours[-1][0].as_py()
                break
            count = min(len(ours), len(theirs))
            if not ours[:count].equals(theirs[:count]):
                pairs = zip(ours[:count].to_pylist(), theirs[:count].to_pylist(), strict=True)
                numbers = (min([*a.values()][-1], [*b.values()][-1]) for a, b in pairs if not _is_alike(a, b))
                differing = next(numbers, math.inf)
            ours, theirs = ours[count:], theirs[count:]
    for _ in new:  # to its end, which may be damaged
        pass
    if None in bad[1]:
        return None
    had = max(last, *filter(None, bad[0]), 0)
    mended = (number for number, content in bad[0].items() if number and bad[1].get(number) != content)
    return int(min(differing, *mended, had + 1)) - 1, had


def _numbered(source: FileSource, bad: dict[int | None, str]) -> Iterator[pa.RecordBatch]:
    """Its columns and the row's number, in order."""
    for split in source.splits:
        for item in read_split(source.reader, [*source.own_columns, source.schema.names[-1]], split):
            if isinstance(item, BadRow):
                bad[item.row] = item.content
            else:
                yield item


def _take_out(rows: list[dict], folder: Location, entry: FileEntry, key: tuple[str, ...]) -> np.ndarray:
    """A mask of the file's rows that are among `rows`, each of which it removes from that list."""
    file, gone, start = FeatureFile(folder / entry["name"], entry["rows"]), np.zeros(entry["rows"], bool), 0
    wanted = {repr(row[key[-1]]) for row in rows}
    keys = (repr(value) for batch in file.batches(key[-1:]) for value in batch[0].to_pylist())
    likely = np.fromiter((value in wanted for value in keys), bool, entry["rows"])
    for batch in file.batches(file.schema().names) if likely.any() else ():
        for place in np.flatnonzero(likely[start : start + len(batch)]).tolist():
            (stored,) = batch[place : place + 1].to_pylist()
            if twin := next((row for row in rows if _is_alike(stored, row, 1e-3)), None):
                rows.remove(twin)
                gone[start + place] = True
        start += len(batch)
    return gone


def _is_alike(one: Any, other: Any, tolerance: float = 0) -> bool:
    """Another processor may have rounded the features otherwise. `other` may have more columns."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_is_alike(value, other.get(name), tolerance) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_alike, one, other, [tolerance] * len(one)))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance) or (
            one != one and other != other
        )
    return one == other

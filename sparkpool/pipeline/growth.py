"""A file that has grown since a stream took it: where to go on, and which published rows were cut short.

The end of the file as it was, and the same part as it is now, are read side by side. From the first row in
which they differ, the old rows are withdrawn from the output, and the next batch takes the new ones.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from sparkpool.destinations.folder.batches import replace_files
from sparkpool.destinations.folder.rewriting import with_bad_rows_changed, without_rows
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.pipeline.plan import Plan
from sparkpool.sources.files import BadRow, CorpusFile
from sparkpool.sources.files.content import open_content
from sparkpool.sources.files.file_source import FileSource, good_rows, read_split
from sparkpool.sources.source import TRACE_SCHEMA
from sparkpool.sources.taken.log_names import uncompressed
from sparkpool.sources.taken.record import Taken, WorkRecord
from sparkpool.store.formats import FileEntry, OutputManifest
from sparkpool.store.location import Location, StoredFile
from sparkpool.store.manifest import batch_name, read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.scratch import Scratch

_ROUNDING = 1e-3  # Another processor may have rounded the published features differently.


@dataclass(frozen=True)
class Growth:
    publisher: Publisher[OutputManifest]
    record: WorkRecord
    open_file: Callable[[CorpusFile], FileSource]  # It reads on the driver, and sets bad rows aside.
    plan: Callable[[FileSource], Plan]

    def resume(self, file: CorpusFile, earlier: Taken) -> CorpusFile:
        """`file`, set to skip the rows that stay published. It begins with the content of `earlier`."""
        if not file.codec:
            file = replace(file, resume_byte=earlier.resume_byte, resume_row=earlier.resume_row)
        withdrawn = read_manifest(self.publisher.folder, with_batches=False)["stream"].get("withdrawn", {})
        if (key := _withdrawal_key(earlier)) in withdrawn:  # A run withdrew them, and died before its batch.
            return replace(file, rows_taken=withdrawn[key])
        scratch = Scratch()  # Its folder lasts as long as this variable does.
        before = _as_it_was(file, earlier, scratch)
        staying, taken = _rows_in_common(self.open_file(before), self.open_file(file), before.resume_row)
        if staying < taken:
            open_keys = set(map(_withdrawal_key, self.record))
            withdrawn = {each: rows for each, rows in withdrawn.items() if each in open_keys} | {key: staying}
            self._withdraw(self.open_file(replace(before, rows_taken=staying)), earlier, withdrawn)
        return replace(file, rows_taken=staying)

    def _withdraw(self, cut_rows: FileSource, earlier: Taken, withdrawn: dict[str, int]) -> None:
        """Remove these rows from the output and its quarantine, and record that in the same step."""
        folder, staging, plan = self.publisher.folder, self.publisher.staging, self.plan(cut_rows)
        name = earlier.read_as or earlier.name
        items = [
            item for split in cut_rows.splits for item in read_split(cut_rows.reader, plan.columns, split)
        ]
        rows = [row for batch in good_rows(iter(items)) for row in plan.apply(batch).to_pylist()]
        if len(plan.key_columns) > 1:  # The key is source_file and source_row, and the name may have changed.
            rows = [row | {plan.key_columns[0]: name} for row in rows]
        bad_rows = {(name, item.row) for item in items if isinstance(item, BadRow)}

        def unless_cut(bad: dict[str, Any]) -> dict[str, Any] | None:
            if (bad["file"], bad["row"]) not in bad_rows:
                return bad
            bad_rows.remove((bad["file"], bad["row"]))  # An older file may have had the same name.
            return None

        manifest: OutputManifest = read_manifest(folder)
        table_schema = FeatureFolder(folder, manifest).table_schema
        staging.make_folder()
        own_batch, changed = f"{batch_name(earlier.batch)}/", dict[str, FileEntry]()
        newest_first = manifest["files"][::-1]
        for entry in sorted(newest_first, key=lambda entry: not entry["name"].startswith(own_batch)):
            copy = None
            if rows and entry.get("rows"):
                file = FeatureFile(folder / entry["name"], entry["rows"], table_schema=table_schema)
                found = _find_and_pop(rows, file, plan.key_columns[-1])
                copy = without_rows(folder, entry, found, staging, table_schema) if found.any() else None
            elif bad_rows and entry["name"].endswith(".jsonl"):
                copy = with_bad_rows_changed(folder, entry, unless_cut, staging)
            if copy:
                changed[entry["name"]] = copy
        manifest["stream"]["withdrawn"] = withdrawn
        self.publisher.existing = manifest  # Batches have joined since the publisher took the lock.
        replace_files(self.publisher, manifest, set(changed), list(changed.values()))


def _withdrawal_key(entry: Taken) -> str:
    """It changes once the file's next batch is published. Entries of version 1 keep that version's key."""
    if entry.row_sample is None:
        return f"{entry.batch}/{entry.read_as or entry.name}"
    return f"{entry.key}/{entry.length}"


def _as_it_was(file: CorpusFile, earlier: Taken, scratch: Scratch) -> CorpusFile:
    """The part of `file` that was taken. A compressed file cannot be cut, so that part is unpacked."""
    stored = replace(file.stored, size=earlier.length)
    if file.codec:
        with open_content(file) as content, (scratch.path / "copy").open("wb") as copy:
            while block := content.read(min(1 << 24, earlier.length - copy.tell())):
                copy.write(block)
        stored = StoredFile(Location.of(scratch.path / "copy"), earlier.length, 0)
    return replace(
        file,
        stored=stored,
        name=uncompressed(file.name),
        resume_byte=earlier.resume_byte,
        resume_row=earlier.resume_row,
    )


def _rows_in_common(before: FileSource, now: FileSource, above: int) -> tuple[int, int]:
    """How many first rows of `before` are unchanged in `now`, and how many rows it has.

    The rows up to the number `above` are known to be unchanged.
    """
    old_bad, new_bad = dict[int | None, str](), dict[int | None, str]()
    new_rows = (row for row in _numbered_rows(now, new_bad) if row[0] > above)
    changed, last = list[int](), above
    for last, values in _numbered_rows(before, old_bad):
        if not changed and (new := next(new_rows, (last, None))) != (last, values):
            changed.append(min(last, new[0]))
    last = max([last, *filter(None, old_bad)])
    for _ in takewhile(lambda row: row[0] <= last, new_rows):  # This reads on past the last old bad row.
        pass
    if None in new_bad:  # The batch will set the whole file aside, so nothing could replace withdrawn rows.
        return last, last
    changed += [number for number, content in old_bad.items() if number and new_bad.get(number) != content]
    return min(changed, default=last + 1) - 1, last


def _numbered_rows(source: FileSource, bad: dict[int | None, str]) -> Iterator[tuple[int, str | None]]:
    """Each good row's number and values, as text so that NaN equals NaN. The bad rows go into `bad`."""
    for split in source.splits:
        for item in read_split(source.reader, [TRACE_SCHEMA.names[1], *source.own_columns], split):
            if isinstance(item, BadRow):
                bad[item.row] = item.content
            else:
                numbers, *columns = (column.to_pylist() for column in item.columns)
                yield from zip(numbers, map(repr, zip(*columns, strict=True)), strict=True)


def _find_and_pop(rows: list[dict], file: FeatureFile, key: str) -> np.ndarray:
    """A mask of the rows of a published file that are among `rows`. Each is removed from that list."""
    found, start = np.zeros(file.rows, bool), 0
    wanted = {repr(row[key]) for row in rows}
    keys = (repr(value) for batch in file.batches([key]) for value in batch[0].to_pylist())
    has_key = np.fromiter((value in wanted for value in keys), bool, file.rows)
    for batch in file.batches(file.schema().names) if has_key.any() else ():
        for place in np.flatnonzero(has_key[start : start + len(batch)]).tolist():
            (published,) = batch[place : place + 1].to_pylist()
            if same := next((row for row in rows if _is_same(published, row)), None):
                rows.remove(same)
                found[start + place] = True
        start += len(batch)
    return found


def _is_same(published: Any, computed: Any) -> bool:
    """`computed` may have more columns, which joined the stream later."""
    if isinstance(published, dict) and isinstance(computed, dict):
        return all(_is_same(value, computed.get(name)) for name, value in published.items())
    if isinstance(published, list) and isinstance(computed, list):
        return len(published) == len(computed) and all(map(_is_same, published, computed))
    if isinstance(published, float) and isinstance(computed, float):
        both_nan = math.isnan(published) and math.isnan(computed)
        return both_nan or math.isclose(published, computed, rel_tol=_ROUNDING, abs_tol=_ROUNDING)
    return published == computed

"""`--partition-by`: a folder that later runs add partitions to, or replace partitions in."""

import posixpath
import uuid
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sparkpool.destinations.destination import Exclusion, StagedOutput
from sparkpool.destinations.folder.changes import Changes
from sparkpool.destinations.folder.erased import Erased
from sparkpool.destinations.folder.rewriting import merge_groups, small_groups, with_bad_rows_changed
from sparkpool.destinations.folder.shrinking import PartitionFiles, Rebuild
from sparkpool.destinations.folder.whole import WholeFolder
from sparkpool.destinations.parquet_file import write_empty_file
from sparkpool.engine.interface import Engine
from sparkpool.errors import OutOfDateError
from sparkpool.features.counters import counters_in
from sparkpool.features.partition_names import check_count, folder_name
from sparkpool.progress import log
from sparkpool.store.formats import (
    FileEntry,
    InputNote,
    OutputManifest,
    Recipe,
    RunRecord,
    left_out,
    total_counts,
    with_version,
)
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import check_files
from sparkpool.store.publish import Publisher, with_sizes
from sparkpool.store.recipes import changed_keys

# These settings choose a run's rows without changing them, so they may differ from run to run.
_RUN_SETTINGS = ("where", "bad_rows")
_VALUES_SHOWN = 5
# A run merges its files of one partition, up to this size, if it wrote more than this many.
_MAX_SMALL_FILES, _MERGED_BYTES = 4, 16 << 20

_Values = dict[str | None, None]  # an ordered set


class PartitionedFolder(WholeFolder):
    """In the manifest, each file names the run that wrote it, and each run lists its inputs."""

    layout = "partitions"

    def __init__(
        self,
        publisher: Publisher[OutputManifest],
        recipe: Recipe,
        overwrite: bool,
        engine: Engine,
        adds_columns: bool,
    ) -> None:
        super().__init__(publisher, recipe, overwrite)
        settings = recipe["settings"]
        self._engine, self.adds_columns, self.partition_by = engine, adds_columns, settings["partition_by"]
        self._run: Any = {"inputs": recipe["inputs"], **{name: settings[name] for name in _RUN_SETTINGS}}
        self.check_same_recipe(ignored_settings=_RUN_SETTINGS)
        self.erased = Erased.of(self.folder, publisher.existing)
        self._changes: Changes | None = None
        self._allows_shrinking = False
        self.waiting: dict[str | None, str] = {}  # The partitions that `commit` held back, and why.
        if publisher.existing:
            check_files(self.folder, publisher.existing)

    def retained(self) -> OutputManifest | None:
        return self.existing()

    def is_up_to_date(self) -> bool:
        """Whether an earlier run had this input, and none of its partitions has been replaced since."""
        runs = existing["runs"] if (existing := self.existing()) and not self._overwrite else []
        return any(not run["partly_replaced"] and not changed_keys(run, self._run) for run in runs)

    def restrict_to(self, changes: Changes, allow_shrink: bool) -> None:
        """Make this run replace only the changed partitions, from only the files that hold them."""
        self._changes, self._allows_shrinking, files = changes, allow_shrink, changes.files
        self._run["inputs"] = self.recipe["inputs"] = [file.stored.stamp() for file in files]
        if (existing := self.existing()) and not files:
            before, notes = existing.get("input_partitions", {}), changes.notes()
            if any(note != before.get(path) for path, note in notes.items()):  # So none is hashed again.
                self.publisher.publish({**existing, "input_partitions": notes}, [], existing["files"])

    def exclusions(self, engine: Engine, partition_column: str | None) -> list[Exclusion]:
        """A dropped partition comes back only with --overwrite."""
        rules, columns = list[Exclusion](), (str(partition_column),)
        if self.erased.partitions and not self._overwrite:
            hashes = tuple(sorted(self.erased.partitions))
            rules.append(_DroppedPartitions(columns, self.erased.salt, hashes))
        if self._changes:
            rules.append(_UnchangedPartitions(columns, tuple(_ordered(self._changes.values))))
        return rules + super().exclusions(engine, partition_column)

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        """Reports the values that were added, replaced and held back, and the number that stayed."""
        existing, manifest = self.existing(), self.manifest_for(staged)
        old_files = existing["files"] if existing else []
        column, values = manifest["partition_by"], self._values_to_replace(staged.partitions)
        old_values = {file["partition"] for file in old_files if "partition" in file}
        check_count(column, len(values))
        rewritten: dict[str, FileEntry] = {}
        if self._changes:
            rebuild = Rebuild.of(list(values), PartitionFiles(self.folder, old_files), staged, manifest)
            with storage_errors(f"write to {self.folder}"):
                if self._allows_shrinking:
                    in_input = partial(self._changes.partitions_by_id, manifest["settings"]["id"])
                    rewritten = rebuild.without_moved_ids(in_input, staged.folder)
                else:
                    self.waiting = rebuild.objections()
                    values, staged = _ordered(values.keys() - self.waiting), _without(staged, self.waiting)
        replaced = [value for value in values if value in old_values]
        if replaced and not (self._overwrite or self._changes):
            raise self._needs_overwrite(column, replaced)
        if values or not self.waiting or not existing:
            self._publish(manifest, staged, values, rewritten)

        if None in values or "" in values:
            log.warning(
                "Some rows have no %s. pandas.read_parquet cannot open a folder with such a partition; "
                "read_features can. To leave them out, use --where.",
                column,
            )
        added, untouched = [value for value in values if value not in old_values], old_values - values.keys()
        report = {"column": column, "added": added, "replaced": replaced, "kept": len(untouched)}
        if self.waiting:
            return {**staged.counts, "partitions": report | {"waiting": list(self.waiting)}}
        return {"partitions": report}

    def _publish(
        self, manifest: OutputManifest, staged: StagedOutput, values: _Values, rewritten: dict[str, FileEntry]
    ) -> None:
        """`rewritten` has staged copies of files of other partitions, by the names that they replace."""
        existing, column = self.existing(), manifest["partition_by"]
        old_files, old_runs = (existing["files"], existing["runs"]) if existing else ([], [])
        runs = self._surviving_runs(old_runs, old_files, values)
        staying = [file for file in old_files if "partition" in file and file["partition"] not in values]
        kept = [file for file in staying if file["name"] not in rewritten]
        new_files = self._merge_small_files(staged.files, staged.folder)
        if not staged.counts["rows"] and not kept:
            new_files.append(write_empty_file(staged.folder, staged.schema, counters_in(staged.counts)))
        run = {"id": uuid.uuid4().hex[:16], **self._run, "partitions": len(values), "partly_replaced": False}
        run |= left_out(staged.counts)
        new_files = [{**file, "run": run["id"]} for file in new_files]
        kept_quarantine, rewritten_quarantine = self._surviving_quarantine(old_files, runs, staged.folder)
        kept += kept_quarantine
        new_files += [*rewritten_quarantine, *(file for file in rewritten.values() if file["rows"])]
        manifest["runs"] = [*runs, cast(RunRecord, run)]
        manifest["counts"] = total_counts([*kept, *new_files, *manifest["runs"]])

        if (erased := self.erased.with_partitions(restored=values)) != self.erased:
            new_files.append(erased.write(staged.folder))
            manifest["erased"] = new_files[-1]["name"]
        kept += [file for file in old_files if file["name"] == manifest.get("erased")]
        if notes := self._changes.notes(self.waiting) if self._changes else self._notes_of_unread_files():
            manifest["input_partitions"] = notes
        # Release 0.1.0 escaped letters beyond ASCII in folder names, which Spark misreads.
        for file in [file for file in kept if "partition" in file and file["name"] != _name_of(file, column)]:
            kept.remove(file)
            new_files.append({**file, "name": (name := _name_of(file, column))})
            (staged.folder / name).parent.make_folder()
            (self.folder / file["name"]).link_to(staged.folder / name)
        self.publisher.publish(with_version(manifest), new_files, kept)

    def _values_to_replace(self, in_input: set[str | None]) -> _Values:
        """The partitions that this run writes, or empties if all their rows are gone or erased."""
        if self._changes:  # A partition that --where leaves out wholly stays as it is.
            return _ordered(self._changes.values & in_input if self._run["where"] else self._changes.values)
        return _ordered(v for v in in_input if not self.erased.has_partition(v, restoring=self._overwrite))

    def _needs_overwrite(self, column: str, values: list[str | None]) -> OutOfDateError:
        shown = ", ".join(map(repr, values[:_VALUES_SHOWN]))
        more = f" and {len(values) - _VALUES_SHOWN:,} more" if len(values) > _VALUES_SHOWN else ""
        return OutOfDateError(
            f"{self.folder} already holds {column} = {shown}{more}. "
            "Pass --overwrite to replace just the partitions that the input holds, "
            "or leave those rows out with --where."
        )

    def _notes_of_unread_files(self) -> dict[str, InputNote]:
        """The part of --changed-only's record that is still true after a run without that flag."""
        notes = existing.get("input_partitions", {}) if (existing := self.existing()) else {}
        read = {stamp.get("path") for stamp in self._run["inputs"]}
        return {path: note for path, note in notes.items() if path not in read}

    def _surviving_quarantine(
        self, old_files: list[FileEntry], runs: list[RunRecord], staging: Location
    ) -> tuple[list[FileEntry], list[FileEntry]]:
        """The quarantine files of the surviving `runs`: those that stay as they are, and rewritten ones.

        This run has quarantined the bad rows of the files that it read again, so their old records go.
        """
        reread = (
            {str(file.stored.location): file.name for file in self._changes.files} if self._changes else {}
        )
        kept, rewritten = list[FileEntry](), list[FileEntry]()
        by_run = {run["id"]: {reread.get(stamp.get("path", "")) for stamp in run["inputs"]} for run in runs}
        for file in (file for file in old_files if "rows" not in file and file.get("run") in by_run):
            names, copy = by_run[file["run"]] - {None}, None
            if names:
                copy = with_bad_rows_changed(self.folder, file, partial(_unless_from, names), staging)
            if copy is None:
                kept.append(file)
            elif copy["quarantined_rows"] + copy["quarantined_files"]:
                rewritten.append(copy)
        return kept, rewritten

    def _merge_small_files(self, files: list[FileEntry], staging: Location) -> list[FileEntry]:
        """Where partitions are interleaved in the input, every task leaves a small file in each."""
        files, by_value = with_sizes(staging, files), dict[str | None, list[FileEntry]]()
        for file in (file for file in files if "partition" in file):
            by_value.setdefault(file["partition"], []).append(file)
        crowded = (partition for partition in by_value.values() if len(partition) > _MAX_SMALL_FILES)
        groups = [group for partition in crowded for group in small_groups(partition, _MERGED_BYTES)]
        grouped = {file["name"] for group in groups for file in group}
        merged = merge_groups(self._engine, staging, groups, staging) if groups else []
        return [*(file for file in files if file["name"] not in grouped), *merged]

    def _surviving_runs(
        self, runs: list[RunRecord], files: list[FileEntry], values: _Values
    ) -> list[RunRecord]:
        """Runs that still have a partition. One with only bad rows lasts until its input is read again."""
        with_rows = {file["run"] for file in files if "partition" in file and file["partition"] not in values}
        affected = {file["run"] for file in files if "partition" in file and file["partition"] in values}
        return [
            {**run, "partly_replaced": run["partly_replaced"] or run["id"] in affected}
            for run in runs
            if run["id"] in with_rows or (not run["partitions"] and _input_of(run) != _input_of(self._run))
        ]


@dataclass(frozen=True)
class _DroppedPartitions:
    """Excludes the rows of partitions that `sparkpool delete` has dropped."""

    columns: tuple[str]
    salt: str
    hashes: tuple[str, ...]

    counted_as = "erased_rows"

    def matches(self, columns: Sequence[pa.Array]) -> np.ndarray:
        return _test_values(columns[0], Erased(self.salt, partitions=frozenset(self.hashes)).has_partition)


@dataclass(frozen=True)
class _UnchangedPartitions:
    """Excludes the rows that a changed file holds of other partitions, which are published already."""

    columns: tuple[str]
    changed: tuple[str | None, ...]

    counted_as = "unchanged_rows"

    def matches(self, columns: Sequence[pa.Array]) -> np.ndarray:
        return ~_test_values(columns[0], set(self.changed).__contains__)


def _test_values(column: pa.Array, test: Callable[[str | None], bool]) -> np.ndarray:
    """The result of `test` for each row's partition value. It is called once for each distinct value."""
    values = column.cast(pa.string()).dictionary_encode("encode")
    return np.array(list(map(test, values.dictionary.to_pylist())), bool)[values.indices.to_numpy()]


def _unless_from(file_names: set[str | None], bad: dict[str, Any]) -> dict[str, Any] | None:
    return None if bad["file"] in file_names else bad


def _without(staged: StagedOutput, values: Container[str | None]) -> StagedOutput:
    files = [file for file in staged.files if "partition" not in file or file["partition"] not in values]
    counts = total_counts([*files, left_out(staged.counts)], [c.name for c in counters_in(staged.counts)])
    return replace(staged, files=files, counts=counts)


def _name_of(file: FileEntry, column: str) -> str:
    return f"{folder_name(column, file['partition'])}/{posixpath.basename(file['name'])}"


def _input_of(run: RunRecord) -> tuple:
    return [stamp.get("path") for stamp in run["inputs"]], run["where"]


def _ordered(values: Iterable[str | None]) -> _Values:
    return dict.fromkeys(sorted(values, key=lambda value: (value is None, value)))

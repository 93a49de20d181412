"""`--partition-by`: a folder that later runs add partitions to, or replace partitions in."""

import posixpath
import uuid
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from sparkpool.destinations.destination import Whole, rows_in
from sparkpool.destinations.folder.changes import Changes, without_values
from sparkpool.destinations.folder.erased import Erased
from sparkpool.destinations.folder.merging import merge_groups, small_groups
from sparkpool.destinations.folder.removal import with_bad_rows_changed
from sparkpool.engine.interface import Engine
from sparkpool.errors import OutOfDateError
from sparkpool.features.partition_names import check_count, folder_name
from sparkpool.progress import log
from sparkpool.store.formats import (
    FileEntry,
    InputNote,
    OutputManifest,
    Recipe,
    RunRecord,
    total_counts,
    with_version,
)
from sparkpool.store.location import Location
from sparkpool.store.manifest import check_files
from sparkpool.store.publish import Publisher, changed_keys, with_sizes

_MAY_DIFFER = ("where", "bad_rows")  # settings that choose a run's rows, and do not change them
_NAMED = 5
_MOST_SMALL_FILES, _MERGED_BYTES = 4, 16 << 20  # of one partition

_Values = dict[str | None, None]  # a set, in order


class Partitions(Whole):
    """Each file's entry names the run that wrote it, and each run its inputs and its partitions."""

    def __init__(
        self,
        publisher: Publisher[OutputManifest],
        recipe: Recipe,
        overwrite: bool,
        engine: Engine,
        adds_columns: bool,
    ) -> None:
        super().__init__(publisher, recipe, overwrite, "partitions", adds_columns)
        settings, self._engine = dict(recipe["settings"]), engine
        self.partition_by = settings["partition_by"]
        self._run: Any = {"inputs": recipe["inputs"], **{name: settings.pop(name) for name in _MAY_DIFFER}}
        self.check_alike(
            {key: value for key, value in recipe.items() if key != "inputs"} | {"settings": settings}
        )
        self.erased = Erased.of(self.folder, publisher.existing)
        self._changes: Changes | None = None
        self._values: _Values = {}  # those that this run writes or vacates
        if publisher.existing:
            check_files(self.folder, publisher.existing)

    def earlier(self) -> OutputManifest | None:
        return self._publisher.existing

    def is_up_to_date(self) -> bool:
        """Whether an earlier run had this input, and none of its partitions has been replaced since."""
        runs = earlier["runs"] if (earlier := self.earlier()) and not self._overwrite else []
        return any(not run["partly_replaced"] and not changed_keys(run, self._run) for run in runs)

    def take_only(self, changes: Changes) -> None:
        """This run replaces just those partitions, from just those files."""
        self._changes = changes
        self._run["inputs"] = self.recipe["inputs"] = [file.stored.stamp() for file in changes.files]
        if (earlier := self.earlier()) and not changes.files and _has_lost_more(earlier, changes):
            # Or a late file would pass for the whole of its day, delivered again.
            self._publisher.publish({**earlier, "input_partitions": changes.index}, [], earlier["files"])

    def sift(
        self, files: list[FileEntry], schema: pa.Schema, staging: Location, engine: Engine
    ) -> tuple[list[FileEntry], int]:
        """A dropped partition comes back only with --overwrite."""
        values = _values(files)
        dropped = {value for value in values if not self._overwrite and self.erased.has_partition(value)}
        chosen = self._changes.values if self._changes else values.keys() - dropped
        self._values = _ordered(chosen & values.keys() if self._run["where"] else chosen)
        dropped_rows = rows_in(
            [file for file in files if "partition" in file and file["partition"] in dropped]
        )
        wanted = [file for file in files if "partition" not in file or file["partition"] in self._values]
        kept, erased_rows = super().sift(wanted, schema, staging, engine)
        return kept, dropped_rows + erased_rows

    def publish(self, content: OutputManifest, files: list[FileEntry], staging: Location) -> dict[str, Any]:
        """Reports the values that were added and replaced, and the number that stayed."""
        earlier, column = self.earlier(), content["partition_by"]
        old_files, old_runs = (earlier["files"], earlier["runs"]) if earlier else ([], [])
        before, values = _values(old_files), self._values
        check_count(column, len(values))
        replaced = [value for value in values if value in before]
        if replaced and not (self._overwrite or self._changes):
            named = ", ".join(map(repr, replaced[:_NAMED]))
            more = f" and {len(replaced) - _NAMED:,} more" if len(replaced) > _NAMED else ""
            raise OutOfDateError(
                f"{self.folder} already holds {column} = {named}{more}. "
                "Pass --overwrite to replace just the partitions that the input holds, "
                "or leave those rows out with --where."
            )
        kept = [file for file in old_files if "partition" in file and file["partition"] not in values]
        runs = self._surviving(old_runs, old_files, values)
        # A run's quarantine stays as long as the run does.
        alive = {run["id"] for run in runs}
        quarantine = [file for file in old_files if "rows" not in file and file.get("run") in alive]
        rewritten = self._less_those_read_again(quarantine, runs, staging)
        kept += [file for file in quarantine if file["name"] not in rewritten]
        shortened = [
            file for file in rewritten.values() if file["quarantined_rows"] + file["quarantined_files"]
        ]
        run: RunRecord = {
            "id": uuid.uuid4().hex[:16],
            "inputs": self._run["inputs"],
            "where": self._run["where"],
            "bad_rows": self._run["bad_rows"],
            "partitions": len(values),
            "partly_replaced": False,
            "blank_rows": content["counts"]["blank_rows"],
            "erased_rows": content["counts"]["erased_rows"],
        }
        # A file with no rows only shows readers the columns, and lies outside the partitions.
        needed = self._merged(
            [file for file in files if file.get("rows") != 0 or not any("rows" in each for each in kept)],
            staging,
        )
        staged: list[FileEntry] = [{**file, "run": run["id"]} for file in needed]
        staged += shortened
        content = {
            **content,
            "runs": [*runs, run],
            "counts": total_counts([*kept, *shortened, *files, *runs, run]),
        }
        if (erased := self.erased.with_partitions(restored=values)) != self.erased:
            staged.append(erased.write(staging))
            content["erased"] = staged[-1]["name"]
        kept += [file for file in old_files if file["name"] == content.get("erased")]
        if index := self._changes.index if self._changes else self._index_beside(values):
            content["input_partitions"] = index
        misnamed = [file for file in kept if "partition" in file and file["name"] != _name_of(file, column)]
        for file in misnamed:  # version 1 escaped letters beyond ASCII, which Spark misreads
            staged.append({**file, "name": (name := _name_of(file, column))})
            (staging / name).parent.make_folder()
            (self.folder / file["name"]).link_to(staging / name)
        gone = {file["name"] for file in misnamed}
        self._publisher.publish(with_version(content), staged, [f for f in kept if f["name"] not in gone])
        if None in values or "" in values:
            log.warning(
                "Some rows have no %s. pandas.read_parquet cannot open a folder with such a partition; "
                "read_features can. To leave them out, use --where.",
                column,
            )
        added = [value for value in values if value not in before]
        summary = {
            "column": column,
            "added": added,
            "replaced": replaced,
            "kept": len(before) - len(replaced),
        }
        return {"partitions": summary}

    def _index_beside(self, values: _Values) -> dict[str, InputNote]:
        """What --changed-only may still go by, after a run without it."""
        index = earlier.get("input_partitions", {}) if (earlier := self.earlier()) else {}
        read = {stamp.get("path") for stamp in self._run["inputs"]}
        return without_values({path: note for path, note in index.items() if path not in read}, values)

    def _less_those_read_again(
        self, quarantine: list[FileEntry], runs: list[RunRecord], staging: Location
    ) -> dict[str, FileEntry]:
        """By their old names, the files that had bad rows which this run has set aside once more."""
        again = (
            {str(file.stored.location): file.name for file in self._changes.files} if self._changes else {}
        )
        names = {run["id"]: {again.get(stamp.get("path", "")) for stamp in run["inputs"]} for run in runs}

        def changed(file: FileEntry) -> FileEntry | None:
            own = names[file["run"]] - {None}
            if not own:
                return None
            return with_bad_rows_changed(
                self.folder, file, lambda bad: None if bad["file"] in own else bad, staging
            )

        return {file["name"]: new for file in quarantine if (new := changed(file))}

    def _merged(self, files: list[FileEntry], staging: Location) -> list[FileEntry]:
        """Where partitions are interleaved in the input, every task leaves a sliver in each."""
        files, by_value = with_sizes(staging, files), dict[str | None, list[FileEntry]]()
        for file in (file for file in files if "partition" in file):
            by_value.setdefault(file["partition"], []).append(file)
        crowded = (own for own in by_value.values() if len(own) > _MOST_SMALL_FILES)
        groups = [group for own in crowded for group in small_groups(own, _MERGED_BYTES)]
        gone = {file["name"] for group in groups for file in group}
        merged = merge_groups(self._engine, staging, groups, staging) if groups else []
        return [*(file for file in files if file["name"] not in gone), *merged]

    def _surviving(self, runs: list[RunRecord], files: list[FileEntry], values: _Values) -> list[RunRecord]:
        alive = {file["run"] for file in files if "partition" in file and file["partition"] not in values}
        hit = {file["run"] for file in files if "partition" in file and file["partition"] in values}
        return [
            {**run, "partly_replaced": run["partly_replaced"] or run["id"] in hit}
            for run in runs
            if run["id"] in alive or (not run["partitions"] and _choice(run) != _choice(self._run))
        ]


def _has_lost_more(earlier: OutputManifest, changes: Changes) -> bool:
    before = earlier.get("input_partitions", {})
    return any(note.get("lost") and note != before.get(path) for path, note in changes.index.items())


def _name_of(file: FileEntry, column: str) -> str:
    return f"{folder_name(column, file['partition'])}/{posixpath.basename(file['name'])}"


def _choice(run: RunRecord) -> tuple:
    """A run of nothing but bad rows lasts until the same files are read again."""
    return [stamp.get("path") for stamp in run["inputs"]], run["where"]


def _values(files: list[FileEntry]) -> _Values:
    return _ordered({file["partition"] for file in files if "partition" in file})


def _ordered(values: Iterable[str | None]) -> _Values:
    return dict.fromkeys(sorted(values, key=lambda value: (value is None, value)))

"""`--partition-by`: a folder that later runs add partitions to, or replace partitions in."""

import uuid
from dataclasses import replace
from typing import Any

from sparkpool.errors import OutOfDateError, SparkpoolError
from sparkpool.progress import log
from sparkpool.spark.computation import Plan
from sparkpool.spark.planning import check_same_columns
from sparkpool.store.manifest import Manifest, check_files, total_counts
from sparkpool.store.partitions import check_column, check_count
from sparkpool.store.publish import Publisher, changed_keys

_MAY_DIFFER = ("where", "bad_rows")  # settings that choose a run's rows, and do not change them
_NAMED = 5


def partition_plan(plan: Plan, column: str) -> Plan:
    """`column` is named as in the input."""
    if column not in plan.kept_from:
        raise SparkpoolError(f"Cannot partition by the text column {column!r}. Choose another column.")
    field = plan.kept.field(plan.kept_from.index(column))
    check_column(field)
    return replace(plan, partition_by=field.name)


class PartitionedFolder:
    """Each file's entry names the run that wrote it, and each run its inputs and its partitions."""

    def __init__(self, publisher: Publisher, recipe: Manifest, overwrite: bool) -> None:
        self._publisher, self._recipe, self._overwrite = publisher, recipe, overwrite
        self._run = {"inputs": recipe["inputs"], **{name: recipe["settings"][name] for name in _MAY_DIFFER}}
        existing = publisher.existing
        self.earlier = existing if existing and existing.get("partition_by") else None
        if existing and not self.earlier:
            raise SparkpoolError(
                f"{publisher.folder} is not partitioned, so no partition can be added or replaced. "
                "Choose a new folder."
            )
        if self.earlier:
            self._check_alike(self.earlier)
            check_files(publisher.folder, self.earlier)

    def _check_alike(self, earlier: Manifest) -> None:
        settings = {
            name: value for name, value in self._recipe["settings"].items() if name not in _MAY_DIFFER
        }
        fixed = {key: value for key, value in self._recipe.items() if key != "inputs"} | {
            "settings": settings
        }
        if changed := changed_keys(earlier, fixed):
            raise SparkpoolError(
                f"The partitions in {self._publisher.folder} were made with other {' and '.join(changed)}, "
                "and must stay alike, even with --overwrite. Encode all of them into a new folder."
            )

    def is_up_to_date(self) -> bool:
        """Whether an earlier run had this input, and none of its partitions has been replaced since."""
        if self.earlier is None:
            return False
        runs = (run for run in self.earlier["runs"] if not run["partly_replaced"])
        return not self._overwrite and any(not changed_keys(run, self._run) for run in runs)

    def check(self, described: Manifest) -> None:
        check_same_columns(self.earlier, described, self._publisher.folder)

    def publish(self, content: Manifest, files: list[dict[str, Any]]) -> dict[str, Any]:
        """Returns the values that were added and replaced, and the number that stayed."""
        earlier, column = self.earlier or {"files": [], "runs": []}, content["partition_by"]
        before, values = _values(earlier["files"]), _values(files)
        check_count(column, len(values))
        replaced = [value for value in values if value in before]
        if replaced and not self._overwrite:
            named = ", ".join(map(repr, replaced[:_NAMED]))
            more = f" and {len(replaced) - _NAMED:,} more" if len(replaced) > _NAMED else ""
            raise OutOfDateError(
                f"{self._publisher.folder} already holds {column} = {named}{more}. "
                "Pass --overwrite to replace just the partitions that the input holds, "
                "or leave those rows out with --where."
            )
        kept = [file for file in earlier["files"] if "partition" in file and file["partition"] not in values]
        runs = self._surviving(earlier, kept, values)
        # A run's quarantine stays as long as the run does.
        kept += [f for f in earlier["files"] if "rows" not in f and f["run"] in {run["id"] for run in runs}]
        run = {"id": uuid.uuid4().hex[:16], **self._run, "partitions": len(values), "partly_replaced": False}
        # A file with no rows only shows readers the columns, and lies outside the partitions.
        needed = [file for file in files if file.get("rows") != 0 or not before]
        manifest = {**content, "runs": [*runs, run], "counts": total_counts([*kept, *files])}
        self._publisher.publish(manifest, [{**file, "run": run["id"]} for file in needed], kept)
        if None in values or "" in values:
            log.warning(
                "Some rows have no %s. pandas.read_parquet cannot open a folder with such a partition; "
                "read_features can. To leave them out, use --where.",
                column,
            )
        added = [value for value in values if value not in before]
        return {"column": column, "added": added, "replaced": replaced, "kept": len(before) - len(replaced)}

    def _surviving(self, earlier: Manifest, kept: list[dict[str, Any]], values: dict) -> list[Manifest]:
        alive = {file["run"] for file in kept}
        hit = {
            file["run"] for file in earlier["files"] if "partition" in file and file["partition"] in values
        }
        return [
            {**run, "partly_replaced": run["partly_replaced"] or run["id"] in hit}
            for run in earlier["runs"]
            if run["id"] in alive or (not run["partitions"] and _choice(run) != _choice(self._run))
        ]


def _choice(run: Manifest) -> tuple:
    """A run of nothing but bad rows lasts until the same files are read again."""
    return [stamp.get("path") for stamp in run["inputs"]], run["where"]


def _values(files: list[dict[str, Any]]) -> dict[str | None, None]:
    """A set, in order."""
    values = {file["partition"] for file in files if "partition" in file}
    return dict.fromkeys(sorted(values, key=lambda value: (value is None, value)))


def describe_partitions(partitions: dict[str, Any]) -> str:
    return (
        f"Partitions by {partitions['column']}: {len(partitions['added']):,} added, "
        f"{len(partitions['replaced']):,} replaced, {partitions['kept']:,} left as they were."
    )

"""Folders whose writer keeps a log of which files count. Reading every file there would give wrong rows."""

import json
import re

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location

# Finds a log in a relative path. What comes before the match is the table's root folder.
LOG_IN_PATH = re.compile(r"(?:^|/)(?:_delta_log/|_spark_metadata/|\.hoodie|metadata/[^/]*\.metadata\.json$)")
# Databricks puts the id of a write in the names of its files, and of the two markers beside them.
WRITE_ID = re.compile(r"-tid-(\d+)-")
_BATCH = re.compile(r"\d+(\.compact)?")


def table_root(folder: Location) -> Location:
    """The folder above any partition folders such as `day=2024-01-31`, where a table's log would be."""
    return table_root(folder.parent) if "=" in folder.name else folder


def refuse_table(root: Location) -> None:
    logs = [root / name for name in ("_delta_log", ".hoodie", ".hoodie_partition_metadata")]
    iceberg = (root.parent if root.name == "data" else root) / "metadata"
    if iceberg.is_folder():
        logs += [file for file in iceberg.children() if ".metadata.json" in file.name]
    if any(map(Location.exists, logs)):
        raise SparkpoolError(
            f"{root} holds files of a Delta, Iceberg or Hudi table, which include deleted and replaced rows. "
            "Read the table with --table, or give a Delta table's own folder as --input, and choose "
            "partitions with --where."
        )


def committed_by_spark_stream(root: Location) -> set[str] | None:
    """The base names of the files that a Spark stream has committed below `root`. None if it has no log."""
    if not (log := root / "_spark_metadata").is_folder():
        return None
    # The log has a file for each batch. One named N.compact replaces all those before it.
    batches = [(int(file.name.split(".")[0]), file) for file in log.children() if _BATCH.fullmatch(file.name)]
    first = max((number for number, file in batches if file.name.endswith(".compact")), default=0)
    entries = b"".join(file.read_bytes() for number, file in batches if number >= first)
    return set(re.findall(r'"path":"[^"]*/([^"/]*)"', str(entries)))


def uncommitted_by_databricks(folder: Location) -> set[str]:
    """The names of the files in `folder` that a Databricks job has not committed, or has since replaced."""
    names = {child.name for child in folder.children()}
    added, left_out = dict[str, set[str]](), set[str]()
    for name in names:
        # An empty marker is still being written.
        if name.startswith("_committed_") and (content := (folder / name).read_bytes()):
            try:
                commit = json.loads(content)
                added[name.removeprefix("_committed_")] = set(map(_stem, commit["added"]))
                left_out.update(commit["removed"])
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise SparkpoolError(
                    f"{folder / name} is damaged, so it is unclear which files are committed. Copy it again."
                ) from error
    for name in names:
        if write := WRITE_ID.search(name):
            is_open = write[1] not in added and f"_started_{write[1]}" in names
            is_failed_attempt = write[1] in added and _stem(name) not in added[write[1]]
            if is_open or is_failed_attempt:
                left_out.add(name)
    return left_out


def _stem(name: str) -> str:
    """A file that was compressed or unpacked after its commit has another suffix."""
    return name.partition(".")[0]

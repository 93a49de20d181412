"""Folders whose writer keeps a log of which files count. Reading every file there would give wrong rows."""

import re

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location

# Finds a log in a relative path. What comes before the match is the table's root folder.
LOG_IN_PATH = re.compile(r"(?:^|/)(?:_delta_log/|_spark_metadata/|\.hoodie|metadata/[^/]*\.metadata\.json$)")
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
            "Read the table with --table instead of --input, and choose partitions with --where."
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

"""A table in Spark's catalog: its rows, whether it has changed, and what sparkpool has recorded in it."""

import re
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import Row, SparkSession

from sparkpool.errors import SparkpoolError
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, arrow_schema
from sparkpool.store.delta_log import DeltaLog
from sparkpool.store.formats import Stamp
from sparkpool.store.location import Location
from sparkpool.store.table_record import RECORD, changes_rows, from_property, table_manifest

# The providers whose rows are determined by their files, and whether reader options also affect the rows.
_PLAIN_FILES = dict.fromkeys(("parquet", "orc", "hive"), False)
_PLAIN_FILES |= dict.fromkeys(("avro", "csv", "json", "text"), True)
_COMMITS_SEEN = 20  # of a Delta table's history, in search of the last one that changed a row
_NAMES_A_VERSION = re.compile(r"@|\..+\.`?(branch|tag|snapshot_id|at_timestamp)_")  # rather than the latest
_TODAY = re.compile(r"\b(current_date|curdate)\b|'(today|yesterday|tomorrow)'", re.I)
_TIME_OR_SUBQUERY = re.compile(
    r"\b(current_time(stamp)?|localtimestamp)\b|\bnow\s*\(|'now'|\bunix_timestamp\s*\(\s*\)"
    r"|\(\s*(select|from|table)\s",
    re.I,
)


def condition_stamps(engine: SparkEngine, where: str) -> list[Stamp]:
    """Extra stamps for a condition that may choose different rows from the same input on another run.

    One that uses today's date is stamped with the date. One that uses the time or a subquery gets a random
    stamp, so that its output never counts as up to date.
    """
    if _TIME_OR_SUBQUERY.search(where):
        return [{"read": uuid.uuid4().hex}]
    if _TODAY.search(where):
        return [{"day": str(engine.spark.sql("select current_date").collect()[0][0])}]
    return []


def _location_of(uri: str) -> Location:
    return Location.of(uri if uri.startswith("file:") else unquote(uri))


def describe_table(name: str) -> tuple[Location, dict[str, Any]]:
    """`CatalogTable.as_folder`, in the active session."""
    if (spark := SparkSession.getActiveSession()) is None:
        raise SparkpoolError(f"The table {name} is in Spark's catalog. Start a SparkSession first.")
    return CatalogTable(SparkEngine(spark), name).as_folder()


class CatalogTable:
    def __init__(self, engine: SparkEngine, name: str) -> None:
        """The rows of a Delta or Iceberg table are fixed at its present version, for every later pass."""
        self._engine, self.name = engine, name
        with user_errors():
            # A long-lived session caches the list of files. Delta does not, and fails to refresh a path.
            if not name.lower().startswith("delta.`"):
                engine.spark.catalog.refreshTable(name)
            self.frame = engine.spark.table(name)
            self.frame.schema  # noqa: B018  (This makes Spark Connect look the table up.)
            self._details = self._describe()
            self.provider: str = self._details.get("Provider", "").lower()
            self._version = self._pin_version()

    @classmethod
    def if_exists(cls, engine: SparkEngine, name: str) -> Self | None:
        try:
            exists = engine.spark.catalog.tableExists(name)
        except AnalysisException as error:
            if "DELTA_MISSING_DELTA_TABLE" not in str(error):  # Delta's answer for a path with no table
                raise
            exists = False
        return cls(engine, name) if exists else None

    def _sql(self, query: str) -> list[Row]:
        with user_errors():
            return self._engine.spark.sql(query).collect()

    def _describe(self) -> dict[str, str]:
        described = self._sql(f"describe table extended {self.name}")
        start = max((n for n, row in enumerate(described) if row[0].startswith("# Detailed")), default=None)
        return {row[0]: row[1] for row in described[start:]} if start is not None else {}

    @cached_property
    def _properties(self) -> dict[str, str]:
        return dict(map(tuple, self._sql(f"show tblproperties {self.name}")))

    @cached_property
    def _delta_history(self) -> list[Row]:
        return self._sql(f"describe history {self.name} limit {_COMMITS_SEEN}")

    def _pin_version(self) -> Stamp | None:
        """What identifies the version that `frame` reads from now on. None if that cannot be told."""
        if _NAMES_A_VERSION.search(self.name) or self._engine.spark.conf.get("spark.wap.branch", ""):
            return None
        if self.provider == "delta":  # A table that is dropped and made again counts from 0, at other times.
            latest = self._delta_history[0]
            stamp = {"version": latest.version, "committed": latest.timestamp.timestamp()}
        elif self.provider == "iceberg" and self.last_change is not None:
            stamp = {"version": self.last_change}
        else:
            return None
        pinned = self._engine.spark.read.option("versionAsOf", stamp["version"]).table(self.name)
        if pinned.schema != self.frame.schema:  # Iceberg alters columns without making a snapshot.
            return None
        self.frame = pinned
        return stamp

    def _delta_changes(self) -> list[int]:
        return [commit.version for commit in self._delta_history if changes_rows(commit.operation)]

    @property
    def last_change(self) -> int | None:
        """Iceberg's current snapshot, or the last version of Delta's that was not mere housekeeping."""
        if self.provider == "delta":
            return next(iter(self._delta_changes()), self._delta_history[0].version)
        snapshot = self._properties.get("current-snapshot-id", "none")
        return None if snapshot == "none" else int(snapshot)

    @property
    def change_before_last(self) -> int | None:
        if self.provider == "delta":
            return next(iter(self._delta_changes()[1:]), None)
        parents = self._sql(
            f"select parent_id from {self.name}.snapshots where snapshot_id = {self.last_change or 'null'}"
        )
        return parents[0][0] if parents else None

    @cached_property
    def record(self) -> dict[str, Any] | None:
        """What sparkpool recorded in the table. None if it did not create it."""
        stored = self._properties.get(RECORD) if self.provider in ("delta", "iceberg") else None
        return from_property(stored, self.name) if stored else None

    def check_rows_match_record(self) -> None:
        """Iceberg's rollback brings back old rows but not old properties, unlike Delta's RESTORE."""
        if self.provider != "iceberg" or not (rewritten := (self.record or {}).get("rewritten")):
            return
        older = self._sql(
            f"select 1 from {self.name}.history join {self.name}.snapshots using (snapshot_id) "
            f"where is_current_ancestor and unix_millis(committed_at) < {int(rewritten)} limit 1"
        )
        if older:
            raise SparkpoolError(
                f"{self.name} was set back to rows that a later run had replaced, so nothing tells which "
                "model made them. Set it forward again, or encode it anew with --overwrite."
            )

    def as_folder(self) -> tuple[Location, dict[str, Any]]:
        """The table's folder and its manifest, so that its features are read from its Parquet files."""
        if self.record is None:
            raise SparkpoolError(
                f"sparkpool did not create the table {self.name}, so it records no model. "
                "Give one that --output-table wrote."
            )
        self.check_rows_match_record()
        location = _location_of(self._details["Location"])
        if self.provider == "delta":
            return location, DeltaLog(location).manifest()
        listed = self._sql(
            f"select content, file_format, file_path, file_size_in_bytes, record_count from {self.name}.files"
        )
        renamed = {column["name"] for column in self.record["schema"]} - set(self.frame.columns)
        if renamed or any((file.content, file.file_format) != (0, "PARQUET") for file in listed):
            raise SparkpoolError(
                f"{self.name} has delete files, renamed columns or files that are not Parquet, so only Spark "
                "reads it rightly. Run Iceberg's rewrite_data_files, or encode it again with --overwrite."
            )
        files = {_location_of(file.file_path).relative_to(location): (file[3], file[4]) for file in listed}
        state = {"format": "iceberg", "version": self.last_change}
        schema = arrow_schema(self.frame.schema)
        return location, table_manifest(location, self.record, state, schema, dict(sorted(files.items())))

    def stamps(self) -> list[Stamp]:
        """What a manifest records to tell later whether the table has changed.

        Where neither a version nor the files can tell, as for a view, the stamp is random. Such a table
        always counts as changed.
        """
        table = {"table": self.name, "schema": self.frame.schema.simpleString()}
        if self._version:
            return [table | self._version]
        has_options = _PLAIN_FILES.get(self.provider)
        if has_options is None or not (files := self._file_stamps()):
            return [{**table, "read": uuid.uuid4().hex}]
        # Options may contain credentials, so only their hash is recorded.
        if has_options and (options := self._details.get("Storage Properties")):
            table["options"] = uuid.uuid5(uuid.NAMESPACE_OID, options).hex
        return [table, *files]

    def _file_stamps(self) -> list[Stamp]:
        """The stamps of the table's files, or none if they cannot all be inspected from here."""
        try:
            places = list(map(_location_of, sorted(self.frame.inputFiles())))
            found = [file for place in places for file in place.files()]
        except (SparkpoolError, OSError):  # Only Spark can reach them, as behind a Connect server.
            return []
        # For a Hive SerDe table Spark names only the folder, which may not hold all of its partitions.
        return [file.stamp() for file in found] if [file.location for file in found] == places else []

    def open(self, wanted: Sequence[str], where: str | None) -> FrameSource:
        with user_errors():
            return FrameSource(self.frame.where(where or "true"), self._engine, wanted)

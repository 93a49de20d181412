"""A catalog table as input, and telling whether it has changed since an earlier run."""

import re
import uuid
from collections.abc import Sequence
from urllib.parse import unquote

from sparkpool.errors import SparkpoolError
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.store.formats import Stamp
from sparkpool.store.location import Location

# The providers whose rows are determined by their files, and whether reader options also affect the rows.
_PLAIN_FILES = dict.fromkeys(("parquet", "orc", "hive"), False)
_PLAIN_FILES |= dict.fromkeys(("avro", "csv", "json", "text"), True)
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


class CatalogTable:
    def __init__(self, engine: SparkEngine, name: str) -> None:
        self._engine, self._name = engine, name
        with user_errors():
            engine.spark.catalog.refreshTable(name)  # A long-lived session caches the list of files.
            self._frame = engine.spark.table(name)
            self._frame.schema  # noqa: B018  (This makes Spark Connect look the table up.)

    def stamps(self) -> list[Stamp]:
        """What a manifest records to tell later whether the table has changed.

        Where the files cannot tell, the stamp is random, so the table always counts as changed. A view may be
        redefined, for example, and Delta can delete rows without touching their files.
        """
        table = {"table": self._name, "schema": self._frame.schema.simpleString()}
        with user_errors():
            described = self._engine.spark.sql(f"describe table extended {self._name}").collect()
        start = max((n for n, row in enumerate(described) if row[0].startswith("# Detailed")), default=None)
        details = {row[0]: row[1] for row in described[start:]} if start is not None else {}
        has_options = _PLAIN_FILES.get(details.get("Provider", "").lower())
        if has_options is None or not (files := self._file_stamps()):
            return [{**table, "read": uuid.uuid4().hex}]
        # Options may contain credentials, so only their hash is recorded.
        if has_options and (options := details.get("Storage Properties")):
            table["options"] = uuid.uuid5(uuid.NAMESPACE_OID, options).hex
        return [table, *files]

    def _file_stamps(self) -> list[Stamp]:
        """The stamps of the table's files, or none if they cannot all be inspected from here."""
        uris = (uri if uri.startswith("file:") else unquote(uri) for uri in sorted(self._frame.inputFiles()))
        try:
            places = list(map(Location.of, uris))
            found = [file for place in places for file in place.files()]
        except (SparkpoolError, OSError):  # Only Spark can reach them, as behind a Connect server.
            return []
        # For a Hive SerDe table Spark names only the folder, which may not hold all of its partitions.
        return [file.stamp() for file in found] if [file.location for file in found] == places else []

    def open(self, wanted: Sequence[str], where: str | None) -> FrameSource:
        with user_errors():
            return FrameSource(self._frame.where(where or "true"), self._engine, wanted)

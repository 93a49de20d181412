"""A catalog table as input."""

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

# The tables whose rows follow from their files, and whether options have a say too.
_PLAIN_FILES = dict.fromkeys(("parquet", "orc", "hive"), False)
_PLAIN_FILES |= dict.fromkeys(("avro", "csv", "json", "text"), True)
_TODAY = re.compile(r"\b(current_date|curdate)\b|'(today|yesterday|tomorrow)'", re.I)
_UNSTEADY = re.compile(
    r"\b(current_time(stamp)?|localtimestamp)\b|\bnow\s*\(|'now'|\bunix_timestamp\s*\(\s*\)"
    r"|\(\s*(select|from|table)\s",
    re.I,
)


def condition_stamps(engine: SparkEngine, where: str) -> list[Stamp]:
    """A condition that asks for the time, or another table, may choose other rows of the same input."""
    if _UNSTEADY.search(where):
        return [{"read": uuid.uuid4().hex}]
    return (
        [{"day": str(engine.spark.sql("select current_date").collect()[0][0])}]
        if _TODAY.search(where)
        else []
    )


class CatalogTable:
    def __init__(self, engine: SparkEngine, name: str) -> None:
        self._engine, self._name = engine, name
        with user_errors():
            engine.spark.catalog.refreshTable(name)  # a session that lives on remembers the files
            self._frame = engine.spark.table(name)
            self._frame.schema  # noqa: B018  (Spark Connect looks a table up only now)

    def stamps(self) -> list[Stamp]:
        """What tells whether it has changed since a manifest was written. Where in doubt, it has: a view
        may be defined anew, and Delta deletes rows from files that stay as they are."""
        table = {"table": self._name, "schema": self._frame.schema.simpleString()}
        with user_errors():
            described = self._engine.spark.sql(f"describe table extended {self._name}").collect()
        start = max((n for n, row in enumerate(described) if row[0].startswith("# Detailed")), default=None)
        details = {row[0]: row[1] for row in described[start:]} if start is not None else {}
        has_options = _PLAIN_FILES.get(details.get("Provider", "").lower())
        if has_options is None or not (files := self._file_stamps()):
            return [{**table, "read": uuid.uuid4().hex}]
        if has_options and (options := details.get("Storage Properties")):  # which may hold secrets
            table["options"] = uuid.uuid5(uuid.NAMESPACE_OID, options).hex
        return [table, *files]

    def _file_stamps(self) -> list[Stamp]:
        uris = (uri if uri.startswith("file:") else unquote(uri) for uri in sorted(self._frame.inputFiles()))
        try:
            places = list(map(Location.of, uris))
            found = [file for place in places for file in place.files()]
        except (SparkpoolError, OSError):  # only Spark reaches them, as behind a Connect server
            return []
        # Of a table that Hive's code reads, Spark names only the folder, and partitions may lie elsewhere.
        return [file.stamp() for file in found] if [file.location for file in found] == places else []

    def open(self, wanted: Sequence[str], where: str | None) -> FrameSource:
        with user_errors():
            return FrameSource(self._frame.where(where or "true"), self._engine, wanted)

"""A catalog table as input."""

import uuid
from collections.abc import Sequence
from urllib.parse import unquote

from sparkpool.errors import SparkpoolError
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.store.formats import Stamp
from sparkpool.store.location import Location


class CatalogTable:
    def __init__(self, engine: SparkEngine, name: str) -> None:
        self._engine, self._name = engine, name
        with user_errors():
            self._frame = engine.spark.table(name)
            self._frame.schema  # noqa: B018  (Spark Connect looks a table up only now)

    def stamps(self) -> list[Stamp]:
        """What tells whether it has changed since a manifest was written."""
        uris = (uri if uri.startswith("file:") else unquote(uri) for uri in sorted(self._frame.inputFiles()))
        try:
            stored = [file for uri in uris for file in Location.of(uri).files()]
        except (SparkpoolError, OSError):  # only Spark reaches them, as behind a Connect server
            stored = []
        table = {"table": self._name, "schema": self._frame.schema.simpleString()}
        # With no files to compare, as over JDBC, a table counts as changed.
        return (
            [table, *(file.stamp() for file in stored)] if stored else [{**table, "read": uuid.uuid4().hex}]
        )

    def open(self, wanted: Sequence[str], where: str | None) -> FrameSource:
        with user_errors():
            return FrameSource(self._frame.where(where or "true"), self._engine, wanted)

"""What the steps of one command share: its engine and, if it needs one, a Spark session."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from sparkpool.commands.common.config import S, checked
from sparkpool.engine.interface import Engine
from sparkpool.store.location import Location
from sparkpool.store.table_record import CATALOG_PREFIX

if TYPE_CHECKING:
    from sparkpool.engine.embedded import EmbeddedEngine
    from sparkpool.pipeline.writer import Writer
    from sparkpool.spark.engine import SparkEngine
    from sparkpool.spark.session import SparkContext, SparkSession

Summary = dict[str, Any]  # What a command returns. It must be valid JSON.


class Context:
    """The engine is the embedded one, unless a master is given or `settle` or `reach` finds Spark needed."""

    def __init__(self, master: str | None = None, verbose: bool = False, *, on_spark: bool = False) -> None:
        """A session that is already active is used as it is, and left running."""
        self.master, self._verbose, self._on_spark = master, verbose, on_spark
        self.cores: int | None = None
        self.so_far: Summary = {}  # A command's progress, for the summary in case it fails.
        self.needs_catalog = False  # This takes effect only before Spark starts.
        self._needs_sql = False
        self._own_session: SparkSession | SparkContext | None = None
        self._submitted: dict[str, Callable[[], str]] = {}

    @property
    def uses_spark(self) -> bool:
        return bool(self._on_spark or self.master or os.getenv("SPARK_REMOTE"))

    @property
    def engine(self) -> Engine:
        return self.spark_engine if self.uses_spark else self.embedded_engine

    @cached_property
    def embedded_engine(self) -> "EmbeddedEngine":
        from sparkpool.engine.embedded import EmbeddedEngine

        return EmbeddedEngine(self.cores)

    @cached_property
    def spark_engine(self) -> "SparkEngine":
        from sparkpool.spark.engine import SparkEngine

        return SparkEngine(lambda: self.spark, self._bare_context)

    def _bare_context(self) -> "SparkContext | None":
        """A context with no SQL session, which starts faster; None if the job needs a session."""
        from sparkpool.spark.session import active_session, start_bare_context

        if self._needs_sql or self.needs_catalog or active_session(self._verbose):
            return None
        self._own_session = context = start_bare_context(self.master, self._verbose)
        return context

    @cached_property
    def spark(self) -> "SparkSession":
        from sparkpool.spark.session import active_session, start_session

        if session := active_session(self._verbose):
            return session
        self._own_session = start_session(self.master, catalog=self.needs_catalog, verbose=self._verbose)
        return self._own_session

    def switch_to_spark(self) -> "SparkSession":
        """Start Spark, and make it the engine from now on. Merely reading `spark` leaves the engine alone."""
        self._on_spark = True
        return self.spark

    def writer(self, name: str, folder: Location) -> "Writer":
        """The writer that --writer `name` chooses for a staging `folder`."""
        from sparkpool.pipeline.writer import ArrowWriter

        if name != "spark" and not self.uses_spark:
            return ArrowWriter()
        from sparkpool.spark.jvm_writer import choose_writer

        return choose_writer(name, folder, self.spark_engine)

    def reach(self, path: str) -> str:
        """Resolve a file that spark-submit has shipped. A path that only Hadoop can open starts Spark."""
        if path.startswith(CATALOG_PREFIX):
            self.needs_catalog = True
            self.switch_to_spark()
        first, slash, rest = os.path.normpath(path).partition("/")
        if first in self._submitted and not os.path.exists(first):
            path = self._submitted[first]() + slash + rest
        if Location.of(path).storage.needs_jvm:
            self.switch_to_spark()
        return path

    def settle(self, kind: type[S], values: dict[str, Any]) -> S:
        """A step's settings, checked, with the engine and the storage that they need made ready."""
        settings = checked(kind, values)
        self._on_spark |= settings.needs_spark
        self._needs_sql |= settings.needs_spark
        self.needs_catalog |= bool(values.get("table") or values.get("output_table"))
        return settings.with_paths(self.reach)

    def __enter__(self) -> Self:
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit; YARN fails a job that is slow to start Spark
            from sparkpool.spark.session import submitted_files

            self._submitted = submitted_files(self.switch_to_spark())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if "embedded_engine" in vars(self):
            self.embedded_engine.close()
        try:
            if self._own_session:
                self._own_session.stop()
        except Exception:
            if kind is None:  # After an error the JVM may be gone, and that first error explains why.
                raise

"""What the steps of one command share: a Spark session, started at the first need."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkpool.spark.runner import SparkRunner

Summary = dict[str, Any]  # what a step returns; JSON can hold it


class Context:
    def __init__(
        self, master: str | None = None, verbose: bool = False, spark: "SparkSession | None" = None
    ) -> None:
        """A `spark` that is given, or already active, is used as it is and left running."""
        self._master, self._verbose, self._spark = master, verbose, spark
        self._owns_spark = False
        self.needs_catalog = False  # takes effect only before Spark starts

    @property
    def spark(self) -> "SparkSession":
        from pyspark.sql import SparkSession

        from sparkpool.spark.session import start_session

        self._spark = self._spark or SparkSession.getActiveSession()
        if self._spark is None:
            self._spark = start_session(self._master, catalog=self.needs_catalog, verbose=self._verbose)
            self._owns_spark = True
        return self._spark

    @cached_property
    def runner(self) -> "SparkRunner":
        from sparkpool.spark.runner import SparkRunner

        return SparkRunner(lambda: self.spark)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._owns_spark and self._spark is not None:
            try:
                self._spark.stop()
            except Exception:
                if kind is None:  # else the JVM is probably gone, and the first error says why
                    raise

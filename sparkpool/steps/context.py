"""What the steps of one command share: a Spark session, started at the first need."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from sparkpool.store.location import fallback_filesystems, submitted_paths

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem
    from pyspark.sql import SparkSession

    from sparkpool.spark.runner import SparkRunner

Summary = dict[str, Any]  # what a step returns; JSON can hold it


class Context:
    def __init__(
        self, master: str | None = None, verbose: bool = False, spark: "SparkSession | None" = None
    ) -> None:
        """A `spark` that is given, or already active, is used as it is and left running."""
        self.master, self._verbose, self._spark = master, verbose, spark
        self._owns_spark = False
        self.so_far: Summary = {}  # what a step has done, for the summary of a run that then fails
        self.needs_catalog = False  # takes effect only before Spark starts

    @property
    def spark(self) -> "SparkSession":
        from pyspark.sql import SparkSession

        from sparkpool.spark.session import start_session

        self._spark = self._spark or SparkSession.getActiveSession()
        if self._spark is None:
            self._spark = start_session(self.master, catalog=self.needs_catalog, verbose=self._verbose)
            self._owns_spark = True
        return self._spark

    @cached_property
    def runner(self) -> "SparkRunner":
        from sparkpool.spark.runner import SparkRunner

        return SparkRunner(lambda: self.spark)

    def _hadoop_filesystem(self, root: str) -> "FileSystem":
        from sparkpool.spark.hadoop import hadoop_filesystem

        return hadoop_filesystem(self.spark, root)

    def __enter__(self) -> Self:
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit; YARN fails a job that is slow to start Spark
            from sparkpool.spark.session import submitted_files

            submitted_paths.update(submitted_files(self.spark))
        fallback_filesystems.append(self._hadoop_filesystem)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        fallback_filesystems.remove(self._hadoop_filesystem)
        if self._owns_spark and self._spark is not None:
            try:
                self._spark.stop()
            except Exception:
                if kind is None:  # else the JVM is probably gone, and the first error says why
                    raise

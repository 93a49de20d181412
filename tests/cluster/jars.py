"""The jars that scripts/get_jars.py has fetched for the PySpark that runs the tests."""

import os
import shlex
import sys
from contextlib import contextmanager

import pytest

from scripts import get_jars
from sparkpool.spark.session import start_session
from tests.cluster.machines import environment


def jars(*names):
    """The paths of these sets' jars. Without them a test is skipped, except under `make test-cluster`."""
    if missing := [name for name in names if not get_jars.is_fetched(name)]:
        stop = pytest.fail if os.environ.get("SPARKPOOL_CLUSTER") else pytest.skip
        stop(f"needs jars: {sys.executable} scripts/get_jars.py {' '.join(missing)}")
    return [str(jar) for name in names for jar in sorted((get_jars.FOLDER / name).glob("*.jar"))]


def lakehouse_settings(warehouse):
    """Spark's settings for Delta tables in the default catalog, and Iceberg tables in the catalog `ice`."""
    return {
        "spark.jars": ",".join(jars("delta", "iceberg")),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.warehouse.dir": f"{warehouse}/delta",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": f"{warehouse}/iceberg",
        "spark.databricks.delta.snapshotPartitions": "1",  # the default of 50 makes each query slow
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "2",  # VACUUM would run 10,000 tasks
    }


def as_options(settings):
    """The same settings as flags of spark-submit."""
    return [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]


@contextmanager
def session_with(settings, **variables):
    """A session in this process, whose JVM starts with these settings and environment variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SPARK_LOCAL_IP", "SPARK_SUBMIT_OPTS", "PATH", "AWS_EC2_METADATA_DISABLED", *variables):
            patch.setenv(name, environment(**variables)[name])
        patch.setenv("PYSPARK_SUBMIT_ARGS", shlex.join([*as_options(settings), "pyspark-shell"]))
        session = start_session("local[2]")
    yield session
    session.stop()

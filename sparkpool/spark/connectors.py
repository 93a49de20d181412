"""Naming the jar that a Spark lacks, in the version that suits it."""

import re
from contextlib import suppress
from typing import Any

import pyspark
from pyspark.sql import SparkSession

# For each connector: how Spark or Hadoop says that it is missing, and its Maven coordinates.
_NO_SOURCE = r"(Failed to find (the )?data source|Cannot find catalog plugin class for catalog '\w+'): "
_NO_CLASS = r"(ClassNotFoundException:|NoClassDefFoundError:|Class) "
_CONNECTORS = {
    "Kafka": (rf"{_NO_SOURCE}kafka", "org.apache.spark:spark-sql-kafka-0-10_{scala}:{spark}"),
    "S3": (rf"{_NO_CLASS}org\.apache\.hadoop\.fs\.s3a\.", "org.apache.hadoop:hadoop-aws:{hadoop}"),
    "Azure": (rf"{_NO_CLASS}org\.apache\.hadoop\.fs\.azure", "org.apache.hadoop:hadoop-azure:{hadoop}"),
    "Google Cloud Storage": (
        'No FileSystem for scheme "gs"',
        "com.google.cloud.bigdataoss:gcs-connector:VERSION",
    ),
    "Delta": (
        rf"({_NO_SOURCE}|{_NO_CLASS})(org\.apache\.spark\.sql\.)?delta",
        "io.delta:delta-spark_{delta}",
    ),
    "Iceberg": (
        rf"({_NO_SOURCE}|{_NO_CLASS})(org\.apache\.)?iceberg",
        "org.apache.iceberg:iceberg-spark-runtime-{minor}_{scala}:1.12.0",
    ),
}
# Delta's releases follow Spark's, and since Spark 4.1 their names hold Spark's version too.
_DELTA_RELEASES = {"3.5": "{scala}:3.3.2", "4.0": "{scala}:4.0.0", "4.1": "4.1_{scala}:4.4.1"}


def missing_connector(error_text: str) -> str | None:
    """If an error says that a connector is missing, a message that names the package to add."""
    return next(
        (advice_for(name) for name, (sign, _) in _CONNECTORS.items() if re.search(sign, error_text)), None
    )


def advice_for(name: str) -> str:
    versions = _versions()
    is_known = versions["minor"] in _DELTA_RELEASES
    versions["delta"] = _DELTA_RELEASES.get(versions["minor"], "{minor}_{scala}:VERSION").format(**versions)
    package, caveat = _CONNECTORS[name][1].format(**versions), ""
    if name in ("Delta", "Iceberg") and not is_known:
        package = f"{package.rpartition(':')[0]}:VERSION"
        caveat = f" If {name} has no release for this Spark yet, use Spark {max(_DELTA_RELEASES)}."
    elif name in ("S3", "Google Cloud Storage"):
        caveat = " To write to s3:// or gs:// without it, use --writer arrow."
    return (
        f"Spark {versions['spark']} lacks the connector for {name}. Add `--packages {package}` "
        f"to spark-submit, or put that package into spark.jars.packages.{caveat}"
    )


def _versions() -> dict[str, str]:
    """A Spark Connect client can ask only for Spark's own version."""
    session: Any = SparkSession.getActiveSession()
    spark = session.version if session else pyspark.__version__
    versions = {"spark": spark, "minor": ".".join(spark.split(".")[:2]), "hadoop": "HADOOP_VERSION"}
    versions["scala"] = "2.12" if spark < "4" else "2.13"
    with suppress(AttributeError):
        versions["hadoop"] = session._jvm.org.apache.hadoop.util.VersionInfo.getVersion()
        versions["scala"] = session._jvm.scala.util.Properties.versionNumberString().rpartition(".")[0]
    return versions

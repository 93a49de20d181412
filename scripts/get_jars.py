"""Fetches the jars that the cluster tests need, with Maven: `python scripts/get_jars.py kafka delta`.

Each named set goes into `jars/NAME` of the environment whose Python runs this script, in the versions
that suit that environment's PySpark. A set that is already there is left alone.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

SPARK_JARS = Path(pyspark.__file__).parent / "jars"
FOLDER = Path(sys.prefix) / "jars"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>sparkpool</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def name_and_version(jar: Path) -> tuple[str, str]:
    name, _, version = re.sub(r"-(?=\d+\.\d)", " ", jar.stem, count=1).partition(" ")
    return name, version


SHIPPED = dict(map(name_and_version, SPARK_JARS.glob("*.jar")))
HADOOP = SHIPPED["hadoop-client-api"]
SCALA = SHIPPED["scala-library"].rpartition(".")[0]
SPARK = pyspark.__version__
SPARK_MINOR = SPARK.rpartition(".")[0]

# These go on Spark's class path. Delta and Iceberg follow Spark's releases some months later.
CONNECTORS = {
    "kafka": [f"org.apache.spark:spark-sql-kafka-0-10_{SCALA}:{SPARK}"],
    "s3a": [f"org.apache.hadoop:hadoop-aws:{HADOOP}"],
    "delta": [f"io.delta:delta-spark_{SPARK_MINOR}_{SCALA}:4.4.1"],
    "iceberg": [f"org.apache.iceberg:iceberg-spark-runtime-{SPARK_MINOR}_{SCALA}:1.12.0"],
}
# These run in JVMs of their own.
SERVERS = {
    "hadoop-server": [
        f"org.apache.hadoop:hadoop-client-minicluster:{HADOOP}",
        "ch.qos.reload4j:reload4j:1.2.22",
        "javax.xml.bind:jaxb-api:2.3.1",
        "org.bouncycastle:bcpkix-jdk18on:1.78.1",
        "org.slf4j:slf4j-simple:1.7.36",
    ],
    "kafka-server": ["org.apache.kafka:kafka_2.13:4.1.2", "org.slf4j:slf4j-simple:1.7.36"],
}


def fetch(name: str) -> None:
    """The set's folder appears only once it is whole."""
    artifacts = (CONNECTORS | SERVERS)[name]
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        dependencies = "".join(DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
        Path(scratch, "pom.xml").write_text(POM.format(dependencies))
        options = ["--batch-mode", "--quiet", "-DincludeScope=runtime", "-DoutputDirectory=fetched"]
        subprocess.run(["mvn", *options, COPY_DEPENDENCIES], cwd=scratch, check=True)
        for jar in Path(scratch, "fetched").iterdir():
            # A second version of a library that Spark ships would clash with Spark's own.
            if name in CONNECTORS and name_and_version(jar)[0] in SHIPPED:
                jar.unlink()
        (Path(scratch) / "fetched/artifacts.txt").write_text("\n".join(artifacts))
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        Path(scratch, "fetched").rename(FOLDER / name)


def is_fetched(name: str) -> bool:
    record = FOLDER / name / "artifacts.txt"
    return record.exists() and record.read_text().split() == (CONNECTORS | SERVERS)[name]


if __name__ == "__main__":
    names = sys.argv[1:]
    if not names or set(names) - (CONNECTORS | SERVERS).keys():
        sys.exit(f"Name some of these sets: {', '.join(CONNECTORS | SERVERS)}.")
    missing = [name for name in names if not is_fetched(name)]
    if missing and not shutil.which("mvn"):
        sys.exit("Fetching jars needs Maven. Install it, for example with `sudo apt install maven`.")
    for name in missing:
        fetch(name)

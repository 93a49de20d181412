"""The folder in which the manual's examples run, and the servers on loopback that they name."""

import shutil
import sys

import pandas as pd
import pytest

from tests.cluster.conftest import dist, hdfs, kafka, yarn  # noqa: F401  (fixtures)
from tests.cluster.jars import jars, lakehouse_settings
from tests.cluster.machines import SPARK_BIN, environment, free_ports, listens, run, running, wait_until
from tests.cluster.servers import SMALL_YARN_JOB, USER
from tests.manual.inputs import prepare


@pytest.fixture(scope="session")
def prepared_folder(tmp_path_factory, toy):
    prepare(folder := tmp_path_factory.mktemp("manual"), toy)
    return folder


@pytest.fixture
def folder(prepared_folder, tmp_path):
    return shutil.copytree(prepared_folder, tmp_path / "work")


def configure_spark(folder, settings, **variables):
    """Write what a cluster's own Spark installation holds. Every example in the folder reads it."""
    (conf := folder / "spark-conf").mkdir(exist_ok=True)
    (conf / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    (conf / "spark-env.sh").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))


@pytest.fixture
def yarn_master(request, folder):
    conf = request.getfixturevalue("yarn").conf
    configure_spark(folder, SMALL_YARN_JOB, HADOOP_CONF_DIR=conf, HADOOP_USER_NAME=USER)
    (folder / "dist/environment.tar.gz").symlink_to(request.getfixturevalue("dist") / "environment.tar.gz")
    return "--master yarn"


@pytest.fixture
def hdfs_lake(request, folder, tmp_path):
    shutil.copytree(folder / "posts", tmp_path / "lake/posts")
    return f"hdfs://{request.getfixturevalue('hdfs').new_folder(tmp_path / 'lake')}"


@pytest.fixture
def kafka_broker(request, folder, posts_topic):
    configure_spark(folder, {"spark.jars": ",".join(jars("kafka"))})
    return request.getfixturevalue("kafka").address


@pytest.fixture(scope="session")
def posts_topic(request, prepared_folder):
    broker, posts = request.getfixturevalue("kafka"), pd.read_csv(prepared_folder / "posts.csv")
    broker.send(
        broker.new_topic(name="posts"), posts.to_json(orient="records", lines=True).encode().splitlines()
    )


@pytest.fixture
def kafka_connector():
    """`kafka_broker` gives Spark the jars that are fetched already, so nothing is downloaded."""
    return ""


@pytest.fixture
def standalone_master(tmp_path):
    """A master and one worker, which offers the cores and memory that conf/cluster.properties asks for."""
    (port,), env = free_ports(1), environment()
    url, loopback = f"spark://127.0.0.1:{port}", ["--host", "127.0.0.1", "--webui-port", "0"]
    master = [SPARK_BIN / "spark-class", "org.apache.spark.deploy.master.Master", "--port", port, *loopback]
    worker = [SPARK_BIN / "spark-class", "org.apache.spark.deploy.worker.Worker", url, *loopback]
    worker += ["--cores", "4", "--memory", "8g", "--work-dir", tmp_path / "worker"]
    with running(master, tmp_path, env) as process:
        wait_until(lambda: listens(port), process)
        with running(worker, tmp_path, env):
            wait_until(lambda: "Registering worker" in process.log.read_text(), process)
            yield url


@pytest.fixture
def connect_server(tmp_path):
    (port,) = free_ports(1)
    command = [SPARK_BIN / "spark-submit", "--master", "local[2]"]
    command += ["--conf", "spark.connect.grpc.binding.address=127.0.0.1"]
    command += ["--conf", f"spark.connect.grpc.binding.port={port}"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with running(command, tmp_path, environment()) as process:
        wait_until(lambda: listens(port), process)
        yield f"sc://127.0.0.1:{port}"


@pytest.fixture
def catalog_table(folder):
    """An Iceberg table in the default catalog, which `spark-conf` sets up for every example in the folder."""
    settings = lakehouse_settings(folder / "warehouse") | {"spark.sql.defaultCatalog": "ice"}
    configure_spark(folder, settings)
    create = "SparkSession.builder.getOrCreate().read.parquet('sample.parquet').writeTo('db.posts').create()"
    script = f"from pyspark.sql import SparkSession; {create}"
    run([sys.executable, "-c", script], folder, environment(SPARK_CONF_DIR=folder / "spark-conf"))
    return "db.posts"

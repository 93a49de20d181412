"""The folder in which the manual's examples run, and the servers on loopback that they name."""

import shutil
import sys

import pytest

from tests.cluster.jars import lakehouse_settings
from tests.cluster.machines import SPARK_BIN, environment, free_ports, listens, run, running, wait_until
from tests.manual.inputs import prepare


@pytest.fixture(scope="session")
def prepared_folder(tmp_path_factory, toy):
    prepare(folder := tmp_path_factory.mktemp("manual"), toy)
    return folder


@pytest.fixture
def folder(prepared_folder, tmp_path):
    return shutil.copytree(prepared_folder, tmp_path / "work")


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
    (conf := folder / "spark-conf").mkdir()
    (conf / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    create = "SparkSession.builder.getOrCreate().read.parquet('sample.parquet').writeTo('db.posts').create()"
    script = f"from pyspark.sql import SparkSession; {create}"
    run([sys.executable, "-c", script], folder, environment(SPARK_CONF_DIR=conf))
    return "db.posts"

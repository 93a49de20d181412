"""These tests need the jars of Delta and Iceberg, so `make test-cluster` runs them with PySpark 4.1."""

import re
import shlex

import pytest

from sparkpool.spark.session import start_session
from tests.cluster.jars import as_options, lakehouse_settings
from tests.cluster.machines import environment
from tests.cluster.tables.catalog import InCatalog


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(warehouse):
    """It takes the place of the usual session, also for the commands that `cli` runs."""
    options = shlex.join([*as_options(lakehouse_settings(warehouse)), "pyspark-shell"])
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SPARK_LOCAL_IP", "SPARK_SUBMIT_OPTS", "PATH"):
            patch.setenv(name, environment()[name])
        patch.setenv("PYSPARK_SUBMIT_ARGS", options)
        session = start_session("local[2]")
    yield session
    session.stop()


@pytest.fixture
def in_catalog(spark, warehouse, request):
    """`in_catalog("iceberg", "posts")` is a table with a name that no other test uses."""
    suffix = re.sub(r"\W", "_", request.node.name)[-50:]
    return lambda table_format, name: InCatalog(spark, warehouse, table_format, f"{name}_{suffix}")

"""These tests need the jars of Delta and Iceberg, so `make test-cluster` runs them with PySpark 4.1."""

import re

import pytest

from tests.cluster.jars import lakehouse_settings, session_with
from tests.cluster.tables.catalog import InCatalog


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(warehouse):
    """It takes the place of the usual session, also for the commands that `cli` runs."""
    with session_with(lakehouse_settings(warehouse)) as session:
        yield session


@pytest.fixture
def in_catalog(spark, warehouse, request):
    """`in_catalog("iceberg", "posts")` is a table with a name that no other test uses."""
    suffix = re.sub(r"\W", "_", request.node.name)[-50:]
    return lambda table_format, name: InCatalog(spark, warehouse, table_format, f"{name}_{suffix}")

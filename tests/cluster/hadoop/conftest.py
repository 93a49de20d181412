"""The tests of HDFS, YARN, Kafka and s3a://. `make test-cluster` fetches their jars and runs them."""

import pytest

from tests.cluster.jars import jars, session_with


@pytest.fixture(scope="session")
def spark(hdfs):
    """It takes the place of the usual session, also for the commands that `cli` runs."""
    connectors = {"spark.driver.extraClassPath": ":".join(jars("kafka", "s3a"))}
    # The default file system stays the disk, where tests keep their own checkpoints and inputs.
    settings = connectors | {"spark.hadoop.fs.defaultFS": "file:///"}
    with session_with(settings, HADOOP_CONF_DIR=hdfs.conf) as session:
        yield session

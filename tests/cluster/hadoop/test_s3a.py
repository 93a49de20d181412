"""Spark's own writer and checkpoints on an S3 server, through Hadoop's connector."""

import uuid

import pytest

from sparkpool import read_features
from sparkpool.spark import write_stream
from sparkpool.store.location import Location
from tests.feeds import check_rows, drop

pytestmark = pytest.mark.cluster


@pytest.fixture
def bucket(s3, spark):
    settings = {
        "endpoint": s3["AWS_ENDPOINT_URL"],
        "endpoint.region": s3["AWS_REGION"],
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": s3["AWS_ACCESS_KEY_ID"],
        "secret.key": s3["AWS_SECRET_ACCESS_KEY"],
    }
    for key, value in settings.items():
        spark.sparkContext._jsc.hadoopConfiguration().set(f"fs.s3a.{key}", value)
    spark.sparkContext.environment |= s3  # as spark.executorEnv does
    return f"s3a://bucket/{uuid.uuid4().hex}"


def check(toy, output, ids):
    matrix, columns = read_features(output)
    check_rows(toy, ids, columns.id, matrix)
    assert len([file for file in Location.of(output).files() if "_temporary" in file.location.path]) == 0


@pytest.mark.parametrize("flags", [[], pytest.param(["--partition-by", "day"], marks=pytest.mark.long)])
def test_sparks_writer_writes_there(cli, toy, bucket, tmp_path, flags):
    places = "--input", drop(tmp_path / "a.csv", [1, 2, 3], day="é 1"), "--output", f"{bucket}/out"
    assert (
        cli("encode", "--model", toy.model, *places, "--writer", "spark", *flags).summary["writer"] == "spark"
    )
    check(toy, f"{bucket}/out", [1, 2, 3])


@pytest.mark.long
@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_a_stream_keeps_its_checkpoint_there_and_replays_a_batch_harmlessly(
    spark, toy, bucket, tmp_path, writer
):
    for number in (1, 2):
        drop(tmp_path / f"in/{number}.csv", [number])
        rows = spark.readStream.csv(str(tmp_path / "in"), "id int, text string", header=True)
        write_stream(rows, toy.model, f"{bucket}/out", id="id", once=True, writer=writer).awaitTermination()
        last_commit = Location.of(f"{bucket}/out/_checkpoint/spark/commits/{number - 1}")
        assert last_commit.exists()
        last_commit.delete()  # as if killed just after publishing
    check(toy, f"{bucket}/out", [1, 2])

"""A Spark that lacks a connector, or that forbids what Databricks serverless forbids."""

import numpy as np
import pyspark
import pytest
from pyspark.errors import AnalysisException

from sparkpool import SparkpoolError, read_features
from sparkpool.spark import encode, write_features, write_stream
from sparkpool.spark import engine as engine_module
from sparkpool.spark.failures import user_errors
from sparkpool.stats.moments import SecondMoment


def forbid(monkeypatch, owner, method, message):
    def refuse(*_, **__):
        raise AnalysisException(message)

    monkeypatch.setattr(type(owner), method, refuse)


def test_large_states_are_merged_where_nothing_may_be_persisted(spark, monkeypatch):
    forbid(monkeypatch, spark.range(1), "persist", "PERSIST TABLE is not supported on serverless compute.")
    monkeypatch.setattr(engine_module, "MAX_QUERY_BYTES", 10_000)
    rows = np.random.default_rng(0).normal(size=(20, 100))
    moment = engine_module.SparkEngine(spark).fold(np.split(rows, 2), SecondMoment.of)
    np.testing.assert_allclose(moment.squares, rows.T @ rows, atol=1e-9, equal_nan=False)


def test_sparks_writer_changes_a_setting_only_for_timestamps(spark, toy, tmp_path, monkeypatch):
    message = "Configuration spark.sql.parquet.outputTimestampType is not available."
    forbid(monkeypatch, spark.conf, "set", message)
    assert (
        write_features(spark.sql("select 'w1' text"), toy.model, tmp_path / "a", writer="spark")["rows"] == 1
    )
    nested = spark.sql("select 'w1' text, array(timestamp'2024-01-31') seen")
    with pytest.raises(SparkpoolError, match="--writer arrow"):
        write_features(nested, toy.model, tmp_path / "b", writer="spark")


def test_a_forbidden_timed_trigger_leads_to_once(spark, toy, tmp_path, monkeypatch):
    lines = spark.readStream.text(str(tmp_path))
    message = "Trigger type ProcessingTime is not supported for this cluster type."
    forbid(monkeypatch, lines.writeStream, "start", message)
    with pytest.raises(SparkpoolError, match="once=True"):
        write_stream(lines, toy.model, tmp_path / "_out", "value")


def test_a_stream_decodes_a_binary_text_and_other_functions_name_the_cast(spark, toy, save, tmp_path):
    save("in/a.txt", b"w1 w2\ncaf\xe9\n")
    lines = spark.readStream.text(str(tmp_path / "in")).selectExpr("cast(value as binary) as body")
    write_stream(lines, toy.model, tmp_path / "out", "body", once=True).awaitTermination()
    np.testing.assert_allclose(read_features(tmp_path / "out")[0], toy.means(["w1 w2"]), atol=1e-6)
    assert len(list((tmp_path / "out").rglob("*.jsonl"))) == 1
    with pytest.raises(SparkpoolError, match=r"CAST\(body AS STRING\)"):
        encode(lines, toy.model, "body")


def test_a_missing_connector_is_named_in_the_version_for_this_spark(spark, cli, toy, tmp_path):
    topic = "--kafka", "127.0.0.1:9092", "--topic", "posts", "--format", "text"
    refusal = cli("stream", "--model", toy.model, *topic, "--output", tmp_path / "out")
    assert refusal.refused(f"--packages org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}")
    hadoop = spark._jvm.org.apache.hadoop.util.VersionInfo.getVersion()
    assert cli("inspect", "abfs://data@account/model").refused(f"org.apache.hadoop:hadoop-azure:{hadoop}")
    for package, attempt in {
        f"hadoop-aws:{hadoop}": lambda: spark.read.text("s3a://bucket/posts"),
        "io.delta:delta-spark_": lambda: spark.read.format("delta").load(str(tmp_path)),
        "iceberg-spark-runtime-": lambda: spark.read.format("iceberg").load(str(tmp_path)),
    }.items():
        with pytest.raises(SparkpoolError, match=package), user_errors():
            attempt()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ([], "--format text"),
        (["--format", "text", "--id", "id"], "kafka_key"),
        (["--format", "text", "--quote", "'"], "--quote"),
    ],
)
def test_flags_that_do_not_suit_a_topic_are_refused(spark, cli, toy, tmp_path, flags, phrase):
    topic = "--kafka", "127.0.0.1:9092", "--topic", "posts"
    assert cli("stream", "--model", toy.model, *topic, "--output", tmp_path / "out", *flags).refused(phrase)

"""`sparkpool stream --kafka` and `write_stream` on a real broker."""

import json
import os
import random
import signal
import time

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

from sparkpool import read_features
from sparkpool.spark import write_stream
from tests.cluster.jars import jars
from tests.cluster.machines import PATIENCE, ROOT, SPARK_BIN, environment, run, running, wait_until
from tests.cluster.servers import KAFKA_LOGIN, KAFKA_PASSWORD, KAFKA_USER
from tests.feeds import check_folder, check_rows, text_of

pytestmark = pytest.mark.cluster

KILLS = 20


def posts(ids):
    return [json.dumps({"id": id, "text": text_of(id)}).encode() for id in ids]


def set_aside(output):
    """The partition and offset of each message in the quarantine."""
    lines = (line for file in output.rglob("*.jsonl") for line in file.read_text().splitlines())
    return sorted((each["partition"], each["offset"]) for each in map(json.loads, lines))


@pytest.fixture
def topic(kafka):
    return kafka.new_topic()


@pytest.fixture
def stream(cli, toy, kafka, topic, tmp_path):
    def once(*flags, topic=topic, format="jsonl", servers=kafka.address):
        source = "--kafka", servers, "--topic", topic, "--format", format
        return cli("stream", "--model", toy.model, *source, "--output", tmp_path / "out", "--once", *flags)

    return once


@pytest.mark.parametrize("writer", ["arrow", pytest.param("spark", marks=pytest.mark.long)])
def test_json_messages_are_taken_once_and_bad_ones_are_set_aside(stream, kafka, topic, toy, tmp_path, writer):
    flags, bad = ("--id", "id", "--writer", writer), [b'{"id": 9, "te', b"caf\xe9", b'{"id": 9}', b"[1]"]
    places = kafka.send(topic, [*posts(range(5)), None, *bad])
    summary = stream(*flags).summary
    assert [summary[name] for name in ("rows", "blank_rows", "quarantined_rows")] == [5, 1, 4]
    assert stream(*flags).summary["status"] == "up to date"
    places += kafka.send(topic, posts([5]))
    assert stream(*flags).summary["rows"] == 1
    check_folder(toy, tmp_path / "out", range(6))
    assert set_aside(tmp_path / "out") == sorted(places[6:10])
    rows = pd.read_parquet(tmp_path / "out").sort_values("id")
    assert list(zip(rows.kafka_partition, rows.kafka_offset, strict=True)) == [*places[:5], places[-1]]


@pytest.mark.long
def test_an_erased_id_stays_out_and_bad_messages_keep_their_place(
    stream, cli, kafka, topic, toy, save, tmp_path
):
    places = kafka.send(topic, [b'{"id": 2, "te', *posts([1, 2])])[:1]
    assert stream("--id", "id").summary["rows"] == 2
    assert cli("delete", tmp_path / "out", "--column", "id", "--values", save("gone.txt", "2\n")).code == 0
    places += kafka.send(topic, [b'{"id": 2, "te', *posts([2, 3])])[:1]
    assert stream("--id", "id").summary["erased_rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 3])
    assert set_aside(tmp_path / "out") == places
    assert not [file for file in (tmp_path / "out").rglob("*.jsonl") if '"te' in file.read_text()]


@pytest.mark.long
def test_plain_messages_are_read_with_a_password_and_keep_their_key(
    stream, kafka, topic, toy, save, tmp_path
):
    settings = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\ngroup.id=ignored\nsasl.jaas.config="
    settings += f'{KAFKA_LOGIN} required \\\n  username="{KAFKA_USER}" password="{KAFKA_PASSWORD}";\n'
    kafka.send(topic, [b"w1 w2", b"w3"], keys=[b"caf\xc3\xa9", b"\xff"])
    flags = "--kafka-config", save("client.properties", settings), "--id", "kafka_key"
    assert stream(*flags, format="text", servers=kafka.secured_address).summary["rows"] == 2
    matrix, columns = read_features(tmp_path / "out")
    texts = columns.kafka_key.map({"café": "w1 w2", "\\xff": "w3"})
    np.testing.assert_allclose(matrix, toy.means(texts), atol=1e-6)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert KAFKA_PASSWORD.encode() not in stored

    save("client.properties", settings.replace(KAFKA_PASSWORD, "guessed"))
    refusal = stream(*flags, format="text", servers=kafka.secured_address)
    assert refusal.refused("--kafka-config") and "guessed" not in refusal.err


@pytest.mark.long
def test_a_predictor_reads_the_field_that_it_was_trained_on(cli, kafka, topic, toy, tmp_path):
    rows = pd.DataFrame({"body": ["w1 w2", "w3 w4"] * 20, "label": ["a", "b"] * 20})
    rows.to_csv(tmp_path / "train.csv", index=False)
    train = "--input", tmp_path / "train.csv", "--text", "body", "--label", "label", "--model", toy.model
    assert cli("train", *train, "--predictor", tmp_path / "predictor").code == 0
    kafka.send(topic, [b'{"body": "w1 w2", "text": "w3 w4"}'])
    source = "--kafka", kafka.address, "--topic", topic, "--format", "jsonl", "--once"
    assert (
        cli("stream", "--predictor", tmp_path / "predictor", *source, "--output", tmp_path / "out").code == 0
    )
    assert list(pd.read_parquet(tmp_path / "out").prediction) == ["a"]


def test_write_stream_takes_the_binary_value_as_text(spark, kafka, topic, toy, tmp_path):
    places = kafka.send(topic, [b"w1 w2", b"w3", b"\xff"])
    options = {"kafka.bootstrap.servers": kafka.address, "subscribe": topic, "startingOffsets": "earliest"}
    messages = spark.readStream.format("kafka").options(**options).load()
    write_stream(messages, toy.model, tmp_path / "out", text="value", once=True).awaitTermination()
    matrix, columns = read_features(tmp_path / "out")
    np.testing.assert_allclose(matrix[columns.partition.argsort()], toy.means(["w1 w2", "w3"]), atol=1e-6)
    assert set_aside(tmp_path / "out") == places[2:]


@pytest.mark.long
def test_a_refused_first_batch_does_not_bind_the_folder_but_a_published_one_does(
    stream, kafka, topic, toy, tmp_path
):
    wrong = kafka.new_topic()
    kafka.send(wrong, [b"not json"])
    kafka.send(topic, posts([1, 2]))
    assert stream(topic="no-such-topic").refused("--topic")
    assert stream("--bad-rows", "fail", topic=wrong).refused("offset 0 in partition 0", "quarantine")
    gated = stream("--max-bad-share", "0.5", topic=wrong)
    assert gated.code == 3 and "offset 0 in partition 0" in gated.err
    assert stream("--id", "id").summary["rows"] == 2
    assert stream("--id", "id", topic=wrong).refused("topic")
    check_folder(toy, tmp_path / "out", [1, 2])


@pytest.mark.long
def test_messages_that_kafka_has_deleted_unread_stop_the_stream(stream, kafka, topic, toy, tmp_path):
    kafka.send(topic, posts([1]), partitions=1)
    assert stream("--id", "id").summary["rows"] == 1
    kafka.send(topic, posts([2, 3]), partitions=1)
    kafka.delete_before(topic, offset=2)
    assert stream("--id", "id").refused("--skip-lost-messages")
    assert stream("--id", "id", "--skip-lost-messages").summary["rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 3])


@pytest.mark.long
def test_an_aborted_transaction_is_not_read(stream, kafka, topic, toy, tmp_path):
    from kafka import KafkaProducer

    producer = KafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic)
    producer.init_transactions()
    for id, end in (1, producer.abort_transaction), (2, producer.commit_transaction):
        producer.begin_transaction()
        producer.send(topic, *posts([id]), partition=0).get()
        end()
    producer.close()
    assert stream("--id", "id").summary["rows"] == 1
    check_folder(toy, tmp_path / "out", [2])


def wait_for_changes(folder, count, process):
    """Until so many files have come or gone, which is a moment within a batch."""
    seen, deadline = None, time.monotonic() + PATIENCE
    while count > 0:
        now = {os.path.join(place, name) for place, _, names in os.walk(folder) for name in names}
        count, seen = count - len(now ^ (seen or now)), now
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()[-4000:]
        time.sleep(0.002)


@pytest.mark.long
@pytest.mark.parametrize("output_format", ["parquet", "delta"])
def test_a_stream_that_is_killed_gives_each_message_once(kafka, topic, toy, tmp_path, output_format):
    output, choose, bad_places = tmp_path / "place/out", random.Random(output_format), []
    command = [SPARK_BIN / "spark-submit", "--master", "local[1]", "--jars", ",".join(jars("kafka"))]
    command += [ROOT / "jobs/stream.py", "--model", toy.model, "--kafka", kafka.address, "--topic", topic]
    command += ["--format", "jsonl", "--id", "id", "--max-messages", 9, "--every", 0.01, "--output", output]
    command += ["--output-format", output_format]
    read = pd.read_parquet if output_format == "parquet" else lambda path: DeltaTable(path).to_pandas()
    for number in range(KILLS):
        ids = range(30 * number, 30 * number + 30)
        bad_places += kafka.send(topic, [b"{bad", *posts(ids)])[:1]
        with running(command, tmp_path, environment()) as job:
            wait_until(lambda: "Reading the topic" in job.log.read_text(), job)
            wait_for_changes(output.parent, choose.randint(1, 50), job)
            os.killpg(job.pid, signal.SIGKILL)
        if len(seen := read(output)):  # Whenever it was killed, a reader finds whole rows and no double.
            check_rows(toy, set(seen.id.astype(int)), seen.id, seen.features)
    run([*command, "--once"], tmp_path, environment())
    seen = read(output)
    check_rows(toy, range(30 * KILLS), seen.id, seen.features)
    assert set_aside(output) == sorted(bad_places)

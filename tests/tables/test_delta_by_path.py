"""A Delta table by path as the input of any command, and as the output of a single run."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from sparkpool import iter_features, read_features
from tests.tables.lake import check_mirrors, forget_history


def test_deleted_and_replaced_rows_are_not_read(lake, cli, toy, tmp_path, on_engine):
    lake.write(range(20), partition_by="topic")
    lake.source.delete("post_id < 4")
    lake.source.update({"text": "'w3'"}, predicate="post_id = 9")
    encode = "encode", "--model", toy.model, "--input", lake.posts, "--output", tmp_path / "out", *on_engine
    assert cli(*encode).summary["rows"] == 16
    posts = pl.read_delta(str(lake.posts)).to_dicts()
    check_mirrors(pl.read_parquet(tmp_path / "out/*.parquet").to_dicts(), posts, toy)
    assert cli(*encode).summary["status"] == "up to date"
    lake.write([20])
    assert cli(*encode).refused("other inputs")


def test_every_command_takes_one(lake, cli, toy, tmp_path):
    lake.write(range(90))
    lake.source.delete("post_id >= 60")
    posts, predictor = ("--input", lake.posts), ("--predictor", tmp_path / "predictor")
    assert cli("fit", "--vectors", toy.vectors, *posts, "--model", tmp_path / "model").code == 0
    assert cli("train", *posts, "--model", toy.model, "--label", "topic", *predictor).summary["rows"] == 60
    assert cli("evaluate", *posts, *predictor, "--report", tmp_path / "report").summary["rows"] == 60
    predict = "predict", *predictor, *lake.flags[2:], "--changed-only"
    assert cli(*predict).summary["rows"] == 60
    lake.write([70])
    assert cli(*predict).summary["rows"] == 1
    assert len(lake.rows()) == 61 and {row["prediction"] for row in lake.rows()} <= set("abc")
    assert cli("inspect", lake.features).summary["kind"] == "predictions"
    assert lake.follow().refused("kind")


@pytest.mark.parametrize(
    "values",
    [
        ["a b/%=é+", "007", None],
        [-7, 0, None],
        [True, False, None],
        [date(2024, 1, 31), date(1, 1, 1), None],
        [datetime(2024, 1, 31, 1, 2, 3, 4, UTC), datetime(1999, 1, 1, tzinfo=UTC), None],
        [Decimal("1.50"), Decimal("12.25"), None],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_partition_values_keep_their_types(lake, values):
    rows = pa.table({"post_id": range(3), "text": ["w1", "w2", "w3"], "part": values})
    write_deltalake(lake.posts, rows, partition_by="part")
    assert lake.follow().summary["rows"] == 3
    check_mirrors(lake.rows(), rows.to_pylist(), lake.toy)


def test_a_text_column_that_came_later_is_null_in_older_rows_and_a_nested_one_is_found(lake, toy):
    write_deltalake(lake.posts, pa.table({"post_id": [1], "post": [{"body": "w5"}]}))
    late = pa.table({"post_id": [2], "post": [{"body": "w6"}], "text": ["w2"]})
    write_deltalake(lake.posts, late, mode="append", schema_mode="merge")
    for text, expected in (("text", [None, "w2"]), ("post.body", ["w5", "w6"])):
        assert lake.follow("--text", text, "--overwrite").code == 0
        matrix, columns = read_features(lake.features)
        np.testing.assert_allclose(matrix[columns.post_id.argsort()], toy.means(expected), atol=1e-6)
    assert lake.encode("--text", "txet", "--overwrite").refused("no column 'txet'")


def test_a_path_with_odd_characters_works(lake, tmp_path):
    lake.write(range(3))
    lake.posts = lake.posts.rename(tmp_path / "my posts #1 é [x]")
    output = tmp_path / "fé atures #[1]"
    assert lake.follow("--input", lake.posts, "--output", output).summary["rows"] == 3
    assert len(read_features(output)[0]) == 3


def add_commit(folder, *actions):
    log = folder / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_table_with_deletion_vectors_is_refused_only_if_it_has_some(lake):
    lake.write(range(40), configuration={"delta.enableDeletionVectors": "true"})
    assert lake.encode().summary["rows"] == 40
    lines = (lake.posts / f"_delta_log/{0:020}.json").read_text().splitlines()
    (added,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    inline = "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"  # the example in Delta's protocol
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 40, "cardinality": 6}
    removed = {"path": added["path"], "dataChange": True}
    add_commit(lake.posts, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    assert lake.encode("--overwrite").refused("deletion vectors", "spark-submit")


def test_a_table_with_column_mapping_is_refused(lake):
    lake.write(range(3), configuration={"delta.columnMapping.mode": "name"})
    assert lake.encode().refused("column mapping", "spark-submit")


def test_a_damaged_table_is_refused(lake):
    lake.write(range(3))
    next(lake.posts.glob("*.parquet")).unlink()
    assert lake.encode().refused("is damaged", "not in its folder")
    (lake.posts / f"_delta_log/{0:020}.json").write_text("{")
    assert lake.encode().refused("Cannot read the Delta table")


def test_a_part_of_a_table_is_still_refused(lake):
    lake.write(range(3), partition_by="topic")
    assert lake.encode("--input", lake.posts / "topic=a").refused("own folder")


def test_without_the_extra_the_message_names_it(lake, monkeypatch):
    lake.write(range(3))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert lake.encode().refused("pip install 'sparkpool[delta]'")


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_files_become_a_table_in_one_commit(lake, save, writer):
    flags = "--input", save("a.csv", "post_id,text\n1,w1\n2,w2\n"), "--writer", writer
    assert lake.encode(*flags).summary["rows"] == 2
    again = lake.encode(*flags).summary
    assert (again["status"], again["rows"]) == ("up to date", 2)
    save("a.csv", "post_id,text,day\n3,w3,x\n")
    assert lake.encode(*flags).refused("other inputs", "--overwrite")
    assert lake.encode(*flags, "--overwrite").summary["rows"] == 1
    assert [commit["operation"] for commit in lake.output.history()].count("WRITE") == 2
    check_mirrors(lake.rows(), [{"post_id": "3", "text": "w3", "day": "x"}], lake.toy)
    assert {file.name for file in lake.features.iterdir() if file.is_dir()} == {"_delta_log"}


def test_types_that_delta_lacks_are_widened(lake, tmp_path):
    rows = {"post_id": pa.array([255], pa.uint8()), "text": ["w1"], "big": pa.array([2**64 - 1], pa.uint64())}
    rows["at"] = pa.array([10**9], pa.timestamp("ns", "Europe/Paris"))
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")
    assert lake.encode("--input", tmp_path / "a.parquet").code == 0
    (row,) = lake.rows()
    assert (row["post_id"], row["big"], row["at"]) == (255, 2**64 - 1, datetime.fromtimestamp(1, UTC))


def test_what_sparkpool_did_not_create_as_a_table_is_never_replaced(lake, cli, save, tmp_path):
    lake.write(range(3))
    write_deltalake(lake.features, pa.table({"precious": [1]}))
    assert lake.encode("--overwrite").refused("did not create") and lake.follow().refused("did not create")
    assert lake.encode("--overwrite", "--output-format", "parquet").refused("is a Delta table")
    assert cli("inspect", lake.features).refused("did not create")
    assert lake.rows() == [{"precious": 1}] and lake.output.version() == 0
    assert lake.encode("--output", save("notes/a.txt", "x").parent, "--overwrite").refused("did not create")
    assert lake.encode("--output", tmp_path / "plain", "--output-format", "parquet").code == 0
    assert lake.encode("--output", tmp_path / "plain", "--overwrite").refused("plain folder")
    assert lake.encode("--output", lake.posts, "--overwrite").code == 2 and lake.source.version() == 0


@pytest.mark.parametrize("output_format", ["parquet", "delta"])
def test_an_output_that_another_tables_vacuum_would_delete_is_refused(lake, cli, toy, save, output_format):
    lake.write(range(3))
    encode = (
        "encode",
        "--model",
        toy.model,
        "--input",
        save("a.txt", "w1\n"),
        "--output-format",
        output_format,
    )
    assert cli(*encode, "--output", lake.posts / "new/features").refused("VACUUM")
    assert not (lake.posts / "new").exists()
    assert cli(*encode, "--output", lake.posts / "_hidden/features").summary["rows"] == 1


def test_options_that_do_not_go_together_are_refused(lake, cli, toy):
    lake.write(range(3))
    assert lake.encode("--partition-by", "topic").refused("--partition-by is for plain folders")
    assert lake.encode("--output-format", "iceberg").refused("--output-table")
    assert cli("encode", "--model", toy.model, "--input", lake.posts).refused("--output is missing")


def test_features_are_read_trained_on_and_inspected_whoever_rewrote_the_files(lake, cli, toy, tmp_path):
    for start in (0, 30):
        lake.write(range(start, start + 30), seed=start)
        lake.follow()
    lake.output.optimize.compact()
    lake.write(range(60, 70))
    lake.follow()
    forget_history(lake.features)

    posts = pl.read_delta(str(lake.posts)).sort("post_id")
    matrix, columns = read_features(lake.features)
    np.testing.assert_allclose(matrix[columns.post_id.argsort()], toy.means(posts["text"]), atol=1e-6)
    chosen = iter_features(lake.features, 10, filters=[("topic", "==", "a")])
    assert [len(batch) for batch, _ in chosen] == [10, 10, 4]
    train = "train", "--features", lake.features, "--label", "topic", "--predictor", tmp_path / "p", "--c", 1
    assert cli(*train).summary["rows"] == 70
    found = cli("inspect", lake.features).summary
    assert (found["counts"]["rows"], found["source"]) == (70, str(lake.posts))
    assert found["counts"]["tokens"] == sum(len(text.split()) for text in posts["text"])


def test_write_features_writes_one_on_spark(lake, spark, toy):
    from sparkpool.spark import write_features

    posts = [{"post_id": number, "text": text} for number, text in enumerate(toy.texts(6))]
    counts = write_features(spark.createDataFrame(posts), toy.model, lake.features, output_format="delta")
    assert counts["rows"] == 6
    check_mirrors(lake.rows(), posts, toy)

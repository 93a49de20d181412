"""A real HDFS, reached by tasks through hdfs-native, or else through Spark."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from sparkpool import read_features
from sparkpool.spark import hadoop
from sparkpool.store.location import Location
from tests.cluster.servers import NAME_SERVICE
from tests.feeds import check_folder, drop

pytestmark = pytest.mark.cluster


@pytest.fixture
def lake(spark, hdfs):
    return Location.of(f"hdfs://{NAME_SERVICE}{hdfs.new_folder()}")


def upload(file, target):
    target.parent.make_folder()
    Location.of(file).copy_to(target)


def test_tasks_read_write_and_set_bad_rows_aside(cli, toy, hdfs, lake, tmp_path):
    upload(drop(tmp_path / "a.csv", range(50)), lake / "in é/a b.csv")
    (lake / "in é/b.jsonl.gz").write_bytes(
        gzip.compress(b'{"id": "200", "text": "w0 w1 w7"}\n{"id": 1, "te\n')
    )
    encode = "encode", "--model", toy.model, "--input", lake / "in é", "--id", "id", "--output", lake / "out"
    assert cli(*encode).refused("row 2 of b.jsonl.gz")
    summary = cli(*encode, "--bad-rows", "quarantine").summary
    assert (summary["writer"], summary["quarantined_rows"]) == ("arrow", 1)
    assert cli(*encode, "--bad-rows", "quarantine").summary["status"] == "up to date"

    found = hdfs.download((lake / "out").path, tmp_path / "out")
    check_folder(toy, found, [*range(50), 200])
    (file,) = found.glob("_quarantine/*.jsonl")
    assert json.loads(file.read_text())["content"].startswith('{"id": 1, "te')
    assert [each.name for each in lake.children()] == ["in é", "out"]


@pytest.mark.long
def test_a_stream_is_compacted_and_erased_from_and_goes_on(cli, toy, hdfs, lake, save, tmp_path):
    stream = "stream", "--model", toy.model, "--input", lake / "in", "--id", "id", "--output", lake / "out"
    for name, ids in ("a", [1, 2]), ("b", [3]):
        upload(drop(tmp_path / "new.csv", ids), lake / f"in/{name}.csv")
        assert cli(*stream, "--once").summary["rows"] == len(ids)
    assert cli("compact", lake / "out").summary["files_after"] == 1
    erase = "delete", lake / "out", "--column", "id", "--values", save("gone.txt", "2\n")
    assert cli(*erase).summary["deleted_rows"] == 1
    (lake / "in/a.csv").move_to(lake / "in/moved.csv")
    upload(drop(tmp_path / "new.csv", [2, 4]), lake / "in/c.csv")
    assert cli(*stream, "--once").summary["rows"] == 1
    check_folder(toy, hdfs.download((lake / "out").path, tmp_path / "out"), [1, 3, 4])


@pytest.mark.long
def test_days_of_parquet_are_pruned_and_only_changed_ones_are_written(cli, toy, lake, tmp_path):
    def add(day):
        pd.DataFrame({"text": [f"w{day}"]}).to_parquet(tmp_path / "day.parquet")
        upload(tmp_path / "day.parquet", lake / f"in/day={day}/part.parquet")

    encode = "encode", "--model", toy.model, "--input", lake / "in", "--partition-by", "day", "--output"
    add(1)
    assert cli(*encode, lake / "out", "--changed-only").summary["rows"] == 1
    add(2)
    assert cli(*encode, lake / "out", "--changed-only").summary["partitions"]["added"] == ["2"]
    assert cli(*encode, lake / "one", "--where", "day = '2'").summary["rows"] == 1
    matrix, columns = read_features(str(lake / "out"))
    np.testing.assert_allclose(matrix, toy.means("w" + columns.day), atol=1e-6)


@pytest.mark.long
def test_without_the_extra_spark_does_the_work_and_the_log_names_it(
    cli, toy, hdfs, spark, tmp_path, monkeypatch
):
    def without_the_package(access):
        import sys
        from unittest.mock import patch

        from sparkpool.store.hdfs import try_access

        with patch.dict(sys.modules, hdfs_native=None):
            return try_access(access)

    monkeypatch.setattr(hadoop, "try_access", without_the_package)
    lake = Location.of(f"hdfs://{hdfs.address}{hdfs.new_folder()}")  # No other test uses this address.
    upload(drop(tmp_path / "a.csv", [1, 2]), lake / "a.csv")
    done = cli("encode", "--model", toy.model, "--input", lake / "a.csv", "--output", lake / "out")
    assert done.summary["writer"] == "spark" and "sparkpool[hdfs]" in done.err
    check_folder(toy, hdfs.download((lake / "out").path, tmp_path / "out"), [1, 2])

"""Folders of each version, with the vectors red = (1, 2) and blue = (3, 6). Never write them anew."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkpool import read_features
from sparkpool.spark import write_stream

STORED = Path(__file__).parents[1] / "stored/features-1"
FIRST = {"1": ("007", [1, 2]), "3": ("a/b", [2, 4])}
STREAMED = {**FIRST, "4": ("008", [3, 6])}


def rows_of(folder):
    matrix, columns = read_features(folder)
    assert columns.id.is_unique
    return dict(zip(columns.id, zip(columns.day, matrix.tolist(), strict=True), strict=True))


@pytest.fixture
def go_on(cli, tmp_path):
    def run(name, command, *flags):
        shutil.copytree(STORED / name, tmp_path / "out")
        (tmp_path / "inbox").mkdir(exist_ok=True)
        (tmp_path / "inbox/new.csv").write_text("text,id,day\nblue blue,5,009\n")
        places = "--model", STORED / "model", "--input", tmp_path / "inbox", "--output", tmp_path / "out"
        assert cli(command, *places, "--id", "id", *flags).summary["rows"] == 1
        return rows_of(tmp_path / "out")

    return run


@pytest.mark.parametrize(("name", "rows"), [("plain", FIRST), ("partitioned", FIRST), ("stream", STREAMED)])
def test_stored_features_open(name, rows):
    assert rows_of(STORED / name) == rows


def test_a_stored_partitioned_folder_takes_another_day(go_on):
    assert go_on("partitioned", "encode", "--partition-by", "day") == {**FIRST, "5": ("009", [3, 6])}


def test_a_stored_stream_goes_on_from_its_checkpoint(go_on, cli, tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/b.csv").write_text("id,day,text\n3,a/b,red blue\n")
    assert go_on("stream", "stream", "--once", "--skip", "b.csv") == {**STREAMED, "5": ("009", [3, 6])}
    history = cli("inspect", tmp_path / "out").summary["history"]
    assert [record["first_inputs"] for record in history] == [["a.csv"], ["b.csv"], ["c.csv"], ["new.csv"]]


def test_a_stored_dataframe_stream_goes_on_from_its_checkpoint(spark, tmp_path):
    if spark.version.startswith("3."):
        pytest.skip("Spark 4 wrote this checkpoint")
    shutil.copytree(STORED / "dataframe", tmp_path / "out")
    numbers = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 2).load()
    frame = numbers.selectExpr("value as id", "'red' as text")
    write_stream(frame, STORED / "model", tmp_path / "out", id="id", once=True).awaitTermination()
    matrix, columns = read_features(tmp_path / "out")
    assert (sorted(columns.id), matrix.tolist()) == ([0, 1, 2, 3], [[1, 2]] * 4)


@pytest.mark.parametrize(
    ("name", "command"),
    [("stream", ("stream", "--once")), ("partitioned", ("encode", "--partition-by", "day", "--bits", 8))],
)
def test_version_2_keeps_its_added_column_and_its_erasure(cli, save, tmp_path, name, command):
    out = shutil.copytree(STORED.with_name("features-2") / name, tmp_path / "out")
    save("inbox/new.csv", "id,day,text\n2,009,blue\n5,009,blue\n")
    if name == "stream":
        save("inbox/a.csv", "id,day,text\n1,007,red\n2,007,blue\n")
    places = "--model", STORED / "model", "--input", tmp_path / "inbox", "--output", out, "--id", "id"
    assert cli(*command, *places).summary["erased_rows"] == 1
    matrix, columns = read_features(out)
    order = columns.id.argsort()
    assert (list(columns.id[order]), list(columns.lang[order].fillna(""))) == (
        ["1", "3", "5"],
        ["", "en", ""],
    )
    np.testing.assert_allclose(matrix[order], [[1, 2], [2, 4], [3, 6]], atol=0.05)


def test_version_2_of_predictions_opens(cli):
    folder = STORED.with_name("predictions-2")
    assert cli("inspect", folder).code == 0 and sorted(pd.read_parquet(folder).id) == ["1", "3"]

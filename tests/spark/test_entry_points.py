"""The commands, `write_features` and `write_stream` accept the same options and each other's folders."""

import json
import shutil
from pathlib import Path

import pytest

from sparkpool import read_features
from sparkpool.errors import SparkpoolError
from sparkpool.spark import write_features, write_stream
from tests.feeds import check_folder, drop, text_of

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def frame(spark):
    return lambda id: spark.sql(f"select '{id}' id, '{text_of(id)}' text, '{id}' day")


@pytest.fixture
def add_day(cli, frame, toy, tmp_path):
    def add(entry_point, day, *flags, model=toy.model):
        if entry_point == "function":
            return write_features(frame(day), model, tmp_path / "out", id="id", partition_by="day")
        places = "--input", drop(tmp_path / f"{day}.csv", [day], day=day), "--output", tmp_path / "out"
        return cli("encode", "--model", model, *places, "--id", "id", "--partition-by", "day", *flags)

    return add


def test_the_command_and_the_function_take_turns_in_one_folder(add_day, toy, tmp_path):
    add_day("function", 1)
    assert add_day("command", 2, "--encoding", "latin-1").summary["partitions"]["added"] == ["2"]
    add_day("function", 3)
    assert add_day("command", 4).refused("other settings (encoding)")
    assert add_day("command", 4, "--encoding", "latin-1").summary["partitions"]["kept"] == 3
    check_folder(toy, tmp_path / "out", [1, 2, 3, 4])


@pytest.mark.parametrize("first", ["command", "function"])
def test_both_go_on_with_days_that_the_last_release_wrote(add_day, tmp_path, first):
    shutil.copytree(STORED / "days-0.2.0" / first, tmp_path / "out")
    model = STORED / "days-0.2.0/model"
    assert add_day("command", 2, model=model).code == 0
    add_day("function", 3, model=model)
    assert sorted(read_features(tmp_path / "out")[1].id) == ["1", "2", "3"]


def test_a_writer_is_named_in_any_case_and_an_unknown_one_is_refused(spark, frame, toy, tmp_path):
    write_features(frame(1), toy.model, tmp_path / "out", writer="Arrow")
    assert json.loads((tmp_path / "out/_manifest.json").read_text())["writer"] == "arrow"
    stream = spark.readStream.text(str(tmp_path / "out"))
    for write, rows in (write_features, frame(1)), (write_stream, stream):
        with pytest.raises(SparkpoolError, match="'fast', but must be auto, arrow or spark"):
            write(rows, toy.model, tmp_path / "other", writer="fast")

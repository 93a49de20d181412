"""Folders whose input changes: a new column, and days that are new or delivered again."""

import shutil

import pandas as pd
import pytest

from sparkpool import read_features
from tests.feeds import check_folder, contents, drop, text_of


@pytest.fixture
def by_day(cli, toy, tmp_path):
    places = "--model", toy.model, "--input", tmp_path / "in", "--output", tmp_path / "out", "--id", "id"
    return lambda *flags: cli("encode", *places, "--partition-by", "day", *flags)


@pytest.mark.parametrize("keep", [(), ("--keep", "note")])
@pytest.mark.parametrize(
    "command", [("stream", "--once"), ("encode", "--partition-by", "day", "--changed-only")]
)
def test_a_new_column_joins_when_it_is_allowed_to(cli, toy, tmp_path, command, keep):
    out, more = tmp_path / "out", ("--keep", "lang") * bool(keep)
    command = *command, "--model", toy.model, "--input", tmp_path / "in", "--output", out, *keep
    drop(tmp_path / "in/day=1/a.csv", [1], note="x")
    assert cli(*command, "--id", "id").code == 0
    drop(tmp_path / "in/day=2/a.csv", [2], lang="en", note="y")
    assert cli(*command, "--id", "id", *more, "--add-columns").code == 0
    drop(tmp_path / "in/day=3/a.csv", [3], note="z", lang="de", other="?")
    assert cli(*command, "--id", "id", *more).code == 0
    for _ in ("as written", "compacted"):
        columns = read_features(out)[1].sort_values("id")
        assert list(columns.lang.fillna("")) == ["", "en", "de"] and "other" not in columns
        assert list(read_features(out, filters=[("lang", "==", "en")])[1].id) == ["2"]
        check_folder(toy, out, [1, 2, 3])
        cli("compact", out)


def test_one_line_serves_folders_of_days(by_day, toy, tmp_path):
    for day in (1, 2):
        drop(tmp_path / f"in/day={day}/a.csv", [day])
    assert by_day().code == 0
    assert by_day("--changed-only").summary["status"] == "up to date"
    first = contents(tmp_path / "out/day=1")
    drop(tmp_path / "in/day=2/b.csv", [20])
    drop(tmp_path / "in/day=3/a.csv", [3])
    summary = by_day("--changed-only").summary
    assert (summary["rows"], summary["partitions"]["added"], summary["partitions"]["replaced"]) == (
        3,
        ["3"],
        ["2"],
    )
    shutil.rmtree(tmp_path / "in/day=1")
    assert by_day("--changed-only").summary["status"] == "up to date"
    (tmp_path / "in/day=2/a.csv").unlink()
    assert by_day("--changed-only").summary["rows"] == 1
    assert contents(tmp_path / "out/day=1") == first
    check_folder(toy, tmp_path / "out", [1, 20, 3])


def test_one_line_serves_files_that_hold_several_days(by_day, toy, tmp_path):
    def deliver(name, days):
        (tmp_path / "in").mkdir(exist_ok=True)
        rows = {"id": list(days), "day": list(days.values()), "text": list(map(text_of, days))}
        pd.DataFrame(rows).to_parquet(tmp_path / f"in/{name}.parquet")
        return by_day("--changed-only")

    deliver("a", {1: 1, 2: 2})
    first = contents(tmp_path / "out/day=1")
    assert deliver("b", {3: 2, 4: 3}).summary["rows"] == 3
    assert deliver("b", {3: 2, 4: 4}).summary["partitions"]["replaced"] == ["2", "3"]
    assert contents(tmp_path / "out/day=1") == first
    check_folder(toy, tmp_path / "out", [1, 2, 3, 4])
    (tmp_path / "in/a.parquet").unlink()
    assert deliver("c", {5: 1}).refused("a.parquet", "is gone")
    assert by_day("--changed-only", "--overwrite").refused("takes the place")

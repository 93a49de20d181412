"""Folders whose input changes: a new column, and days that are new or delivered again."""

import gzip
import json
import shutil
from functools import partial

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
    assert deliver("b", {3: 2, 6: 4}).summary["partitions"]["replaced"] == ["2"]
    assert deliver("b", {3: 2, 7: 3}).refused("day = '3'", "b.parquet as it was")
    assert deliver("b", {3: 2, 6: 4}).code == 0
    assert contents(tmp_path / "out/day=1") == first
    check_folder(toy, tmp_path / "out", [1, 2, 3, 4, 6])
    (tmp_path / "in/a.parquet").unlink()
    assert deliver("c", {5: 1}).refused("a.parquet", "is gone")
    assert by_day("--changed-only", "--overwrite").refused("takes the place")
    assert by_day("--overwrite").code == deliver("d", {8: 1}).code == 0
    check_folder(toy, tmp_path / "out", [5, 8, 3, 4, 6])


@pytest.mark.parametrize("first", [("--changed-only",), ()])
@pytest.mark.parametrize("folder", ["day=1", "flat"])
def test_a_late_file_does_not_replace_a_day_whose_input_has_expired(by_day, toy, tmp_path, first, folder):
    def deliver(name, ids, day=1):
        place = folder.replace("1", str(day))
        return drop(tmp_path / f"in/{place}/{name}.csv", ids, **({} if "=" in place else {"day": day}))

    old, _ = deliver("a", [1, 2]), deliver("b", [3], day=2)
    assert by_day(*first).code == 0
    archived = old.rename(tmp_path / "archived")
    assert by_day("--changed-only").summary["status"] == "up to date"
    deliver("late", [9])
    assert by_day("--changed-only").refused("a.csv", "is gone", "--overwrite")
    archived.rename(old)
    assert by_day("--changed-only").code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 3, 9])


def test_a_day_keeps_the_rows_of_a_file_that_has_become_unreadable(by_day, toy, save, tmp_path):
    save("in/day=1/a.csv.gz", packed := gzip.compress(f"id,text\n1,{text_of(1)}\n".encode()))
    drop(tmp_path / "in/day=1/b.csv", [2])
    night = partial(by_day, "--changed-only", "--bad-rows", "quarantine")
    assert night().code == 0
    save("in/day=1/a.csv.gz", packed[:-9])
    drop(tmp_path / "in/day=1/c.csv", [3])
    assert night().refused("a.csv.gz", "unreadable")
    save("in/day=1/a.csv.gz", packed)
    assert night().code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 3])


def test_a_file_that_is_read_again_brings_back_no_bad_row_and_no_erased_word(by_day, cli, save, tmp_path):
    save("in/a.csv", "id,day,text\n1,1,w1 secret\n2,1,w1\n3,2,w2\n4,too,many,cells\n")
    night, out = partial(by_day, "--changed-only", "--bad-rows", "quarantine"), tmp_path / "out"
    assert night().code == cli("delete", out, "--column", "id", "--values", save("v.ids", "1")).code == 0
    drop(tmp_path / "in/b.csv", [5], day=2)
    assert night().code == 0 and not any(b"secret" in content for content in contents(out).values())
    assert json.loads((out / "_manifest.json").read_text())["counts"]["quarantined_rows"] == 1


def test_a_condition_neither_hides_days_from_later_runs_nor_empties_one(by_day, toy, tmp_path):
    for day in (1, 2):
        drop(tmp_path / f"in/{day}.csv", [day], day=day)
    assert by_day("--changed-only", "--where", "day = '1'").summary["rows"] == 1
    assert by_day("--changed-only", "--where", "day = '2'").summary["rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 2])

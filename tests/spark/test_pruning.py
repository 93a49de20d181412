"""--where on the columns that folders stand for."""

import json

import pytest

from sparkpool import read_features
from sparkpool.sources.files import list_files
from sparkpool.spark.pruning import conjuncts
from sparkpool.store.location import Location
from tests.feeds import drop


@pytest.mark.parametrize(
    "parts",
    [
        ["a = 1", "b between 1 and 2", "not c"],
        ["a = 1 and b = 2 or c = 3"],
        ["a = 'x and \\' or y'", '`or` = "and"', "f(b and c)"],
        ["case when a and b then c else d end", "e"],
        ["a = r'\\'", "b = ' and '"],
        ["a -- and b\n = 1", "c"],
        ["end and a"],
    ],
)
def test_a_condition_is_cut_only_where_both_sides_must_hold(parts):
    assert conjuncts(" AND ".join(parts)) == parts
    assert conjuncts(f"({parts[0]} and z)")[0].strip("()").startswith(parts[0][:5])


@pytest.fixture
def encode(cli, toy, tmp_path):
    places = "--model", toy.model, "--input", tmp_path / "in", "--output", tmp_path / "out", "--id", "id"
    return lambda where, *flags: cli("encode", *places, "--where", where, *flags)


def ids(tmp_path):
    return sorted(map(int, read_features(tmp_path / "out")[1].id))


@pytest.mark.slow
def test_a_night_lists_and_reads_only_its_own_folders(encode, tmp_path, save, monkeypatch):
    save("in/eu/day=1/hour=0/a.csv", "id,text\n1,w1,too many\n")
    drop(tmp_path / "in/eu/day=2/hour=0/a.csv", [2, 3])
    save("in/eu/day=2/hour=9/a.csv", "id,text\n4,w1,too many\n")
    listed, listing = [], Location._listing
    monkeypatch.setattr(Location, "_listing", lambda f, recursive: listed.append(f) or listing(f, recursive))
    night = "id > 2 and DAY = '2' and (hour < 5 or day = '7')", "--partition-by", "day"

    assert encode(*night).summary["rows_in"] == 1
    assert ids(tmp_path) == [3] and not [folder for folder in listed if "day=1" in folder.path]

    drop(tmp_path / "in/eu/day=3/hour=0/a.csv", [5])
    assert encode(*night).summary["status"] == "up to date"
    # Version 0.1.0 noted all days as a run's inputs.
    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    manifest["runs"][0]["inputs"] = [file.stored.stamp() for file in list_files(str(tmp_path / "in"))]
    (tmp_path / "out/_manifest.json").write_text(json.dumps(manifest))
    assert encode(*night).summary["status"] == "up to date"

    assert encode("day = '8'", "--partition-by", "day").summary["rows_in"] == 0
    drop(tmp_path / "in/eu/day=2/hour=1/late.csv", [6])
    assert encode(*night).refused("--overwrite")


@pytest.mark.slow
def test_a_column_in_the_files_comes_before_their_folder(encode, tmp_path):
    drop(tmp_path / "in/day=1/late.csv", [1], day="2")
    drop(tmp_path / "in/day=2/a.csv", [2], day="2")
    assert encode("day = '2'").code == 0 and ids(tmp_path) == [1, 2]


@pytest.mark.slow
def test_a_condition_that_draws_or_asks_the_time_decides_row_by_row_and_run_by_run(encode, tmp_path):
    for day in range(8):
        drop(tmp_path / f"in/day={day}/a.csv", range(50 * day, 50 * day + 50))
    where = "(day = '0' or rand(1) < 0.5) and now() > '2000'"
    assert encode(where).code == 0 and {each // 50 for each in ids(tmp_path)} == set(range(8))
    assert encode(where).refused("--overwrite")

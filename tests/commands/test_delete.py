import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import read_features
from sparkpool.commands.delete import _named_in
from tests.feeds import check_folder, contents, drop, text_of

LAYOUTS = {"whole": ("encode",), "days": ("encode", "--partition-by", "day"), "stream": ("stream", "--once")}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "outputs/out"


@pytest.fixture
def write(cli, toy, tmp_path, out):
    """Two files, each of a day and a user."""
    drop(tmp_path / "in/a.csv", [1, 2], user="ann", day=1)
    drop(tmp_path / "in/b.csv", [3, 4], user="bob", day=2)
    places = "--model", toy.model, "--input", tmp_path / "in", "--output", out, "--id", "id"
    return lambda layout, *flags: cli(*LAYOUTS[layout], *places, "--bad-rows", "quarantine", *flags)


@pytest.fixture
def delete(cli, out, save):
    return lambda column, values, *flags: cli(
        "delete", out, "--column", column, "--values", save("v.txt", values), *flags
    )


def traces_of(word, folder):
    def decoded(file):
        return str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text()

    return [
        file for file in folder.rglob("*") if word in file.name or (file.is_file() and word in decoded(file))
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_erased_person_leaves_no_trace_and_stays_out(write, delete, toy, tmp_path, out, layout):
    with (tmp_path / "in/a.csv").open("a") as file:
        file.write("5,annotated,ann,1\n6,ann's,ann,1,too many\n")
    assert write(layout).summary["rows"] == 5 and len(traces_of("ann", out.parent)) > 1
    before = contents(out)
    assert delete("User", "ann\n", "--dry-run").summary["deleted_rows"] == 3 and contents(out) == before
    assert delete("user", "ann\n").summary["rows"] == 2
    check_folder(toy, out, [3, 4])
    assert not traces_of("ann", out.parent)
    with drop(tmp_path / "in/c.csv", [7], user="ann", day=3).open("a") as file:
        file.write(f"8,{text_of(8)},cy,3\n9,ann again,ann,3,too many\n")
    again = write(layout, *["--overwrite"] * (layout != "stream")).summary
    assert again["erased_rows"] == (1 if layout == "stream" else 4)
    assert again["rows_in"] == again["rows"] + again["quarantined_rows"] + again["erased_rows"]
    check_folder(toy, out, [3, 4, 8])
    assert not traces_of("ann", out.parent)
    assert json.loads((out / "_manifest.json").read_text())["format_version"] == 2


def test_only_the_files_that_hold_the_rows_are_rewritten(write, delete, toy, out):
    write("days")
    other = contents(out / "day=2")
    assert delete("id", "1\n").summary["files"] == 1 and contents(out / "day=2") == other
    assert write("days").summary["status"] == delete("id", "1\n").summary["status"] == "up to date"
    check_folder(toy, out, [2, 3, 4])


def test_a_dropped_day_is_not_read_and_stays_gone_until_it_is_asked_for(write, cli, toy, out):
    write("days")
    for file in (out / "day=1").iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert cli("delete", out, "--where", "day = '1'").summary["dropped_partitions"] == ["1"]
    assert not (out / "day=1").exists()
    assert write("days").code == write("days", "--changed-only").code == 0
    check_folder(toy, out, [3, 4])
    assert write("days", "--overwrite").summary["partitions"]["added"] == ["1"]
    check_folder(toy, out, [1, 2, 3, 4])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_with_every_row_deleted_still_opens_and_goes_on(write, delete, toy, tmp_path, out, layout):
    write(layout)
    assert (
        delete("day", "1\n2\n").summary["rows"]
        == len(read_features(out)[0])
        == len(pd.read_parquet(out))
        == 0
    )
    drop(tmp_path / "in/c.csv", [5], user="cy", day=3)
    assert write(layout, *["--overwrite"] * (layout == "whole")).summary["rows"] == 1
    check_folder(toy, out, [5])


def test_a_condition_erases_rows_or_drops_days(write, cli, toy, tmp_path, out):
    write("days")
    assert cli("delete", out, "--where", "user = 'bob' AND id > '3'").summary["deleted_rows"] == 1
    assert cli("delete", out, "--where", "day < '2' -- 'user'").summary["dropped_partitions"] == ["1"]
    assert write("days", "--overwrite").summary["erased_rows"] == 1
    check_folder(toy, out, [1, 2, 3])
    assert not any(b"user = " in content for content in contents(out).values())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", "\ufeff 1 \r\n\r\n03\r\n"),
        ("v.csv", 'ID\n"1"\n3'),
        ("v.csv", "Leavers\n\nname;id\nann;1\nbob;3\n"),
        ("v.jsonl", '{"id": 1}\n{"id": 3}\n'),
    ],
)
def test_values_are_read_as_people_save_them(cli, toy, save, tmp_path, out, name, content):
    pq.write_table(
        pa.table({"id": [1, 2, 3], "text": list(map(text_of, [1, 2, 3]))}), tmp_path / "in.parquet"
    )
    assert cli("encode", "--model", toy.model, "--input", tmp_path / "in.parquet", "--output", out).code == 0
    assert cli("delete", out, "--column", "id", "--values", save(name, content)).summary["deleted_rows"] == 2
    check_folder(toy, out, [2])


def test_mistakes_delete_nothing(write, delete, cli, toy, save, tmp_path, out):
    write("whole")
    before = contents(out)
    assert cli("delete", out, "--config", save("job.toml", "where = 'true'")).refused("Say what to delete")
    assert delete("usr", "ann").refused("no column 'usr'")
    assert delete("user", "\n").refused("lists no value")
    assert delete("n_known", "many").refused("int32")
    assert cli("delete", shutil.copytree(toy.model, tmp_path / "m"), "--where", "true").refused("no rows")
    assert contents(out) == before
    assert "No row has 1 of the 2 values" in delete("user", "ann\nnobody\n").err
    assert write("whole", "--overwrite", "--keep", "day").refused("'user'", "--keep")
    assert cli("delete", out, "--column", "user", "--values", save("v.csv", "name,age\nann,3")).refused(
        "headed user"
    )


@pytest.mark.parametrize("layout", [("encode",), ("encode", "--partition-by", "user", "--changed-only")])
def test_padding_hides_nobody(cli, delete, toy, tmp_path, out, layout):
    for id, user in enumerate(["zelda", " zelda", "zelda ", "bob"]):
        drop(tmp_path / f"in/{id}.csv", [id], user=user)
    assert cli(*layout, "--model", toy.model, "--input", tmp_path / "in", "--output", out).code == 0
    assert delete("user", "zelda").summary["deleted_rows"] == 3 and not traces_of("zelda", out.parent)


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ("day < date '2024-01-08' -- month", ["day"]),
        ("day < current_date() - INTERVAL 1 MONTH or day > cast('2030' as date)", ["day"]),
        ("month(day) = 1 and `date` like 'month'", ["day", "date"]),
        ("month in (1, 2)", ["month"]),
    ],
)
def test_only_columns_count_as_named_by_a_condition(condition, named):
    assert _named_in(condition, ["day", "date", "month"]) == named


@pytest.mark.parametrize(("layout", "column"), [("whole", "user"), ("days", "user"), ("days", "n_tokens")])
def test_erased_rows_are_not_even_staged(write, delete, tmp_path, out, monkeypatch, layout, column):
    with (tmp_path / "in/a.csv").open("w") as file:
        file.write("id,text,user,day\n1,w1,ann,1\n6,ann's,ann,1,too many\n")
    write(layout)
    assert delete(column, "ann" if column == "user" else "1").summary["deleted_rows"] == 1
    staged = []

    def look_before_publishing(publisher, *_):
        staged.extend(traces_of(user, publisher.staging.on_disk) for user in ("ann", "bob"))
        raise KeyboardInterrupt

    monkeypatch.setattr("sparkpool.store.publish.Publisher.publish", look_before_publishing)
    assert "interrupted" in write(layout, "--overwrite").err
    assert not staged[0] and staged[1]


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_a_day_that_now_holds_only_erased_rows_is_emptied(write, delete, toy, tmp_path, out, writer):
    write("days")
    delete("user", "ann")
    drop(tmp_path / "in/b.csv", [5], user="ann", day=2)
    drop(tmp_path / "in/c.csv", [6], user="cy", day=3)
    assert write("days", "--overwrite", "--writer", writer).summary["erased_rows"] == 3
    check_folder(toy, out, [6])

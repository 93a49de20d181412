"""Folders whose input changes: a new column, and days that are new or delivered again."""

import gzip
import json
import os
import re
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


@pytest.fixture(params=[("--id", "id"), ()], ids=["id", "no id"])
def night(cli, toy, tmp_path, request):
    places = "--model", toy.model, "--output", tmp_path / "out", *request.param
    return lambda *flags, input="in": cli(
        "encode", *places, "--input", tmp_path / input, "--partition-by", "day", "--changed-only", *flags
    )


def waits(outcome, *days):
    assert outcome.code == 3 and "--allow-shrink" in outcome.err, outcome.err
    return re.findall(r"^day = '(\w+)'", outcome.err, re.MULTILINE) == list(days)


def export(file, days):
    """`days` gives each id's day."""
    file.parent.mkdir(exist_ok=True)
    file.write_text("id,day,text\n" + "".join(f"{id},{day},{text_of(id)}\n" for id, day in days.items()))
    return file


def days_in(folder):
    columns = read_features(folder)[1]
    return sorted(zip(columns.id.astype(int), columns.day.astype(int), strict=True))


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
    joining = cli(*command, "--id", "id", *more, "--add-columns")
    assert joining.code == 0 and "left out" not in joining.err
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
    assert contents(tmp_path / "out/day=1") == first
    check_folder(toy, tmp_path / "out", [1, 2, 20, 3])


@pytest.mark.parametrize("clean_up", ["removed", "emptied", "left a header", "not matched"])
def test_a_day_keeps_its_rows_when_input_files_go(night, toy, tmp_path, clean_up):
    files = [drop(tmp_path / f"in/day=1/{id}.csv", [id]) for id in range(4)]
    assert night().code == 0
    for file in files[:3] if clean_up != "not matched" else ():
        file.unlink() if clean_up == "removed" else file.write_text("id,text\n" * (clean_up != "emptied"))
    drop(tmp_path / "in/day=2/3.csv", [9])
    pattern = "in/*/3.csv" if clean_up == "not matched" else "in"
    assert night(input=pattern).code == night("--allow-shrink", input=pattern).code == 0
    check_folder(toy, tmp_path / "out", [0, 1, 2, 3, 9])


def test_a_day_that_a_rolling_export_holds_in_part_waits_and_the_others_are_published(night, toy, tmp_path):
    export(tmp_path / "in/export.csv", {1: 1, 2: 1, 3: 2})
    assert night().code == 0
    export(tmp_path / "in/export.csv", {2: 1, 3: 2, 4: 2, 5: 3})
    stored = tmp_path / "summary.json"
    assert waits(night("--summary", stored), "1")
    summary = json.loads(stored.read_text())
    assert (summary["status"], summary["rows"], summary["partitions"]["waiting"]) == ("waiting", 3, ["1"])
    before = contents(tmp_path / "out")
    assert waits(night(), "1") and contents(tmp_path / "out") == before
    check_folder(toy, tmp_path / "out", [1, 2, 3, 4, 5])
    assert night("--allow-shrink").summary["partitions"]["replaced"] == ["1"]
    assert night().summary["status"] == "up to date"
    check_folder(toy, tmp_path / "out", [2, 3, 4, 5])


@pytest.mark.parametrize("beside", [{}, {1: 1}], ids=["alone in its file", "beside another row"])
def test_a_row_whose_day_is_corrected_is_never_under_both(by_day, tmp_path, beside):
    expired = export(tmp_path / "in/old.csv", {7: 1} if not beside else {})
    export(tmp_path / "in/a.csv", beside | {2: 1, 3: 2})
    assert by_day("--changed-only").code == 0
    before = days_in(tmp_path / "out")
    expired.unlink()
    export(tmp_path / "in/a.csv", beside | {2: 2, 3: 2})
    assert waits(by_day("--changed-only"), *["1"] * len(beside), "2") and days_in(tmp_path / "out") == before
    assert by_day("--changed-only", "--allow-shrink").code == 0
    assert days_in(tmp_path / "out") == sorted({*before, (2, 2)} - {(2, 1)})


@pytest.mark.parametrize(
    "again", [range(8), range(12)], ids=["a backup", "an export that holds the one before"]
)
def test_a_day_waits_while_a_second_file_repeats_its_rows(night, toy, tmp_path, again):
    first = export(tmp_path / "in/a.csv", dict.fromkeys(range(8), 1))
    assert night().code == 0
    export(tmp_path / "in/b.csv", dict.fromkeys(again, 1) | {20: 2})
    assert waits(outcome := night(), "1") and "twice" in outcome.err
    check_folder(toy, tmp_path / "out", [*range(8), 20])
    first.unlink()
    assert night().code == 0
    check_folder(toy, tmp_path / "out", [*again, 20])


def test_rows_that_are_meant_to_repeat_within_a_day_need_one_decision(by_day, tmp_path):
    drop(tmp_path / "in/day=1/a.csv", [1, 2])
    assert by_day("--changed-only").code == 0
    drop(tmp_path / "in/day=1/b.csv", [2, 3])
    assert waits(by_day("--changed-only"), "1") and by_day("--changed-only", "--allow-shrink").code == 0
    drop(tmp_path / "in/day=1/c.csv", [1])
    assert by_day("--changed-only").code == 0
    assert [id for id, _ in days_in(tmp_path / "out")] == [1, 1, 2, 2, 3]


def test_ids_that_each_day_counts_anew_need_one_decision_and_lose_no_row(by_day, tmp_path):
    first = drop(tmp_path / "in/day=1/a.csv", [1, 2])
    assert by_day("--changed-only").code == 0
    drop(tmp_path / "in/day=2/a.csv", [1, 2, 3])
    assert waits(by_day("--changed-only"), "2") and by_day("--changed-only", "--allow-shrink").code == 0
    first.unlink()
    for day, flags in (3, ()), (4, ("--allow-shrink",)):
        drop(tmp_path / f"in/day={day}/a.csv", [1, 3])
        assert by_day("--changed-only", *flags).code == 0
    assert len(days_in(tmp_path / "out")) == 9


def test_a_day_may_be_corrected_or_delivered_again_under_other_names(night, toy, tmp_path):
    first = drop(tmp_path / "in/day=1/a.csv", [1, 2])
    first.write_text(first.read_text().replace(text_of(2), "w1 mistyped"))
    assert night().code == 0
    drop(first, [1, 2])
    assert night().summary["partitions"]["replaced"] == ["1"]
    first.unlink()
    drop(tmp_path / "in/day=1/b.csv", [3, 2, 1])
    assert night().code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 3])


@pytest.mark.parametrize("keeps_times", [True, False])
def test_an_input_that_has_moved_is_up_to_date(night, toy, tmp_path, keeps_times):
    export(tmp_path / "in/a.csv", {1: 1, 2: 2})
    assert night().code == 0
    (tmp_path / "in").rename(tmp_path / "moved")
    if not keeps_times:
        os.utime(tmp_path / "moved/a.csv", (1, 1))
    assert night(input="moved").summary["status"] == "up to date"
    export(tmp_path / "moved/b.csv", {3: 2})
    assert night(input="moved").summary["partitions"]["replaced"] == ["2"]
    check_folder(toy, tmp_path / "out", [1, 2, 3])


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
    assert waits(deliver("b", {3: 2, 7: 3}), "3")
    assert deliver("b", {3: 2, 6: 4}).code == 0
    assert contents(tmp_path / "out/day=1") == first
    check_folder(toy, tmp_path / "out", [1, 2, 3, 4, 6])
    (tmp_path / "in/a.parquet").unlink()
    assert waits(deliver("c", {5: 1}), "1")
    assert by_day("--changed-only", "--overwrite").refused("takes the place")
    assert by_day("--allow-shrink").refused("--changed-only")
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
    assert waits(by_day("--changed-only"), "1")
    archived.rename(old)
    assert by_day("--changed-only").code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 3, 9])


def test_a_large_late_file_does_not_hide_that_the_earlier_ones_are_gone(night, toy, tmp_path):
    old = drop(tmp_path / "in/day=1/a.csv", [1, 2])
    assert night().code == 0
    old.unlink()
    late = drop(tmp_path / "in/day=1/late.csv", [3, 4, 5])
    assert waits(night(), "1")
    late.unlink()
    drop(tmp_path / "in/day=2/a.csv", [6])
    assert night().code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 6])


def test_a_day_keeps_the_rows_of_a_file_that_has_become_unreadable(by_day, toy, save, tmp_path):
    save("in/day=1/a.csv.gz", packed := gzip.compress(f"id,text\n1,{text_of(1)}\n".encode()))
    drop(tmp_path / "in/day=1/b.csv", [2])
    night = partial(by_day, "--changed-only", "--bad-rows", "quarantine")
    assert night().code == 0
    save("in/day=1/a.csv.gz", packed[:-9])
    drop(tmp_path / "in/day=1/c.csv", [3])
    assert waits(night(), "1")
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

"""Erasure goes by value: who stays out, who does not, and what the folder keeps of them."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool.cli.commands import COMMANDS
from tests.commands import test_delete
from tests.commands.test_delete import LAYOUTS, traces_of
from tests.feeds import check_folder, contents, drop, text_of

STORED = Path(__file__).parents[1] / "stored"
BIG = 2**53 + 1  # the first whole number that a double cannot hold
out, write, delete = test_delete.out, test_delete.write, test_delete.delete  # its fixtures


@pytest.fixture
def encode(cli, toy, tmp_path, out):
    """Replaces the output with one row for each of `users`, whose ids count from 0."""

    def run(users, *flags):
        ids = range(len(users))
        table = pa.table({"id": ids, "text": list(map(text_of, ids)), "user": users})
        pq.write_table(table, tmp_path / "in.parquet")
        places = "--model", toy.model, "--input", tmp_path / "in.parquet", "--output", out
        return cli("encode", *places, "--id", "id", "--overwrite", *flags)

    return run


def printed(summary, command="delete"):
    return "\n".join(COMMANDS[command].describe(summary))


def bad_rows(folder):
    lines = (line for file in folder.rglob("_quarantine/*") for line in file.read_text().splitlines())
    return sorted(map(json.loads, lines), key=lambda bad: (bad["file"], bad["row"]))


@pytest.mark.parametrize("listed", ["7", "7.0", " 7.00 "])
def test_a_whole_number_stays_out_in_every_type_and_spelling(encode, delete, toy, out, listed):
    encode([7, 8])
    assert delete("user", listed).summary["deleted_rows"] == 1
    for users in ([7.0, 8.0], [Decimal("7.00"), Decimal("7.01")], ["7.0", "007"], ["7.0E0", "7e0"], [7, -7]):
        assert encode(users).summary["erased_rows"] == 1
        check_folder(toy, out, [1])


def test_delete_finds_every_spelling_that_is_there(encode, delete, toy, out):
    encode(["101", "102", "101.0", None, "0101", "1.10", "1.1", "1.2345678E7"])
    result = delete("user", "101\n1.1\n12345678\n")
    assert result.summary["deleted_rows"] == 4 and "in no row" not in result.err
    check_folder(toy, out, [1, 3, 4, 5])


def test_a_long_id_is_never_matched_through_a_float(encode, delete, toy, out):
    encode([float(BIG - 1), 1e15])
    assert delete("user", f"{BIG}\n{10**15}\n").summary["deleted_rows"] == 1
    for users in ([BIG - 1, BIG, 10**15], [f"{BIG - 1}.0", f"{BIG}.0", "1e+15"]):
        encode(users)
        check_folder(toy, out, [0])


def test_a_long_id_keeps_its_digits_on_joining_a_column_of_integers(encode, delete, cli, toy, tmp_path, out):
    encode([BIG, 1], "--partition-by", "id")
    delete("user", str(BIG))
    places = "--model", toy.model, "--input", drop(tmp_path / "in.csv", [5], user=f"{BIG}.0"), "--output", out
    assert cli("encode", *places, "--id", "id", "--partition-by", "id").summary["erased_rows"] == 1


@given(
    st.integers(-(2**53), 2**53) | st.integers(-9, 9), st.lists(st.text(max_size=4) | st.none(), max_size=4)
)
def test_a_record_matches_a_number_in_any_type_and_nothing_else(number, others):
    from sparkpool.destinations.folder.erased import Erased, rows_to_record

    texts = [str(number), f"{number}.000", f"{Decimal(number):.16E}"]
    typed = [number, float(number), Decimal(f"{number}.00"), *texts]
    others = pa.array([text and f"x{text}" for text in others] + [f"0{number}", f"{number}.5"])
    for value in typed:
        erased = Erased().with_rows(["user"], rows_to_record([pa.array([value])]))
        assert all(erased.matches(("user",), [pa.array([None, same])[1:]])[0] for same in typed)
        assert not erased.matches(("user",), [others]).any()


@pytest.mark.parametrize("name", ["text", "double", "decimal"])
def test_what_release_0_2_0_erased_stays_erased(encode, delete, toy, out, name):
    """It erased 7 and 12345678901 from a column of that type, where texts ended in `.0`."""
    shutil.copytree(STORED / "features-2/erased" / name, out)
    for also_erased in ("5", "6"):  # The first round has the old record, and the second an extended one.
        for kind in (int, float, str, lambda n: f"{n}.0", lambda n: Decimal(f"{n}.00")):
            encode([kind(7), kind(8), kind(12345678901)])
            check_folder(toy, out, [1])
        delete("user", also_erased)


def test_a_stored_record_with_buckets_keeps_its_values_out(encode, toy, out):
    """It erased 7, and `al@x.com` in any letter case."""
    shutil.copytree(STORED / "features-2/erased/buckets", out)
    encode(["7.0", "bo@x.com", "AL@x.com"])
    check_folder(toy, out, [1])


@pytest.mark.parametrize("layout", [(), ("--partition-by", "user")])
def test_rows_in_another_letter_case_are_counted_and_go_with_a_flag(encode, delete, toy, out, layout):
    encode(["al@x.com", "Al@x.com", "bo@x.com", "Al@x.com"], *layout)
    summary = delete("user", "al@x.com").summary
    assert (summary["deleted_rows"], summary["other_case_rows"]) == (1, 2)
    assert "2 of the rows that stay" in printed(summary) and "--ignore-case" in printed(summary)
    encode(["al@x.com", "Al@x.com", "bo@x.com", "Al@x.com"], *layout)
    check_folder(toy, out, [1, 2, 3])
    summary = delete("user", "al@x.com", "--ignore-case").summary
    assert summary["deleted_rows"] == 2 and "--ignore-case" not in printed(summary)
    delete("user", "BO@x.com")
    encode(["AL@X.COM", "Al@x.com", "bo@x.com"], *layout)
    check_folder(toy, out, [2])


@pytest.mark.parametrize(
    "flags", [("--overwrite",), ("--changed-only",), ("--overwrite", "--writer", "spark")]
)
def test_a_person_who_was_a_partition_stays_out(write, delete, toy, tmp_path, out, flags):
    by_user = "whole", "--partition-by", "user"
    write(*by_user, "--changed-only")
    assert delete("user", "ann").summary["dropped_partitions"] == ["ann"]
    with drop(tmp_path / "in/c.csv", [5], user="ann", day=3).open("a") as file:
        file.write(f"6,{text_of(6)},cy,3\n7,ann again,ann,3,too many\n")
    assert write(*by_user, *flags).summary["partitions"]["added"] == ["cy"]
    check_folder(toy, out, [3, 4, 6])
    assert not traces_of("ann", out.parent)


def test_a_stopped_run_keeps_no_erased_partition_for_resuming(write, delete, out, monkeypatch):
    write("whole", "--partition-by", "user")
    delete("user", "ann")
    staged = []

    def look_and_stop(pipeline_read, written, counts, staging):
        staged.extend(traces_of(user, staging.on_disk) for user in ("ann", "bob"))
        raise KeyboardInterrupt

    monkeypatch.setattr("sparkpool.pipeline.pipeline._check_no_row_is_lost", look_and_stop)
    write("whole", "--partition-by", "user", "--overwrite")
    assert not staged[0] and staged[1]


def test_erasing_by_position_is_refused(cli, delete, toy, tmp_path, out):
    cli("encode", "--model", toy.model, "--input", drop(tmp_path / "in.csv", [1, 2]), "--output", out)
    before = contents(out)
    assert delete("source_row", "1").refused("position", "--id")
    assert cli("delete", out, "--where", "source_file = 'in.csv' AND source_row = 1").refused("--id")
    assert contents(out) == before


BAD_ROWS = {  # The first is readable and bob's, the second readable and ann's, and the third unreadable.
    "c.csv": b"id,text,user,day\n5,caf\xe9 of bob,bob,3\n6,caf\xe9 of ann,ann,3\n7,secret,ann\n",
    "c.jsonl": b'{"id": "5", "text": "caf\xe9 of bob", "user": "bob"}\n'
    b'{"id": "6", "text": "caf\xe9 of ann", "user": "ann"}\n{"id": "7", "text": "secret\n'
    b'{"id": "8", "text": "w1", "user": "cy", "day": "3"}\n',
}


@pytest.mark.parametrize("name", BAD_ROWS)
@pytest.mark.parametrize("arrives", ["before", "after"])
@pytest.mark.parametrize("layout", ["whole", "stream"])
def test_another_persons_bad_row_keeps_its_content(write, delete, save, out, name, arrives, layout):
    if arrives == "before":
        save(f"in/{name}", BAD_ROWS[name])
    write(layout)
    summary, command = delete("user", "ann").summary, "delete"
    if arrives == "after":
        save(f"in/{name}", BAD_ROWS[name])
        summary, command = write(layout, *["--overwrite"] * (layout == "whole")).summary, LAYOUTS[layout][0]
    assert ["of bob" in bad["content"] for bad in bad_rows(out)] == [True, False, False]
    assert not traces_of("ann", out.parent) and not traces_of("secret", out.parent)
    assert summary["withheld_rows"] == 1 and "keep the input files" in printed(summary, command)


def test_a_value_that_does_not_fit_is_kept_unless_its_row_is_erased(encode, delete, cli, toy, save, out):
    encode(["ann", "bob"], "--partition-by", "user")
    delete("user", "ann")
    later = save("later.csv", "id,text,user\nbob's,w1,bob\nann's,w1,ann\n")
    places = "--model", toy.model, "--input", later, "--output", out, "--id", "id", "--partition-by", "user"
    assert "withheld_rows" not in cli("encode", *places, "--bad-rows", "quarantine").summary
    assert [bad["content"] for bad in bad_rows(out)] == ['"bob\'s"', ""]


@pytest.mark.parametrize("layout", ["whole", "changed", "stream"])
@pytest.mark.parametrize("column", ["folder", "user"])
def test_an_erased_folder_name_leaves_the_stored_paths(cli, delete, toy, save, tmp_path, out, layout, column):
    def add(person, id):
        if column == "folder":
            save(f"in/{person}/{id}.txt", text_of(id))
        else:
            save(f"in/user={person}/{id}.csv", f"id,text\n{id},{text_of(id)}\n")

    command = LAYOUTS.get(layout, ("encode", "--partition-by", column, "--changed-only"))
    flags = "--model", toy.model, "--input", tmp_path / "in", "--output", out
    flags += ("--format", "documents") if column == "folder" else ()
    add("zelda", 1), add("bob", 2)
    assert cli(*command, *flags).summary["rows"] == 2
    assert delete(column, "zelda").summary["rows"] == 1 and not traces_of("zelda", out.parent)
    add("zelda", 3)
    assert cli(*command, *flags).summary["status"] == "up to date"
    add("cy", 4)
    assert cli(*command, *flags, *["--overwrite"] * (layout == "whole")).code == 0
    assert cli("inspect", out).summary["counts"]["rows"] == 2 and not traces_of("zelda", out.parent)


def test_an_erased_file_does_not_come_back_under_another_name(cli, delete, toy, tmp_path, out):
    file, _ = drop(tmp_path / "in/zelda.csv", [1]), drop(tmp_path / "in/bob.csv", [2])
    stream = "stream", "--once", "--model", toy.model, "--input", tmp_path / "in", "--output", out
    cli(*stream)
    assert delete("source_file", "zelda.csv").summary["rows"] == 1 and not traces_of("zelda", out.parent)
    file.rename(file.with_name("moved.csv"))
    assert cli(*stream).code == 0
    check_folder(toy, out, [2])


def test_a_folder_does_not_speak_for_a_file_that_has_the_column(write, delete, toy, tmp_path, out):
    drop(tmp_path / "in/user=ann/c.csv", [5], user="cy", day=3)
    write("whole")
    delete("user", "ann")
    write("whole", "--overwrite")
    check_folder(toy, out, [3, 4, 5])


def test_a_condition_says_what_stays_out_and_points_to_values(write, cli, toy, tmp_path, out):
    write("days")
    said = printed(cli("delete", out, "--where", "user in ('ann', 'zed')").summary)
    assert "just the rows that have the same user as a deleted row" in said and "--values" in said
    assert "just these partitions" in printed(cli("delete", out, "--where", "day < '3'").summary)
    drop(tmp_path / "in/c.csv", [5], user="zed", day=3)
    write("days", "--overwrite")
    check_folder(toy, out, [3, 4, 5])

"""`--changed-only` from one Delta table by path into another."""

import json
import shutil
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest
from deltalake import Field, write_deltalake

from sparkpool.destinations.tables.delta_commits import DeltaChange
from sparkpool.pipeline import following
from tests.tables.lake import forget_history, vacuum


def counts(done):
    return tuple(done.summary[name] for name in ("rows", "unchanged_rows", "removed_rows", "table_rows"))


def test_a_rerun_encodes_only_what_was_inserted_or_updated(lake, on_engine):
    lake.write(range(30))
    assert counts(lake.follow(*on_engine)) == (30, 0, 0, 30)
    version, again = lake.output.version(), lake.follow(*on_engine).summary
    assert (again["status"], again["rows"], lake.output.version()) == ("up to date", 0, version)

    lake.write(range(30, 35), seed=1)
    assert counts(lake.follow(*on_engine)) == (5, 30, 0, 35)
    lake.source.update({"text": "'w7 w8'"}, predicate="post_id in (3, 31)")
    lake.source.update({"topic": "null"}, predicate="post_id = 4")
    lake.source.delete("post_id between 10 and 12")
    assert counts(lake.follow(*on_engine)) == (3, 29, 3, 32)
    assert lake.output.version() == version + 2
    lake.check()


def test_housekeeping_of_either_table_encodes_nothing(lake):
    for start in (0, 10, 20):
        lake.write(range(start, start + 10), seed=start)
        lake.follow()
    for folder, table in ((lake.posts, lake.source), (lake.features, lake.output)):
        table.optimize.compact()
        vacuum(table)
        assert lake.follow().summary["status"] == "up to date"
        forget_history(folder)
        assert lake.follow().summary["status"] == "up to date"
    lake.source.update({"text": "'w9'"}, predicate="post_id = 15")
    assert counts(lake.follow()) == (1, 29, 0, 30)
    lake.check()


def test_a_source_that_is_made_again_at_the_same_version_is_noticed(lake):
    lake.write(range(10))
    lake.follow()
    shutil.rmtree(lake.posts)
    lake.write(range(1, 11), seed=5)
    assert counts(lake.follow()) == (10, 0, 1, 10)
    lake.check()


def test_restoring_or_editing_either_table_is_put_right(lake):
    lake.write(range(10))
    lake.follow()
    lake.source.update({"text": "'w1 w2'"}, predicate="post_id < 3")
    lake.follow()
    lake.output.restore(1)
    assert counts(lake.follow()) == (3, 7, 0, 10)
    lake.source.restore(0)
    assert counts(lake.follow()) == (3, 7, 0, 10)
    lake.output.delete("post_id = 5")
    write_deltalake(lake.features, pa.table(lake.output.scan(predicate="post_id = 6")), mode="append")
    assert counts(lake.follow()) == (2, 8, 0, 10)
    lake.check()


@pytest.mark.parametrize("by_time", [False, True])
def test_a_restored_table_has_the_settings_that_made_its_rows(lake, cli, by_time):
    lake.write(range(10))
    lake.follow()
    before = datetime.now(UTC) if by_time else lake.output.version()
    rounded = lake.follow("--bits", 8, "--overwrite").summary["version"]
    lake.output.restore(before)
    assert lake.follow("--bits", 8).refused("other bits")
    assert "levels" not in cli("inspect", lake.features).summary
    lake.write([10])
    assert counts(lake.follow()) == (1, 10, 0, 11)
    lake.check()
    lake.output.restore(rounded - 1)  # the commit of the rows, which precedes that of the property
    assert lake.follow().refused("other bits")
    assert counts(lake.follow("--bits", 8)) == (1, 10, 0, 11)


def test_files_that_the_last_run_has_read_give_only_their_ids(lake, monkeypatch):
    lake.write(range(20))
    lake.follow()
    lake.output.optimize.compact()
    lake.write([20, 21])
    hashed, collect = [], following._collect

    def watched(*arguments):
        hashed.append((len(found := collect(*arguments)), found.column_names))
        return found

    monkeypatch.setattr(following, "_collect", watched)
    assert counts(lake.follow()) == (2, 20, 0, 22)
    assert hashed == [(2, ["post_id", "source_hash"]), (20, ["post_id"])]


@pytest.mark.parametrize(
    ("ids", "message"), [([7], "the 'post_id' 7"), ([50, 50], " 50"), ([None], "is null")]
)
@pytest.mark.parametrize("is_first_run", [True, False])
def test_an_id_that_is_null_or_repeated_is_named(lake, ids, message, is_first_run):
    lake.write(range(10))
    assert is_first_run or lake.follow().code == 0
    lake.write(ids)
    assert lake.follow().refused(message, "--id")
    assert not lake.features.exists() if is_first_run else len(lake.rows()) == 10


def test_losing_over_half_of_the_rows_needs_allow_shrink(lake):
    lake.write(range(20))
    lake.follow()
    lake.source.delete("post_id >= 10")
    assert counts(lake.follow()) == (0, 10, 10, 10)
    lake.write(range(6, 40), mode="overwrite")  # More rows than before, but most of the old ones are gone.
    refused = lake.follow()
    assert refused.code == 3 and "lose 6 of its 10 rows" in refused.err and "--allow-shrink" in refused.err
    assert len(lake.rows()) == 10
    lake.follow("--allow-shrink")
    lake.check()
    lake.source.delete()
    assert counts(lake.follow("--allow-shrink")) == (0, 0, 34, 0)
    lake.write([1])
    assert counts(lake.follow()) == (1, 0, 0, 1)


def test_another_source_needs_allow_shrink_once(lake, tmp_path):
    lake.write(range(10))
    lake.follow()
    copy = shutil.copytree(lake.posts, tmp_path / "copy")
    assert lake.follow("--input", copy).refused("another source", str(lake.posts), "--allow-shrink")
    assert counts(lake.follow("--input", copy, "--allow-shrink")) == (0, 10, 0, 10)
    forget_history(lake.features)
    assert lake.follow("--input", copy).summary["status"] == "up to date"
    assert lake.follow().refused("another source")


def test_another_where_needs_allow_shrink(lake):
    lake.write(range(12))
    lake.follow()
    assert lake.follow("--where", "topic != 'a'").refused("another --where", "--allow-shrink")
    assert counts(lake.follow("--where", "topic != 'a'", "--allow-shrink")) == (0, 8, 4, 8)
    lake.source.update({"topic": "case when post_id = 0 then 'b' else 'a' end"}, predicate="post_id < 2")
    assert counts(lake.follow("--where", "topic != 'a'")) == (1, 7, 1, 8)
    lake.check(pl.col("topic") != "a")
    assert counts(lake.follow("--allow-shrink")) == (4, 8, 0, 12)


def test_a_row_that_turns_bad_is_removed_and_comes_back_once_mended(lake):
    def save(*texts, start=0, mode="overwrite"):
        rows = pa.table({"post_id": range(start, start + len(texts)), "text": texts})
        write_deltalake(lake.posts, rows, mode=mode)

    def quarantined():
        lines = [
            line for file in lake.features.glob("_quarantine/*") for line in file.read_text().splitlines()
        ]
        return [json.loads(line)["row"] for line in lines]

    flags = "--bad-rows", "quarantine"
    save(b"w1", b"w2", b"w3")
    lake.follow(*flags)
    save(b"w1", b"w2 \xff", b"w3")
    assert lake.follow().refused("not valid text")
    assert counts(lake.follow(*flags)) == (0, 2, 1, 2) and quarantined() == [2]
    save(b"w4", start=3, mode="append")
    assert counts(lake.follow(*flags, "--max-bad-share", 0.3)) == (1, 2, 0, 3) and quarantined() == [2]
    save(b"w1", b"w2", b"w3", b"w4")
    assert counts(lake.follow(*flags)) == (1, 3, 0, 4) and quarantined() == []


def test_the_quarantine_may_be_deleted(lake):
    write_deltalake(lake.posts, pa.table({"post_id": [1, 2, 3], "text": [b"w1", b"\xff", b"w3"]}))
    lake.follow("--bad-rows", "quarantine")
    shutil.rmtree(lake.features / "_quarantine")
    write_deltalake(lake.posts, pa.table({"post_id": [4], "text": [b"w4"]}), mode="append")
    done = lake.follow("--bad-rows", "quarantine")
    assert counts(done) == (1, 2, 0, 3) and done.summary["quarantined_rows"] == 1


def test_when_the_source_gains_a_column_every_row_is_written_again(lake):
    lake.write(range(5))
    lake.follow()
    late = {"post_id": [5], "text": ["w5"], "topic": ["a"], "seen": pa.array([1], pa.timestamp("us"))}
    write_deltalake(lake.posts, pa.table(late), mode="append", schema_mode="merge")
    assert counts(lake.follow()) == (6, 0, 0, 6)
    lake.check()


def test_a_column_that_is_not_kept_changes_nothing(lake):
    lake.write(range(5))
    lake.follow("--keep", "post_id")
    lake.source.update({"topic": "'z'"})
    assert lake.follow("--keep", "post_id").summary["status"] == "up to date"


def test_other_settings_are_refused_and_overwrite_starts_afresh(lake):
    lake.write(range(5))
    lake.follow()
    assert lake.follow("--bits", 8).refused("bits", "--overwrite")
    assert lake.follow("--text", "topic").refused("settings (text)")
    assert counts(lake.follow("--bits", 8, "--overwrite")) == (5, 0, 0, 5)
    forget_history(lake.features)
    assert lake.follow().refused("bits")


def test_a_table_that_was_written_whole_can_start_to_follow(lake):
    lake.write(range(5))
    lake.encode()
    lake.write([5])
    assert lake.encode().refused("--overwrite", "--changed-only")
    assert counts(lake.follow()) == (6, 0, 0, 6)
    lake.write([6])
    assert counts(lake.follow()) == (1, 6, 0, 7)


def test_a_column_that_someone_else_added_is_not_dropped_unasked(lake):
    lake.write(range(5))
    lake.follow()
    lake.output.alter.add_columns(Field("mine", "string"))
    assert lake.follow().refused("'mine'", "--overwrite")


@pytest.mark.parametrize("column", ["topic", "source_hash", "features"])
def test_a_column_that_someone_else_dropped_is_named(lake, column):
    lake.write(range(5))
    lake.follow()
    rest = pa.table(lake.output.scan()).drop_columns(column)
    write_deltalake(lake.features, rest, mode="overwrite", schema_mode="overwrite")
    assert lake.follow().refused(repr(column), "--overwrite")
    assert counts(lake.follow("--overwrite")) == (5, 0, 0, 5)
    lake.check()


def test_an_output_that_has_lost_a_file_is_not_up_to_date(lake):
    lake.write(range(5))
    lake.follow()
    next(lake.features.glob("*.parquet")).unlink()
    assert lake.follow().refused("damaged", "is missing")
    assert counts(lake.follow("--overwrite")) == (5, 0, 0, 5)


def test_gates_count_the_unchanged_rows_too(lake):
    lake.write(range(10))
    lake.follow()
    lake.source.delete("post_id = 0")
    assert lake.follow("--min-rows", 10).code == 3 and len(lake.rows()) == 10
    assert counts(lake.follow("--min-rows", 9, "--min-known-share", 0.5)) == (0, 9, 1, 9)


def test_a_rival_commit_during_the_run_publishes_nothing(lake, monkeypatch):
    lake.write(range(10))
    lake.follow()
    lake.write([10])
    commit = DeltaChange.commit

    def after_a_rival(*arguments):
        lake.output.delete("post_id = 1")
        commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(DeltaChange, "commit", after_a_rival)
        failed = lake.follow()
    assert failed.code == 1 and "Another writer" in failed.err and len(lake.rows()) == 9
    assert counts(lake.follow()) == (2, 9, 0, 11)


def test_the_rules_that_its_owner_has_given_the_output_are_not_broken(lake):
    lake.write(range(5))
    lake.follow()
    lake.output.alter.add_constraint({"small": "post_id < 10"})
    lake.write([10])
    assert lake.follow().refused("constraint 'small'", "--output-table")
    lake.output.alter.drop_constraint("small")
    lake.output.alter.set_table_properties({"delta.appendOnly": "true"})
    assert counts(lake.follow()) == (1, 5, 0, 6)
    lake.source.delete("post_id = 1")
    assert lake.follow().refused("append-only")


def test_it_needs_an_id_and_a_table(lake, cli, toy, save):
    lake.write(range(3))
    assert lake.follow("--input", save("a.csv", "post_id,text\n1,w1\n")).refused("a table to follow")
    flags = "--model", toy.model, "--input", lake.posts, "--output", lake.features, "--changed-only"
    assert cli("encode", *flags, "--output-format", "delta").refused("needs --id")
    assert cli("encode", *flags, "--id", "post_id").refused("--output-format delta")


def test_too_many_rows_for_the_driver_are_refused(lake, monkeypatch):
    monkeypatch.setattr(following, "MOST_ROWS", 4)
    lake.write(range(5))
    assert lake.follow().refused("at most 4 rows", "--output-table")


def test_delete_says_to_erase_in_the_source(lake, cli, save):
    lake.write(range(3))
    lake.follow()
    erase = "--column", "post_id", "--values", save("ids.txt", "1")
    assert cli("delete", lake.features, *erase).refused(f"follows {lake.posts}", "Delete them there")
    assert cli("compact", lake.features).refused("OPTIMIZE")


def test_after_both_vacuums_no_byte_of_a_deleted_row_is_left(lake):
    rows = {"post_id": [1, 2, 3], "text": ["w1", "zanzibar", "w3"], "topic": ["a", "quixote", "c"]}
    write_deltalake(lake.posts, pa.table(rows))
    lake.follow()

    def traces():
        files = (file for file in lake.features.rglob("*") if file.is_file())
        return [
            file for file in files if any(word in file.read_bytes() for word in (b"zanzibar", b"quixote"))
        ]

    lake.source.delete("post_id = 2")
    lake.follow()
    assert traces()
    vacuum(lake.output)
    assert not traces()

"""Streams into a Delta table by path: of files, of a DataFrame, and of another table's changes."""

import itertools
import json
import shutil
import threading
from contextlib import suppress
from types import SimpleNamespace

import polars as pl
import pytest

from sparkpool import Encoder
from sparkpool.commands.common.kafka_stream import _QueryProgress
from sparkpool.destinations.tables.delta_commits import DeltaChange
from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location
from sparkpool.store.manifest import read_manifest
from tests.tables.dying import at_step
from tests.tables.lake import check_mirrors, forget_history, vacuum
from tests.tables.lifetime import Death


def lines(ids):
    return "".join(f"{number},w{number} w1\n" for number in ids)


def posts(ids):
    return [{"post_id": str(number), "text": f"w{number} w1"} for number in ids]


@pytest.fixture
def stream(lake, cli, tmp_path):
    flags = "--model", lake.toy.model, "--input", tmp_path / "inbox", *lake.flags[4:], "--once"
    return lambda *more: cli("stream", *flags, *more)


def test_each_file_comes_once_through_compaction_and_vacuum(lake, stream, save, on_engine):
    for name, ids in (("a", range(3)), ("b", range(3, 5))):
        save(f"inbox/{name}.csv", "post_id,text\n" + lines(ids))
    assert stream("--max-files", 1, *on_engine).summary["batches"] == 2
    lake.output.optimize.compact()
    vacuum(lake.output)
    forget_history(lake.features)
    assert stream(*on_engine).summary["status"] == "up to date"
    save("inbox/c.csv", "post_id,text\n" + lines([5]))
    assert stream(*on_engine).summary["rows"] == 1
    check_mirrors(lake.rows(), posts(range(6)), lake.toy)


def test_a_stream_that_dies_at_any_step_gives_good_and_bad_rows_once(lake, stream, save):
    def die():
        raise Death

    save("inbox/a.csv", "post_id,text\n" + lines(range(3)) + "3,too,many\n")
    for step in itertools.count(1):
        shutil.rmtree(lake.features, ignore_errors=True)
        with pytest.MonkeyPatch.context() as patch, suppress(Death):
            at_step(patch, step, die, in_catalog=False)
            stream()
            break
        assert stream().code == 0
        check_mirrors(lake.rows(), posts(range(3)), lake.toy)
        bad = [line for file in lake.features.rglob("*.jsonl") for line in file.read_text().splitlines()]
        assert [json.loads(line)["row"] for line in bad] == [4]
    assert step > 10


def test_the_last_row_of_an_upload_that_was_cut_off_is_replaced(lake, stream, save, cli):
    whole = "post_id,text\n" + lines(range(12))
    save("inbox/0.csv", "post_id,text\n" + lines([20]))
    save("inbox/a.csv", whole[:-5])
    assert stream("--max-files", 1).summary["rows"] == 13
    lake.output.optimize.compact()
    save("inbox/a.csv", whole + lines([12]))
    assert stream().summary["rows"] == 2
    check_mirrors(lake.rows(), posts([*range(13), 20]), lake.toy)
    assert cli("inspect", lake.features).summary["counts"]["rows"] == 14


def test_the_summary_of_a_query_counts_the_tokens_and_bad_rows_of_its_own_batches(lake, stream, save):
    """A stream from Kafka reads its summary from the output, so the batches of files can stand in for it."""
    save("inbox/a.csv", "post_id,text\n" + lines(range(3)) + "3,too,many\n")
    stream()
    query = SimpleNamespace(manifest_at_start=read_manifest(Location.of(lake.features)))
    operation = SimpleNamespace(encoder=Encoder.load(lake.toy.model))
    job = SimpleNamespace(output=SimpleNamespace(place=lake.features), operation=operation)
    progress = _QueryProgress(query, job, {"batches": 0})
    save("inbox/b.csv", "post_id,text\n" + lines([4, 5]) + "6,too,many\n")
    stream()
    lake.output.delete("post_id = '0'")
    progress.update()
    assert [progress.summary[name] for name in ("batches", "rows", "tokens", "quarantined_rows")] == [
        1,
        2,
        4,
        1,
    ]


def test_a_new_column_joins_only_when_asked(lake, stream, save):
    save("inbox/a.csv", "post_id,text\n1,w1\n")
    stream()
    save("inbox/b.csv", "post_id,text,day\n2,w2,x\n")
    assert "--add-columns" in stream().err
    save("inbox/c.csv", "post_id,text,day\n3,w3,y\n")
    assert stream("--add-columns").code == 0
    assert {row["post_id"]: row["day"] for row in lake.rows()} == {"1": None, "2": None, "3": "y"}


def test_a_stream_and_a_single_run_never_share_a_table(lake, stream, save, tmp_path):
    save("inbox/a.csv", "post_id,text\n1,w1\n")
    lake.write(range(3))
    stream()
    assert stream("--bits", 8).refused("other bits")
    assert lake.encode("--overwrite").refused("batches of a stream")
    (lake.features).rename(tmp_path / "moved")
    lake.encode()
    assert stream().refused("never replaces or joins")


def test_stream_follows_a_table_into_a_table(lake, cli, tmp_path):
    lake.write(range(6))
    assert cli("stream", *lake.flags, "--once").summary["rows"] == 6
    assert cli("stream", *lake.flags, "--once").summary["status"] == "up to date"
    lake.source.delete("post_id = 1")
    assert cli("stream", *lake.flags, "--once").summary["removed_rows"] == 1
    lake.check()
    assert cli("stream", *lake.flags[:6], "--output", tmp_path / "out").refused("--output-format delta")


def test_a_running_stream_takes_each_new_version(lake, cli, monkeypatch):
    changes = iter([lambda: lake.write([6]), lambda: None, lambda: lake.source.delete("post_id = 1")])

    class Pause:
        """Changes the source between two looks, and then asks to stop."""

        stopped = False

        def is_set(self):
            return self.stopped

        def wait(self, seconds):
            next(changes, lambda: setattr(self, "stopped", True))()

    lake.write(range(6))
    monkeypatch.setattr("sparkpool.commands.stream.threading", type("threading", (), {"Event": Pause}))
    done = cli("stream", *lake.flags).summary
    assert (done["status"], done["batches"], done["rows"], done["removed_rows"]) == ("stopped", 3, 7, 1)
    lake.check()


def test_a_running_stream_outlives_a_compaction_during_its_run(lake, cli, monkeypatch):
    for post_id in range(2):
        lake.write([post_id])
        lake.follow()
    lake.write([2])
    commit, stop = DeltaChange.commit, threading.Event()

    def after_a_compaction(*arguments):
        lake.output.optimize.compact()  # The second time, there is nothing to compact.
        commit(*arguments)
        stop.set()

    monkeypatch.setattr(DeltaChange, "commit", after_a_compaction)
    monkeypatch.setattr("sparkpool.commands.stream.threading", SimpleNamespace(Event=lambda: stop))
    done = cli("stream", *lake.flags).summary
    assert (done["status"], done["batches"], done["rows"]) == ("stopped", 1, 1)
    lake.check()


def test_write_stream_gives_each_row_once_though_spark_replays_a_batch(lake, spark, tmp_path):
    from sparkpool.spark import write_stream

    def run(**options):
        arriving = spark.readStream.schema("post_id string, text string").parquet(str(inbox))
        write_stream(arriving, lake.toy.model, lake.features, once=True, **options).awaitTermination()

    (inbox := tmp_path / "inbox").mkdir()
    pl.DataFrame(posts(range(4))).write_parquet(inbox / "a.parquet")
    run(output_format="delta")
    for file in (lake.features / "_checkpoint/spark/commits").iterdir():
        file.unlink()
    vacuum(lake.output)
    pl.DataFrame(posts(range(4, 6))).write_parquet(inbox / "b.parquet")
    run(output_format="delta")
    check_mirrors(lake.rows(), posts(range(6)), lake.toy)
    with pytest.raises(SparkpoolError, match="is a Delta table"):
        run()

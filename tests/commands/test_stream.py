import itertools
import json
import os
import shutil
import signal
import threading
import time

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import read_features
from sparkpool.commands.common.file_stream import FileStream
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher
from tests.feeds import check_folder, check_rows, contents, drop, text_of
from tests.flags import overridden


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in [1]").mkdir()
    return tmp_path / "in [1]"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def stream(cli, toy, inbox, out):
    def run(*flags, once=True):
        arguments = overridden(
            ("--model", toy.model, "--input", inbox, "--output", out, "--id", "id"), *flags
        )
        return cli("stream", *arguments, *["--once"] * once)

    return run


@pytest.mark.parametrize("writer", ["arrow", pytest.param("spark", marks=pytest.mark.slow)])
def test_each_file_is_encoded_once_and_every_reader_sees_it(stream, cli, spark, toy, inbox, out, writer):
    names = ["a.csv", "deep/b c%20.csv", "2024-01-31T10:00.csv", "x[1]{2}*.csv", "é+#?.csv"]
    for number, name in enumerate(names):
        drop(inbox / name, range(10 * number, 10 * number + 10), batch="mine")
    for name in (".hidden.csv", "_x.csv", "x.csv.tmp", "x.csv.part", "_temporary/x.csv"):
        drop(inbox / name, [999])
    (inbox / "filled later.csv").touch()
    first = stream("--writer", writer, "--max-files", 3).summary
    assert (first["batches"], first["files"], first["rows"]) == (2, 5, 50)

    os.utime(drop(inbox / "late.csv", [50]), (86400, 86400))
    (inbox / "filled later.csv").write_text(f"batch,text,id,extra\nmine,{text_of(51)},51,x\n")
    drop(inbox / "a.csv", [0, 998])
    second = stream("--writer", writer)
    assert second.code == 3 and "a.csv has changed" in second.err
    assert stream("--skip", "a.csv").summary["status"] == "up to date"

    for step in ("as written", "compacted"):
        check_folder(toy, out, range(52))
        pattern = f"{out}/**/*.parquet"
        for frame in (
            spark.read.parquet(str(out)).toPandas(),
            duckdb.execute("select * from read_parquet(?)", [pattern]).df(),
            pl.read_parquet(pattern).to_pandas(),
        ):
            check_rows(toy, range(52), frame.id, frame.features)
            assert set(frame.input_batch.dropna()) == {"mine"}
        history = cli("inspect", out).summary["history"]
        assert [(b["batch"], b["input_files"], b["counts"]["rows"]) for b in history] == [
            (0, 3, 30),
            (1, 2, 20),
            (2, 2, 2),
        ]
        assert cli("compact", out).summary["status"] == ("written" if step == "as written" else "up to date")
    assert len(list(out.rglob("*.parquet"))) == 1

    drop(inbox / "after.csv", [52])
    assert stream("--writer", writer).summary["rows"] == 1
    check_folder(toy, out, range(53))
    assert cli("compact", out).summary["files_after"] == 1
    assert len(cli("inspect", out).summary["history"]) == 4
    assert sorted(file.name for file in out.parent.iterdir()) == ["in [1]", "out"]


def test_bad_rows_and_files_are_set_aside_and_pin_no_columns(stream, toy, inbox, out):
    (inbox / "broken.parquet").write_bytes(b"not parquet")
    assert stream().summary["quarantined_files"] == 1
    (inbox / "a.csv").write_text(f"id,text,topic\n1,{text_of(1)},x\n2,w1,x,too many\n")
    summary = stream().summary

    assert (summary["rows_in"], summary["rows"], summary["quarantined_rows"]) == (2, 1, 1)
    assert list(read_features(out)[1].topic) == ["x"]
    bad = [json.loads(file.read_text()) for file in sorted(out.glob("batch=*/_quarantine/*.jsonl"))]
    assert [(entry["file"], entry["row"]) for entry in bad] == [("broken.parquet", None), ("a.csv", 2)]
    assert all(entry["reason"] for entry in bad)
    check_folder(toy, out, [1])


def test_a_refused_batch_changes_nothing_and_is_tried_again(stream, toy, inbox, out, tmp_path):
    def save(name, id, stars, text=None):
        pq.write_table(pa.table({"id": [id], "text": [text or text_of(id)], "stars": [stars]}), inbox / name)

    save("a.parquet", 1, 5)
    save("b.parquet", 2, 5, "unheard of")
    stored = tmp_path / "summary.json"
    gated = stream("--max-files", 1, "--min-known-share", 0.5, "--summary", stored)
    assert gated.code == 3 and "b.parquet" in gated.err and "0.0% of its tokens" in gated.err
    summary = json.loads(stored.read_text())
    assert (summary["status"], summary["rows"], summary["gates"]) == ("refused", 1, ["min_known_share"])
    before = contents(out)

    save("b.parquet", 2, "five")
    assert stream("--bad-rows", "fail").refused("'stars'", "b.parquet", "int64")
    assert contents(out) == before
    save("b.parquet", 2, 4)
    assert stream().summary["changed_files"] == []
    check_folder(toy, out, [1, 2])
    assert stream("--min-rows", 1).code == 3


def test_what_would_mix_or_double_rows_is_refused(stream, cli, toy, inbox, out, tmp_path):
    drop(inbox / "day/a.csv", [1])
    assert stream().code == 0
    before = contents(out)
    other = tmp_path / "other"
    (tmp_path / "other.txt").write_text("w1 1 2\nw2 3 4\n")
    assert cli("fit", "--vectors", tmp_path / "other.txt", "--method", "mean", "--model", other).code == 0

    assert stream("--model", other).refused("other model", "new folder")
    assert stream("--keep", "id").refused("settings (keep)")
    assert stream("--input", inbox / "day").refused("reads", "new folder")
    assert stream("--input", tmp_path / "nowhere").refused("no folder")
    assert stream("--output", inbox / "out").refused("inside the input")
    assert stream("--input", inbox / "*/*.csv", "--output", inbox / "out").refused("inside the input")
    assert cli("encode", "--model", toy.model, "--input", inbox, "--output", out).refused("another layout")
    with Publisher(out, "features"):
        assert stream().refused("Another job")
        assert cli("compact", out).refused("Another job")
    assert contents(out) == before

    shutil.rmtree(out / "_checkpoint")
    assert stream().refused("checkpoint", "new folder")
    check_folder(toy, out, [1])


def test_a_stream_takes_a_pattern_and_joins_no_other_layout(stream, cli, toy, inbox, out):
    drop(inbox / "keep/a.csv", [1])
    drop(inbox / "skip/b.csv", [2])
    assert stream("--input", inbox.parent / "in*/k*/*.csv", "--output", inbox.parent / "_out").code == 0
    check_folder(toy, inbox.parent / "_out", [1])
    assert cli("encode", "--model", toy.model, "--input", inbox, "--output", out).code == 0
    assert stream().refused("sparkpool encode")
    assert cli("compact", out).refused("not a stream")


class Crash(BaseException):
    pass


@pytest.mark.parametrize("moved", ["batch=1", "_manifest.json"])
def test_a_crash_on_either_side_of_the_commit_loses_and_doubles_nothing(stream, toy, inbox, out, moved):
    drop(inbox / "a.csv", [1])
    assert stream().code == 0
    drop(inbox / "b.csv", [2])
    move = Location.move_to

    def crashing(self, target):
        if target.name == moved:
            raise Crash
        move(self, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Location, "move_to", crashing)
        stream()
    assert len(pd.read_parquet(out)) == (1 if moved == "batch=1" else 2)
    drop(inbox / "c.csv", [3])
    assert stream().code == 0
    check_folder(toy, out, [1, 2, 3])


def test_a_running_stream_takes_new_files_and_stops_on_sigterm(stream, toy, inbox, out):

    def produce():
        deadline = time.monotonic() + 300
        for number in range(3):
            drop(inbox / f"{number}.csv", [number])
            while not (out / f"batch={number}").exists() and time.monotonic() < deadline:
                if ended.wait(0.1):
                    return
        os.kill(os.getpid(), signal.SIGTERM)

    ended, producer = threading.Event(), threading.Thread(target=produce)
    producer.start()
    try:
        summary = stream("--every", 0.2, once=False).summary
    finally:
        ended.set()
        producer.join()
    assert (summary["status"], summary["batches"], summary["changed_files"]) == ("stopped", 3, [])
    check_folder(toy, out, range(3))


def test_a_running_stream_outlives_a_rotation_during_a_batch_and_a_file_that_waits(
    stream, toy, inbox, out, monkeypatch
):
    log, publish, looks = drop(inbox / "app.csv", range(30)), FileStream._publish, itertools.count()
    shutil.copy(drop(inbox / "a.csv", range(100, 130)), inbox / "copy.csv")

    def rotating(self, batch):
        if not (inbox / "app.csv.1").exists():
            log.rename(inbox / "app.csv.1")
            drop(log, [30])
        publish(self, batch)

    def look(*arguments, real=FileStream.look):
        yield from real(*arguments)
        if next(looks) == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(FileStream, "_publish", rotating)
    monkeypatch.setattr(FileStream, "look", look)
    outcome = stream("--every", 0.01, once=False)
    assert outcome.summary["changed_files"] == ["copy.csv"] and outcome.err.count("--take=copy.csv") == 1
    check_folder(toy, out, [*range(31), *range(100, 130)])


def test_a_stream_of_pairs_holds_what_encode_writes(cli, toy, tmp_path):
    drop(tmp_path / "in/a.csv", range(5), other="w3 w4")
    flags = "--model", toy.model, "--input", tmp_path / "in", "--id", "id", "--pair-text", "other"
    assert cli("stream", *flags, "--once", "--output", tmp_path / "stream").summary["rows"] == 5
    assert cli("encode", *flags, "--output", tmp_path / "whole").code == 0
    streamed, whole = (read_features(tmp_path / name) for name in ("stream", "whole"))
    assert (streamed[0] == whole[0]).all() and list(streamed[1].cosine) == list(whole[1].cosine)


def test_a_top_level_predictor_leaves_a_stream_of_features(cli, toy, save, tmp_path):
    drop(tmp_path / "in/a.csv", range(5))
    config = save("job.toml", f'model = "{toy.model}"\npredictor = "elsewhere"\nid = "id"')
    places = "--input", tmp_path / "in", "--output", tmp_path / "out"
    assert cli("stream", "--config", config, *places, "--once").code == 0
    check_folder(toy, tmp_path / "out", range(5))

"""Storage that only the JVM reaches: a viewfs mount table onto a local folder."""

import bz2
import gzip
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from sparkpool import Encoder, SparkpoolError, read_features
from sparkpool.spark import readers
from sparkpool.spark.ml import TextPoolerModel
from sparkpool.store import lock
from sparkpool.store.location import Location


@pytest.fixture
def remote(spark, tmp_path):
    """The URI of `tmp_path`."""
    table = f"t{uuid.uuid4().hex}"  # Hadoop reads a mount table only once
    spark.conf.set(f"fs.viewfs.mounttable.{table}.link./data", tmp_path.as_uri())
    return f"viewfs://{table}/data"


def test_files_are_written_read_and_replaced(remote, tmp_path):
    content = np.random.default_rng(0).bytes(5 << 20)  # more than one call carries
    folder = Location.of(remote) / "a é+%20"
    folder.make_folder()
    (folder / "x").write_bytes(content)
    assert (tmp_path / "a é+%20/x").read_bytes() == (folder / "x").read_bytes() == content
    with (folder / "x").open() as file:
        assert (file.size(), file.read_at(3, 70_000)) == (len(content), content[70_000:70_003])
    (folder / "y").write_bytes(b"new")
    (folder / "y").move_to(folder / "x")
    assert [(file.location, file.size) for file in Location.of(remote).files()] == [(folder / "x", 3)]
    folder.delete()
    assert not folder.exists() and folder.files() == []
    with pytest.raises(FileNotFoundError):
        (folder / "x").read_bytes()


def test_a_summary_is_replaced_on_a_scheme_that_has_no_file_context(cli, spark, toy, remote, tmp_path):
    spark.conf.set("fs.plain.impl", "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme")
    assert (
        cli("inspect", toy.model, "--summary", f"{remote.replace('viewfs', 'plain', 1)}/run.json").code == 0
    )
    assert json.loads((tmp_path / "run.json").read_text())["exit_code"] == 0


def test_a_lease_holds_while_it_is_being_renewed(remote, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.01)  # so that renewals follow each other without a pause
    held = lock.acquire_lock(Location.of(remote) / "out")
    seen = set()
    while len(seen) < 30:
        held.check()
        seen.add(held._read()["expires"])
    held.release()
    assert Location.of(remote).files() == []


@pytest.mark.slow
def test_a_whole_run_lives_there(cli, toy, remote, tmp_path):
    texts = toy.texts(120)
    pd.DataFrame({"label": toy.means(texts)[:, 0] > 0.3, "text": texts}).to_csv(
        tmp_path / "in.csv", index=False
    )
    (tmp_path / "vectors.txt").write_bytes(toy.vectors.read_bytes())
    values = {"input": "in.csv", "vectors": "vectors.txt", "model": "model", "predictor": "predictor"}
    (tmp_path / "job.toml").write_text(
        "".join(f'{key} = "{remote}/{name}"\n' for key, name in values.items())
    )
    config = ["--config", f"{remote}/job.toml"]

    assert cli("fit", *config, "--method", "idf").summary["fitted"]["corpus"]["texts"] == 120
    encode = ["encode", *config, "--output", f"{remote}/features"]
    assert cli(*encode).summary["writer"] == "spark"
    assert cli(*encode).summary["status"] == "up to date"
    assert cli(*encode, "--overwrite").summary["rows"] == 120
    matrix, columns = read_features(f"{remote}/features")
    assert sorted(columns.source_row) == list(range(1, 121))
    expected = Encoder.load(f"{remote}/model").encode([texts[row - 1] for row in columns.source_row])
    np.testing.assert_array_equal(matrix, expected)

    chosen = ["--features", f"{remote}/features", "--where", "source_row > 20"]
    assert cli("train", *config, *chosen, "--label", "label", "--c", "1").summary["rows"] == 100
    assert cli("evaluate", *config, *chosen[:2]).summary["accuracy"] > 0.7
    assert not [path for path in tmp_path.iterdir() if "lock" in path.name or "staging" in path.name]


@pytest.mark.slow
def test_streams_and_partitions_live_there(cli, toy, remote, tmp_path):
    (tmp_path / "in").mkdir()
    common = ["--model", toy.model, "--input", f"{remote}/in", "--bad-rows", "fail"]
    for day in "12":
        (tmp_path / f"in/{day}.csv").write_text(f"day,text\n{day},w{day}\n")
        assert cli("stream", *common, "--output", f"{remote}/stream", "--once").summary["rows"] == 1
        by_day = ["--output", f"{remote}/days", "--partition-by", "day", "--where", f"day = '{day}'"]
        assert cli("encode", *common, *by_day).summary["status"] == "written"
    assert cli("compact", f"{remote}/stream").summary["rows"] == 2
    for name in ("stream", "days"):
        matrix, columns = read_features(f"{remote}/{name}")
        assert sorted(columns.source_file) == ["1.csv", "2.csv"]
        np.testing.assert_allclose(matrix, toy.means("w" + columns.day), atol=1e-6)


IRREGULAR = {
    "day=07/a+é b.csv": b'\xef\xbb\xbfzip,text\r\n007,"w1\r\n""w2"" \\"\r\n,NA\r\n',
    "day=07/b.csv.gz": gzip.compress(b"text,zip\nw3,009\n"),
    "day=07/c.csv.bz2": bz2.compress(b"text,day\nw3,08"),
    "padded.csv": b'text, note\nw1, "a, b"\nw2, c',
    "quoted.tsv": b'text\tnote\nw1\t"a ""b"""\n',
    "joined.csv": b"text,note\nw1,a\n,\ntext,note\nw2,b\n",
    "a.jsonl": b'{"text": "w4", "n": null}\n',
    "b.json": b'[{"text": "w5",\n"n": 9007199254740993}]',
    "blank.csv": b"\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["whole", "by lines", "parquet", "range index"])
def test_files_give_the_rows_that_they_give_on_a_disk(cli, toy, remote, save, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(readers, "WHOLE_BYTES", 10 if kind == "by lines" else 1000)
    table = pd.DataFrame({"text": ["w1", None], "day": "08"})
    files = {
        "parquet": {
            "day=07/n=1/a b.parquet": table.to_parquet(),
            "day=9/b.parquet": table[["text"]].to_parquet(),
        },
        "range index": {"a.parquet": table.rename_axis("key").to_parquet()},
    }
    for name, content in files.get(kind, IRREGULAR).items():
        save(f"in [1]/{name}", content)
    found = []
    for number, place in enumerate([tmp_path, remote]):
        out = tmp_path / f"out-{number}"
        counts = cli("encode", "--model", toy.model, "--input", f"{place}/in [1]", "--output", out).summary
        rows = pq.read_table(out).sort_by([("source_file", "ascending"), ("source_row", "ascending")])
        found.append((counts["rows_in"], rows.to_pylist()))
    assert found[0] == found[1] and found[0][0] > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "flags", "phrase"),
    [
        ("a.csv", b"text\nw1\ncaf\xe9\n", [], "--encoding"),
        ("a.csv.gz", gzip.compress(b"text\nw1\nw2\n")[:-10], [], "cut off"),
        (
            "a.csv.bz2",
            bz2.compress(np.random.default_rng(0).bytes(99_000).hex("\n", 9).encode(), 1)[:-99],
            ["--columns", "text"],
            "cut off",
        ),
        ("a.csv", b"text\nw1\n", ["--bad-rows", "quarantine"], "--bad-rows fail"),
        ("a.csv", b"text\nw1\n", ["--writer", "arrow"], "--writer spark"),
    ],
    ids=["invalid bytes", "cut gzip", "cut bzip2", "quarantine", "writer"],
)
def test_refusals_leave_nothing(cli, toy, remote, save, tmp_path, monkeypatch, name, content, flags, phrase):
    monkeypatch.setattr(readers, "WHOLE_BYTES", 10)
    save(f"in/{name}", content)
    places = ["--input", f"{remote}/in", "--output", f"{remote}/out"]
    assert cli("encode", "--model", toy.model, *places, *flags).refused(phrase)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.slow
def test_rows_that_sparks_writer_puts_elsewhere_never_replace_an_output(
    cli, toy, save, tmp_path, monkeypatch
):
    encode = "encode", "--model", toy.model, "--input", save("in.txt", "w1\nw2"), "--output", tmp_path / "out"
    assert cli(*encode).code == 0
    monkeypatch.setattr(Location, "spark_uri", f"file:{tmp_path}/elsewhere")
    failed = cli(*encode, "--overwrite", "--writer", "spark")
    assert failed.code and "nothing is published" in failed.err
    assert len(read_features(tmp_path / "out")[0]) == 2


@pytest.mark.slow
def test_a_tables_files_tell_whether_it_has_changed(cli, spark, toy, remote, tmp_path):
    (tmp_path / "a b").mkdir()
    pd.DataFrame({"text": ["w1"]}).to_parquet(tmp_path / "a b/part.parquet")
    spark.sql(f"create table remote_posts using parquet location '{remote}/a b'")
    command = ["encode", "--model", toy.model, "--table", "remote_posts", "--output", tmp_path / "out"]
    assert [cli(*command).summary["status"] for _ in range(2)] == ["written", "up to date"]


def test_an_unknown_scheme_is_a_users_mistake(cli):
    assert cli("inspect", "nosuch:///model").refused("nosuch")


def test_a_pipeline_stage_is_saved_there(toy, remote, tmp_path):
    TextPoolerModel(toy.model).save(f"{remote}/stage")
    assert (tmp_path / "stage/model/_manifest.json").exists()
    assert TextPoolerModel.load(f"{remote}/stage").encoder.fingerprint == Encoder.load(toy.model).fingerprint
    with pytest.raises(SparkpoolError, match="exists"):
        TextPoolerModel(toy.model).save(f"{remote}/stage")

"""Storage that only the JVM reaches: a viewfs mount table onto a local folder."""

import gzip
import json
import uuid

import numpy as np
import pandas as pd
import pytest

from sparkpool import Encoder, SparkpoolError, read_features
from sparkpool.spark.ml import TextPoolerModel
from sparkpool.store import lock
from sparkpool.store.location import Location


@pytest.fixture
def remote(spark, tmp_path):
    """The URI of `tmp_path`."""
    table = f"t{uuid.uuid4().hex}"  # Hadoop reads a mount table only once
    spark.conf.set(f"fs.viewfs.mounttable.{table}.link./data", tmp_path.as_uri())
    return f"viewfs://{table}/data"


def encoded(cli, toy, remote, tmp_path, name, *flags):
    arguments = ["--model", toy.model, "--input", f"{remote}/{name}", "--output", tmp_path / "out", *flags]
    assert cli("encode", *arguments).summary["status"] == "written"
    matrix, columns = read_features(tmp_path / "out")
    columns = columns.sort_values(["source_file", "source_row"])
    return matrix[columns.index], columns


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
    assert cli("evaluate", *config, *chosen).summary["accuracy"] > 0.7
    assert cli("predict", *config, "--output", f"{remote}/predictions").summary["rows"] == 120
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


@pytest.mark.slow
def test_csv_is_rfc_4180_and_traced(cli, toy, remote, tmp_path):
    folder = tmp_path / "in [1]" / "day=07"
    folder.mkdir(parents=True)
    (folder / "a+é b.csv").write_bytes(b'\xef\xbb\xbfzip,text\r\n007,"w1\r\n""w2"" \\"\r\n008,NA\r\n')
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"zip,text\n009,w3\n"))
    matrix, columns = encoded(cli, toy, remote, tmp_path, "in [1]")
    np.testing.assert_allclose(matrix, toy.means(["w1 w2", "", "w3"]), atol=1e-6)
    assert columns[["zip", "day", "source_file", "source_row", "n_tokens"]].values.tolist() == [
        ["007", "07", "day=07/a+é b.csv", 1, 2],
        ["008", "07", "day=07/a+é b.csv", 2, 1],
        ["009", "07", "day=07/b.csv.gz", 1, 1],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "notes"),
    [
        ("padded.csv", 'text, note\nw1, "a, b"\nw2, c\n', ["a, b", "c"]),
        ("quoted.tsv", 'text\tnote\nw1\t"a ""b"""\n', ['"a ""b"""']),
        ("joined.csv", "text,note\nw1,a\n,\ntext,note\nw2,b\n", ["a", "(null)", "note", "b"]),
        ("joined.tsv", "text\tnote\nw1\ta\n\t\ntext\tnote\nw2\tb\n", ["a", "note", "b"]),
        ("excel.txt", "text\tnote\nw1\ta\n", ["a"]),
    ],
)
def test_irregular_tables(cli, toy, remote, tmp_path, name, content, notes):
    (tmp_path / name).write_text(content)
    flags = ["--delimiter", "tab"] if name.endswith(".txt") else []
    assert encoded(cli, toy, remote, tmp_path, name, *flags)[1].note.fillna("(null)").tolist() == notes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.tsv", "in.jsonl", "in.txt", "in.parquet"])
def test_other_formats(cli, toy, remote, tmp_path, name):
    texts = ['"w1 w2', "w3", 'w4"']
    writers = {
        "in.tsv": lambda file: file.write_text("text\tn\n" + "".join(f"{text}\t1\n" for text in texts)),
        "in.jsonl": lambda file: file.write_text("".join(json.dumps({"text": t}) + "\n" for t in texts)),
        "in.txt": lambda file: file.write_text("\n".join(texts)),
        "in.parquet": pd.DataFrame({"text": texts}).to_parquet,
    }
    writers[name](tmp_path / name)
    matrix, columns = encoded(cli, toy, remote, tmp_path, name)
    np.testing.assert_allclose(matrix, toy.means(["w1 w2", "w3", "w4"]), atol=1e-6)
    assert columns[["source_file", "source_row"]].values.tolist() == [[name, row] for row in (1, 2, 3)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "flags", "phrase"),
    [
        ({"a.csv": "id,text\n1,w1\n2,w2,w3\n"}, [], "Malformed"),
        ({"a.csv": "id,text\n1,w1\n", "b.csv": "text,id\nw2,2\n"}, [], "header"),
        ({"a.jsonl": '{"text": "w1"}\n{"text": \n'}, [], "Malformed"),
        ({"a.csv": "text\nw1\n", "b.jsonl": "{}"}, [], "one format"),
        ({"a.txt": "id\ttext\n1\tw1\n"}, [], "--delimiter"),
        ({"a.csv": "id,body\n1,w1\n"}, [], "no column 'text'"),
        ({"a.csv": "text\nw1\n"}, ["--bad-rows", "quarantine"], "--bad-rows fail"),
        ({"a.csv": "text\nw1\n"}, ["--writer", "arrow"], "--writer spark"),
    ],
)
def test_refusals_leave_nothing(cli, toy, remote, tmp_path, files, flags, phrase):
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).write_text(content)
    places = ["--input", f"{remote}/in", "--output", f"{remote}/out"]
    assert cli("encode", "--model", toy.model, *places, *flags).refused(phrase)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.slow
def test_a_tables_files_tell_whether_it_has_changed(cli, spark, toy, remote, tmp_path):
    (tmp_path / "a b").mkdir()
    pd.DataFrame({"text": ["w1"]}).to_parquet(tmp_path / "a b/part.parquet")
    spark.read.parquet(f"{remote}/a b").createOrReplaceTempView("remote_posts")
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

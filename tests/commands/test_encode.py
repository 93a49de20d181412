import csv
import datetime as dt
import decimal
import json
import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import read_features
from tests.flags import overridden

WRITERS = ["arrow", "spark"]


def close(found, expected):
    np.testing.assert_allclose(np.array(list(found)), expected, rtol=0, atol=1e-5, equal_nan=False)


def write_csv(path, header, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def contents(folder):
    return {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def encode(cli, toy, tmp_path):
    def run(source, *flags):
        places = "--model", toy.model, "--input", source, "--output", tmp_path / "out"
        return cli("encode", *overridden(places, *flags))

    return run


@pytest.mark.parametrize("writer", WRITERS)
def test_every_row_comes_out_once_and_can_be_traced(encode, toy, tmp_path, writer):
    many = toy.texts(15_000)  # large enough to be cut between tasks
    few = ['w1 "w2"\nw3', "", "unheard NA"]
    write_csv(tmp_path / "in/a é.csv", ["code", "text"], [(f"{n:06}", text) for n, text in enumerate(many)])
    write_csv(tmp_path / "in/b.csv", ["Text", "code"], [(text, "007") for text in few])

    summary = encode(tmp_path / "in", "--writer", writer).summary

    matrix, columns = read_features(tmp_path / "out")
    columns = columns.sort_values(["source_file", "source_row"])
    texts = [*many, "w1 w2 w3", "", "unheard NA"]
    close(matrix[columns.index], toy.means(texts))
    assert list(columns) == ["code", "source_file", "source_row", "n_tokens", "n_known"]
    assert list(columns.code) == [f"{n:06}" for n in range(15_000)] + ["007"] * 3
    assert list(columns.source_file) == ["a é.csv"] * 15_000 + ["b.csv"] * 3
    assert list(columns.source_row) == [*range(1, 15_001), 1, 2, 3]
    words = " ".join(texts).split()
    assert summary["rows"] == summary["rows_in"] == 15_003
    assert (summary["tokens"], summary["known_tokens"]) == (len(words), sum(w in toy.table for w in words))
    assert summary["empty_rows"] == sum(not set(text.split()) & toy.table.keys() for text in texts)
    assert (summary["unknown_words"][0]["word"], summary["writer"]) == ("unheard", writer)
    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    assert len(manifest["files"]) > 1
    listed = {"_SUCCESS", "_manifest.json", *(file["name"] for file in manifest["files"])}
    assert {file.name for file in (tmp_path / "out").iterdir()} == listed
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("writer", WRITERS)
def test_spark_pandas_polars_and_duckdb_read_the_same_values(encode, spark, toy, tmp_path, writer):
    moment = dt.datetime(2024, 3, 31, 1, 30, 0, 123456)
    kept = {
        "id": [1, 2**53 + 1],
        "small": pa.array([255, 0], pa.uint8()),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "naive": pa.array([moment, moment], pa.timestamp("ns")),
        "price": [decimal.Decimal("1.10"), decimal.Decimal("-2.25")],
        "day": [dt.date(2024, 2, 29), dt.date(1960, 1, 1)],
        "tags": [["x"], ["y", "z"]],
    }
    zoned = pa.array([moment, moment], pa.timestamp("ns", "Europe/Paris"))
    pq.write_table(pa.table({**kept, "zoned": zoned, "text": ["w1 w2", None]}), tmp_path / "in.parquet")

    outcome = encode(tmp_path / "in.parquet", "--id", "id", "--writer", writer)

    assert outcome.summary["rows"] == 2 and "microseconds" in outcome.err
    out, pattern = str(tmp_path / "out"), f"{tmp_path}/out/**/*.parquet"
    for table in (
        spark.read.parquet(out).toArrow(),
        pa.Table.from_pandas(pd.read_parquet(out)),
        pl.read_parquet(pattern).to_arrow(),
        pa.table(duckdb.read_parquet(pattern).arrow()),
    ):
        assert table.column_names == [*kept, "zoned", "features", "n_tokens", "n_known"]
        assert table.select(list(kept)).to_pylist() == pa.table(kept).to_pylist()
        assert table["zoned"][0].as_py() == moment.replace(tzinfo=dt.UTC)
        assert table["features"].type.value_type == pa.float32()
        close(table["features"].to_pylist(), toy.means(["w1 w2", None]))


def test_a_rerun_does_nothing_and_anything_else_needs_overwrite(encode, cli, toy, tmp_path):
    source = write_csv(tmp_path / "in.csv", ["n", "text"], [(1, "w1")])
    assert encode(source).summary["status"] == "written"
    before = contents(tmp_path / "out")

    assert encode(source).summary["status"] == "up to date"
    assert encode(source, "--id", "n").refused("settings (id)", "--overwrite")
    assert cli(
        "fit", "--vectors", toy.vectors, "--method", "mean", "--normalize", "--model", tmp_path / "m"
    ).summary
    assert encode(source, "--model", tmp_path / "m").refused("other model", "--overwrite")
    source.write_text('n,text\n1,w1\n2,"w2\n')
    assert encode(source).refused("other inputs", "--overwrite")
    assert encode(source, "--overwrite").refused("in.csv", "w2")
    assert contents(tmp_path / "out") == before

    write_csv(source, ["n", "text"], [(1, "w1"), (2, "w2")])
    assert encode(source, "--overwrite").summary["rows"] == 2
    close(pd.read_parquet(tmp_path / "out").features, toy.means(["w1", "w2"]))


@pytest.mark.parametrize("flags", [(), ("--writer", "spark"), ("--where", "n <> '9'")])
def test_bad_rows_can_be_set_aside(encode, tmp_path, flags):
    (tmp_path / "in.csv").write_text("n,text\n1,w1\n2,w2,extra\n3,w3\n")
    summary = encode(tmp_path / "in.csv", "--bad-rows", "quarantine", *flags).summary
    assert (summary["rows_in"], summary["rows"], summary["quarantined_rows"]) == (3, 2, 1)
    assert list(pd.read_parquet(tmp_path / "out").source_row) == [1, 3]
    (bad,) = [json.loads(file.read_text()) for file in (tmp_path / "out/_quarantine").iterdir()]
    assert (bad["file"], bad["row"], bad["content"].strip()) == ("in.csv", 2, "2,w2,extra")


def test_where_keep_nested_text_and_a_taken_name(encode, toy, tmp_path):
    rows = [{"features": n, "other": 0, "post": {"body": f"w{n}"}, "title": "w9"} for n in range(3)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ("--text", "title", "--text", "post.body", "--keep", "features", "--where", "features > 0")
    assert encode(tmp_path / "in.jsonl", *flags).summary["rows"] == 2
    matrix, columns = read_features(tmp_path / "out", columns=["input_features", "source_row"])
    assert columns.values.tolist() == [[1, 2], [2, 3]]
    close(matrix, toy.means(["w9 w1", "w9 w2"]))


def test_a_catalog_table_is_encoded_again_only_when_it_changes(cli, spark, toy, tmp_path):
    frame = spark.createDataFrame([(1, ["w1", "W2"]), (2, None), (3, ["w3"])], "id int, words array<string>")
    frame = frame.selectExpr("*", "timestamp'2024-01-31 10:00:00Z' as seen")
    frame.write.saveAsTable("posts")
    command = ("encode", "--model", toy.model, "--table", "posts", "--text", "words", "--id", "id")
    command += ("--where", "id < 3", "--output", tmp_path / "out")
    assert cli(*command).summary["rows"] == 2
    close(pd.read_parquet(tmp_path / "out").sort_values("id").features, toy.means(["w1 w2", None]))
    assert cli(*command).summary["status"] == "up to date"
    frame.write.insertInto("posts")
    assert cli(*command).refused("other inputs")
    assert cli(*overridden(command, "--table", "absent")).refused("absent", "--table")


@pytest.mark.parametrize("writer", WRITERS)
def test_no_rows_still_give_a_folder_that_opens(encode, tmp_path, writer):
    outcome = encode(write_csv(tmp_path / "in.csv", ["n", "text"], []), "--writer", writer)
    assert outcome.summary["rows"] == 0 and "no rows" in outcome.err
    assert pd.read_parquet(tmp_path / "out").shape == (0, 6)
    assert read_features(tmp_path / "out")[0].shape == (0, 8)


def test_few_known_tokens_draw_a_warning(encode, tmp_path):
    (tmp_path / "in.txt").write_text("uno dos w1\ndos\n")
    outcome = encode(tmp_path / "in.txt")
    assert outcome.summary["unknown_words"] == [{"word": "dos", "count": 2}, {"word": "uno", "count": 1}]
    assert "Only 25.0% of the tokens are known" in outcome.err


def test_the_yahoo_settings_read_escaped_line_breaks(encode, toy, tmp_path, pytestconfig):
    (tmp_path / "in.csv").write_text('"5","w1\\nw2","","w3 ""w4"""\n')
    config = ("--config", pytestconfig.rootpath / "conf/yahoo.toml")
    assert encode(tmp_path / "in.csv", *config).summary["known_share"] == 1
    close(read_features(tmp_path / "out")[0], toy.means(["w1 w2 w3 w4"]))
    assert encode(tmp_path / "in.csv", *config, "--text", "best_answer", "--overwrite").summary["tokens"] == 2


def test_mistakes_name_their_cause_and_leave_nothing(encode, toy, tmp_path):
    source = write_csv(tmp_path / "in/good.csv", ["n", "text"], [("x", "w1")])
    (tmp_path / "ragged.csv").write_text("n,text\n" + "1,w1\n" * 5 + "2,w2,extra\n")
    (tmp_path / "latin.csv").write_bytes("n,text\n1,café\n".encode("cp1252"))
    assert encode(tmp_path / "absent.csv").refused("absent.csv", "--input")
    assert encode(source, "--text", "body").refused("'body'", "'n', 'text'")
    assert encode(source, "--keep", "m").refused("'m'", "'n', 'text'", "--keep")
    assert encode(source, "--table", "t").refused("either --input")
    assert encode(source, "--where", "n ===").refused("--where")
    assert encode(source, "--where", "size > 1").refused("size", "--where")
    assert encode(source, "--where", "n > 1").refused("'x'", "--where")
    assert encode(tmp_path / "ragged.csv").refused("ragged.csv", "2,w2,extra", "--bad-rows")
    assert encode(tmp_path / "ragged.csv", "--writer", "spark").refused("ragged.csv", "2,w2,extra")
    assert encode(tmp_path / "latin.csv").refused("latin.csv", "--encoding")
    assert encode(source, "--model", tmp_path / "in").refused("not a finished model")
    assert encode(source.parent, "--output", source.parent / "out").refused("inside the input")
    assert not (tmp_path / "out").exists() and [file.name for file in source.parent.iterdir()] == ["good.csv"]


def test_overwrite_never_touches_what_is_not_a_feature_folder(encode, toy, tmp_path):
    source = write_csv(tmp_path / "in.csv", ["text"], [("w1",)])
    write_csv(tmp_path / "out/mine.csv", ["precious"], [])
    shutil.copytree(toy.model, tmp_path / "model")
    before = contents(tmp_path)
    assert encode(source, "--overwrite").refused("sparkpool did not write it")
    assert encode(source, "--overwrite", "--output", tmp_path / "model").refused("is a model folder")
    assert contents(tmp_path) == before


def test_an_output_inside_the_input_is_refused_through_a_link_too(encode, tmp_path):
    write_csv(tmp_path / "real/a.csv", ["text"], [("w1",)])
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert encode(tmp_path / "link", "--output", tmp_path / "link/out").refused("inside the input")


def test_overwrite_spares_hidden_files_and_rows_of_no_partition(encode, tmp_path):
    source = write_csv(tmp_path / "in.csv", ["day", "text"], [(1, "w1")])
    assert encode(source).summary["rows"] == 1
    assert encode(source, "--partition-by", "day", "--overwrite").refused("not partitioned")
    (tmp_path / "out/.env").write_text("mine")
    before = contents(tmp_path / "out")
    assert encode(source, "--overwrite").refused(".env")
    assert contents(tmp_path / "out") == before


def test_stray_notes_never_become_rows_of_a_table(encode, tmp_path):
    assert encode(
        write_csv(tmp_path / "in.csv", ["day", "n", "text"], [(1, 1, "w1")]), "--partition-by=day"
    ).summary
    (tmp_path / "more/day=2").mkdir(parents=True)
    (tmp_path / "more/day=2/notes.txt").write_text("w1 w2\n")
    assert encode(tmp_path / "more", "--partition-by=day").refused("notes.txt", "plain text")


def test_a_secret_stays_out_of_messages(encode):
    outcome = encode("s3://KEY:abc/def@bucket/posts")
    assert outcome.refused("%2F") and "abc" not in outcome.err

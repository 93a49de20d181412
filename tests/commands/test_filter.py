import datetime
import decimal
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import Predictor, TextClassifier, TextRegressor


@pytest.fixture(scope="module")
def predictors(toy, tmp_path_factory):
    """`quality` predicts how often w0 occurs, and `kind` whether it does."""
    folder, texts = tmp_path_factory.mktemp("predictors"), toy.texts(300)
    counts = np.array([text.split().count("w0") for text in texts])
    TextRegressor(model=toy.model).fit(texts, counts).predictor_.save(folder / "quality")
    classifier = TextClassifier(model=toy.model).fit(texts, np.where(counts, "good", "poor"))
    classifier.predictor_.save(folder / "kind")
    return folder


@pytest.fixture
def crawl(toy, tmp_path):
    """1,000 rows in two files. Half of them have one text, and so one score."""
    rows = pd.DataFrame(
        {"text": toy.texts(500, 1) + ["w0 w5 w7"] * 500, "url": [f"u{n}" for n in range(1000)]}
    )
    (tmp_path / "crawl").mkdir()
    rows[::2].to_parquet(tmp_path / "crawl/a.parquet", index=False)
    rows[1::2].to_parquet(tmp_path / "crawl/b.parquet", index=False)
    return rows


@pytest.fixture
def run(cli, predictors, tmp_path):
    def run(*flags, predictor="quality", input="crawl", output="best"):
        places = "--predictor", predictors / predictor, "--input", tmp_path / input
        return cli("filter", *places, "--output", tmp_path / output, *flags)

    return run


def json_rows(folder):
    return [json.loads(line) for file in sorted(folder.glob("*.jsonl.gz")) for line in gzip.open(file)]


@pytest.mark.parametrize("share", [0.001, 0.2, 0.5, 0.8, 1])
def test_the_asked_share_is_kept_and_it_is_the_best(run, crawl, predictors, tmp_path, share):
    summary = run("--keep-share", share).summary
    kept = pd.read_parquet(tmp_path / "best")
    scores = pd.Series(Predictor.load(predictors / "quality").predict(crawl.text), crawl.url)
    assert list(kept.columns) == ["text", "url", "filter_score"]
    assert (len(kept), summary["dropped_rows"], summary["rows_in"]) == (1000 * share, 1000 - len(kept), 1000)
    assert kept.filter_score.tolist() == scores[kept.url].tolist()
    assert not (scores.drop(kept.url) > kept.filter_score.min()).any()
    assert summary["min_score"] == kept.filter_score.min()


def test_the_printed_threshold_keeps_the_same_rows(run, crawl, tmp_path):
    from sparkpool.commands.filter import describe

    crawl[:500].drop_duplicates("text").to_csv(tmp_path / "distinct.csv", index=False)
    first = run("--keep-share", 0.2, input="distinct.csv").summary
    again = run("--keep-share", 0.2, input="distinct.csv").summary
    assert (again["status"], again["min_score"]) == ("up to date", first["min_score"])
    flag = next(word for line in describe(first) for word in line.split() if word.startswith("--min-score"))
    assert run(flag, input="distinct.csv", output="later").summary["rows"] == first["rows"]
    assert run("--keep-share", 0.3, input="distinct.csv").refused("keep_share", "--overwrite")


def test_ties_fall_alike_on_spark(run, crawl, predictors, spark, tmp_path):
    import sparkpool.spark

    flags = "--keep-share", 0.5, "--id", "url"
    assert run(*flags).summary["rows"] == 500
    expected = set(pd.read_parquet(tmp_path / "best").url)
    assert 0 < len(expected & set(crawl.url[500:])) < 500
    for writer in ("arrow", "spark"):
        assert run(*flags, "--master", "local[2]", "--writer", writer, output=writer).summary["rows"] == 500
        assert set(pd.read_parquet(tmp_path / writer).url) == expected
    frame = spark.createDataFrame(crawl).repartition(3)
    kept = sparkpool.spark.filter(frame, predictors / "quality", keep_share=0.5, id="url").toPandas()
    assert (list(kept.columns), set(kept.url)) == (["text", "url", "filter_score"], expected)


def test_a_classifiers_score_is_the_probability_of_one_class(run, crawl, predictors, tmp_path):
    assert run("--min-score", 0, "--score-class", "Good", predictor="kind").summary["rows"] == 1000
    kept = pd.read_parquet(tmp_path / "best")
    answers = Predictor.load(predictors / "kind").answers(kept.text)
    sure = ~answers.unfamiliar & (answers.confidence > 0.5)
    expected = np.where(answers.prediction == "good", answers.confidence, 1 - answers.confidence)
    assert sure.mean() > 0.9
    np.testing.assert_allclose(kept.filter_score[sure], expected[sure], atol=1e-6)
    assert (kept.filter_score[answers.unfamiliar] <= 0.5).all()


def test_rows_stay_whole_in_parquet_and_in_json_lines(run, tmp_path):
    row = {
        "Body": "w0 é\u2028\n",
        "n": 2**60 + 1,
        "meta": {"tags": ["a"], "ratio": float("nan")},
        "day": datetime.date(2024, 1, 31),
        "price": decimal.Decimal("1.10"),
        "raw": b"\xff",
        "source_row": None,
    }
    table = pa.Table.from_pylist([row, row | {"source_row": "mine"}])
    pq.write_table(table, tmp_path / "rows.parquet")
    flags = "--text", "body", "--min-score=-100"
    assert run(*flags, input="rows.parquet").summary["rows"] == 2
    written = pq.read_table(tmp_path / "best").drop_columns("filter_score")
    assert written.schema.types == table.schema.types and repr(written.to_pylist()) == repr(table.to_pylist())

    assert run(*flags, "--output-format", "jsonl", input="rows.parquet").refused("output_format")
    assert run(*flags, "--output-format", "jsonl", "--overwrite", input="rows.parquet").summary["rows"] == 2
    first = json_rows(tmp_path / "best")[0]
    assert isinstance(first.pop("filter_score"), float)
    as_text = {"day": "2024-01-31", "price": "1.10", "raw": "/w=="}
    assert first == row | as_text | {"meta": {"tags": ["a"], "ratio": None}}


def test_rows_in_are_kept_dropped_bad_or_blank(run, save, tmp_path):
    save("mixed.csv", "id,text\n1,w0 w0 w0\n2,too,many\n,\n3,w9\n4,\n5,w8\n")
    flags = "--keep-share", 0.25, "--output-format", "jsonl"
    assert run(*flags, input="mixed.csv").refused("--bad-rows")
    summary = run(*flags, "--bad-rows", "quarantine", input="mixed.csv").summary
    parts = [summary[name] for name in ("rows", "dropped_rows", "quarantined_rows", "blank_rows")]
    assert (parts, summary["rows_in"]) == ([1, 3, 1, 1], 6)
    assert [row["text"] for row in json_rows(tmp_path / "best")] == ["w0 w0 w0"]


@pytest.mark.parametrize("format", ["parquet", "jsonl", "delta"])
def test_the_output_is_a_corpus_for_the_next_step(run, cli, crawl, tmp_path, format):
    assert run("--keep-share", 0.2, "--output-format", format).summary["rows"] == 200
    assert cli("inspect", tmp_path / "best").summary["counts"]["rows"] == 200
    assert run("--keep-share", 0.5, input="best", output="second").summary["rows"] == 100


@pytest.mark.parametrize(("format", "suffix"), [("parquet", ".parquet"), ("jsonl", ".jsonl.gz")])
def test_keeping_nothing_leaves_one_empty_file(run, crawl, tmp_path, format, suffix):
    assert run("--keep-share", 0.0001, "--output-format", format).summary["dropped_rows"] == 1000
    assert [file.name.endswith(suffix) for file in (tmp_path / "best").glob("part-*")] == [True]


def test_an_erased_row_stays_out_of_a_rerun(run, cli, crawl, save, tmp_path):
    flags, erase = (
        ("--min-score=-100", "--overwrite"),
        ("--column", "url", "--values", save("gone.txt", "u7\n")),
    )
    assert run(*flags).code == cli("delete", tmp_path / "best", *erase).code == run(*flags).code == 0
    assert set(crawl.url) - set(pd.read_parquet(tmp_path / "best").url) == {"u7"}
    assert run(*flags, "--output-format", "jsonl", output="lines").code == 0
    assert cli("delete", tmp_path / "lines", *erase).refused("JSON Lines", "--overwrite")


def test_the_share_is_of_the_rows_that_were_not_erased(run, cli, crawl, save, tmp_path):
    assert run("--keep-share", 0.2).code == 0
    best = pd.read_parquet(tmp_path / "best").url
    gone = save("gone.txt", "\n".join(best))
    assert cli("delete", tmp_path / "best", "--column", "url", "--values", gone).summary["rows"] == 0
    summary = run("--keep-share", 0.25, "--overwrite").summary
    assert [summary[name] for name in ("rows", "dropped_rows", "erased_rows")] == [200, 600, 200]
    assert not pd.read_parquet(tmp_path / "best").url.isin(best).any()


@pytest.mark.parametrize(
    ("predictor", "flags", "phrase"),
    [
        ("quality", "", "either --min-score or --keep-share"),
        ("quality", "--min-score 1 --keep-share 0.1", "either --min-score or --keep-share"),
        ("quality", "--keep-share 20", "a fifth is 0.2"),
        ("quality", "--min-score nan", "finite"),
        ("quality", "--min-score 1 --score-class good", "Leave out --score-class"),
        ("quality", "--min-score 1 --output-format jsonl --partition-by url", "are for Parquet"),
        ("quality", "--min-score 1 --changed-only", "does not take"),
        ("kind", "--min-score 0.5", "'good', 'poor'"),
        ("kind", "--min-score 0.5 --score-class goood", "'good', 'poor'"),
        ("kind", "--min-score 50 --score-class good", "from 0 to 1"),
    ],
)
def test_mistakes_are_named(run, crawl, tmp_path, predictor, flags, phrase):
    assert run(*flags.split(), predictor=predictor).refused(phrase)
    assert not (tmp_path / "best").exists()


def test_a_settings_file_names_the_output_only_in_the_commands_own_section(cli, crawl, predictors, tmp_path):
    file = tmp_path / "job.toml"
    shared = (
        f"input = '{tmp_path}/crawl'\npredictor = '{predictors}/quality'\noutput = '{tmp_path}/features'\n"
    )
    file.write_text(f"{shared}top = 3\nmin_known_share = 0.5\n[filter]\nkeep_share = 0.1\n")
    assert cli("filter", "--config", file).refused("--output is missing")
    file.write_text(f"{file.read_text()}output = '{tmp_path}/best'\n")
    assert cli("filter", "--config", file).summary["rows"] == 100
    assert cli("filter", "--config", file, "--min-score=-100", "--overwrite").summary["rows"] == 1000


def test_later_partitions_can_be_held_to_the_first_runs_threshold(run, toy, tmp_path):
    for day in (1, 2, 3):
        pd.DataFrame({"text": toy.texts(100, day), "day": day}).to_csv(tmp_path / f"{day}.csv", index=False)
    by_day = "--partition-by", "day"
    threshold = run("--keep-share", 0.2, *by_day, input="1.csv").summary["min_score"]
    assert run(f"--min-score={threshold + 1}", *by_day, input="2.csv").refused("min_score")
    for day in (2, 3):
        assert run(f"--min-score={threshold!r}", *by_day, input=f"{day}.csv").code == 0
    kept = pd.read_parquet(tmp_path / "best")
    assert set(kept.day) == {1, 2, 3} and kept.filter_score.min() == threshold


def test_a_kept_document_has_its_name(run, tmp_path):
    (tmp_path / "documents").mkdir()
    for name, text in {"good.txt": "w0 w0 w0", "poor.txt": "w9"}.items():
        (tmp_path / "documents" / name).write_text(text)
    assert run("--keep-share", 0.5, "--format", "documents", input="documents").code == 0
    kept = pd.read_parquet(tmp_path / "best")
    assert kept[["source_file", "text"]].to_numpy().tolist() == [["good.txt", "w0 w0 w0"]]


def test_a_map_is_an_object_in_json_lines(run, tmp_path):
    headers = pa.array([[("lang", "en")], None], pa.map_(pa.string(), pa.string()))
    nested = pa.list_(pa.struct({"counts": pa.map_(pa.date32(), pa.int8())}))
    visits = pa.array([[{"counts": [(datetime.date(2024, 1, 31), 2)]}], []], nested)
    pq.write_table(pa.table({"text": ["w0", "w1"], "headers": headers, "visits": visits}), tmp_path / "a.pq")
    assert run("--keep-share", 1, "--output-format", "jsonl", input="a.pq").code == 0
    written = [(row["headers"], row["visits"]) for row in json_rows(tmp_path / "best")]
    assert written == [({"lang": "en"}, [{"counts": {"2024-01-31": 2}}]), (None, [])]

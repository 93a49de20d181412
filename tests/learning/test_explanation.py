"""The words behind an answer, against the score of the text with each word struck out by hand."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

from sparkpool import Predictor, TextClassifier
from sparkpool.spark import predict, write_stream
from tests.topics import TOPICS, make_model, posts, relabelled, run_train, write_features

TRAIN, TEXTS = posts(400), posts(30, seed=1)["text"].to_pylist()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def predictor(model):
    return TextClassifier(model=model).fit(TRAIN["text"], TRAIN["label"]).predictor_


def falls(predictor, text, output):
    """By word, how far the score falls without it, the furthest first."""
    words = list(dict.fromkeys(text.split()))
    shortened = [" ".join(other for other in text.split() if other != word) for word in words]
    found = predictor.scores([text])[0, output] - predictor.scores(shortened)[:, output]
    return dict(sorted(zip(words, found, strict=True), key=lambda each: -each[1]))


def shares(reasons):
    return {reason["word"]: reason["share"] for reason in reasons}


def test_a_share_is_the_fall_of_the_answers_score_without_the_word(predictor):
    answers = predictor.scores(TEXTS).argmax(axis=1)
    for text, answer, reasons in zip(TEXTS, answers, predictor.explain(TEXTS), strict=True):
        expected = falls(predictor, text, answer)
        assert shares(reasons) == pytest.approx(expected, abs=1e-5)
        assert list(shares(reasons)) == list(expected)


def test_a_word_that_only_its_characters_make_known_is_a_reason(predictor):
    (reasons,) = predictor.explain(["hello SEAABBB, there"])
    assert predictor.predict(["hello SEAABBB, there"]) == ["sea"] and reasons[0]["word"] == "seaabbb"


def test_a_long_text_is_searched_to_its_end(predictor):
    text = " ".join([*(f"filler{number}" for number in range(400)), "taxaa", "catab", "taxbb"])
    (reasons,) = predictor.explain([text])
    expected = falls(predictor, text, TOPICS.index("tax"))
    assert {reason["word"] for reason in reasons[:2]} == {"taxaa", "taxbb"} and reasons[-1]["word"] == "catab"
    assert shares(reasons) == pytest.approx({word: expected[word] for word in shares(reasons)}, abs=1e-5)


def test_texts_with_no_words_or_no_spaces(model, predictor):
    assert predictor.explain([None, "", "..."]) == [[], [], []] and predictor.explain([]) == []
    texts = [
        f"この{word}はとても{end}です" for word in ("料理", "映画", "音楽") for end in ("最高", "最悪")
    ] * 5
    reviews = TextClassifier(model=model).fit(texts, ["good", "bad"] * 15).predictor_
    assert [reasons[0]["word"] for reasons in reviews.explain(texts[:2])] == ["最高", "最悪"]


def test_each_of_several_labels_has_its_own_reasons(model):
    labels = [[topic for topic in TOPICS if text.count(topic) > 1] for text in TRAIN["text"].to_pylist()]
    predictor = TextClassifier(model=model).fit(TRAIN["text"], labels).predictor_
    texts = ["taxaa taxab taxba", "cataa catab seaaa seaab"]
    found = zip(predictor.predict(texts), predictor.explain(texts), strict=True)
    assert [{label: own[0]["word"][:3] for label, own in zip(*each, strict=True)} for each in found] == [
        {"tax": "tax"},
        {"cat": "cat", "sea": "sea"},
    ]


def test_a_regression_on_features_is_explained_too(tmp_path, model):
    counts = [text.count("cat") for text in TRAIN["text"].to_pylist()]
    run_train(
        write_features(tmp_path / "f", model, relabelled(TRAIN, counts)), tmp_path / "p", learner="ridge"
    )
    predictor, text = Predictor.load(tmp_path / "p"), "seaaa cataa taxab"
    (reasons,) = predictor.explain([text])
    assert (
        shares(reasons) == pytest.approx(falls(predictor, text, 0), abs=1e-5)
        and reasons[0]["word"] == "cataa"
    )


@pytest.mark.parametrize("flags", [(), ("--master", "local[2]", "--writer", "spark")], ids=["local", "spark"])
def test_predict_writes_the_same_reasons(tmp_path, predictor, cli, flags):
    predictor.save(tmp_path / "p")
    pd.DataFrame({"text": TEXTS}).to_csv(tmp_path / "new.csv", index=False)
    places = ("--predictor", tmp_path / "p", "--input", tmp_path / "new.csv", "--output", tmp_path / "out")
    assert cli("predict", *places, "--explain", *flags).code == 0
    written = pq.read_table(tmp_path / "out").sort_by("source_row")["explanation"].to_pylist()
    assert written == predictor.explain(TEXTS)
    assert cli("predict", *places).refused("explain", "--overwrite")


@pytest.fixture
def arrived(tmp_path):
    (tmp_path / "in").mkdir()
    pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS}).to_csv(tmp_path / "in/a.csv", index=False)
    return tmp_path / "in"


def test_a_stream_writes_the_same_reasons(tmp_path, model, predictor, arrived, cli):
    predictor.save(tmp_path / "p")
    stream = ("stream", "--input", arrived, "--output", tmp_path / "out", "--once")
    assert cli(*stream, "--model", model.location, "--explain").refused("--explain", "predictor")
    assert cli(*stream, "--predictor", tmp_path / "p", "--explain").summary["rows"] == len(TEXTS)
    written = pq.read_table(tmp_path / "out").sort_by("source_row")["explanation"].to_pylist()
    assert written == predictor.explain(TEXTS)
    assert cli(*stream, "--predictor", tmp_path / "p").refused("explain")


def test_dataframes_get_the_same_reasons(tmp_path, spark, predictor, arrived):
    corpus = {"path": str(arrived), "schema": "id int, text string", "header": True}
    found = predict(spark.read.csv(**corpus), predictor, explain=True).toArrow()
    options = {"explain": True, "top": 2, "once": True}
    write_stream(spark.readStream.csv(**corpus), predictor, tmp_path / "out", **options).awaitTermination()
    streamed = pq.read_table(tmp_path / "out")
    for rows in (found, streamed):
        assert rows.sort_by("id")["explanation"].to_pylist() == predictor.explain(TEXTS)
    assert {len(labels) for labels in streamed["top_labels"].to_pylist()} == {2}

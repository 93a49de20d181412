from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import Predictor, SparkpoolError
from sparkpool.learning.evaluation.report import confused_together, telling_words
from tests.topics import TOPICS, make_model, posts, relabelled, run_evaluate, run_train, write_features

NAMES = dict(zip(TOPICS, ["<b>x</b>", "{{ 7 * 7 }}", '"><script>alert(1)</script>'], strict=True))


def with_odd_labels(table):
    return relabelled(table, [NAMES[topic] for topic in table["label"].to_pylist()])


TEST = with_odd_labels(posts(2500, seed=1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    model = make_model(folder)
    run_train(write_features(folder / "train", model, with_odd_labels(posts(900))), folder / "predictor")
    return model, folder / "predictor"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        with open(path, encoding="utf-8") as file:
            self.feed(file.read())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_shows_users_text_as_text(tmp_path, trained):
    model, predictor = trained
    texts = [f"{text} <i>!</i>" for text in TEST["text"].to_pylist()]
    table = TEST.drop_columns("text").append_column("text", pa.array(texts))
    summary = run_evaluate(
        write_features(tmp_path / "f", model, table, 2), predictor, report=str(tmp_path / "r")
    )

    page = Page(summary["report"])
    assert all(name in page.text for name in NAMES.values())
    assert "svg" in page.tags and not page.tags & {"b", "i", "script", "link", "img"}
    assert not page.attributes & {"src", "href"}
    loaded = Predictor.load(predictor)
    scores, truths = loaded.scores(texts), [loaded.classes.index(x) for x in TEST["label"].to_pylist()]
    worst = int(np.argmax(loaded.answers(texts)["confidence"] * (scores.argmax(axis=1) != truths)))
    assert page.text.partition("Confident mistakes")[2].count("<i>!</i>") == 25
    assert f"{texts[worst]} 1-{worst}" in page.text.partition("Confident mistakes")[2][:400]
    assert f"{summary['accuracy']:.3f}" in page.text


def test_telling_words_are_those_of_the_topic(trained):
    texts = [text.replace("cataa", "") for text in TEST["text"].to_pylist()]
    words = telling_words(Predictor.load(trained[1]), texts)
    assert "cataa" not in words[NAMES["cat"]]  # it is in the table, but not in the texts
    assert {topic: {word[:3] for word in words[name]} for topic, name in NAMES.items()} == {
        t: {t} for t in TOPICS
    }


def test_classes_that_are_confused_lie_together():
    shares = np.zeros((6, 6))
    shares[0, 5] = shares[4, 1] = shares[2, 3] = 0.3
    assert set(map(frozenset, confused_together(shares).reshape(3, 2).tolist())) == set(
        map(frozenset, [(0, 5), (1, 4), (2, 3)])
    )


def test_texts_are_evaluated_like_their_features(tmp_path, trained, cli):
    model, predictor = trained
    pq.write_table(TEST, tmp_path / "test.parquet")
    from_features = run_evaluate(write_features(tmp_path / "f", model, TEST), predictor)
    from_texts = cli("evaluate", "--predictor", predictor, "--input", tmp_path / "test.parquet").summary
    assert from_texts["classes"] == from_features["classes"]
    assert from_texts["calibration_error"] == pytest.approx(from_features["calibration_error"], abs=1e-4)
    assert from_texts["calibration_error"] < 0.04


def test_an_unseen_label_is_a_miss_and_is_named(tmp_path, trained, caplog):
    model, predictor = trained
    labels = ["new"] * 500 + TEST["label"].to_pylist()[500:]
    summary = run_evaluate(write_features(tmp_path / "f", model, relabelled(TEST, labels)), predictor)
    assert summary["accuracy"] == np.mean(Predictor.load(predictor).predict(TEST["text"]) == labels)
    assert summary["unseen_labels"] == {"new": 500}
    assert "'new'" in caplog.text


def test_another_model_or_a_missing_label_is_refused(tmp_path, trained):
    model, predictor = trained
    with pytest.raises(SparkpoolError, match="features of another model"):
        run_evaluate(write_features(tmp_path / "f", make_model(tmp_path, "scale"), TEST), predictor)
    renamed = write_features(tmp_path / "g", model, TEST.rename_columns({"label": "gold"}))
    with pytest.raises(SparkpoolError, match="no column 'label'"):
        run_evaluate(renamed, predictor)
    assert run_evaluate(renamed, predictor, label="gold")["accuracy"] > 0.78


def test_a_report_follows_its_inputs_and_spares_other_folders(tmp_path, trained):
    model, predictor = trained
    test, train = write_features(tmp_path / "f", model, TEST), str(predictor.parent / "train")
    runs = [run_evaluate(folder, predictor, report=str(tmp_path / "r")) for folder in (test, test, train)]
    assert [(run["status"], run["rows"], run["includes_training_rows"]) for run in runs] == [
        ("written", 2500, False),
        ("up to date", 2500, False),
        ("written", 900, True),
    ]
    with pytest.raises(SparkpoolError, match="left alone"):
        run_evaluate(test, predictor, report=str(tmp_path))

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import Predictor, read_features
from sparkpool.engine.interface import InlineEngine
from sparkpool.learning.data.rows import FeatureBatch, unit_rows
from tests.flags import overridden
from tests.topics import TOPICS, make_model, posts, relabelled, run_evaluate, run_train, write_features

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A predictor of whole numbers, one of real ones, and new posts of which two have no words."""
    home, table = tmp_path_factory.mktemp("predict"), posts(600)
    numbered = relabelled(table, [10 * TOPICS.index(topic) for topic in table["label"].to_pylist()])
    features = write_features(home / "train", make_model(home), numbered)
    for learner in ("svm", "ridge"):
        run_train(features, home / learner, learner=learner, c=1)
    texts = [None, "", *posts(2500, seed=1)["text"].to_pylist()]
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), home / "new.parquet")
    return home


def test_predict_equals_encode_and_then_the_learner(home, tmp_path, cli):
    corpus = ("--input", home / "new.parquet", "--id", "id")
    arguments = ("predict", "--predictor", home / "svm", *corpus, "--output", tmp_path / "out")
    assert cli(*arguments).summary["classes"] == [0, 10, 20]
    assert cli("encode", "--model", home / "model-mean", *corpus, "--output", tmp_path / "f").code == 0

    features, columns = read_features(tmp_path / "f")
    scores = (
        Predictor.open(home / "svm")
        .learner(InlineEngine())
        .open()[0]
        .scores(FeatureBatch(unit_rows(features), {}))
    )
    found = pd.read_parquet(tmp_path / "out").set_index("id").loc[columns["id"]]
    assert (
        list(found.columns) == ["prediction", "confidence", "unfamiliar", "scores", "n_tokens", "n_known"]
        and len(found) == 2502
    )
    assert np.array_equal(found["prediction"], 10 * scores.argmax(axis=1))
    assert np.array_equal(np.stack(found["scores"]), scores.astype(np.float32))

    assert cli(*arguments).summary["status"] == "up to date"
    assert cli(*overridden(arguments, "--predictor", home / "ridge")).refused(
        "other predictor", "--overwrite"
    )


def test_a_predictor_of_8_bit_features_rounds_texts_and_exact_features_alike(home, tmp_path, cli):
    pq.write_table(posts(300), tmp_path / "posts.parquet")
    corpus, predictor = ("--input", tmp_path / "posts.parquet"), tmp_path / "p"
    for bits in ("8", "32"):
        assert (
            cli(
                "encode", "--model", home / "model-mean", *corpus, "--output", tmp_path / bits, "--bits", bits
            ).code
            == 0
        )
    run_train(str(tmp_path / "8"), predictor, c=1)
    stored = FeatureBatch(unit_rows(read_features(tmp_path / "8")[0]), {})
    expected = Predictor.open(predictor).learner(InlineEngine()).open()[0].scores(stored)
    assert np.array_equal(Predictor.load(predictor).scores(posts(300)["text"]), expected)
    exact, rounded = (run_evaluate(str(tmp_path / bits), predictor) for bits in ("32", "8"))
    assert exact["calibration_error"] == rounded["calibration_error"]


def test_a_regression_through_sparks_writer_equals_the_local_one(home, tmp_path, cli):
    corpus = ("--input", home / "new.parquet", "--keep", "text", "--writer", "spark")
    assert cli("predict", "--predictor", home / "ridge", *corpus, "--output", tmp_path / "out").code == 0
    found = pd.read_parquet(tmp_path / "out")
    assert np.array_equal(found["prediction"], Predictor.load(home / "ridge").predict(found["text"]))
    assert len(found) == 2502 and "scores" not in found


def test_the_stored_formats_still_open(cli):
    """The predictor stacks knn over two models, so it holds every kind of fitted learner."""
    predictor, stored = Predictor.load(STORED / "predictor-1"), pd.read_parquet(STORED / "predictions-1")
    assert predictor.predict(["cataa catbb", "seaaa seabb", "taxaa taxbb"]).tolist() == TOPICS
    assert predictor.predict(stored["text"]).tolist() == stored["prediction"].tolist()
    np.testing.assert_allclose(predictor.scores(stored["text"]), np.stack(stored["scores"]), atol=1e-5)
    assert cli("inspect", STORED / "predictions-1").summary["predictor"]["classes"] == TOPICS
    assert cli("inspect", STORED / "predictor-1").summary["format_version"] == 1


def test_a_stream_refuses_options_that_are_not_for_its_output(home, tmp_path, cli, save):
    places = "--input", save("in/a.csv", "text\nw1\n").parent, "--output", tmp_path / "out", "--once"
    predicting = "stream", "--predictor", home / "svm", *places
    assert cli(*predicting, "--bits", 8).refused("--bits", "for features")
    assert cli("stream", "--model", home / "model-mean", *places, "--top", 2).refused("--top", "predictor")
    # A file's top level serves every command, so its `bits` is meant for `encode`.
    assert cli(*predicting, "--config", save("job.toml", "bits = 8")).summary["rows"] == 1

"""The sparse column from `fit` to `predict`, and the learner of single texts that came with it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from sparkpool import Encoder, Predictor
from sparkpool.commands.common.context import Context
from sparkpool.commands.encode import EncodeSettings, encode
from sparkpool.commands.fit import FitSettings, fit
from sparkpool.engine.interface import InlineEngine
from sparkpool.tokens.texts import as_texts
from tests.topics import make_model, posts, run_evaluate, run_train, write_vectors

# A word with no vector gives the label away.
POSTS = posts(600).to_pandas().assign(text=lambda own: own["text"] + " novel" + own["label"])
POSTS["score"] = 10.0 + (POSTS["label"] == "cat")
POSTS.loc[0, "text"] = ""


@pytest.fixture(scope="module")
def home(spark, tmp_path_factory):
    home, context = tmp_path_factory.mktemp("tfidf"), Context()
    POSTS.to_parquet(home / "posts.parquet")
    shared = {"input": str(home / "posts.parquet"), "model": str(home / "model"), "id": "id"}
    fit(FitSettings(vectors=write_vectors(home / "v.txt"), method="mean", tfidf=True, **shared), context)
    for writer in ("arrow", "spark"):
        encode(
            EncodeSettings(output=str(home / writer), writer=writer, **shared),
            Context(on_spark=writer == "spark"),
        )
    return home


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_both_writers_give_the_models_terms(home, writer):
    written = pd.read_parquet(home / writer).set_index("id").loc[POSTS["id"], "tfidf"]
    expected = Encoder.load(home / "model").model.tfidf.encode(as_texts(POSTS["text"])).to_pylist()
    assert [{part: list(values) for part, values in row.items()} for row in written] == expected


@pytest.mark.parametrize("memory", [256, 0], ids=["in memory", "in passes"])
@pytest.mark.parametrize("learner", ["svm", "ridge"])
def test_a_linear_learner_equals_scikit_learns_on_both_kinds(home, tmp_path, monkeypatch, learner, memory):
    monkeypatch.setattr(
        "sparkpool.learning.data.labelled_features.LabelledFeatures._choose_engine", lambda *_: InlineEngine()
    )
    label = "label" if learner == "svm" else "score"
    run_train(str(home / "spark"), tmp_path / "p", learner=learner, label=label, c=0.1, memory=memory)
    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit_transform(POSTS["text"])
    both = np.hstack([normalize(Encoder.load(home / "model").encode(POSTS["text"])), 2 * terms.toarray()])
    if learner == "svm":
        expected = LinearSVC(C=0.1).fit(both, POSTS[label]).decision_function(both)
    else:
        expected = Ridge(alpha=10).fit(both, POSTS[label]).predict(both)[:, None]
    found = Predictor.load(tmp_path / "p").scores(POSTS["text"])
    np.testing.assert_allclose(found, expected, atol=0.02, equal_nan=False)


@pytest.mark.parametrize(
    ("settings", "low", "high"),
    [({}, 0.99, 1), ({"dense_only": True}, 0.75, 0.95), ({"learner": "mlp", "epochs": 3}, 0.75, 0.95)],
)
def test_only_the_sparse_column_sees_a_word_with_no_vector(home, tmp_path, settings, low, high):
    run_train(str(home / "arrow"), tmp_path / "p", **settings)
    accuracy = run_evaluate(str(home / "arrow"), tmp_path / "p")["accuracy"]
    assert low < accuracy <= high
    assert accuracy == np.mean(Predictor.load(tmp_path / "p").predict(POSTS["text"]) == POSTS["label"])


def test_the_idf_needs_a_corpus(cli, toy, tmp_path):
    outcome = cli("fit", "--vectors", toy.vectors, "--method", "mean", "--tfidf", "--model", tmp_path / "m")
    assert outcome.refused("Give a corpus")


def test_inspect_draws_the_shapes_of_a_model_that_has_them(cli, toy, tmp_path):
    from matplotlib.image import imread

    make_model(tmp_path, "ggd-fv")
    drawn = cli("inspect", tmp_path / "model-ggd-fv", "--report", tmp_path / "report").summary["report"]
    pixels = imread(drawn)
    assert (pixels[..., 2] - pixels[..., 0] > 0.3).any()  # blue points
    assert cli("inspect", toy.model, "--report", tmp_path / "report").refused("ggd-fv")


def test_an_svm_with_a_large_c_keeps_its_term_weights(home, tmp_path):
    run_train(str(home / "arrow"), tmp_path / "p", c=3)
    assert run_evaluate(str(home / "arrow"), tmp_path / "p")["accuracy"] > 0.99

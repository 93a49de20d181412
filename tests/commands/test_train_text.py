import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sklearn.metrics import f1_score

from sparkpool import Predictor, SparkpoolError, TextClassifier
from sparkpool.learning.training import text_features
from sparkpool.sources.demo_corpus import labelled_paragraphs
from tests.topics import TOPICS, make_model, posts, run_evaluate, run_train, write_features

TRAIN, TEST = posts(1500).to_pandas(), posts(3000, seed=1).to_pandas()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def train(tmp_path, model, cli):
    """Saves the rows as train.csv, and trains the predictor p."""

    def train(rows, *flags, table=("--model", model.location)):
        rows.to_csv(tmp_path / "train.csv", index=False)
        places = ("--input", tmp_path / "train.csv", "--predictor", tmp_path / "p", "--label", "label")
        return cli("train", *places, *table, *flags)

    return train


def tagged(rows):
    """Each topic that two words of a text are on, which may be none."""
    return rows.assign(label=[[t for t in TOPICS if text.count(t) > 1] for text in rows["text"].str[:23]])


def test_from_text_to_answers_that_are_as_often_right_as_they_say(tmp_path, model, train, cli):
    rows, table = (
        TRAIN.assign(label=TRAIN["label"][:1400]),
        ("--vectors", model.location.parent / "vectors.txt"),
    )
    summary = train(rows, "--precision", 0.93, table=table).summary
    assert (summary["rows"], summary["unlabelled_rows"], summary["table"]["corpus"]["texts"]) == (
        1400,
        100,
        1500,
    )
    assert summary["held_out"]["rows"] + summary["tuning"]["rows"] == 1400  # no row served both
    assert 0.7 < summary["held_out"]["accuracy"] < 0.93
    assert train(rows, table=table).refused("other", "precision", "--overwrite")

    TEST.to_csv(tmp_path / "test.csv", index=False)
    places = ("--predictor", tmp_path / "p", "--input", tmp_path / "test.csv")
    assert cli("predict", *places, "--output", tmp_path / "out", "--top", 2).code == 0
    found, scores = (
        pd.read_parquet(tmp_path / "out"),
        cli("evaluate", *places, "--report", tmp_path / "r").summary,
    )
    right, sure = found["prediction"] == found["label"], ~found["unsure"]
    assert scores["accuracy"] == right.mean() > 0.79
    assert (scores["answered_share"], scores["answered_precision"]) == (sure.mean(), right[sure].mean())
    assert 0.93 < right[sure].mean() < 0.98 and 0.3 < sure.mean() < 0.9
    gaps = (right - found["confidence"]).groupby(np.minimum(found["confidence"] * 10, 9).astype(int)).sum()
    assert scores["calibration_error"] == pytest.approx(gaps.abs().sum() / len(found), abs=1e-3)
    assert scores["calibration_error"] < 0.035 and not scores["includes_training_rows"]
    best = np.array(TOPICS)[np.argsort(-np.stack(found["scores"]))[:, :2]]
    assert np.array_equal(np.stack(found["top_labels"]), best)
    assert cli("predict", *places, "--output", tmp_path / "out").refused("top", "--overwrite")
    features = write_features(tmp_path / "f", model, posts(5))
    assert cli("evaluate", *places[:2], "--features", features).refused("trained from text", "--input")


def test_logistic_regression_scores_are_the_probabilities_of_the_classes(tmp_path, train):
    assert train(TRAIN, "--learner", "logistic").summary["learner"] == "logistic"
    scores = Predictor.load(tmp_path / "p").scores(TEST["text"])
    right = np.array(TOPICS)[scores.argmax(axis=1)] == TEST["label"]
    assert np.allclose(scores.sum(axis=1), 1) and right.mean() > 0.79
    assert scores.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.06)


def test_ridge_regression_predicts_numbers_with_a_large_mean(tmp_path, train, cli):
    rows, test = (each.assign(label=1e9 + each["text"].str.count("cat")) for each in (TRAIN[:500], TEST))
    assert train(rows, "--learner", "ridge").summary["held_out"]["r2"] > 0.9
    errors = Predictor.load(tmp_path / "p").predict(test["text"]) - test["label"]
    test.to_csv(tmp_path / "test.csv", index=False)
    scores = cli("evaluate", "--predictor", tmp_path / "p", "--input", tmp_path / "test.csv").summary
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores["rmse"] < 0.3 * test["label"].std()


def test_a_model_with_vectors_is_refused_unless_a_toml_file_has_both_for_fit(model, train, save):
    vectors, rows = model.location.parent / "vectors.txt", TRAIN[:50]
    assert train(rows, "--vectors", vectors).refused("--model brings its own")
    with pytest.raises(SparkpoolError, match="--model brings its own"):
        TextClassifier(str(vectors), model=model).fit(rows["text"], rows["label"])
    file = save("a.toml", f"vectors = '{vectors}'\nmodel = '{model.location}'")
    assert train(rows, "--config", file, table=()).code == 0


def test_text_with_no_spaces_and_emoji_is_learnt_from_its_characters(model):
    signs = {"cat": "猫犬", "sea": "ทะเล", "tax": "💸"}

    def unspaced(rows):
        return ["".join(signs[word[:3]] for word in text.split()) for text in rows["text"]]

    classifier = TextClassifier(model=model).fit(unspaced(TRAIN[:400]), TRAIN["label"][:400])
    assert classifier.score(unspaced(TEST), TEST["label"]) > 0.78


def test_rows_in_many_blocks_and_any_order_teach_as_much(tmp_path, train, monkeypatch):
    monkeypatch.setattr(text_features, "PASS_BYTES", 50_000)
    monkeypatch.setattr(text_features, "BLOCK_BYTES", 400_000)
    summary = train(TRAIN.sort_values("label")).summary
    assert (summary["blocks"], summary["learnt_rows"]) == (4, 1500)
    first = Predictor.load(tmp_path / "p")
    assert np.mean(first.predict(TEST["text"]) == TEST["label"]) > 0.8
    assert train(TRAIN, "--overwrite").code == 0
    assert Predictor.load(tmp_path / "p").fingerprint == first.fingerprint


@pytest.mark.parametrize("kind", ["separator", "list", "features"])
def test_several_labels(tmp_path, model, train, cli, kind):
    rows, test = tagged(TRAIN[:600]), tagged(TEST[:500])
    joined = rows.assign(label=rows["label"].str.join(", ").replace("", ","))
    test.to_parquet(tmp_path / "test.parquet")
    if kind == "separator":
        assert train(joined).refused("list of other labels", "--label-separator ','", "--exact-labels")
        assert train(joined, "--label-separator", ",").summary["classes"] == TOPICS
    elif kind == "list":
        TextClassifier(model=model).fit(rows["text"], rows["label"]).predictor_.save(tmp_path / "p")
    else:
        rows.to_parquet(tmp_path / "train.parquet")
        run_train(
            write_features(tmp_path / "f", model, pq.read_table(tmp_path / "train.parquet")), tmp_path / "p"
        )
    places = ("--predictor", tmp_path / "p", "--input", tmp_path / "test.parquet")
    assert cli("predict", *places, "--output", tmp_path / "out").code == 0
    found, scores = (
        pd.read_parquet(tmp_path / "out"),
        cli("evaluate", *places, "--report", tmp_path / "r").summary,
    )
    truths, given = ([[t in own for t in TOPICS] for own in found[name]] for name in ("label", "prediction"))
    for average in ("micro", "macro"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(truths, given, average=average))
        assert scores[f"{average}_f1"] > 0.85 > 0.6 > scores[f"baseline_{average}_f1"]
    assert found["confidence"].map(len).equals(found["prediction"].map(len))


def test_weights_decide_between_rows_that_disagree(tmp_path, model, train):
    swapped = TRAIN[:300].assign(label=TRAIN["label"].map({"cat": "sea", "sea": "tax", "tax": "cat"}), w=1e4)
    rows = pd.concat([TRAIN[:300].assign(w=1e6), swapped, swapped.assign(w=0)])
    TEST[:200].to_csv(tmp_path / "dev.csv", index=False)
    assert train(rows, "--weight", "w", "--dev", tmp_path / "dev.csv").summary["tuning"]["rows"] == 200
    rows.to_parquet(tmp_path / "rows.parquet", index=False)
    features = write_features(tmp_path / "f", model, pq.read_table(tmp_path / "rows.parquet"))
    run_train(features, tmp_path / "q", weight="w", c=1)
    for name in "pq":
        assert np.mean(Predictor.load(tmp_path / name).predict(TEST["text"]) == TEST["label"]) > 0.75
    assert run_evaluate(write_features(tmp_path / "g", model, posts(9)), tmp_path / "q")["rows"] == 9


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"w": -1}, ("--weight", "w"), "one is -1"),
        ({"w": None}, ("--weight", "w"), "one is missing"),
        ({"w": 0}, ("--weight", "w"), "a --weight above 0"),
        ({"label": None}, (), "None of the 50 rows"),
        ({"text": ""}, (), "an empty text"),
        ({}, ("--precision", 97), "between 0 and 1"),
        ({}, ("--learner", "knn"), "--learner knn is for --features"),
        ({}, ("--text", "label"), "cannot be in --text"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, train, change, flags, message):
    assert train(TRAIN[:50].assign(**change), *flags).refused(message)
    assert not (tmp_path / "p").exists()


def test_two_rows_are_enough_and_reach_no_precision(tmp_path, train):
    rows = pd.DataFrame({"text": ["cataa", "seaaa"], "label": ["cat", "sea"]})
    assert "every answer will be marked unsure" in train(rows, "--precision", 0.9).err
    answers = Predictor.load(tmp_path / "p").answers(rows["text"])
    assert answers["prediction"].tolist() == ["cat", "sea"] and answers["unsure"].all()


def test_with_features_the_corpus_keys_of_a_toml_file_are_ignored(tmp_path, model, save, cli):
    features = write_features(tmp_path / "f", model, posts(60))
    keys = {"input": "gone.csv", "vectors": "gone.txt", "features": features, "predictor": tmp_path / "p"}
    file = save(
        "a.toml", "label = 'label'\n" + "".join(f"{key} = '{value}'\n" for key, value in keys.items())
    )
    assert (
        cli("train", "--config", file).summary["rows"]
        == cli("evaluate", "--config", file).summary["rows"]
        == 60
    )


def test_the_estimator_is_the_command_and_can_be_pickled(tmp_path, model, train):
    rows = TRAIN[:300]
    assert train(rows).code == 0
    classifier = pickle.loads(
        pickle.dumps(clone(TextClassifier(model=model)).fit(rows["text"], rows["label"]))
    )
    pickled = pickle.dumps(Predictor.load(tmp_path / "p"))
    shutil.rmtree(tmp_path / "p")
    answers, chances = pickle.loads(pickled).answers(TEST["text"]), classifier.predict_proba(TEST["text"])
    assert np.array_equal(answers["prediction"], classifier.classes_[chances.argmax(axis=1)])
    assert np.allclose(chances.sum(axis=1), 1)
    assert np.median(np.abs(chances.max(axis=1) - answers["confidence"])) < 1e-6


@pytest.mark.slow
def test_spark_trains_the_same_predictor(tmp_path, train, cli):
    assert train(TRAIN[TRAIN["label"] != "tax"]).code == 0
    local = Predictor.load(tmp_path / "p").fingerprint
    where = ("--where", "label != 'tax'")
    assert train(TRAIN, "--overwrite", *where).summary["ran_on"] == "spark"
    assert Predictor.load(tmp_path / "p").fingerprint == local
    scores = cli("evaluate", "--predictor", tmp_path / "p", "--input", tmp_path / "train.csv", *where).summary
    assert scores["includes_training_rows"] and scores["accuracy"] > 0.85


@pytest.mark.slow
def test_the_default_table_is_taught(train):
    # Only English texts get the taught table, so the made-up words of TRAIN will not do.
    paragraphs = pd.DataFrame(labelled_paragraphs().items(), columns=["text", "label"])
    summary = train(paragraphs.sample(500, random_state=0), table=()).summary
    assert summary["table"]["teaching"]["texts"] > 200
    assert summary["held_out"]["accuracy"] > 1.5 * paragraphs.label.value_counts(normalize=True).max()

"""Pairs from `encode` to `predict`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import paired_cosine_distances

from sparkpool import Predictor, SparkpoolError, read_features
from sparkpool.commands.common.context import Context
from sparkpool.commands.encode import EncodeSettings, encode
from sparkpool.engine.interface import InlineEngine, LocalBatches
from sparkpool.learning.evaluation import evaluating, ranking
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.pairs.similarities import lexical_similarities
from sparkpool.tokens.texts import as_texts
from tests.topics import make_model, posts, run_evaluate, run_train, write_vectors


def pairs(rows, seed):
    """Six answers to a question. One is relevant if it has the question's topic; `hint` is a noisy score."""
    questions = posts(rows // 6, seed).to_pandas().loc[np.arange(rows) // 6].reset_index()
    answers, noise = posts(rows, seed + 1).to_pandas(), np.random.default_rng(seed).normal(size=rows)
    same = questions["label"] == answers["label"]
    hint = pd.Series(1e9 + 4 * same + noise).astype(str).mask(np.arange(rows) % 20 == 0, "")
    texts = {"question": questions["text"], "answer": answers["text"]}
    return pd.DataFrame({"id": range(rows), **texts, "label": same, "score": 1 + 4.0 * same, "hint": hint})


TRAIN, TEST = pairs(480, 0), pairs(300, 2)
TEST.loc[0, "answer"] = None


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("pairs")


@pytest.fixture(scope="module")
def model(home):
    corpus = Corpus(LocalBatches(pa.table(TRAIN[["question", "answer"]])))
    encoder = fit_encoder(
        write_vectors(home / "v.txt"), FitOptions("mean", tfidf=True), InlineEngine(), corpus
    )
    encoder.save(home / "model")
    TRAIN.to_parquet(home / "train.parquet")
    TEST.to_parquet(home / "test.parquet")
    return encoder


@pytest.fixture(scope="module")
def encoded(spark, home, model):
    def run(split, encoder=model, **settings):
        output = home / f"{split}-{encoder.method}-{'-'.join(map(str, settings.values()))}"
        settings |= {"text": "question", "pair_text": "answer", "id": "id", "keep": list(TRAIN)}
        paths = {
            "model": str(encoder.location),
            "input": str(home / f"{split}.parquet"),
            "output": str(output),
        }
        encode(EncodeSettings(**paths, **settings), Context(on_spark="writer" in settings))
        return str(output)

    return run


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_encode_writes_the_formula(encoded, model, writer):
    matrix, columns = read_features(
        encoded("test", similarities=True, **{"writer": writer} if writer == "spark" else {})
    )
    order = np.argsort(columns["id"].to_numpy())
    matrix, columns = matrix[order], columns.iloc[order]
    u, v = model.encode(TEST["question"]), model.encode(TEST["answer"])
    np.testing.assert_array_equal(matrix, np.hstack([abs(u - v), (u + v) / 2]))
    cosines = [0, *(1 - paired_cosine_distances(u[1:], v[1:]))]
    np.testing.assert_allclose(columns["cosine"], cosines, atol=1e-5, equal_nan=False)
    assert list(columns["n_tokens"][:2]) == [5, 10]
    texts = as_texts(TEST["question"]), as_texts(TEST["answer"])
    np.testing.assert_array_equal(
        np.stack(columns["similarities"]), lexical_similarities(model.model, model.model.tfidf, *texts)
    )


def answers_of(predictor):
    return Predictor.load(predictor).predict(TEST["question"], TEST["answer"], columns=TEST)


@pytest.mark.parametrize(
    "settings", [{}, {"learner": "ridge"}, {"blend": ["cosine", "similarities"]}, {"stack": True}]
)
def test_ranking_is_scored_within_each_group(encoded, home, model, tmp_path, settings):
    models = [make_model(home / "other", "gaussian-fv"), model] if "stack" in settings else [model]
    options = {} if "stack" in settings else {"similarities": True}
    train, test = ([encoded(split, each, **options) for each in models] for split in ("train", "test"))
    tuning = run_train(train, tmp_path / "p", group="question", **settings)["tuning"]
    summary = run_evaluate(test, tmp_path / "p", report=str(tmp_path / "report"))
    groups = [own for _, own in TEST.assign(found=answers_of(tmp_path / "p")).groupby("question")]
    precisions = [
        average_precision_score(own["label"], own["found"]) if own["label"].any() else 0 for own in groups
    ]
    assert summary["map"] == pytest.approx(np.mean(precisions))
    assert summary["map"] > summary["random_map"] + 0.1
    assert (tuning["measure"], summary["groups"]) == ("MAP", 50)
    assert f"{summary['map']:.3f}" in (tmp_path / "report/report.html").read_text()


def test_a_ranking_scored_in_passes_is_exact_and_holds_few_rows(encoded, tmp_path, monkeypatch, caplog):
    run_train(encoded("train"), tmp_path / "p", group="question")
    test = encoded("test")
    whole, held, score = run_evaluate(test, tmp_path / "p"), [], ranking.ranking_means
    monkeypatch.setattr(ranking, "ranking_means", lambda *rows: held.append(len(rows[0])) or score(*rows))
    monkeypatch.setattr(evaluating, "RANKED_ROWS_PER_PASS", 60)
    in_passes = run_evaluate(test, tmp_path / "p")
    for key in ("map", "mrr", "groups", "groups_with_none_relevant", "rows"):
        assert in_passes[key] == pytest.approx(whole[key])
    assert sum(held) == len(TEST) > 2 * max(held)

    monkeypatch.setattr(evaluating, "_MAX_PASSES", 2)
    assert run_evaluate(test, tmp_path / "p")["rows"] == sum(held[:2]) and "40.0% of the" in caplog.text


@pytest.mark.parametrize(
    ("options", "settings", "least"),
    [
        ({"similarities": True}, {"learner": "krf"}, 0.45),
        ({"similarities": True}, {"learner": "ridge", "blend": "HINT"}, 0.85),
        ({"pair_features": "both"}, {"learner": "pair-score", "epochs": 2}, 0.45),
    ],
)
def test_regression_on_pairs(encoded, tmp_path, options, settings, least):
    run_train(encoded("train", **options), tmp_path / "p", label="score", **settings)
    summary, found = run_evaluate(encoded("test", **options), tmp_path / "p"), answers_of(tmp_path / "p")
    assert summary["pearson"] == pytest.approx(pearsonr(found, TEST["score"])[0], abs=1e-5)
    assert summary["spearman"] == pytest.approx(spearmanr(found, TEST["score"])[0], abs=1e-3)
    assert summary["pearson"] > least


def test_the_pair_model_classifies(encoded, tmp_path):
    train, test = (encoded(split, pair_features="both") for split in ("train", "test"))
    tuning = run_train(train, tmp_path / "p", learner="pair", dev=test, epochs=[1, 2])["tuning"]
    assert tuning["score"] == np.mean(answers_of(tmp_path / "p") == TEST["label"]) > 0.72


def test_predict_takes_the_second_text_and_the_blended_columns(cli, encoded, home, tmp_path):
    run_train(
        encoded("train", similarities=True), tmp_path / "p", blend=["hint", "similarities"], log_blend=True
    )
    command = [
        "predict",
        "--predictor",
        tmp_path / "p",
        "--input",
        home / "test.parquet",
        "--text",
        "question",
    ]
    command += ["--output", tmp_path / "out"]
    cli(*command).refused("trained on pairs", "--pair-text")
    assert cli(*command, "--pair-text", "answer").summary["rows"] == len(TEST)
    written = pd.read_parquet(tmp_path / "out").sort_values("id")
    assert list(written["prediction"]) == list(answers_of(tmp_path / "p"))
    assert list(written["hint"]) == list(TEST["hint"]) and "answer" not in written

    predictor = Predictor.load(tmp_path / "p")
    assert len(predictor.predict([], [], columns={"hint": []})) == 0
    with pytest.raises(SparkpoolError, match="columns="):
        predictor.predict(["a"], ["b"])
    with pytest.raises(SparkpoolError, match="one length"):
        predictor.predict(["a"], ["b", "c"], columns={"hint": [1]})


def test_run_holds_out_whole_groups(cli, home, model, tmp_path):
    (tmp_path / "run.toml").write_text(
        f"input = '{home}/train.parquet'\nvectors = '{home}/v.txt'\ntext = 'question'\npair_text = 'answer'\n"
        "label = 'label'\ngroup = 'question'\n"
    )
    (result,) = cli("run", tmp_path / "run.toml", "--folder", tmp_path / "run").summary["results"]
    scores = result["steps"]["evaluate"]
    assert (result["measure"], result["width"], scores["rows"]) == ("map", 24, 6 * scores["groups"])
    assert result["steps"]["fit"]["fitted"]["corpus"]["tokens"] == 10 * len(TRAIN)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner": "pair"}, "--pair-features both"),
        ({"blend": "answer"}, "needs numbers in the column 'answer'"),
        ({"blend": "absent"}, "no column 'absent'"),
        ({"blend": "Label"}, "is the label"),
        ({"group": "absent"}, "only with --keep"),
        ({"group": "question", "label": "answer"}, "Ranking needs labels"),
        ({"group": "question", "label": "score"}, "Every row is relevant"),
        ({"log_blend": True}, "--log-blend"),
    ],
)
def test_train_names_a_mistake(encoded, tmp_path, settings, message):
    with pytest.raises(SparkpoolError, match=message):
        run_train(encoded("train", similarities=True), tmp_path / "p", **settings)


def test_pairs_encoded_in_another_way_are_refused(encoded, tmp_path):
    run_train(encoded("train", similarities=True), tmp_path / "p", c=1)
    with pytest.raises(SparkpoolError, match="--pair-features both"):
        run_evaluate(encoded("test", pair_features="both"), tmp_path / "p")


def test_similarities_need_a_pair_and_an_idf(cli, toy, home, model, tmp_path):
    command = ["encode", "--model", toy.model, "--input", home / "test.parquet", "--text", "question"]
    command += ["--output", tmp_path / "out", "--similarities"]
    assert cli(*command).refused("--pair-text")
    assert cli(*command, "--pair-text", "answer").refused("--tfidf")

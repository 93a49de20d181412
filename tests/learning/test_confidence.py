"""Confidence, the promise of --precision, unfamiliar texts and the verdict, as a user meets them."""

from math import ceil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkpool import Predictor, TextClassifier
from sparkpool.cli.main import main
from sparkpool.errors import GateError, SparkpoolError
from sparkpool.learning.confidence import Calibration, calibrate
from sparkpool.learning.familiarity import fit_familiarity
from sparkpool.learning.training.threshold import threshold_for
from sparkpool.spark import write_stream
from sparkpool.tokens.texts import large_strings
from tests.topics import make_model, posts, run_evaluate, run_train, write_features

TRAIN, TEST = posts(1500).to_pandas(), posts(3000, seed=1).to_pandas()
FOREIGN = [
    f"le chat {word} dort sur la chaise numéro {n}" for n, word in enumerate(TEST["text"].str[:5][:50])
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(params=["texts", "features"])
def train(request, tmp_path, model, cli):
    """Trains the predictor p, from texts or from their stored features, and gives the summary."""

    def train(rows, *flags):
        if request.param == "texts":
            rows.to_csv(tmp_path / "train.csv", index=False)
            source = "--input", tmp_path / "train.csv", "--model", model.location
        else:
            table = pa.table(rows.assign(id=range(len(rows))).reset_index(drop=True))
            source = "--features", write_features(tmp_path / "f", model, table)
        return cli("train", *source, "--label", "label", "--predictor", tmp_path / "p", *flags).summary

    return train


@pytest.fixture(scope="module")
def predictor(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("predictor") / "p"
    TextClassifier(model=model, precision=0.85).fit(TRAIN["text"], TRAIN["label"]).predictor_.save(folder)
    return folder


def test_answers_of_a_rare_class_are_as_often_right_as_they_claim(tmp_path, train):
    def with_rare_class(rows):
        """Only some of the texts that are nearly all about cats have it."""
        heads = np.random.default_rng(len(rows)).random(len(rows)) < 0.55
        return rows.assign(label=np.where(rows["text"].str.count("cat").ge(4) & heads, "rare", "other"))

    train(with_rare_class(TRAIN), "--precision", 0.95, "--class-weights", "balanced")
    answers = Predictor.load(tmp_path / "p").answers(TEST["text"])
    rare, right = answers["prediction"] == "rare", answers["prediction"] == with_rare_class(TEST)["label"]
    assert rare.sum() > 200 and right[rare].mean() < 0.6
    for own in (rare, ~rare):
        assert answers["confidence"][own].mean() == pytest.approx(right[own].mean(), abs=0.07)
    assert answers["unsure"][rare].all() and answers["unsure"][~rare].mean() < 0.2


def test_the_one_curve_of_an_older_binary_predictor_never_goes_below_a_half():
    confidence = Calibration([[2.0, -0.5, -1.0]]).confidence(np.array([[0.1, -0.1], [-1.0, 1.0]]))
    assert confidence.tolist() == pytest.approx([0.5, 1 / (1 + np.exp(-1.5))])


def test_one_unreliable_class_among_equal_ones_gets_its_own_curve():
    random = np.random.default_rng(0)
    scores = random.normal(size=(3000, 10))
    answers = scores.argmax(axis=1)
    right = random.random(3000) < np.where(answers == 3, 0.5, 0.95)
    confidence = calibrate(scores, np.where(right, answers, -1), np.ones(3000)).confidence(scores)
    for own in (answers == 3, answers != 3):
        assert confidence[own].mean() == pytest.approx(right[own].mean(), abs=0.03)


@pytest.mark.parametrize("rows", [300, 3000])
def test_the_precision_holds_on_fresh_rows_in_nine_draws_of_ten(rows):
    """Confidence is uniform from 0.5 to 1 and true, so the precision from a threshold t up is (1 + t) / 2."""
    random, thresholds = np.random.default_rng(0), []
    for _ in range(100):
        confidence = random.uniform(0.5, 1, rows)
        right = random.random(rows) < confidence
        thresholds.append(threshold_for(0.9, confidence, np.zeros(rows), right, np.ones(rows)))
    assert np.mean(np.array(thresholds) >= 0.8) >= 0.9
    assert rows < 1000 or np.median(thresholds) < 0.86


def test_a_few_heavy_rows_assure_no_more_than_a_few_rows():
    confidence, right = np.full(500, 0.99), np.ones(500, bool)
    assert threshold_for(0.9, confidence, right, right, np.ones(500)) == 0.99
    assert threshold_for(0.9, confidence, right, right, np.where(np.arange(500) < 5, 1e3, 1)) > 1


@pytest.mark.parametrize("are_exact", [True, False])
def test_copies_of_a_text_count_once(tmp_path, train, are_exact):
    def copy(number):
        texts = TRAIN["text"][:20].str.replace(" ", " " * (1 + number // 2), n=1)
        return TRAIN[:20] if are_exact else TRAIN[:20].assign(text=texts.str.upper() if number % 2 else texts)

    summary = train(pd.concat(map(copy, range(200))), "--precision", 0.9)
    answers = Predictor.load(tmp_path / "p").answers(TEST["text"])
    assert answers["unsure"].all()
    if held_out := summary.get("held_out"):
        low, high = held_out["accuracy_interval"]
        assert held_out["rows"] < 10 and low < np.mean(answers["prediction"] == TEST["label"]) < high


@pytest.mark.parametrize("weight", [0, 1e-6])
def test_rows_of_no_weight_decide_nothing(tmp_path, train, weight):
    noise = posts(3000, seed=2).to_pandas().assign(label="cat", w=weight)
    summary = train(pd.concat([TRAIN.assign(w=1), noise]), "--weight", "w", "--precision", 0.9)
    answers = Predictor.load(tmp_path / "p").answers(TEST["text"])
    right, sure = answers["prediction"] == TEST["label"], ~answers["unsure"]
    assert answers["confidence"].mean() == pytest.approx(right.mean(), abs=0.04)
    assert right[sure].mean() > 0.9 and sure.mean() > 0.4 and summary["beats_baseline"]
    if held_out := summary.get("held_out"):
        assert held_out["accuracy"] == pytest.approx(right.mean(), abs=0.08)


def test_familiarity_is_the_smoothed_share_of_words_that_another_text_has():
    random = np.random.default_rng(0)
    numbers = (random.zipf(1.3, random.integers(1, 9)) % 900 for _ in range(300))
    texts = [" ".join(map(str, own)).translate(str.maketrans("0123456789", "abcdefghij")) for own in numbers]
    familiarity, unfamiliar = fit_familiarity(pa.array(texts * 2, pa.large_string()))
    words = {text: text.split() for text in texts}
    seen = {t: sum(any(w in words[o] for o in words if o != t) for w in words[t]) for t in words}
    usual = sum(seen.values()) / sum(map(len, words.values()))
    shares = {text: (seen[text] + usual) / (len(words[text]) + 1) for text in words}
    ranked = sorted(shares.values())
    strays = min(sum(share < usual / 2 for share in ranked), ceil(0.02 * (len(ranked) - 1)))
    floor = np.quantile(ranked[strays:], 0.003, method="lower")
    assert (familiarity.usual, familiarity.floor) == pytest.approx((usual, floor))
    assert unfamiliar.tolist() == [shares[text] < floor for text in texts * 2]
    fresh = pa.array(["B, c?!", "u v w x y z b"], pa.large_string())
    assert familiarity.unfamiliar(fresh).tolist() == [False, True]


@pytest.mark.parametrize(("rows", "odd", "are_strays"), [(60, 1, True), (1500, 25, True), (1500, 150, False)])
def test_a_few_odd_training_texts_do_not_make_every_text_familiar(rows, odd, are_strays):
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (2 * odd, 6, 8))
    garbled = [" ".join(map("".join, words)) for words in letters]
    familiarity, flagged = fit_familiarity(large_strings([*TRAIN["text"][:rows], *garbled[:odd]]))
    assert flagged[rows:].all() == familiarity.unfamiliar(large_strings(garbled[odd:])).all() == are_strays
    assert familiarity.unfamiliar(large_strings(list(TEST["text"]))).mean() < 0.03
    assert not are_strays or familiarity.unfamiliar(large_strings(FOREIGN)).all()


def test_an_unfamiliar_text_is_unsure_and_has_the_confidence_of_a_guess(tmp_path, train):
    train(TRAIN, "--precision", 0.6)
    answers = Predictor.load(tmp_path / "p").answers([*FOREIGN, "", None, *TEST["text"]])
    foreign, own = answers[:52], answers[52:]
    assert foreign["unfamiliar"].all() and foreign["unsure"].all() and foreign["confidence"].max() < 0.334
    assert not own["unfamiliar"].any() and own["unsure"].mean() < 0.01


@pytest.fixture
def mixed(tmp_path):
    """A quarter of its texts are foreign."""
    (tmp_path / "in").mkdir()
    TEST[:200].assign(text=[*FOREIGN, *TEST["text"][50:200]]).to_csv(tmp_path / "in/a.csv", index=False)
    return tmp_path / "in"


@pytest.mark.parametrize("writer", ["arrow", pytest.param("spark", marks=pytest.mark.slow)])
def test_predict_and_evaluate_give_the_unfamiliar_share(tmp_path, predictor, mixed, cli, writer):
    places, output = ("--predictor", predictor, "--input", mixed), ("--output", tmp_path / "out")
    refused = cli("predict", *places, *output, "--writer", writer, "--max-unfamiliar-share", 0.2)
    assert refused.code == 3 and "25.0% of its texts" in refused.err and not (tmp_path / "out").exists()
    summary = cli("predict", *places, *output, "--writer", writer, "--max-unfamiliar-share", 0.25).summary
    written, scores = pd.read_parquet(tmp_path / "out"), cli("evaluate", *places).summary
    assert summary["unfamiliar_share"] == written["unfamiliar"].mean() == scores["unfamiliar_share"] == 0.25
    assert scores["answered_share"] == (~written["unsure"]).mean() <= 0.75


def test_a_streams_history_has_the_unfamiliar_share(tmp_path, model, predictor, mixed, cli, capsys):
    stream = ("stream", "--input", mixed, "--output", tmp_path / "out", "--once", "--max-unfamiliar-share")
    assert cli(*stream, 0.3, "--model", model.location).refused("needs a predictor")
    assert cli(*stream, 0.1, "--predictor", predictor).code == 3
    assert cli(*stream, 0.3, "--predictor", predictor).summary["unfamiliar_rows"] == 50
    TEST[200:500].to_csv(mixed / "b.csv", index=False)
    assert cli(*stream, 0.1, "--predictor", predictor).summary["unfamiliar_share"] == 0
    assert cli("compact", tmp_path / "out").code == 0
    main(["inspect", str(tmp_path / "out")])
    shown = capsys.readouterr().out
    assert "25.0% unfamiliar" in shown and ", 0.0% unfamiliar" in shown and "training: 10.0%" in shown


def test_write_stream_has_the_gate_too(tmp_path, spark, model, predictor, mixed):
    def run(applied, limit):
        rows = spark.readStream.csv(str(mixed), ", ".join(f"{name} string" for name in TEST), header=True)
        write_stream(
            rows, applied, tmp_path / "out", once=True, max_unfamiliar_share=limit
        ).awaitTermination()

    with pytest.raises(SparkpoolError, match="needs a predictor"):
        run(model, 0.3)
    with pytest.raises(GateError, match=r"25\.0% of its texts"):
        run(predictor, 0.2)
    assert pd.read_parquet(tmp_path / "out").empty
    run(predictor, 0.25)
    assert pd.read_parquet(tmp_path / "out")["unfamiliar"].value_counts().to_dict() == {False: 150, True: 50}


def test_features_with_no_text_cannot_tell_what_is_unfamiliar(tmp_path, model, mixed, cli):
    rows = mixed / "a.csv"
    assert cli("encode", "--model", model.location, "--input", rows, "--output", tmp_path / "f").code == 0
    run_train(str(tmp_path / "f"), tmp_path / "p")
    assert run_evaluate(str(tmp_path / "f"), tmp_path / "p")["unfamiliar_share"] is None
    places = "--predictor", tmp_path / "p", "--input", rows, "--output", tmp_path / "out"
    assert cli("predict", *places, "--max-unfamiliar-share", 0.5).refused("text was kept")
    with_texts = write_features(tmp_path / "g", model, posts(300))
    assert run_train(with_texts, tmp_path / "q", dev=str(tmp_path / "f"), precision=0.5)["unsure_below"] < 1


@pytest.mark.parametrize(
    ("labels", "flags", "baseline"),
    [
        (["a", "a", "a", "b"], ("--class-weights", "balanced"), "always answering 'a'"),
        ([1.5, 2, 7], ("--learner", "ridge"), "always answering the training mean"),
    ],
)
def test_a_useless_predictor_says_so_first(tmp_path, model, capsys, labels, flags, baseline):
    for name, rows in {"train": TRAIN[:600], "test": TEST[:600]}.items():
        noise = np.random.default_rng(len(name)).choice(labels, 600)
        rows.assign(label=noise).to_csv(tmp_path / f"{name}.csv", index=False)
    features = write_features(tmp_path / "f", model, pa.table(pd.read_csv(tmp_path / "train.csv")))
    for command in [
        ("train", "--features", features, *flags),
        ("train", "--input", tmp_path / "train.csv", "--model", model.location, "--overwrite", *flags),
        ("evaluate", "--input", tmp_path / "test.csv"),
    ]:
        assert main([*map(str, command), "--label", "label", "--predictor", str(tmp_path / "p")]) == 0
        first = capsys.readouterr().out.splitlines()[0]
        assert first.startswith(f"The predictor does not beat the baseline of {baseline}")
        assert "rarer classes" not in first


def test_too_few_test_rows_do_not_condemn_a_useful_predictor(tmp_path, train):
    summary = train(TRAIN[:60])
    assert np.mean(Predictor.load(tmp_path / "p").predict(TEST["text"]) == TEST["label"]) > 0.6
    assert summary["beats_baseline"] and not summary.get("held_out", {}).get("beats_baseline")


def test_a_useful_predictor_is_not_warned_of(predictor, mixed, capsys):
    assert main(["evaluate", "--predictor", str(predictor), "--input", str(mixed)]) == 0
    assert "baseline" not in capsys.readouterr().out

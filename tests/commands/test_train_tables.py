"""Which embedding table `train` takes from texts, how it stores it, and when it uses one again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from sparkpool import Encoder, Predictor, SparkpoolError, TextClassifier, read_features
from tests.tiny_teacher import save_teacher, teacher_vectors

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
STORED = Path(__file__).parents[1] / "stored"
# A beginning, and three words for each of two labels.
PHRASES = {
    "English": ("we have been talking about the", "money bank price", "train road journey"),
    "French": ("nous avons beaucoup parlé de la", "monnaie banque dette", "gare route voiture"),
    "Russian": ("мы долго говорили про", "деньги банк цены", "поезд дорогу вокзал"),
    "Amharic": ("ስለ", "ገንዘብ ባንክ ካርድ", "መንገድ ጉዞ መኪና"),
    "emoji": ("👉", "💰 🏦 💳", "🚂 🚗 🚌"),
}
UNSEEN = {"Cyrillic": "кошка", "Latin": "cat", "Greek": "γάτα", "digits": "42", "sign": "€"}


def corpus(language, rows=60):
    start, *topics = PHRASES[language]
    random = np.random.default_rng(0)
    texts = [" ".join([start, *random.choice(topics[row % 2].split(), 4)]) for row in range(rows)]
    return pd.DataFrame({"text": texts, "label": ["money", "travel"] * (rows // 2)})


@pytest.fixture
def defaults(hub):
    """Tiny stand-ins for the two default models."""
    everything = [*" ".join(map(" ".join, PHRASES.values())).split(), *UNSEEN.values()]
    for name, words in ((ENGLISH, " ".join(PHRASES["English"]).split()), (MULTILINGUAL, everything)):
        (folder := hub.folder / name).mkdir(parents=True)
        ids = {word: row for row, word in enumerate(dict.fromkeys(["[UNK]", *words]))}
        tokenizer = Tokenizer(models.WordLevel(ids, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.save(str(folder / "tokenizer.json"))
        table = np.random.default_rng(0).normal(size=(len(ids), 8)).astype(np.float32)
        save_file({"embeddings": table}, folder / "model.safetensors")
    return hub


@pytest.fixture
def train(cli, tmp_path):
    def train(rows, *flags, predictor="p"):
        rows.to_parquet(tmp_path / "in.parquet")
        places = ("--input", tmp_path / "in.parquet", "--predictor", tmp_path / predictor)
        return cli("train", *places, "--label", "label", *flags)

    return train


@pytest.fixture
def made_up(toy):
    return pd.DataFrame({"text": toy.texts(240), "label": ["a", "b", "c"] * 80})


@pytest.mark.parametrize(
    ("language", "scripts"),
    [("French", ["Latin"]), ("Russian", ["Cyrillic"]), ("Amharic", ["Ethiopic"]), ("emoji", [])],
)
def test_another_language_gets_the_multilingual_table_untaught(defaults, train, tmp_path, language, scripts):
    outcome = train(rows := corpus(language, 600))
    assert outcome.summary["table"]["scripts"] == scripts and "teaching" not in outcome.summary["table"]
    assert "not English" in outcome.err and MULTILINGUAL in outcome.err
    assert all(request.startswith(MULTILINGUAL) for request in defaults.requests)
    assert list(Predictor.load(tmp_path / "p").predict(rows.text)) == list(rows.label)


def test_english_keeps_its_table_in_spite_of_a_few_other_texts(defaults, train):
    outcome = train(pd.concat([corpus("Russian", 4), corpus("English")]))
    assert (
        list(outcome.summary["table"]["revisions"]) == [f"hf:{ENGLISH}"] and "not English" not in outcome.err
    )


def test_the_table_keeps_the_corpuss_script_with_digits_and_signs(defaults, train, tmp_path):
    rows = corpus("Russian")
    rows.loc[0, "text"] += " bank"
    assert train(rows).summary["table"]["scripts"] == ["Cyrillic"]
    encoder = Encoder.load(tmp_path / "p")
    known = {kind for kind, word in UNSEEN.items() if encoder.encode([word]).any()}
    assert known == {"Cyrillic", "digits", "sign"} and encoder.encode(["bank"]).any()


def test_a_failed_download_never_falls_back_on_the_cached_english_table(defaults, train, tmp_path):
    assert train(corpus("English"), predictor="english").summary
    defaults.failures = {"*": 503}
    assert train(corpus("Russian")).refused(MULTILINGUAL, "503", "--vectors")
    assert not (tmp_path / "p").exists()


def test_the_table_is_rounded_to_eight_bits_and_a_given_model_is_not(cli, train, toy, made_up, tmp_path):
    assert train(made_up, "--vectors", toy.vectors).summary
    exact = tmp_path / "exact"
    assert cli("fit", "--vectors", toy.vectors, "--input", tmp_path / "in.parquet", "--model", exact).summary
    expected, found = (Encoder.load(each).encode(list(toy.table)) for each in (exact, tmp_path / "p"))
    half_steps = np.abs(expected).max(axis=1, keepdims=True) / 254
    assert (np.abs(found - expected) <= 1.001 * half_steps).all() and not np.array_equal(found, expected)

    assert train(made_up, "--model", exact, predictor="given").summary
    assert Encoder.load(tmp_path / "given").fingerprint == Encoder.load(exact).fingerprint


def test_a_predictors_folder_serves_as_a_model(cli, train, toy, made_up, tmp_path):
    assert train(made_up, "--vectors", toy.vectors).summary
    encoder, source = Encoder.load(tmp_path / "p"), ("--input", tmp_path / "in.parquet")
    expected = encoder.encode(made_up.text)
    for bits, error in ((32, 0), (8, 0.05 * np.abs(expected).max())):
        output = ("--output", tmp_path / f"{bits}", "--bits", bits)
        assert cli("encode", "--model", tmp_path / "p", *source, *output).summary
        assert_allclose(read_features(tmp_path / f"{bits}")[0], expected, atol=error, equal_nan=False)
    assert cli(
        "train", "--features", tmp_path / "32", "--label", "label", "--predictor", tmp_path / "q"
    ).summary
    assert train(made_up[:99], "--model", tmp_path / "p", "--overwrite").summary["rows"] == 99
    encoder.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "32")
    for folder in ("p", "q", "model"):
        assert_array_equal(Encoder.load(tmp_path / folder).encode(made_up.text), expected)
    assert cli("inspect", tmp_path / "model").summary["format_version"] == 3


def test_a_predictor_of_an_earlier_release_serves_as_a_model(cli, tmp_path):
    Encoder.load(folder := STORED / "predictors-2/text").save(tmp_path / "model")
    (model,) = json.loads((folder / "_manifest.json").read_text())["models"]
    saved = cli("inspect", tmp_path / "model").summary
    assert (saved["fingerprint"], saved["format_version"]) == (model["fingerprint"], 2)
    with pytest.raises(SparkpoolError, match="combines 2 models"):
        Encoder.load(STORED / "predictor-1")


def test_overwriting_reuses_the_table_while_texts_and_table_options_stay(train, made_up, tmp_path):
    flags = ("--teacher", teacher := save_teacher(tmp_path / "teacher"), "--overwrite")

    def is_reused(rows, *more):
        outcome = train(rows, *flags, *more)
        assert outcome.summary["status"] == "written" and "teaching" in outcome.summary["table"]
        return "reused" in outcome.err

    assert not is_reused(made_up)
    first = Encoder.load(tmp_path / "p").fingerprint
    relabelled = made_up.assign(label=["x", "y"] * 120)[::-1]
    assert is_reused(relabelled, "--class-weights", "balanced")
    assert Predictor.load(tmp_path / "p").classes == ["x", "y"]
    assert Encoder.load(tmp_path / "p").fingerprint == first

    assert not is_reused(fewer := relabelled[1:])
    assert not is_reused(fewer, "--teacher-prefix", "w1 ")
    (teacher / "sentence_bert_config.json").write_text('{"max_seq_length": 9}')
    assert not is_reused(fewer, "--teacher-prefix", "w1 ")
    next((tmp_path / "p").glob("table-*")).write_text("damaged")
    assert not is_reused(fewer, "--teacher-prefix", "w1 ")


def test_other_vectors_in_the_teachers_column_give_another_table(train, toy, made_up, on_engine):
    flags = ("--vectors", toy.vectors, "--teacher-column", "v", "--overwrite")
    vectors = teacher_vectors(made_up.text)
    assert train(made_up.assign(v=list(vectors)), *flags).summary
    assert "reused" in train(made_up.assign(v=list(vectors)), *flags, *on_engine).err
    outcome = train(made_up.assign(v=list(vectors[::-1])), *flags)
    assert outcome.summary and "reused" not in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(("language", "least"), [("rus_Cyrl", 0.74), ("hin_Deva", 0.74), ("fra_Latn", 0.76)])
def test_accuracy_with_the_real_multilingual_table(data_folder, cli, tmp_path, language, least):
    folder, predictor = data_folder / "languages" / language, ("--predictor", tmp_path / "p")
    assert cli("train", "--input", folder / "train.csv.gz", "--label", "label", *predictor).summary
    assert cli("evaluate", "--input", folder / "test.csv.gz", *predictor).summary["accuracy"] >= least
    assert language == "fra_Latn" or sum(file.stat().st_size for file in (tmp_path / "p").iterdir()) < 37.8e6


@pytest.mark.slow
def test_a_script_that_the_multilingual_table_lacks_is_learnt_from_its_terms():
    rows = corpus("Russian", 600)
    texts = rows.text.str.translate(
        {letter: letter - 0x430 + 0x2D30 for letter in range(0x430, 0x450)}
    )  # Tifinagh
    assert TextClassifier().fit(texts[:500], rows.label[:500]).score(texts[500:], rows.label[500:]) == 1

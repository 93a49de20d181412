"""Texts that a plain word rule gets wrong, through the commands."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparkpool import Encoder, PoolingVectorizer, read_features
from sparkpool.tokens.texts import as_texts

VECTORS = "fine 1 0\nsong 0 1\nquot 0 9\n🎉 3 0\n👎 -3 0\nقلم 1 1\n"
MEANS = {
    "song 🎉": [1.5, 0.5],
    "song👎🏽": [-1.5, 0.5],
    "🎉\ufe0f": [3, 0],
    "قَلَم": [1, 1],
    "قلـــم": [1, 1],
    "&quot;fine&quot; &#x1F389;": [2, 0],
    "&amp;quot; ?a=1&quot=2": [0, 9],  # unescaped once, and only what is whole
}
SPARK = pytest.param(("--master", "local[2]"), marks=pytest.mark.slow, id="spark")


@pytest.fixture(params=[pytest.param((), id="embedded"), SPARK])
def write(request, cli, tmp_path):
    def write(command):
        paths = "--model", tmp_path / "model", "--input", tmp_path / "in", "--output", tmp_path / "out"
        return cli(command, *paths, *request.param, *["--once"] * (command == "stream"))

    return write


@pytest.fixture
def fit(cli, save, tmp_path):
    def fit(vectors, *flags):
        return cli("fit", "--vectors", save("vectors.txt", vectors), "--model", tmp_path / "model", *flags)

    return fit


@pytest.mark.parametrize("command", ["encode", "stream"])
def test_emoji_marks_and_entities_reach_their_vectors(fit, write, save, tmp_path, command):
    save("in/a.txt", "".join(f"{text}\n" for text in MEANS))
    assert fit(VECTORS, "--method", "mean", "--unescape-html").summary and write(command).summary
    features, columns = read_features(tmp_path / "out")
    assert_allclose(features[np.argsort(columns.source_row)], list(MEANS.values()))


def test_entities_are_unescaped_for_the_counts_and_the_terms_too(fit, save, tmp_path):
    corpus = save("in.txt", "&quot;fine song&quot;\nfine&nbsp;song\n")
    summary = fit(VECTORS, "--method", "idf", "--tfidf", "--unescape-html", "--input", corpus).summary
    assert summary["fitted"]["corpus"] == {"texts": 2, "tokens": 4, "known_tokens": 4}
    model = Encoder.load(tmp_path / "model").model
    first, second = model.tfidf.encode(as_texts(["fine&#32;song", "fine song"])).to_pylist()
    assert first == second and len(first["indices"]) == 3
    lists = as_texts([["x"], ["&#102;ine", None], None])[1:]
    assert_allclose(model.pool(lists).features, [[1, 0], [0, 0]])


def test_a_table_of_tagged_words_is_shown_beside_the_corpus(fit, save):
    outcome = fit("/c/en/dog 1 0\ndog_NOUN 0 1\n", "--input", save("in.txt", "dog barks\n"))
    assert outcome.refused("'/c/en/dog', 'dog_noun'", "the corpus's 'dog', 'barks'", "a prefix or a tag")


@pytest.mark.parametrize("command", ["encode", "stream"])
def test_a_table_of_tagged_words_is_shown_when_encoding(fit, write, save, command):
    save("in/a.txt", "dog barks\n")
    assert fit("/c/en/dog 1 0\ndog_NOUN 0 1\n", "--method", "mean").summary
    assert "'/c/en/dog', 'dog_noun', and lacks the corpus's 'dog', 'barks'" in write(command).err


def test_text_with_no_spaces_gets_advice_on_its_tokens_and_its_terms(fit, save):
    corpus = save(
        "in.txt", "song\nsong\n" + "".join(f"この曲は{number}回聴きました。\n" for number in range(8))
    )
    warnings = fit(VECTORS, "--method", "idf", "--tfidf", "--input", corpus).err
    assert "Only 20.0% of the tokens" in warnings and "Use a subword table" in warnings
    assert "tf-idf is empty for 80% of a sample of texts. The text has no spaces" in warnings


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ("the 60\nit 20\ns 10\ndon 4\nt 6\n", [0.1, 0.04, 0]),
        ("the 60\nit 20\n's 10\ndo 4\nn't 6\n", [0.1, 0.04, 0]),
        ("the 60\nit 20\ns 10\nit's 3\ndon't 7\n", [0.03, 0.07, 0]),
    ],
)
def test_a_word_that_the_counts_split_is_as_common_as_its_rarest_part(save, counts, expected):
    words = ["it's", "don't", "zebra's", "the", "it", "s", "don", "t", "do", "n't"]
    vectors, counts = save("v.txt", "".join(f"{word} 1 0\n" for word in words)), save("counts", counts)
    features = PoolingVectorizer(vectors, counts=counts, remove_components=0).fit_transform(words[:3])
    assert_allclose(features[:, 0], 1e-3 / (1e-3 + np.array(expected)), rtol=1e-5)

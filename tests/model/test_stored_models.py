"""Models written by earlier releases. Never write them anew: they stand for those that users hold."""

import json
import shutil
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from sparkpool import Encoder

STORED = Path(__file__).parent.parent / "stored"


def test_a_word_model_of_format_1():
    # the, Paris, café, don't, internationalisation; fitted on "the Paris", "the café" and "the".
    vectors = np.array([[1, 0.5], [-2, 1], [0.25, 3], [4, -1], [-1, -2.5]])
    weights = np.log(4 / (1 + np.array([3, 1, 1, 0, 0]))) + 1
    z = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    rows = weights[:, None] * np.hstack([z, (z**2 - 1) / np.sqrt(2)])
    sums = np.array([[1, 2, 1, 0, 0], [0, 0, 0, 1, 1]]) @ rows
    roots = np.sign(sums) * np.sqrt(abs(sums))

    encoder = Encoder.load(STORED / "model-1-words")
    features = encoder.encode(["The PARIS-cafe\u0301, paris zebra", "don’t internationalisation"])
    assert encoder.method == "idf+gaussian-fv"
    assert_allclose(features, roots / np.linalg.norm(roots, axis=1, keepdims=True), atol=1e-5)


def test_a_word_model_of_format_1_keeps_its_word_rule():
    assert not Encoder.load(STORED / "model-1-words").encode(["Páris", "thé"]).any()
    assert not Encoder.load(STORED / "model-1-words").encode([["Páris"]]).any()


def test_an_unchanged_fit_over_a_model_of_format_1_is_up_to_date(cli, save, tmp_path):
    model, vectors = shutil.copytree(STORED / "model-1-words", tmp_path / "model"), save("v.txt", "the 1 2\n")
    manifest = json.loads((model / "_manifest.json").read_text())
    stamp = {"path": str(vectors), "size": 8, "modified_ns": vectors.stat().st_mtime_ns}
    manifest["settings"]["method"] = "gaussian-fv"  # a sample holds no paths, so the command's part is added
    manifest |= {"vectors": [stamp], "counts": None, "corpus": None, "inputs": None}
    (model / "_manifest.json").write_text(json.dumps(manifest))
    summary = cli("fit", "--vectors", vectors, "--method", "gaussian-fv", "--model", model).summary
    assert (summary["status"], summary["fingerprint"]) == ("up to date", manifest["fingerprint"])


def test_a_word_model_of_format_2():
    # cafe is (1, 0), a thumb (0, 2) and quot (9, 9); fitted with --unescape-html.
    features = Encoder.load(STORED / "model-2-words").encode(["&quot;Caf&eacute;&quot;👍🏽"])
    assert_allclose(features, [[0.5, 1]])


def test_a_subword_model_of_format_1():
    vectors = np.array([[1, 0.5], [-2, 1], [0.25, 3], [4, -1]])  # cat, ##s, sat, !
    sums = np.array([[1, 1, 1, 2], [1, 0, 0, 0]]) @ vectors
    features = Encoder.load(STORED / "model-1-subwords").encode(["Cats sat!!", "cát zebra"])
    assert_allclose(features, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-6)


def test_a_model_of_format_3_with_a_rounded_table():
    # cat is (127, 10.4) and dog is (-0.3, 2.54), so their rows are multiples of 1 and of 0.02.
    features = Encoder.load(STORED / "model-3-rounded").encode(["cat", "dog", "cat dog"])
    assert_allclose(features, [[127, 10], [-0.3, 2.54], [63.35, 6.27]], rtol=1e-6)

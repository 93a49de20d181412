"""Models written by the first release. Never write them anew: they stand for those that users hold."""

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


def test_a_subword_model_of_format_1():
    vectors = np.array([[1, 0.5], [-2, 1], [0.25, 3], [4, -1]])  # cat, ##s, sat, !
    sums = np.array([[1, 1, 1, 2], [1, 0, 0, 0]]) @ vectors
    features = Encoder.load(STORED / "model-1-subwords").encode(["Cats sat!!", "cát zebra"])
    assert_allclose(features, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-6)

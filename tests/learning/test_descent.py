import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, hstack
from sklearn.svm import LinearSVC

from sparkpool.learning.data.rows import unit_rows
from sparkpool.learning.learners.descent import Descent, TextMatrix
from sparkpool.learning.training.text_tuning import class_centroids, term_factors
from sparkpool.tokens.grams import Grams, count_grams
from sparkpool.tokens.texts import as_texts
from tests.topics import posts

TEXT = st.text("ab1 A.!\té́日本😀ﬁ　", max_size=14)


def terms_of(text):
    """The rule, written out for the characters of TEXT."""
    text = unicodedata.normalize("NFKC", text).lower()
    words, padded = re.findall(r"[a-z0-9\xc0-\u1fff]+|\S", text), [f" {run} " for run in text.split()]
    runs = (run[at : at + n] for run in padded for n in range(2, 6) for at in range(len(run) - n + 1))
    pairs = zip([None, *words], [*words, None], strict=True) if words else ()
    return Counter([*words, *pairs]), Counter(runs)


@settings(max_examples=25)
@given(st.lists(TEXT, min_size=1, max_size=4))
@example(["a " * 100, "b a", "\ufdfa" * 50])
def test_terms_have_the_tf_idf_of_the_rule(texts):
    counts = count_grams([as_texts(texts[:1])]).merge(count_grams([as_texts(texts[1:])]))
    found, terms = Grams.of(counts, 10_000).encode(as_texts(texts)), list(map(terms_of, texts))
    for place, own in enumerate(part for text in terms for part in text):
        holders = np.array([sum(term in text[place % 2] for text in terms) for term in own])
        values = (1 + np.log(list(own.values()))) * (1 + np.log((1 + len(texts)) / (1 + holders)))
        expected = np.sort(values / np.linalg.norm(values))
        np.testing.assert_allclose(
            np.sort(found.values[slice(*found.bounds[place : place + 2])]), expected, 1e-5
        )


def test_a_later_batch_of_a_column_has_the_terms_of_its_own_texts():
    texts = ["An earlier batch", "The Second text", "and a THIRD"]
    grams, later = Grams.of(count_grams([as_texts(texts)]), 10_000), as_texts(pa.array(texts).slice(1))
    for found, expected in zip(grams.encode(later), grams.encode(as_texts(texts[1:])), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("classes", [2, 19])
def test_the_fit_is_scikit_learns_svm_on_parts_scaled_by_their_c(classes):
    random, texts = np.random.default_rng(0), as_texts(posts(200)["text"])
    grams, dense = (
        Grams.of(count_grams([texts]), 500),
        unit_rows(random.normal(size=(200, 19)).astype("f4")),
    )
    terms, labels, weights = (
        grams.encode(texts),
        random.integers(classes, size=200),
        random.uniform(0.5, 2, 200),
    )
    descent = Descent(TextMatrix(dense, terms, labels[:, None] == np.arange(classes), weights), 500)
    descent.fit(np.arange(100), np.array([3, 0.1, 0.1]), 0.1)  # it must not matter where the fit starts
    descent.fit(np.arange(200), cs := np.array([0.5, 0.2, 1.0]), 1e-5)

    sparse = csr_array((terms.values, terms.columns.astype("i4"), terms.bounds[::2].astype("i4")), (200, 500))
    scaled = hstack([dense * cs[0] ** 0.5, sparse * cs[1 + grams.parts] ** 0.5]).toarray()
    svm = LinearSVC(intercept_scaling=0.1**0.5, tol=1e-7, dual=False)
    expected = svm.fit(scaled, labels == classes - 1, weights).decision_function(scaled)
    np.testing.assert_allclose(descent.scores(np.arange(200), cs)[:, -1], expected, atol=2e-3)
    found = hstack([np.ones((200, 1)), dense, sparse]) @ descent.coefficients(cs, grams.parts)
    np.testing.assert_allclose(found[:, -1], expected, atol=2e-3)


def test_even_weighting_cancels_the_idf_and_centroids_are_weighted_directions():
    texts, dense = as_texts(["a a b", "a c", "a"]), np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    grams, truths = Grams.of(count_grams([texts]), 500), np.array([[1, 0], [1, 0], [0, 1]], bool)
    matrix = TextMatrix(dense, grams.encode(texts), truths, np.array([3.0, 4.0, 1.0]))

    even = matrix.terms.rescaled(term_factors("even", matrix, np.arange(3), grams.idf))
    values = 1 + np.log(sorted(terms_of("a a b")[0].values()))
    np.testing.assert_allclose(np.sort(even.values[: even.bounds[1]]), values / np.linalg.norm(values), 1e-5)
    np.testing.assert_allclose(class_centroids(matrix, np.arange(2)).T, [[0.6, 0.8], [0, 0]], atol=1e-6)


def test_a_regression_weighs_the_terms_of_its_low_rows_like_those_of_its_high_rows():
    texts = as_texts(["awful film", "poor film", "good film", "superb film"] * 10)
    grams, stars = Grams.of(count_grams([texts]), 500), np.tile([[-1.5], [-0.5], [0.5], [1.5]], (10, 1))

    def factors(targets):
        matrix = TextMatrix(np.zeros((40, 1), np.float32), grams.encode(texts), targets, np.ones(40))
        return term_factors("odds", matrix, np.arange(40), grams.idf)

    # Turning the scale upside down changes nothing about which terms tell the rows apart.
    assert np.ptp(factors(stars)) > 0
    np.testing.assert_allclose(factors(stars), factors(-stars), rtol=1e-5)

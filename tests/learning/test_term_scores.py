"""The cached scoring of terms against the product of the tf-idf matrix, written out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse import csr_array

from sparkpool.learning.learners import chunk_cache, term_scores
from sparkpool.learning.learners.term_scores import TermScorer
from sparkpool.tokens.grams import Grams, count_grams
from sparkpool.tokens.texts import as_texts

PARTS = [*"aabcE é中😀.,'\t\n\u200b\u00a0\x00ﬁ", " ", " ", "the ", "banana", "Ünï", "x" * 70]


def random_texts(seed, count):
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1, 3, 20, 150, 1500], count, p=[0.05, 0.1, 0.2, 0.4, 0.2, 0.05])
    return ["".join(PARTS[n] for n in random.integers(len(PARTS), size=size)) for size in sizes]


@pytest.fixture(scope="module")
def grams():
    return Grams.of(count_grams([as_texts(random_texts(0, 60))]), 3000)


def weights_for(grams, outputs):
    """The last hundred terms have no weights."""
    return np.random.default_rng(1).normal(size=(grams.width - 100, outputs)).astype(np.float32)


def scores(scorer, texts, outputs):
    scorer.add_scores(as_texts(texts), found := np.zeros((len(texts), outputs)))
    return found


@pytest.mark.parametrize("outputs", [1, 4, 7, 8, 16, 40, 1000])
def test_scores_are_the_product_with_the_tf_idf_matrix(grams, outputs):
    texts, weights = [*random_texts(2, 300), None, "the " * 500, "ab" * 1000], weights_for(grams, outputs)
    bounds, columns, values = grams.encode(as_texts(texts))
    matrix = csr_array((values.astype(float), columns, bounds[::2]), shape=(len(texts), grams.width))
    found = scores(TermScorer(grams, weights), texts, outputs)
    np.testing.assert_allclose(found, matrix[:, :-100] @ weights, atol=3e-4, equal_nan=False)


def test_a_score_does_not_depend_on_what_was_scored_before_or_beside_it(grams):
    texts, weights = random_texts(3, 200), weights_for(grams, 3)
    expected, scorer = scores(TermScorer(grams, weights), texts, 3), TermScorer(grams, weights)
    assert np.array_equal(scores(scorer, texts[::-1], 3)[::-1], expected)

    # The counts' stamp is about to wrap, and the cache is about to be full.
    stamps, used = scorer._idle[0].stamps, scorer._idle[0].cache.used
    stamps[term_scores._NEXT_STAMP] = 2**31 - 99_999
    used[chunk_cache.USED_NUMBERS] = chunk_cache.CAPACITY - 14_400
    assert np.array_equal(scores(scorer, texts, 3), expected)
    assert stamps[term_scores._NEXT_STAMP] < 2**30
    assert used[chunk_cache.USED_NUMBERS] < chunk_cache.CAPACITY / 2

    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(np.vstack(list(threads.map(lambda t: scores(scorer, [t], 3), texts))), expected)


def test_a_text_made_to_collide_with_a_word_does_not_change_that_words_score():
    grams = Grams.of(count_grams([as_texts(["good", "bad"])]), 999)
    used, fresh = (TermScorer(grams, np.ones((grams.width, 1), np.float32)) for _ in range(2))
    scores(used, ["tjdxonl9<>lz`g"], 1)  # With a seed of 0, it has the hash of "good".
    assert scores(used, ["good"], 1) == scores(fresh, ["good"], 1) > 0

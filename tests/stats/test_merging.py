from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sparkpool.engine.interface import merge_all
from sparkpool.stats.counts import WordCounts
from sparkpool.stats.distributions import fit_generalized_gaussian
from sparkpool.stats.moments import Moments, SecondMoment
from sparkpool.stats.transforms import fit_transform

CUTS = st.lists(st.integers(0, 40), max_size=5).map(lambda cuts: list(pairwise([0, *sorted(cuts), 40])))
ROWS = np.random.default_rng(0).normal(size=(40, 3)) * [3, 2, 1]


@given(cuts=CUTS, weighted=st.booleans())
def test_merged_moments_match_their_definition(cuts, weighted):
    rows, weights = ROWS + 1e6, np.arange(40.0) % 3 if weighted else np.ones(40)
    centre = sum(w * row for w, row in zip(weights, rows, strict=True)) / weights.sum()
    scatter = sum(w * np.outer(row - centre, row - centre) for w, row in zip(weights, rows, strict=True))
    merged = merge_all(Moments.of(rows[a:b], weights[a:b] if weighted else None) for a, b in cuts)
    assert merged.weight == weights.sum()
    assert_allclose(merged.mean, centre, rtol=0, atol=1e-8)
    assert_allclose(merged.scatter, scatter, rtol=0, atol=1e-6)


@given(cuts=CUTS)
def test_merged_components_are_the_uncentred_singular_vectors(cuts):
    rows = ROWS + 5
    merged = merge_all([SecondMoment.of(rows[:0]), *(SecondMoment.of(rows[a:b]) for a, b in cuts)])
    assert merged.count == 40
    assert_allclose(np.abs(merged.top_components(2) @ np.linalg.svd(rows)[2].T), np.eye(2, 3), atol=1e-9)


@given(st.lists(st.lists(st.lists(st.integers(-1, 4), max_size=6), max_size=4), min_size=1, max_size=4))
def test_merged_counts_match_a_counter(parts):
    def counted(texts):
        counts = WordCounts.empty(5)
        for batch in (texts[:2], texts[2:]):
            counts.add(np.array(list(chain(*batch)), np.int32), np.cumsum([0, *map(len, batch)]))
        return counts

    merged, texts = merge_all(map(counted, parts)), list(chain(*parts))
    words = Counter(chain(*texts))
    assert merged.words.tolist() == [words[row] for row in range(5)]
    assert merged.texts.tolist() == [sum(row in text for text in texts) for row in range(5)]
    assert (merged.n_texts, merged.n_tokens) == (len(texts), words.total())


@pytest.mark.parametrize("kind", ["scale", "pca", "ica", "zipf"])
def test_partitioning_changes_no_bit(shared, kind):
    # ICA never settles on Gaussian data, and so magnifies any difference.
    vectors = np.random.default_rng(0).normal(size=(20_000, 4))

    def fitted(parallelism):
        matrix = shared(vectors, parallelism)
        transform = fit_transform(kind, matrix, frequencies=1 / np.arange(1, 20_001), ica_rounds=20)
        return fit_generalized_gaussian(matrix, transform).fisher_rows(transform.apply(vectors[:50]))

    alone = fitted(1)
    assert np.isfinite(alone).all()
    for parallelism in (2, 5, 100):
        assert_array_equal(fitted(parallelism), alone)


def test_rows_of_zeros_take_no_part(shared):
    vectors = np.zeros((9000, 3), np.float32)
    vectors[100:140], vectors[8999] = ROWS, [0, 0, 7]
    moments, known = shared(vectors, 3).moments, vectors[vectors.any(axis=1)].astype(np.float64)
    assert moments.weight == 41
    assert_allclose(moments.covariance, np.cov(known.T, bias=True))

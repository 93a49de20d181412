import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA, FastICA

from sparkpool import SparkpoolError
from sparkpool.stats.transforms import fit_transform

random = np.random.default_rng(0)
SOURCES = np.column_stack(
    [
        random.laplace(size=8000),
        random.uniform(size=8000),
        random.exponential(size=8000),
        random.standard_t(5, 8000),
    ]
)
MIXED = (SOURCES @ random.normal(size=(4, 4)) + 1000).astype(np.float32)
FREQUENCIES = 1 / np.arange(1, 8001)


@pytest.mark.parametrize("dimensions", [None, 2])
def test_pca_agrees_with_scikit_learn(shared, dimensions):
    reference = PCA(dimensions, svd_solver="full")
    expected = reference.fit_transform(MIXED.astype(np.float64))
    transform = fit_transform("pca", shared(MIXED, 3), dimensions=dimensions)
    assert_allclose(transform.apply(MIXED), expected, atol=1e-8)
    assert transform.facts["variance_kept"] == pytest.approx(reference.explained_variance_ratio_.sum())


def test_ica_recovers_mixed_sources_with_unit_variance(shared):
    transform = fit_transform("ica", shared(MIXED, 3))
    found = transform.apply(MIXED)
    assert np.abs(np.corrcoef(SOURCES.T, found.T)[:4, 4:]).max(axis=1).min() > 0.995
    assert_allclose(found.T @ found / len(found), np.eye(4), atol=1e-9)
    assert transform.facts["converged"]
    assert transform.facts["rounds"] < 100


def test_ica_agrees_with_scikit_learn(shared):
    expected = FastICA(random_state=0, tol=1e-10).fit_transform(MIXED.astype(np.float64))
    found = fit_transform("ica", shared(MIXED), ica_tolerance=1e-9).apply(MIXED)
    assert_allclose(np.abs(expected.T @ found / len(found)).max(axis=1), 1, atol=1e-6)


def test_signs_and_order_of_ica_do_not_depend_on_the_seed(shared):
    first, second = (fit_transform("ica", shared(MIXED), seed=seed, ica_tolerance=1e-9) for seed in (0, 1))
    assert_allclose(first.apply(MIXED), second.apply(MIXED), atol=5e-3)
    explained = (np.linalg.inv(first.matrix) ** 2).sum(axis=1)
    assert (np.diff(explained) < 0).all()
    assert (first.matrix.max(axis=0) > -first.matrix.min(axis=0)).all()


def test_ica_stops_once_only_gaussian_axes_still_move(shared, caplog):
    sources = np.hstack([SOURCES, np.random.default_rng(1).normal(size=(8000, 40))])
    mixed = (sources @ np.random.default_rng(2).normal(size=(44, 44))).astype(np.float32)
    transform = fit_transform("ica", shared(mixed))
    assert transform.facts["rounds"] < 60 and not transform.facts["converged"] and not caplog.text
    assert np.abs(np.corrcoef(SOURCES.T, transform.apply(mixed).T)[:4, 4:]).max(axis=1).min() > 0.95


def test_unsettled_ica_says_how_far_it_got(shared, caplog):
    facts = json.loads(json.dumps(fit_transform("ica", shared(MIXED), ica_rounds=1).facts))
    assert (facts["rounds"], facts["converged"]) == (1, False)
    assert f"{facts['last_change']:.1e}" in caplog.text


def test_zipf_whitens_under_the_frequencies(shared):
    found = fit_transform("zipf", shared(MIXED, 3), frequencies=FREQUENCIES).apply(MIXED)
    assert_allclose(np.average(found, axis=0, weights=FREQUENCIES), 0, atol=1e-9)
    assert_allclose(np.cov(found.T, aweights=FREQUENCIES, bias=True), np.eye(4), atol=1e-9)


@pytest.mark.parametrize(("kind", "kept"), [("scale", 5), ("pca", 4), ("ica", 4), ("zipf", 4)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_directions_with_no_variance_are_dropped(shared, caplog, kind, kept, offset):
    vectors = np.column_stack([SOURCES, SOURCES[:, 0] - SOURCES[:, 1] / 3, np.full(8000, 0.1)]) + offset
    transform = fit_transform(kind, shared(vectors), frequencies=FREQUENCIES)
    assert transform.dimensions == kept
    assert f"keeps {kept}, not 6" in caplog.text


@pytest.mark.parametrize("kind", ["scale", "pca", "ica", "zipf"])
@pytest.mark.parametrize("rows", [1, 7])
def test_vectors_that_are_all_the_same_are_refused(shared, kind, rows):
    with pytest.raises(SparkpoolError, match="all the same"):
        fit_transform(kind, shared([[0.1, 0, 3]] * rows), frequencies=FREQUENCIES[:rows])


def test_too_many_dimensions_are_refused(shared):
    with pytest.raises(SparkpoolError, match="--dimensions to 4 or fewer"):
        fit_transform("pca", shared(MIXED), dimensions=5)

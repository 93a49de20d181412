import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from sparkpool.learning.forest import KClustersForest
from sparkpool.learning.trees import cluster_targets, fit_svm


def test_the_node_svm_is_linear_svc():
    random = np.random.default_rng(0)
    features = (random.normal(size=(200, 8)) / 3).astype(np.float32)
    positive = features[:, 0] + random.normal(size=200) / 4 > 0.1
    expected = LinearSVC(C=0.5, tol=1e-8).fit(features, positive)
    found = fit_svm(features, positive, 0.5, 1e-5)
    np.testing.assert_allclose(found, [*expected.coef_[0], *expected.intercept_], atol=1e-3, equal_nan=False)


def test_the_clusters_are_those_of_k_means():
    targets = np.random.default_rng(0).normal(size=100)
    expected = KMeans(3, init=targets[:3, None], n_init=1, tol=0).fit_predict(targets[:, None])
    np.testing.assert_array_equal(cluster_targets(targets, targets[:3]), expected)


@pytest.mark.parametrize("clusters", [2, 3])
def test_it_learns_an_oblique_curve(clusters):
    random = np.random.default_rng(0)
    features = 50 + random.normal(size=(1200, 10))
    targets = np.tanh((features - 50).sum(axis=1) / 3) + random.normal(size=1200) / 4
    forest = KClustersForest(30, n_clusters=clusters, max_features=1.0, random_state=0).fit(
        features[:600], targets[:600]
    )
    assert forest.score(features[600:], targets[600:]) > 0.8


def test_it_is_a_scikit_learn_estimator():
    results = check_estimator(KClustersForest(3), on_skip=None, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []

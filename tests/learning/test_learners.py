from collections import Counter

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as SklearnRidge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from sparkpool.engine.interface import merge_all
from sparkpool.learning.data.rows import Examples, FeatureBatch, unit_rows
from sparkpool.learning.learners.linear import Logistic, Ridge, Svm
from sparkpool.learning.learners.neighbours import Knn


def examples(rows, classes, seed=0):
    """Off centre, with spreads that differ thirtyfold, and with uneven weights. No classes: a regression."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centres, spreads = world.normal(size=(classes or 4, 20)) * 0.4, np.geomspace(1, 0.03, 20)
    targets = random.integers(classes or 4, size=rows)
    features = unit_rows(
        ((centres[targets] + random.normal(size=(rows, 20))) * spreads + 0.5).astype(np.float32)
    )
    targets = targets if classes else targets + 1e6
    return Examples(FeatureBatch(features, {}), targets, random.uniform(0.5, 2, rows), classes or 1)


def in_passes(learner, train, c):
    counts = Counter()

    def passes(task):
        counts["passes"] += 1
        return merge_all(task(train.take(np.arange(len(train)) % 3 == part)) for part in range(3))

    return learner.fit(train.take(np.arange(len(train)) < 600), c, passes), counts["passes"]


def sklearn_scores(learner, train, held, c):
    data = train.rows.features.astype(np.float64), train.targets, train.weights
    if isinstance(learner, Logistic):
        return LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(*data).predict_proba(held.features)
    if isinstance(learner, Ridge):
        return SklearnRidge(alpha=1 / c).fit(*data).predict(held.features)[:, None]
    scores = LinearSVC(C=c, tol=1e-9, dual=False).fit(*data).decision_function(held.features)
    return scores if scores.ndim == 2 else np.column_stack([-scores, scores])


@pytest.mark.parametrize("c", [0.01, 10.0])
@pytest.mark.parametrize(
    ("learner", "classes"), [(Svm(), 2), (Svm(), 5), (Logistic(), 2), (Logistic(), 5), (Ridge(), 0)]
)
def test_every_route_finds_scikit_learns_answer(learner, classes, c):
    train, held = examples(4000, classes), examples(300, classes, seed=1).rows
    expected = sklearn_scores(learner, train, held, c)
    distributed, passes = in_passes(learner, train, c)
    routes = [
        learner.fit(train, c).scores(held),
        distributed.scores(held),
        *learner.try_values(train, held, [c]),
    ]
    for scores in routes:
        np.testing.assert_allclose(scores, expected, rtol=0, atol=0.025, equal_nan=False)
    assert passes <= 20


def test_a_rows_scores_do_not_depend_on_its_batch():
    fitted, held = Svm().fit(examples(500, 5), 1.0), examples(67, 5, seed=1).rows
    assert np.array_equal(fitted.scores(held), np.vstack([fitted.scores(row) for row in held.blocks(1)]))


def test_neighbours_match_scikit_learn_across_blocks():
    train, held = examples(4500, 4), examples(1100, 4, seed=1).rows
    train.weights[:] = 1
    for k, scores in zip([1, 7], Knn().try_values(train, held, [1, 7]), strict=True):
        voters = KNeighborsClassifier(k, metric="cosine", weights=lambda distances: 1 - distances)
        expected = voters.fit(train.rows.features, train.targets).predict_proba(held.features)
        assert (np.abs(scores - expected).max(axis=1) < 1e-4).mean() > 0.995  # float32 may swap near ties


def test_a_row_of_zeros_gets_the_commonest_class_and_k_may_exceed_the_rows():
    train = Examples(FeatureBatch(np.eye(3, dtype=np.float32), {}), np.array([0, 1, 1]), np.ones(3), 2)
    scores = Knn().fit(train, 25).scores(FeatureBatch(np.array([[0, 0, 0], [2, 0, 0]], np.float32), {}))
    np.testing.assert_allclose(scores, [[1 / 3, 2 / 3], [1, 0]], atol=1e-6, equal_nan=False)

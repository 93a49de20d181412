"""The mathematics of label spreading, against its formulas written out."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from sparkpool.learning.learners.spreading import Seeds, Spreader, neighbour_graph, spread, surest_labels
from sparkpool.learning.training.spread_trial import SpreadTrial


def clusters(sizes, seed=0):
    random, classes = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    vectors = np.eye(40)[classes] + 0.15 * random.normal(size=(len(classes), 40))
    return normalize(vectors).astype(np.float32), classes


def test_spreading_follows_its_formula():
    vectors, _ = clusters([300, 300])  # more than one block of rows
    cosines, weights = vectors @ vectors.T, np.zeros((600, 600))
    for text in range(600):
        for other in np.argsort(-cosines[text])[1:16]:
            weights[text, other] += cosines[text, other] ** 3
            weights[other, text] += cosines[text, other] ** 3
    expected = first = np.random.default_rng(0).dirichlet([1, 1, 1], 600)
    for _ in range(5):
        expected = 0.7 * normalize(weights, "l1") @ expected + 0.3 * first
    assert_allclose(spread(neighbour_graph(vectors), first), expected, atol=1e-5, equal_nan=False)


def test_the_least_sure_tenth_of_each_class_gets_no_label():
    chances = np.concatenate([np.linspace(0.6, 0.9, 20), np.linspace(0.01, 0.02, 10)])
    labels = surest_labels(np.column_stack([chances, 1 - chances]))
    assert labels.tolist() == [-1, -1, *[0] * 18, *[1] * 9, -1]


def test_names_and_seeds_find_classes_of_unequal_size_and_a_class_with_neither_gets_nothing():
    vectors, classes = clusters([400, 60, 20])
    names = np.zeros((4, 40), np.float32)
    names[0, 0] = names[1, 1] = 1
    seeds = Seeds(clusters([0, 0, 2], seed=1)[0], np.array([2, 2]), np.ones(2))
    probabilities = Spreader(vectors, neighbour_graph(vectors), names).probabilities(seeds)
    assert (probabilities.argmax(axis=1) == classes).all() and not probabilities[:, 3].any()


def test_with_names_only_a_loss_far_beyond_noise_drops_spreading():
    close, clear = SpreadTrial(180, 0.599, 0.619, True), SpreadTrial(180, 0.6, 0.9, True)
    assert close.is_passed(has_names=True) and not close.is_passed(has_names=False)
    assert not clear.is_passed(has_names=True)

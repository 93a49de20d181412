from itertools import islice

import numpy as np
import pytest

from sparkpool.learning.learners.network import (
    NetworkShape,
    gradients,
    probabilities,
    spread_targets,
    train_network,
)


@pytest.mark.parametrize("paired", [False, True])
def test_gradients_equal_finite_differences(paired):
    random = np.random.default_rng(0)
    shapes = {"hidden": (10 if paired else 6, 4), "hidden_bias": 4, "output": (4, 3), "output_bias": 3}
    shapes |= {"projection": (3, 5)} if paired else {}
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()}
    rows, targets = random.normal(size=(7, 6)), random.random((7, 3))

    def loss(name, change):
        return -(targets * np.log(probabilities(weights | {name: weights[name] + change}, rows))).sum() / 7

    found = gradients(weights, rows, targets)
    for name, array in weights.items():
        change = 1e-6 * random.normal(size=array.shape)
        expected = (loss(name, change) - loss(name, -change)) / 2
        assert (found[name] * change).sum() == pytest.approx(expected, rel=1e-4)


def test_it_learns_what_no_line_can_at_any_scale():
    rows = 100 * np.random.default_rng(0).normal(size=(1500, 2)).astype(np.float32)
    labels = (rows[:, 0] * rows[:, 1] > 0).astype(int)
    *_, weights = islice(train_network(rows[:1000], np.eye(2)[labels[:1000]], NetworkShape(hidden=64)), 30)
    assert (probabilities(weights, rows[1000:]).argmax(axis=1) == labels[1000:]).mean() > 0.95


def test_a_score_is_spread_over_the_two_nearest_levels():
    found = spread_targets(np.array([1, 3.6, 5]), np.arange(1.0, 6))
    np.testing.assert_allclose(found, [[1, 0, 0, 0, 0], [0, 0, 0.4, 0.6, 0], [0, 0, 0, 0, 1]], atol=1e-12)

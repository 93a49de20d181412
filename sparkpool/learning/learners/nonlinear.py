"""The forest and the networks as learners of `sparkpool train`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np

from sparkpool.learning.data.rows import Examples, FeatureBatch
from sparkpool.learning.learners.learner import Learner
from sparkpool.learning.learners.network import NetworkShape, probabilities, spread_targets, train_network
from sparkpool.learning.trees import Trees, predict_trees

_TREE_SHARE, _MOST_TREE_ROWS = 0.7, 4000  # a forest stores about a plane for every five rows of each tree
_LEVELS = 5


@dataclass(frozen=True, eq=False)
class Forest:
    kind: ClassVar[str] = "forest"

    trees: list[np.ndarray]  # the fields of `Trees`

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        return predict_trees(Trees(*self.trees), rows.features)[:, None]


class Krf(Learner):
    regression = True
    parameter = "C"
    grid = (1.0,)
    default = 1.0

    def fit(self, train: Examples, value: float) -> Forest:
        from sparkpool.learning.forest import KClustersForest

        share = min(_TREE_SHARE, _MOST_TREE_ROWS / len(train))
        forest = KClustersForest(C=value, max_samples=share, random_state=0)
        return Forest(list(forest.fit(train.rows.features, train.targets).trees_))


@dataclass(frozen=True, eq=False)
class Network:
    kind: ClassVar[str] = "network"

    names: list[str]
    weights: list[np.ndarray]
    levels: np.ndarray | None  # of a regression: the value that each output stands for

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        weights = dict(zip(self.names, self.weights, strict=True))
        chances = probabilities(weights, rows.features).astype(np.float64)
        if self.levels is None:
            return chances
        return chances @ self.levels[:, None] / chances.sum(axis=1, keepdims=True)


class Mlp(Learner):
    parameter = "epochs"
    grid: ClassVar[Sequence[float]] = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20)
    default = 10
    shape: ClassVar[NetworkShape] = NetworkShape(hidden=300)

    def _epochs(self, train: Examples) -> Iterator[Network]:
        if self.regression:
            levels = train.targets.min() + np.linspace(0, np.ptp(train.targets) or 1e-6, _LEVELS)
            targets = spread_targets(train.targets, levels)
        else:
            levels, targets = None, np.eye(train.outputs)[train.targets]
        for weights in train_network(train.rows.features, targets * train.weights[:, None], self.shape):
            yield Network(list(weights), list(weights.values()), levels)

    def fit(self, train: Examples, value: int) -> Network:
        return next(islice(self._epochs(train), value - 1, None))

    def try_values(self, train: Examples, held: FeatureBatch, values: Sequence[int]) -> Iterator[np.ndarray]:
        epochs = enumerate(islice(self._epochs(train), max(values)), 1)
        return (network.scores(held) for epoch, network in epochs if epoch in values)


class Pair(Mlp):
    needs_both_texts = True
    grid = (1, 2, 3, 4, 5, 6, 8, 10)
    default = 4
    shape = NetworkShape(hidden=150, projection=1200, rate=3e-3, decay=0.3)


class PairScore(Pair):
    regression = True

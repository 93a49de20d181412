"""k nearest neighbours by cosine, searched in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.learning.data.rows import Examples, FeatureBatch, unit_rows
from sparkpool.learning.learners.learner import Learner

_QUERY_ROWS, _KNOWN_ROWS = 1024, 2048


@compiled
def _keep_best(block: np.ndarray, first: int, cosines: np.ndarray, places: np.ndarray) -> None:
    """Insert a block's cosines into each query's sorted best. Of equals, the earlier row stays."""
    last = cosines.shape[1] - 1
    for query in range(len(block)):
        worst = cosines[query, last]
        for column in range(block.shape[1]):
            cosine = block[query, column]
            if cosine > worst:
                at = last
                while at and cosines[query, at - 1] < cosine:
                    cosines[query, at], places[query, at] = cosines[query, at - 1], places[query, at - 1]
                    at -= 1
                cosines[query, at], places[query, at] = cosine, first + column
                worst = cosines[query, last]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A class's score is its share of the votes. A vote counts the voter's cosine times its weight."""

    kind: ClassVar[str] = "neighbours"

    known: np.ndarray  # float32 (rows, width), of unit length
    classes: np.ndarray  # int32 (rows,)
    weights: np.ndarray  # float32 (rows,)
    priors: np.ndarray  # float64 (classes,): the answer for a row that is like no other, such as zeros
    k: int

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        return self.scores_for(rows, [self.k])[0]

    def scores_for(self, rows: FeatureBatch, ks: Sequence[int]) -> np.ndarray:
        """(len(ks), rows, classes), from one search."""
        votes = np.zeros((len(ks), len(rows), len(self.priors))) + 1e-9 * self.priors
        for start in range(0, len(rows), _QUERY_ROWS):
            cosines, places = self._search(unit_rows(rows.features[start : start + _QUERY_ROWS]), max(ks))
            strengths = np.maximum(cosines, 0) * self.weights[places]
            queries = np.arange(start, start + len(places))[:, None]
            for tally, k in zip(votes, ks, strict=True):
                np.add.at(tally, (queries, self.classes[places[:, :k]]), strengths[:, :k].astype(np.float64))
        return votes / votes.sum(axis=2, keepdims=True)

    def _search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(queries), min(k, len(self.known)))
        cosines, places = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
        for first in range(0, len(self.known), _KNOWN_ROWS):
            _keep_best(queries @ self.known[first : first + _KNOWN_ROWS].T, first, cosines, places)
        return cosines, places


class Knn(Learner):
    parameter = "k"
    grid = (1, 3, 5, 10, 15, 25, 50, 100)
    default = 25

    def fit(self, train: Examples, value: int) -> Neighbours:
        priors = np.bincount(train.targets, train.weights, train.outputs) / train.weights.sum()
        classes, weights = train.targets.astype(np.int32), train.weights.astype(np.float32)
        return Neighbours(unit_rows(train.rows.features), classes, weights, priors, value)

    def try_values(self, train: Examples, held: FeatureBatch, values: Sequence[int]) -> Iterator[np.ndarray]:
        return iter(self.fit(train, max(values)).scores_for(held, values))

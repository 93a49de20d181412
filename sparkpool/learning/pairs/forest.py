"""The K-clusters regression forest (Hara and Chellappa, 2014)."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sparkpool.compiled import compiled
from sparkpool.learning.pairs.splits import cluster_targets, fit_svm
from sparkpool.progress import advance

_FEWEST_COLUMNS = 32


class Trees(NamedTuple):
    """All nodes of a forest. A node's children are neighbours, and a row goes to the one that scores highest.

    Only differences between scores matter, so a first child scores 0 and has no plane.
    """

    roots: np.ndarray  # int64 (trees,)
    children: np.ndarray  # int64 (nodes, 3): the first child, their number (0 in a leaf), the second's plane
    values: np.ndarray  # float64 (nodes,): the mean target
    planes: np.ndarray  # float32 (planes, width + 1): weights, then the intercept


@compiled
def leaf_values(trees: Trees, features: np.ndarray) -> np.ndarray:
    """(trees, rows): what each tree predicts."""
    roots, children, values, planes = trees
    found = np.empty((len(roots), len(features)))
    for tree in range(len(roots)):
        for row in range(len(features)):
            node = roots[tree]
            while children[node, 1]:
                best, highest = 0, 0.0
                for child in range(1, children[node, 1]):
                    plane = children[node, 2] + child - 1
                    score = planes[plane, -1]
                    for j in range(features.shape[1]):
                        score += planes[plane, j] * features[row, j]
                    if score > highest:
                        best, highest = child, score
                node = children[node, 0] + best
            found[tree, row] = values[node]
    return found


def predict_trees(trees: Trees, features: np.ndarray) -> np.ndarray:
    features = np.ascontiguousarray(features, np.float32)
    blocks = [
        leaf_values(trees, features[at : at + 1024]).mean(axis=0) for at in range(0, len(features), 1024)
    ]
    return np.concatenate([np.empty(0), *blocks])


class KClustersForest(RegressorMixin, BaseEstimator):
    """A regression forest whose nodes cluster the targets, and tell the clusters apart by a linear SVM.

    Each of `n_estimators` trees sees the share `max_samples` of the rows. A node of `min_samples_split`
    rows or more has up to `n_clusters` children. Its SVM has the cost `C`, and sees the node's rows
    centred and scaled to a mean squared length of 1, in the share `max_features` of the columns (32 or more).
    After `fit`, `trees_` holds plain arrays.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        n_clusters: int = 2,
        C: float = 1.0,
        max_samples: float = 0.7,
        max_features: float = 0.3,
        min_samples_split: int = 10,
        random_state: Any = None,
    ) -> None:
        self.n_estimators, self.n_clusters, self.C = n_estimators, n_clusters, C
        self.max_samples, self.max_features, self.min_samples_split = (
            max_samples,
            max_features,
            min_samples_split,
        )
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, order="C", y_numeric=True)
        y, random = y.astype(np.float64), check_random_state(self.random_state)
        roots, children, values, planes = [], [], [], [np.empty((0, X.shape[1] + 1), np.float32)]
        n_planes = 0
        for tree in range(self.n_estimators):
            sample = random.permutation(len(y))[: max(1, round(self.max_samples * len(y)))]
            roots.append(len(values))
            queue = [sample]
            for rows in queue:  # breadth first, so that children are neighbours
                own_planes, parts = self._split(X, y, rows, random)
                children.append((roots[-1] + len(queue), len(parts), n_planes))
                values.append(y[rows].mean())
                planes.append(own_planes)
                n_planes += len(own_planes)
                queue.extend(parts)
            advance("Growing trees", tree + 1, self.n_estimators)
        self.trees_ = Trees(np.array(roots), np.array(children), np.array(values), np.concatenate(planes))
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return predict_trees(self.trees_, validate_data(self, X, dtype=np.float32, reset=False))

    def _split(
        self, X: np.ndarray, y: np.ndarray, rows: np.ndarray, random: np.random.RandomState
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The planes of all children but the first, and each child's rows. A leaf has neither."""
        width = X.shape[1]
        leaf: tuple[np.ndarray, list[np.ndarray]] = np.empty((0, width + 1), np.float32), []
        if len(rows) < self.min_samples_split or len(distinct := np.unique(y[rows])) < 2:
            return leaf
        count = min(self.n_clusters, len(distinct))
        clusters = cluster_targets(y[rows], random.permutation(distinct)[:count])
        columns = random.permutation(width)[: max(_FEWEST_COLUMNS, round(self.max_features * width))]
        features = X[rows].take(columns, axis=1)
        centre = features.mean(axis=0)
        features -= centre
        scale = np.float32(np.linalg.norm(features) / np.sqrt(len(rows)))
        if not scale > 0:
            return leaf
        features /= scale
        solved = np.array(
            [fit_svm(features, clusters == k, float(self.C), 0.1) for k in range(count == 2, count)]
        )
        if count == 2:  # the two problems mirror each other
            solved = np.concatenate([-solved, solved])
        chosen = (features @ solved[:, :-1].T + solved[:, -1]).argmax(axis=1)
        reached = np.unique(chosen)
        if len(reached) < 2:
            return leaf
        gaps = solved[reached[1:]] - solved[reached[0]]
        planes = np.zeros((len(gaps), width + 1), np.float32)
        planes[:, columns] = gaps[:, :-1] / scale
        planes[:, -1] = gaps[:, -1] - planes[:, columns] @ centre
        return planes, [rows[chosen == k] for k in reached]

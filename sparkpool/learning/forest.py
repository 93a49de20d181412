"""The K-clusters regression forest (Hara and Chellappa, 2014)."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sparkpool.learning.trees import Trees, cluster_targets, fit_svm, predict_trees
from sparkpool.progress import advance

_FEWEST_COLUMNS = 32


class KClustersForest(RegressorMixin, BaseEstimator):
    """A regression forest whose nodes cluster the targets, and tell the clusters apart by a linear SVM.

    Each of `n_estimators` trees sees the share `max_samples` of the rows. A node of `min_samples_split`
    rows or more has up to `n_clusters` children. Its SVM has the cost `C`, and sees the node's rows
    centred and scaled to a mean squared length of 1, in the share `max_features` of the columns (32 or more).
    Columns are first scaled to one spread. After `fit`, `trees_` holds plain arrays.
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
        self.max_samples, self.max_features = max_samples, max_features
        self.min_samples_split = min_samples_split
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, order="C", y_numeric=True)
        y, random = y.astype(np.float64), check_random_state(self.random_state)
        spreads = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        X = X / spreads
        values: list[float] = []
        roots, children, planes = [], [], [np.empty((0, X.shape[1] + 1), np.float32)]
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
        self.trees_.planes[:, :-1] /= spreads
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

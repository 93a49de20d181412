"""Clustering features with k-means, and then refining the clusters with linear discriminant analysis (LDA).

k-means counts every direction alike, so that style, which varies within every topic, blurs its borders. LDA
discounts the directions in which a cluster's own rows vary. Its result is a linear model too.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import eye_array

from sparkpool.learning.data.rows import FeatureBatch, unit_rows
from sparkpool.learning.learners.linear import Linear

_K_MEANS_COMPONENTS, _LDA_COMPONENTS = 128, 512  # principal components
_MAX_STARTS, _CENTRES_IN_ALL_STARTS = 5, 300  # With many clusters, one start's luck averages out.
_LDA_ROUNDS = 8
_SHRINKAGE = 0.3  # This share of the mean variance is added to each direction's.


def cluster(features: np.ndarray, count: int) -> Linear:
    """A model whose best score names a row's cluster. A cluster that ends up with no row is left out."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # Sums are then rounded alike on any number of cores.
        pca = PCA(min(_LDA_COMPONENTS, *features.shape), random_state=0)
        centred = pca.fit_transform(features)
        starts = int(np.clip(_CENTRES_IN_ALL_STARTS // count, 1, _MAX_STARTS))
        k_means = KMeans(count, n_init=starts, random_state=0)
        clusters = k_means.fit_predict(unit_rows(centred[:, :_K_MEANS_COMPONENTS]))
        scatter = (centred.T @ centred).astype(np.float64)
        for _ in range(_LDA_ROUNDS):
            weights, intercepts = _discriminants(centred, scatter, clusters)
            clusters = (centred @ weights.T + intercepts).argmax(axis=1)
        weights = weights @ pca.components_
        linear = Linear(weights, (intercepts - weights @ pca.mean_).astype(np.float64), softmax=False)
    return with_outputs(linear, np.unique(clusters_of(linear, features)))


def clusters_of(linear: Linear, features: np.ndarray) -> np.ndarray:
    blocks = np.split(features, range(4096, len(features), 4096))
    return np.concatenate([linear.scores(FeatureBatch(block, {})).argmax(axis=1) for block in blocks])


def with_outputs(linear: Linear, outputs: np.ndarray) -> Linear:
    return replace(linear, weights=linear.weights[outputs], intercepts=linear.intercepts[outputs])


def _discriminants(rows: np.ndarray, scatter: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, ...]:
    """float32 weights and intercepts of LDA with equal priors. `scatter` is the sum of outer(row, row)."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    sums = eye_array(len(sizes), dtype=np.float32, format="csr")[clusters].T @ rows
    means = sums / sizes[:, None]
    within = (scatter - sums.T @ means) / len(rows)
    within += (_SHRINKAGE * within.diagonal().mean() + 1e-6) * np.eye(len(within))
    weights = np.linalg.solve(within, means.T).T
    return weights.astype(np.float32, order="C"), -0.5 * np.sum(weights * means, axis=1).astype(np.float32)

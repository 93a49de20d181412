"""The arrays and kernels of the K-clusters forest. Predicting needs only these, and not scikit-learn.

A forest has tens of thousands of small nodes, where scikit-learn's KMeans and LinearSVC would spend most of
their time checking and copying their input.
"""

from typing import NamedTuple

import numpy as np

from sparkpool.compiled import compiled

_ROUNDS = 100


class Trees(NamedTuple):
    """All nodes of a forest. A node's children are neighbours, and a row goes to the one that scores highest.

    Only differences between scores matter, so a first child scores 0 and has no plane.
    """

    roots: np.ndarray  # int64 (trees,)
    children: np.ndarray  # int64 (nodes, 3): the first child, their number (0 in a leaf), the second's plane
    values: np.ndarray  # float64 (nodes,): the mean target
    planes: np.ndarray  # float32 (planes, width + 1): weights, then the intercept


@compiled
def _leaf_values(trees: Trees, features: np.ndarray) -> np.ndarray:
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
        _leaf_values(trees, features[at : at + 1024]).mean(axis=0) for at in range(0, len(features), 1024)
    ]
    return np.concatenate([np.empty(0), *blocks])


@compiled
def cluster_targets(targets: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """k-means in one dimension, from the centres `starts`: the cluster of each target."""
    centres, clusters = starts.copy(), np.full(len(targets), -1)
    for _ in range(_ROUNDS):
        sums, counts, moved = np.zeros(len(centres)), np.zeros(len(centres)), False
        for i in range(len(targets)):
            nearest = 0
            for k in range(1, len(centres)):
                if abs(targets[i] - centres[k]) < abs(targets[i] - centres[nearest]):
                    nearest = k
            moved |= nearest != clusters[i]
            clusters[i] = nearest
            sums[nearest] += targets[i]
            counts[nearest] += 1
        if not moved:
            break
        for k in range(len(centres)):
            if counts[k]:
                centres[k] = sums[k] / counts[k]
    return clusters


@compiled
def fit_svm(features: np.ndarray, positive: np.ndarray, cost: float, tolerance: float) -> np.ndarray:
    """The weights, then the intercept, that LinearSVC finds: squared hinge loss, by coordinate descent
    on the dual (Hsieh et al., 2008)."""
    count, width = features.shape
    weights, duals = np.zeros(width + 1, np.float32), np.zeros(count)
    ridge, curvatures = 0.5 / cost, np.ones(count)
    for i in range(count):
        for j in range(width):
            curvatures[i] += features[i, j] ** 2
    np.random.seed(0)  # numba's own generator; a fresh order in each round converges far sooner
    for _ in range(_ROUNDS):
        worst = 0.0
        for i in np.random.permutation(count):
            sign, score = 1.0 if positive[i] else -1.0, weights[width]
            for j in range(width):
                score += weights[j] * features[i, j]
            slope = sign * score - 1 + ridge * duals[i]
            if duals[i] == 0 and slope >= 0:
                continue
            worst = max(worst, abs(slope))
            change = max(-slope / (curvatures[i] + ridge), -duals[i])
            duals[i] += change
            step = np.float32(sign * change)
            for j in range(width):
                weights[j] += step * features[i, j]
            weights[width] += step
        if worst < tolerance:
            break
    return weights

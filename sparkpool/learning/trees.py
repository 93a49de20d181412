"""A grown K-clusters forest, as plain arrays."""

from typing import NamedTuple

import numpy as np

from sparkpool.compiled import compiled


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

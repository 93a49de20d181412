"""Label spreading (Zhou et al., 2004): from class names or a few labelled texts to labels for many texts.

All vectors are centred and of unit length, so their products are cosines.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from sparkpool.learning.data.rows import unit_rows

_NEIGHBOURS = 15
_NEIGHBOUR_SHARE, _SPREADING_ROUNDS = 0.7, 5
_INVERSE_TEMPERATURE = np.float32(20)  # of the softmax of cosines
_PROTOTYPE_ROUNDS = 3
_CORRECTION_C, _CORRECTION_STEPS = 3.0, 15
_KEPT_SHARE = 0.9
_BLOCK_ROWS = 512


class Seeds(NamedTuple):
    """The labelled texts that the spreading may know of."""

    vectors: np.ndarray  # float32 (texts, width)
    classes: np.ndarray  # the number of each one's class
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Spreader:
    """Labels the same unlabelled texts from any seeds. Its graph holds no seed, so folds can share it."""

    vectors: np.ndarray  # float32 (texts, width)
    graph: Any  # from `neighbour_graph`
    # float32 (classes, width): the vector of each class's name, or zeros if there are no names.
    names: np.ndarray

    def probabilities(self, seeds: Seeds) -> np.ndarray:
        """float32 (texts, classes). A class with neither a name nor a seed gets none."""
        memberships = np.eye(len(self.names), dtype=np.float32)[seeds.classes]
        sums = (memberships.T * seeds.weights.astype(np.float32)) @ seeds.vectors
        starts = unit_rows(self.names + unit_rows(sums))
        offsets = np.where(starts.any(axis=1), 0, -1e4).astype(np.float32)

        # Each prototype moves halfway from its start to the centre of the texts that it attracts.
        coefficients = _INVERSE_TEMPERATURE * starts.T
        for _ in range(_PROTOTYPE_ROUNDS):
            centres = softmax(self.vectors @ coefficients + offsets, axis=1).T @ self.vectors
            coefficients = _INVERSE_TEMPERATURE * unit_rows(starts + unit_rows(centres)).T
        if memberships.any(axis=0)[offsets == 0].all():  # Else the seeds would speak against the others.
            coefficients += _correction(seeds, memberships, seeds.vectors @ coefficients + offsets)
        return spread(self.graph, softmax(self.vectors @ coefficients + offsets, axis=1))


def neighbour_graph(vectors: np.ndarray) -> Any:
    """A sparse matrix whose rows add up to 1. It joins each text to its nearest, by the cosine cubed."""
    from scipy import sparse

    size, count = len(vectors), min(_NEIGHBOURS, len(vectors) - 1)
    nearest, cosines = np.empty((size, count), np.int32), np.empty((size, count), np.float32)
    for start in range(0, size, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        products = vectors[block] @ vectors.T
        np.fill_diagonal(products[:, start:], -2)  # A text is not its own neighbour.
        nearest[block] = np.argpartition(products, -count, axis=1)[:, -count:]
        cosines[block] = np.take_along_axis(products, nearest[block], axis=1)
    weights = np.maximum(cosines, np.float32(1e-3)).ravel() ** 3
    graph = sparse.csr_array((weights, nearest.ravel(), count * np.arange(size + 1)), (size, size))
    graph = graph + graph.T
    return (sparse.diags_array(1 / graph.sum(axis=1)) @ graph).tocsr()


def spread(graph: Any, first: np.ndarray) -> np.ndarray:
    """Repeatedly mix each text's `first` probabilities with the present ones of its neighbours."""
    probabilities = first
    for _ in range(_SPREADING_ROUNDS):
        probabilities = _NEIGHBOUR_SHARE * (graph @ probabilities) + (1 - _NEIGHBOUR_SHARE) * first
    return probabilities


def surest_labels(probabilities: np.ndarray) -> np.ndarray:
    """Each text's likeliest class, or -1 if it is among the least sure of that class."""
    labels, certainty = probabilities.argmax(axis=1), probabilities.max(axis=1)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        ranked = own[np.argsort(-certainty[own], kind="stable")]
        labels[ranked[int(np.ceil(_KEPT_SHARE * len(own))) :]] = -1
    return labels


def unlike_all_texts(names: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Which names are further from their nearest text than nearly any text is, and than most names are.

    Both bounds are relative, since each model has its own range of cosines.
    """
    products = vectors[:_BLOCK_ROWS] @ vectors.T
    np.fill_diagonal(products, -2)
    nearest = (names @ vectors.T).max(axis=1)
    return nearest < min(0.9 * np.quantile(products.max(axis=1), 0.01), 0.7 * np.median(nearest))


def _correction(seeds: Seeds, memberships: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """A logistic regression of the seeds on top of their `logits`. With few seeds it stays near zero."""
    from scipy.optimize import minimize

    shape, weights = (seeds.vectors.shape[1], logits.shape[1]), seeds.weights.astype(np.float32)[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(shape).astype(np.float32)
        logs = log_softmax(logits + seeds.vectors @ change, axis=1)
        value = flat @ flat / (2 * _CORRECTION_C) - np.sum(weights * memberships * logs, dtype=np.float64)
        gradient = seeds.vectors.T @ (weights * (np.exp(logs) - memberships))
        return value, gradient.ravel() + flat / _CORRECTION_C

    options = {"maxiter": _CORRECTION_STEPS}
    found = minimize(loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape).astype(np.float32)

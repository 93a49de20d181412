"""Choosing the unlabelled rows whose labels would teach most: uncertain ones that are typical and varied.

Each row is as well covered as it is like its nearest labelled row. The next row to label is the one that adds
most coverage, where uncertain rows count more (uncertainty herding; Bae et al., 2025). The choice is greedy,
so a person who labels only the first rows has a varied set too.
"""

import heapq

import numpy as np

MAX_CANDIDATES = 4000  # Their similarities take 64 MB.
_UNCERTAIN_SHARE = 0.5
_COSINE_POWER = 3


def choose_informative(
    features: np.ndarray, margins: np.ndarray, labelled_features: np.ndarray, count: int
) -> list[int]:
    """Row numbers, the most useful first. Features have length 1, and a low margin is an uncertain answer."""
    size = max(count, min(int(_UNCERTAIN_SHARE * len(margins)), MAX_CANDIDATES))
    candidates = np.argsort(margins, kind="stable")[:size]
    features, weights = features[candidates], 1 - np.arange(len(candidates), dtype=np.float32) / len(margins)
    coverage = np.zeros(len(candidates), np.float32)
    for start in range(0, len(labelled_features), MAX_CANDIDATES):
        nearest = _similarities(features, labelled_features[start : start + MAX_CANDIDATES]).max(axis=1)
        coverage = np.maximum(coverage, nearest)
    similarities = _similarities(features, features)

    def gain(row: int) -> float:
        return float(np.maximum(similarities[row] - coverage, 0) @ weights)

    # A row's gain can only fall as others are chosen, so most need not be computed again.
    queue, chosen = sorted((-gain(row), row) for row in range(len(candidates))), list[int]()
    while queue and len(chosen) < count:
        _, row = heapq.heappop(queue)
        if queue and (entry := (-gain(row), row)) > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(int(candidates[row]))
            coverage = np.maximum(coverage, similarities[row])
    return chosen


def _similarities(features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The power lets only near neighbours cover a row."""
    cosines = features @ others.T
    return np.power(np.maximum(cosines, 0, out=cosines), _COSINE_POWER, out=cosines)

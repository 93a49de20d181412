"""Moving rows so that their sums point like their targets. Unlike least squares, this leaves lengths free."""

from typing import Any

import numpy as np

from sparkpool.compiled import compiled

_EPOCHS = 5
_RATE = 0.2
_SHORTEST = 0.05  # of a sum, where the typical one has length 1


def raise_cosines(
    counts: Any, rows: np.ndarray, start: np.ndarray, targets: np.ndarray, penalty: float
) -> None:
    """Change `rows` to lower the sum of 1 - cos(counts rows, targets), plus penalty |rows - start|^2 / 2.
    It is stochastic gradient descent, with AdaGrad's step for each row. `targets` have unit length."""
    pulls = (penalty / np.maximum(np.bincount(counts.indices, minlength=len(rows)), 1)).astype(np.float32)
    squares, random = np.ones(len(rows), np.float32), np.random.default_rng(0)
    texts = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data
    for epoch in range(_EPOCHS):
        rate = _RATE / np.sqrt(2 * penalty) * min(1, 2 - (2 * epoch + 1) / _EPOCHS)
        _descend(*texts, random.permutation(len(targets)), targets, rows, start, pulls, squares, rate)


@compiled
def _descend(
    firsts: np.ndarray,
    used: np.ndarray,
    times: np.ndarray,
    order: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    start: np.ndarray,
    pulls: np.ndarray,
    squares: np.ndarray,
    rate: float,
) -> None:
    width = rows.shape[1]
    total, slope = np.empty(width, np.float32), np.empty(width, np.float32)
    for text in order:
        total[:] = 0
        for at in range(firsts[text], firsts[text + 1]):
            row, count = rows[used[at]], times[at]
            for j in range(width):
                total[j] += count * row[j]
        square = along = steepness = np.float32(0)
        for j in range(width):
            square += total[j] * total[j]
            along += total[j] * targets[text, j]
        shrink = np.float32(1 / max(np.sqrt(square), _SHORTEST))
        for j in range(width):
            slope[j] = (total[j] * (along * shrink * shrink) - targets[text, j]) * shrink
            steepness += slope[j] * slope[j]
        for at in range(firsts[text], firsts[text + 1]):
            place = used[at]
            squares[place] += steepness * times[at] * times[at]
            step = rate / np.sqrt(squares[place])
            push, pull = np.float32(step * times[at]), np.float32(min(step * pulls[place], 1))
            row, home = rows[place], start[place]
            for j in range(width):
                row[j] -= push * slope[j] + pull * (row[j] - home[j])

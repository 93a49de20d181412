"""A linear SVM on dense features and terms, by coordinate descent in the dual (Hsieh et al., 2008).

For each class against the rest it minimises the rows' weighted squared hinges plus, for each part, |W|² / 2C
with a C of that part's own. It keeps W / C, which is the sum of the rows times their dual variables, so a fit
goes on from where it is when a C changes or rows are added. That makes tuning cheap.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkpool.compiled import uncounted
from sparkpool.learning.learners.weight_blocks import (
    WIDTH,
    add_products,
    add_scaled,
    from_sheets,
    scores_of,
    zero_sheets,
)
from sparkpool.tokens.grams import TermRows

_MAX_EPOCHS = 60
_INTERCEPT_C = 0.1
_REST = 4  # epochs that a row sits out when it is well clear of every margin


@uncounted
def _descend(
    sheet: np.ndarray,
    duals: np.ndarray,
    truths: np.ndarray,
    weights: np.ndarray,
    dense: np.ndarray,
    terms: Any,
    orders: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    room: Any,
) -> None:
    """Until the root of the mean squared gradient, over the variables that move, is below `tolerance`."""
    bounds, columns, values = terms
    width, (sums, steps, wakes) = dense.shape[1], room
    longest = scales[0] + scales[1] + scales[2] + scales[3]  # no part of a row is longer than 1
    for epoch in range(_MAX_EPOCHS):
        squares, moved = 0.0, 0
        for place in range(orders.shape[1]):
            row = orders[epoch % len(orders), place]
            if wakes[row] > epoch:
                continue
            add_products(sheet, dense, terms, row, scales, sums)
            softness = 0.5 / weights[row]
            curvature, before, nearest = longest + softness, moved, 1.0
            for lane in range(truths.shape[1]):
                sign = 1.0 if truths[row, lane] else -1.0
                gradient = sign * sums[0, lane] - 1 + softness * duals[row, lane]
                step = max(-gradient / curvature, -duals[row, lane])
                duals[row, lane] = max(duals[row, lane] + step, 0)
                steps[0, lane], nearest = sign * step, min(nearest, gradient)
                squares += (step * curvature) ** 2
                moved += step != 0
            if moved == before:
                wakes[row] = epoch + 1 + min(int(nearest * 20), _REST, epoch)
                continue
            add_scaled(sheet, 0, steps, 0, np.float32(1))
            for column in range(width):
                add_scaled(sheet, 1 + column, steps, 0, dense[row, column])
            for at in range(np.uint64(bounds[2 * row]), np.uint64(bounds[2 * row + 2])):
                add_scaled(sheet, 1 + width + columns[at], steps, 0, values[at])
        if squares <= tolerance**2 * moved:
            break


@dataclass(frozen=True, eq=False)
class Block:
    """Training rows in memory."""

    dense: np.ndarray  # float32 (rows, width), each of length 1 or 0
    terms: TermRows
    truths: np.ndarray  # bool (rows, outputs)
    weights: np.ndarray  # float64 (rows,), above 0


class Descent:
    """`cs` are always the C of the dense part, and of each part of the terms.

    Rows that do not fit in memory come as blocks. Each is fitted on top of what the last has left, and the
    result is the mean over the blocks of these fits.
    """

    def __init__(self, block: Block, terms: int) -> None:
        self.outputs = block.truths.shape[1]
        self._sheets = zero_sheets(self.outputs, 1 + block.dense.shape[1] + terms)
        self._absorbed, self._absorbed_sum = 0, zero_sheets(self.outputs, self._sheets.shape[1])
        self._start(block)

    def _start(self, block: Block) -> None:
        self._block, self._duals = block, zero_sheets(self.outputs, len(block.dense))

    def absorb(self, block: Block, cs: np.ndarray, tolerance: float) -> None:
        self._start(block)
        self.fit(np.arange(len(block.dense)), cs, tolerance)
        self._absorbed += 1
        self._absorbed_sum += self._sheets
        del self._block, self._duals

    def fork(self, block: Block) -> "Descent":
        """A fit of one more block that leaves this one as it is."""
        other = copy.copy(self)
        other._sheets = zero_sheets(self.outputs, self._sheets.shape[1])
        if self._absorbed:
            other._sheets[:] = self._sheets
        other._start(block)
        return other

    def fit(self, rows: np.ndarray, cs: np.ndarray, tolerance: float) -> None:
        """`rows` must include all that this has fitted of the block before."""
        block, random = self._block, np.random.default_rng(0)
        orders = np.array([random.permutation(rows) for _ in range(7)])
        for number, (sheet, duals) in enumerate(zip(self._sheets, self._duals, strict=True)):
            truths = np.ascontiguousarray(block.truths[:, number * WIDTH :][:, :WIDTH])
            room = zero_sheets(1, 4)[0], zero_sheets(1, 1)[0], np.zeros(len(duals), np.int8)
            own = block.weights, block.dense, block.terms
            _descend(sheet, duals, truths, *own, orders, _scales(cs), tolerance, room)

    def _mean_sheets(self) -> np.ndarray:
        return (self._absorbed_sum + self._sheets) / (self._absorbed + 1) if self._absorbed else self._sheets

    def scores(self, rows: np.ndarray, cs: np.ndarray) -> np.ndarray:
        block = self._block
        return scores_of(self._mean_sheets(), block.dense, block.terms, rows, _scales(cs), self.outputs)

    def coefficients(self, cs: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """float32 (1 + width + terms, outputs). `parts` gives each term's."""
        weights = from_sheets(self._mean_sheets(), self.outputs)
        weights *= _scales(cs)[
            np.concatenate([[0], np.ones(self._block.dense.shape[1], int), 2 + parts]), None
        ]
        return weights


def _scales(cs: np.ndarray) -> np.ndarray:
    return np.array([_INTERCEPT_C, *cs], np.float32)

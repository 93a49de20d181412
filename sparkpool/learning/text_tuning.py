"""Choosing each part's C, and how far to lean towards rare classes, on rows that a fit has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sparkpool.learning.descent import Block, Descent
from sparkpool.progress import advance

PART_NAMES = ("pooled", "words", "characters")
START = (0.2, 0.2, 0.2)
FOLDS = 5
ROUGH, FINE = 0.1, 0.05  # tolerances of a trial, and of a fit that is kept
_STEP, _MAX_STEPS = 3.0, 4
_MIN_GAIN = 1e-3  # of the loss; less may come from a trial's roughness
_LEANS = (0.0, 0.03, 0.06, 0.09, 0.12, 0.16, 0.2)


@dataclass
class Trial:
    """A fit of some rows of a block, and the rows that judge it."""

    descent: Descent
    fitted: np.ndarray
    held: np.ndarray

    def scores(self, cs: np.ndarray, tolerance: float) -> np.ndarray:
        self.descent.fit(self.fitted, cs, tolerance)
        return self.descent.scores(self.held, cs)


@dataclass
class Search:
    block: Block
    trials: list[Trial]
    several: bool
    tried: dict[tuple[int, ...], float] = field(default_factory=dict)  # losses, by steps from START

    def best_cs(self) -> np.ndarray:
        """Move all three together, and then each alone, for as long as the loss falls."""
        best = np.zeros(len(START), int)
        for direction in (np.ones_like(best), *np.eye(len(best), dtype=int)) if self.trials else ():
            for step in (direction, -direction):
                before = best
                while np.abs(best + step).max() <= _MAX_STEPS and self._is_better(best + step, best):
                    best = best + step
                if best is not before:
                    break
        return START * _STEP**best

    def _is_better(self, new: np.ndarray, old: np.ndarray) -> bool:
        return self._loss(old) * (1 - _MIN_GAIN) > self._loss(new)

    def _loss(self, steps: np.ndarray) -> float:
        if (key := tuple(steps.tolist())) not in self.tried:
            advance("Tuning", len(self.tried))
            scores = np.concatenate([trial.scores(START * _STEP**steps, ROUGH) for trial in self.trials])
            held = np.concatenate([trial.held for trial in self.trials])
            loss: Callable[..., float] = _ranking_loss if self.several else _log_loss
            self.tried[key] = loss(scores, self.block.truths[held], self.block.weights[held])
        return self.tried[key]


def _log_loss(scores: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> float:
    """Of a softmax at its best temperature. It follows accuracy, and is far steadier on a few rows."""
    from scipy.optimize import minimize_scalar

    scores, weights = scores - scores.max(axis=1, keepdims=True), weights * truths.any(axis=1)
    own, unit = (scores * truths).sum(axis=1), float(-scores.mean()) or 1.0

    def loss(power: float) -> float:
        sharpness = np.float32(np.exp(power) / unit)
        chances = np.exp(sharpness * own) / np.exp(sharpness * scores).sum(axis=1)
        return -weights @ np.log(chances + 0.02) / (weights.sum() or 1) + 0.02  # wrong labels count little

    return minimize_scalar(loss, bounds=(-1, 4), method="bounded", options={"xatol": 0.03}).fun


def _ranking_loss(scores: np.ndarray, truths: np.ndarray, weights: np.ndarray) -> float:
    """One less the labels' mean average precision."""
    order = np.argsort(-scores, axis=0, kind="stable")
    hits = np.take_along_axis(truths, order, axis=0) * weights[order]
    areas = (hits * hits.cumsum(axis=0) / weights[order].cumsum(axis=0)).sum(axis=0)
    return 1 - float(np.mean(areas / np.maximum(hits.sum(axis=0), 1e-9)))


def lean_offsets(
    scores: np.ndarray, truths: np.ndarray, weights: np.ndarray, counts: list[int]
) -> np.ndarray:
    """What to add to each class's score. An SVM neglects rare classes, so they are raised for as long as
    macro F1 gains more than accuracy loses."""
    rarity, known = -np.log(counts) + np.log(counts).mean(), truths >= 0
    scores, truths, weights = scores[known], truths[known], weights[known]

    def merit(lean: float) -> float:
        answers = (scores + lean * rarity).argmax(axis=1)
        hits = np.bincount(truths, weights * (answers == truths), len(counts))
        both = np.bincount(truths, weights, len(counts)) + np.bincount(answers, weights, len(counts))
        return hits.sum() / weights.sum() + np.mean(2 * hits[both > 0] / both[both > 0])

    return rarity * (max(_LEANS, key=merit) if len(scores) else 0)

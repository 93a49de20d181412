"""Choosing the terms' stress, each part's C, a pull and a lean towards rare classes, on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sparkpool.learning.data.rows import unit_rows
from sparkpool.learning.learners.descent import Block, Descent
from sparkpool.progress import advance
from sparkpool.tokens.grams import PARTS

PART_NAMES = ("pooled", "words", "characters")
START = (0.2, 0.2, 0.2)
STRESSES = ("idf", "even", "odds")
FOLDS = 5
ROUGH, FINE = 0.1, 0.05  # tolerances of a trial, and of a fit that is kept
_STEP, _MAX_STEPS = 3.0, 4
_MIN_GAIN = 1e-3  # less may come from a trial's roughness
_PULLS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_LEANS = (0.0, 0.03, 0.06, 0.09, 0.12, 0.16, 0.2)


@dataclass
class Trial:
    """A fit of some rows of a block, and the rows that judge it."""

    descent: Descent
    fitted: np.ndarray
    held: np.ndarray
    stress: np.ndarray | None = None  # of each term, from the fitted rows alone

    def scores(self, cs: np.ndarray, tolerance: float) -> np.ndarray:
        self.descent.fit(self.fitted, cs, tolerance)
        return self.descent.scores(self.held, cs)

    def likeness(self, block: Block) -> np.ndarray:
        return block.dense[self.held] @ centres_of(block, self.fitted)


def centres_of(block: Block, rows: np.ndarray) -> np.ndarray:
    """(width, outputs): the direction of each class's pooled features. An SVM knows only the borders between
    classes, so a pull towards these lowers the scores of a text that is like none of them."""
    shares = np.zeros(len(block.truths), np.float32)
    shares[rows] = block.weights[rows]
    return unit_rows((block.truths.T * shares) @ block.dense).T


def stress_of(kind: str, block: Block, rows: np.ndarray, idf: np.ndarray) -> np.ndarray | None:
    """A factor for each term's idf. Where common words tell the classes apart, "even" takes the idf away."""
    if kind == "idf":
        return None
    return 1 / idf if kind == "even" else _odds_of(block, rows, len(idf))


def _odds_of(block: Block, rows: np.ndarray, terms: int) -> np.ndarray:
    """For each term, how far it moves the odds of any class in `rows` (NBSVM; Wang and Manning, 2012)."""
    from scipy.sparse import csr_array

    (bounds, columns, _), chosen = block.terms, np.zeros(len(block.truths), np.float32)
    chosen[rows] = 1
    ones = np.ones(len(columns), np.float32), columns.view(np.int32), bounds[::PARTS].astype(np.int32)
    holds, truths = csr_array(ones, (len(chosen), terms)), block.truths & (chosen > 0)[:, None]
    inside = (csr_array(truths.T, dtype=np.float32) @ holds).tocoo()
    outside = (chosen @ holds)[inside.col] - inside.data
    share = np.clip(truths.sum(axis=0) / len(rows), 1e-6, 1 - 1e-6)[inside.row]
    smoothing, stress = 1 / np.minimum(share, 1 - share), np.zeros(terms, np.float32)
    odds = (inside.data / share + smoothing) / (outside / (1 - share) + smoothing)
    np.maximum.at(stress, inside.col, np.abs(np.log(odds)).astype(np.float32))
    return stress + np.float32(0.1)


@dataclass
class Search:
    block: Block
    trials: list[Trial]
    several: bool
    stress: str
    tried: dict[tuple[int, ...], float] = field(default_factory=dict)  # losses, by steps from START

    @property
    def first_loss(self) -> float:
        return self._loss(np.zeros(len(START), int)) if self.trials else 0.0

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

    def best_pull(self, cs: np.ndarray) -> float:
        """Held-out rows have no text of an unknown class, so a stronger pull wins where they barely mind."""
        if not self.trials:
            return 0.0
        scores = self._scores(cs)
        likeness = np.concatenate([trial.likeness(self.block) for trial in self.trials])
        losses = [self._loss_of(scores + pull * likeness) - 2 * _MIN_GAIN * min(pull, 1) for pull in _PULLS]
        return _PULLS[np.argmin(losses)]

    def _is_better(self, new: np.ndarray, old: np.ndarray) -> bool:
        return self._loss(old) - _MIN_GAIN > self._loss(new)

    def _loss(self, steps: np.ndarray) -> float:
        if (key := tuple(steps.tolist())) not in self.tried:
            advance("Tuning", len(self.tried))
            self.tried[key] = self._loss_of(self._scores(START * _STEP**steps))
        return self.tried[key]

    def _scores(self, cs: np.ndarray) -> np.ndarray:
        return np.concatenate([trial.scores(cs, ROUGH) for trial in self.trials])

    def _loss_of(self, scores: np.ndarray) -> float:
        held = np.concatenate([trial.held for trial in self.trials])
        loss: Callable[..., float] = _ranking_loss if self.several else _log_loss
        return loss(scores, self.block.truths[held], self.block.weights[held])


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

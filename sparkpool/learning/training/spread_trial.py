"""How held-out given labels judge a fit that has learnt from spread labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from sparkpool.learning.data.rows import Examples
from sparkpool.learning.evaluation.metrics import class_counts, f1_scores
from sparkpool.learning.training.steps import Fit

# Spreading helps most where held-out rows are too few to show it, so it may trail by this many rows.
_ALLOWED_LOSS_ROWS = 2
_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class SpreadTrial:
    """The fields go into the manifest and the summary."""

    rows: int
    score: float
    score_without: float
    beats_chance: bool

    @classmethod
    def of(cls, given: Examples, held: np.ndarray, scores: np.ndarray, plain: Fit) -> Self | None:
        """`scores` are those of the rows `held`, and `plain` is the fit on the given labels alone.

        The only row of a class can tell nothing, since a fit that leaves it out does not know the class. If
        all rows are such, there is no trial.
        """
        can_tell = (given.targets >= 0) & (np.bincount(given.targets + 1)[given.targets + 1] > 1)
        rows, answers = held[can_tell[held]], scores[can_tell[held]].argmax(axis=1)
        if not len(rows):
            return None
        plain_rows, plain_scores = (each[can_tell[plain.held]] for each in (plain.held, plain.held_scores))
        own, other = _score(given, rows, answers), _score(given, plain_rows, plain_scores.argmax(axis=1))
        return cls(len(rows), own, other, _beats_chance(given.targets[rows], answers, given.outputs))

    def is_passed(self, has_names: bool) -> bool:
        lost_rows = (self.score_without - self.score) * self.rows
        if has_names:
            # Labels that come after names are often those of the hardest texts, as a review chooses them.
            # They understate what the names do for all others, so only a loss far beyond noise counts.
            return lost_rows <= _ALLOWED_LOSS_ROWS * self.rows**0.5
        # A handful of rows cannot show a harm, so they must show a success.
        return self.beats_chance and lost_rows <= _ALLOWED_LOSS_ROWS


def _score(given: Examples, rows: np.ndarray, answers: np.ndarray) -> float:
    """The mean of accuracy and macro F1, so that neglecting a rare class counts against a fit."""
    counts = class_counts(given.targets[rows], answers, given.weights[rows], given.outputs)
    return float(np.mean(f1_scores(*counts)))


def _beats_chance(truths: np.ndarray, answers: np.ndarray, classes: int) -> bool:
    """Whether more answers are right than if they were shuffled, by a one-sided binomial test."""
    count = len(truths)
    hits, support, answered = class_counts(truths, answers, np.ones(count), classes)
    return bool(bdtrc(int(hits.sum()) - 1, count, support @ answered / count**2) < _SIGNIFICANCE)

"""Tuning and fitting a linear model on pooled features and tf-idf terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkpool.learning.data.rows import TEXT, Examples
from sparkpool.learning.data.targets import Classes, Numbers, Target
from sparkpool.learning.learners.descent import Descent, TextMatrix
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.training.holdout import Fold, Holdout
from sparkpool.learning.training.search import MIN_GAIN, Search, TryValues
from sparkpool.learning.training.steps import Fit
from sparkpool.learning.training.text_tuning import (
    TERM_WEIGHTINGS,
    class_centroids,
    class_prior_offsets,
    held_out_loss,
    term_factors,
)
from sparkpool.tokens.grams import Grams

TEXT_LEARNERS = {"svm": 0.2, "logistic": 3.0, "ridge": 0.3}  # each with the C that its search starts from
PART_NAMES = ("pooled", "words", "characters")
_CENTROID_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_TUNING_TOLERANCE, _FINAL_TOLERANCE = 0.1, 0.05
ENOUGH_TO_TUNE, _ENOUGH_TO_CALIBRATE, _ENOUGH_FOR_THRESHOLDS = 2500, 5000, 25_000  # held-out rows


def tuning_record(
    cs: Sequence[float], weighting: str, centroid_weight: float, trials: int, source: str, rows: int
) -> dict[str, Any]:
    """The `tuning` of the manifest and the summary. Its keys are part of the manifest's format."""
    chosen = {"c": dict(zip(PART_NAMES, cs, strict=True)), "stress": weighting, "pull": centroid_weight}
    return chosen | {"trials": trials, "on": source, "rows": rows}


@dataclass
class _SplitFits:
    """The fit of each split under one term weighting. They are kept, so that a later fit is a warm start."""

    matrix: TextMatrix
    idf: np.ndarray
    weighting: str
    start: Descent

    def __post_init__(self) -> None:
        self.descents: dict[Fold, Descent] = {}
        self.factors: dict[Fold, np.ndarray | None] = {}

    def descent(self, split: Fold) -> Descent:
        if split not in self.factors:  # The held-out rows must not influence the weighting either.
            self.factors[split] = term_factors(self.weighting, self.matrix, split.fitted, self.idf)
        if split not in self.descents:
            factors, terms = self.factors[split], self.matrix.terms
            terms = terms if factors is None else terms.rescaled(factors)
            self.descents[split] = self.start.fork(replace(self.matrix, terms=terms))
        return self.descents[split]

    def try_values(self, split: Fold, values: Sequence[Any]) -> Iterator[np.ndarray]:
        for cs in values:
            self.descent(split).fit(split.fitted, cs, _TUNING_TOLERANCE)
            yield self.descent(split).scores(split.held, cs)


class TextFit:
    """All choices are made on the first block of rows. That block is fitted last, on top of any others."""

    def __init__(self, learner: str, target: Target, vocabulary: Grams, first: Examples, holdout: Holdout):
        self._learner, self._target, self._first, self._holdout = learner, target, first, holdout
        self._vocabulary = vocabulary
        self._mean, self._scale = 0.0, 1.0
        if isinstance(target, Numbers):  # Standardised targets let one tolerance suit every unit.
            self._mean, self._scale = target.mean, float(first.targets[holdout.training].std()) or 1.0
        self._matrix = self._matrix_of(first, vocabulary)
        self._start = Descent(self._matrix, len(vocabulary.idf), learner)
        self._start_cs = (TEXT_LEARNERS[learner],) * len(PART_NAMES)

    def run(self, other_blocks: Iterable[Examples]) -> Fit:
        holdout = self._holdout
        trials = map(self._try_weighting, TERM_WEIGHTINGS)
        fits, search = max(trials, key=lambda trial: trial[1].result(self._start_cs))
        cs = search.best_near(self._start_cs)
        centroid_weight = self._best_centroid_weight(search, cs)
        search.finish()
        trials_run = len(search.results) if search.splits else 0
        tuning = tuning_record(
            cs, fits.weighting, centroid_weight, trials_run, holdout.source, len(search.held)
        )

        # The final fit continues from the first split's fit, so it takes over that split's term factors.
        splits = holdout.splits(_ENOUGH_FOR_THRESHOLDS if self._target.multilabel else _ENOUGH_TO_CALIBRATE)
        test = Fold(holdout.rest, holdout.test)
        first_split, vocabulary = splits[0] if splits else test, self._vocabulary
        if (factors := fits.factors.get(first_split)) is not None:
            vocabulary = Grams(vocabulary.buckets, vocabulary.idf * factors)
        for block in other_blocks:
            fits.descents.clear()  # They started from weights that lack this block.
            splits = splits[:1]  # The other folds' held-out rows have influenced this block's term factors.
            self._start.absorb(self._matrix_of(block, vocabulary), cs, _TUNING_TOLERANCE)

        def final_scores(descent: Descent, split: Fold) -> np.ndarray:
            descent.fit(split.fitted, cs, _FINAL_TOLERANCE)
            scores = descent.scores(split.held, cs)
            return scores + centroid_weight * self._centroid_cosines(split) if centroid_weight else scores

        search = self._search(
            splits, lambda split, _: [final_scores(fits.descent(split), split)], "Calibrating"
        )
        held_scores = search.held_scores([cs])[0]
        search.finish()
        offsets = self._offsets(search.held, held_scores)

        descent = fits.descent(first_split)
        fits.descents.clear()  # Frees the other splits' weights.
        test_scores = final_scores(descent, test)
        descent.fit(holdout.training, cs, _FINAL_TOLERANCE)
        weights = descent.coefficients(cs, vocabulary.parts)
        weights[0] += offsets
        if centroid_weight:
            centroids = class_centroids(self._matrix, holdout.training)
            weights[1 : 1 + len(centroids)] += centroid_weight * centroids
        softmax = self._learner == "logistic"
        fitted = TextLinear.of(weights, vocabulary, softmax=softmax, mean=self._mean, scale=self._scale)
        held_scores, test_scores = fitted.link(held_scores + offsets), fitted.link(test_scores + offsets)
        return Fit(fitted, {"tuning": tuning}, search.held, held_scores, test_scores)

    def _matrix_of(self, examples: Examples, vocabulary: Grams) -> TextMatrix:
        targets = examples.targets
        if isinstance(self._target, Numbers):
            targets = ((targets - self._mean) / self._scale)[:, None]
        elif not self._target.multilabel:
            targets = targets[:, None] == np.arange(examples.outputs)
        terms = vocabulary.encode(examples.rows.columns[TEXT])
        return TextMatrix(examples.rows.features, terms, targets, np.maximum(examples.weights, 1e-12))

    def _search(self, splits: Sequence[Fold], try_values: TryValues, step: str = "Tuning") -> Search:
        def judge(held: np.ndarray, scores: np.ndarray) -> float:
            loss = held_out_loss(self._learner, self._target.multilabel)
            return -loss(scores, self._matrix.targets[held], self._matrix.weights[held])

        return Search(splits, try_values, judge, self._first.outputs, step)

    def _try_weighting(self, weighting: str) -> tuple[_SplitFits, Search]:
        fits = _SplitFits(self._matrix, self._vocabulary.idf, weighting, self._start)
        return fits, self._search(self._holdout.splits(ENOUGH_TO_TUNE), fits.try_values)

    def _centroid_cosines(self, split: Fold) -> np.ndarray:
        return self._matrix.dense[split.held] @ class_centroids(self._matrix, split.fitted)

    def _best_centroid_weight(self, search: Search, cs: Sequence[float]) -> float:
        """How much of a text's cosine to each class's centroid is added to an SVM's scores.

        An SVM knows only the borders between classes, and this lowers the scores of a text that is like
        none of them. The held-out rows include no such text, so a larger weight gets a small bonus.
        """
        if self._learner != "svm" or not search.splits:
            return 0.0
        scores = search.held_scores([cs])[0]
        cosines = np.concatenate([self._centroid_cosines(split) for split in search.splits])
        return max(
            _CENTROID_WEIGHTS, key=lambda w: search.judge(scores + w * cosines) + 2 * MIN_GAIN * min(w, 1)
        )

    def _offsets(self, held: np.ndarray, scores: np.ndarray) -> np.ndarray:
        target = self._target
        if self._learner != "svm" or not isinstance(target, Classes) or target.multilabel or target.balanced:
            return np.zeros(self._first.outputs)
        truths, weights = self._first.targets[held], self._matrix.weights[held]
        return class_prior_offsets(scores, truths, weights, target.sizes)

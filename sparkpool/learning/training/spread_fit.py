"""Fitting on given labels together with spread ones, and letting the given ones judge the result."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.data.rows import TEXT, Examples, unit_rows
from sparkpool.learning.data.targets import Classes
from sparkpool.learning.learners.descent import Descent, TextMatrix
from sparkpool.learning.learners.spreading import (
    Seeds,
    Spreader,
    neighbour_graph,
    surest_labels,
    unlike_all_texts,
)
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.training.holdout import Fold, Holdout
from sparkpool.learning.training.spread_trial import SpreadTrial
from sparkpool.learning.training.steps import Fit
from sparkpool.learning.training.text_fit import PART_NAMES, TEXT_LEARNERS, tuning_record
from sparkpool.learning.training.text_tuning import class_centroids, class_prior_offsets
from sparkpool.learning.training.unlabelled_sample import UnlabelledSample
from sparkpool.progress import advance, log
from sparkpool.tokens.grams import Grams

_STEP = "Spreading labels"
_SPREAD_WEIGHT = 0.2  # of a text with a spread label, where a labelled row has 1
_CENTROID_WEIGHT = 1.0
_TOLERANCE = 0.1


class SpreadFit:
    """Its rows are those of `given`, then the sample's texts, and then a text for each class's name.

    Nothing is tuned here: there are few labels to tune on, and each trial would fit all those rows.
    """

    def __init__(
        self,
        learner: str,
        target: Classes,
        vocabulary: Grams,
        given: Examples,
        holdout: Holdout,
        sample: UnlabelledSample,
        classes: NamedClasses | None,
    ) -> None:
        self._learner, self._target, self._vocabulary = learner, target, vocabulary
        self._given, self._holdout, self._sample_texts = given, holdout, sample.texts
        self._cs = (TEXT_LEARNERS[learner],) * len(PART_NAMES)
        self._centroid_weight = _CENTROID_WEIGHT if learner == "svm" else 0.0
        advance(_STEP, 0)
        given_texts, vectors = given.rows.columns[TEXT].cast(pa.large_string()), sample.vectors
        names = pa.array(map(classes.as_text, target.names) if classes else [], pa.large_string())
        name_vectors = np.zeros((given.outputs, vectors.shape[1]), np.float32)
        if classes:
            name_vectors = sample.vectors_of(names)
            _check_are_known(target, name_vectors)
        self._spreader = Spreader(vectors, neighbour_graph(vectors), name_vectors)
        self._seed_vectors = sample.vectors_of(given_texts.take(holdout.training))
        self._text_hashes = sample.hashes_of(given_texts)

        added = pa.concat_arrays([sample.texts, names])
        self._dense = np.vstack([given.rows.features, unit_rows(sample.encoder.encode(added))])
        self._terms = vocabulary.encode(pa.concat_arrays([given_texts, added]))
        self._name_labels = np.arange(len(names))

    def run(self, plain: Fit | None) -> Fit:
        """The better of this fit and `plain`, the fit on the given labels alone.

        There is no `plain` fit if a class has only its name.
        """
        holdout, splits = self._holdout, self._holdout.splits(len(self._given))
        held = np.concatenate([np.empty(0, int), *(split.held for split in splits)])
        by_split = [np.empty((0, self._given.outputs))]
        for number, split in enumerate(splits):
            advance(_STEP, number, len(splits) + 1)
            by_split.append(self._held_scores(split))
        held_scores = np.concatenate(by_split)
        truths, weights = self._given.targets[held], self._given.weights[held]
        offsets = np.zeros(self._given.outputs)
        if plain and self._learner == "svm" and not self._target.balanced:
            offsets = class_prior_offsets(held_scores, truths, weights, self._target.sizes)

        facts: dict[str, Any] = {"kept": True, "sample": len(self._sample_texts)}
        if plain and (trial := SpreadTrial.of(self._given, held, held_scores + offsets, plain)):
            facts |= asdict(trial)
            if not trial.is_passed(has_names=bool(len(self._name_labels))):
                advance(_STEP, len(splits), len(splits))
                return replace(plain, facts=plain.facts | {"spreading": facts | {"kept": False}})

        test_scores = self._held_scores(Fold(holdout.rest, holdout.test))
        spread_labels = self._spread_from(holdout.training)
        coefficients = self._coefficients(holdout.training, spread_labels)
        coefficients[0] += offsets
        fitted = TextLinear.of(coefficients, self._vocabulary, softmax=self._learner == "logistic")
        advance(_STEP, len(splits) + 1, len(splits) + 1)
        counts = np.bincount(spread_labels[spread_labels >= 0], minlength=len(offsets))
        facts |= {"counts": counts.tolist(), "unmatched_classes": self._unmatched_classes(counts)}
        scores = fitted.link(held_scores + offsets), fitted.link(test_scores + offsets)
        tuning = tuning_record(self._cs, "idf", self._centroid_weight, 0, holdout.source, 0)
        return Fit(fitted, {"tuning": tuning, "spreading": facts}, held, *scores, self._sample_texts)

    def _unmatched_classes(self, spread_counts: np.ndarray) -> list[str]:
        """The classes with no labelled row whose names no text is like. Also warns of them."""
        names, vectors = self._spreader.names, self._spreader.vectors
        is_unmatched = np.equal(self._target.counts, 0) & (
            (spread_counts == 0) | unlike_all_texts(names, vectors)
        )
        if unmatched := [self._target.names[at] for at in np.flatnonzero(is_unmatched)]:
            log.warning(
                "No text is like the %s %s%s, so such answers will mostly be wrong. In --classes, add a "
                "description in the words that such texts use, or remove the line.",
                "classes" if unmatched[1:] else "class",
                ", ".join(repr(name[:80]) for name in unmatched[:10]),
                f" and {len(unmatched) - 10} more" if unmatched[10:] else "",
            )
        return unmatched

    def _held_scores(self, split: Fold) -> np.ndarray:
        """The labels are spread anew, from rows that are neither held out nor copies of such rows."""
        if not len(split.held):
            return np.empty((0, self._given.outputs))
        seeds = split.fitted[~np.isin(self._text_hashes[split.fitted], self._text_hashes[split.held])]
        descent, centroids = self._fit(seeds, self._spread_from(seeds))
        return descent.scores(split.held, self._cs) + self._dense[split.held] @ centroids

    def _coefficients(self, rows: np.ndarray, spread_labels: np.ndarray) -> np.ndarray:
        descent, centroids = self._fit(rows, spread_labels)
        coefficients = descent.coefficients(self._cs, self._vocabulary.parts)
        coefficients[1 : 1 + len(centroids)] += centroids
        return coefficients

    def _spread_from(self, rows: np.ndarray) -> np.ndarray:
        seeds = Seeds(self._seed_vectors[rows], self._given.targets[rows], self._given.weights[rows])
        return surest_labels(self._spreader.probabilities(seeds))

    def _fit(self, given_rows: np.ndarray, spread_labels: np.ndarray) -> tuple[Descent, np.ndarray]:
        """The fit, and what to add to its weights of the pooled features."""
        outputs, own = self._given.outputs, np.full(len(self._given), -1)
        own[given_rows] = self._given.targets[given_rows]
        labels = np.concatenate([own, spread_labels, self._name_labels])
        spread_weights = np.full(len(spread_labels), _SPREAD_WEIGHT)
        if self._target.balanced:
            sizes = np.bincount(spread_labels[spread_labels >= 0], minlength=outputs)
            spread_weights *= sizes.mean() / np.maximum(sizes, 1)[spread_labels]
        weights = np.concatenate([self._given.weights, spread_weights, np.ones(len(self._name_labels))])
        matrix = TextMatrix(
            self._dense, self._terms, labels[:, None] == np.arange(outputs), np.maximum(weights, 1e-12)
        )
        descent, rows = Descent(matrix, len(self._vocabulary.idf), self._learner), np.flatnonzero(labels >= 0)
        descent.fit(rows, self._cs, _TOLERANCE)
        return descent, class_centroids(matrix, rows) * self._centroid_weight


def _check_are_known(target: Classes, name_vectors: np.ndarray) -> None:
    for name, count, vector in zip(target.names, target.counts, name_vectors, strict=True):
        if not count and not vector.any():
            raise SparkpoolError(
                f"No text can be like the class {name[:80]!r}, since the embedding table knows none of its "
                "words. In --classes, describe it in the words and the language of the texts."
            )

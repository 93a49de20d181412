"""What held-out rows say about a fit: its calibration, its threshold and its scores."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparkpool.columns import UNFAMILIAR
from sparkpool.learning.confidence import Calibration, calibrate
from sparkpool.learning.data.rows import LABEL, TEXT, FeatureBatch, hash_strings
from sparkpool.learning.data.targets import Classes, Ranks, Target, weights_of
from sparkpool.learning.evaluation.tally import evaluation_of, tally_scores
from sparkpool.learning.familiarity import Familiarity, fit_familiarity
from sparkpool.learning.training.threshold import threshold_for


@dataclass(frozen=True, eq=False)
class Evidence:
    """Held-out rows, with their scores from fits that did not see them."""

    rows: FeatureBatch
    scores: np.ndarray
    # They add up to the effective sample size: the number of equally weighted rows that would say as much.
    weights: np.ndarray

    @classmethod
    def of(cls, target: Target, rows: FeatureBatch, scores: np.ndarray) -> Self:
        """Copies count as one row with their mean weight. If their labels differ, the labels share that."""
        if isinstance(target, Ranks):  # Its rows have the hash of their group, and are no copies.
            return cls(rows, scores, np.ones(len(rows)))
        _, text_of, copies = np.unique(rows.hashes(), return_inverse=True, return_counts=True)
        with_labels = rows.hashes() + hash_strings(rows.columns[LABEL])
        _, kept, places = np.unique(with_labels, return_index=True, return_inverse=True)
        weights = np.bincount(places, weights_of(rows) / copies[text_of])
        return cls(rows.copy_of(kept), scores[kept], weights * weights.sum() / (weights @ weights or 1))

    def calibration(self, target: Classes, precision: float | None) -> Calibration:
        truths = target.examples(self.rows).targets
        calibration = calibrate(self.scores, truths, self.weights)
        if precision is None:
            return calibration
        unfamiliar = self.rows.flags(UNFAMILIAR)
        answerable = slice(None) if unfamiliar is None else ~unfamiliar
        scores, truths, weights = self.scores[answerable], truths[answerable], self.weights[answerable]
        confidence, answers = calibration.confidence(scores), scores.argmax(axis=1)
        threshold = threshold_for(precision, confidence, answers, answers == truths, weights)
        return replace(calibration, precision=precision, unsure_below=threshold)

    def metrics(self, target: Target, calibration: Calibration | None) -> dict[str, Any]:
        """Empty if there are no rows."""
        if not len(self.rows):
            return {}
        tally = tally_scores(target, calibration, self.rows, self.scores, self.weights)
        return evaluation_of(target, calibration, tally).metrics


def with_familiarity(rows: FeatureBatch, spread_texts: pa.Array | None) -> tuple[FeatureBatch, Familiarity]:
    """Learn the words of the texts that were trained on, and mark the rows that are unlike all the others."""
    texts, unfamiliar = rows.columns[TEXT], np.zeros(len(rows), bool)
    has_text = texts.is_valid().to_numpy(zero_copy_only=False)  # A dev folder need not have kept its texts.
    learnt = [texts.drop_null(), *([spread_texts.cast(texts.type)] if spread_texts else [])]
    familiarity, is_unlike = fit_familiarity(pa.concat_arrays(learnt))
    unfamiliar[has_text] = is_unlike[: has_text.sum()]
    return rows.with_columns({UNFAMILIAR: pa.array(unfamiliar)}), familiarity

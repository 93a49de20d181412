"""A linear classifier of pooled features and of the terms that it takes from the text itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from sparkpool.learning.data.rows import TEXT, FeatureBatch
from sparkpool.learning.learners.weight_blocks import scores_of, to_sheets
from sparkpool.tokens.grams import PARTS, Grams


@dataclass(frozen=True, eq=False)
class TextLinear:
    kind: ClassVar[str] = "text-linear"

    # float32 (rows, outputs): the intercepts, then a row for each pooled feature and for the first terms.
    # The other terms have no weight, and count only in a text's length.
    weights: np.ndarray
    buckets: np.ndarray  # this and the next: as in `Grams`
    idf: np.ndarray
    width: int  # of the pooled features

    @classmethod
    def of(cls, weights: np.ndarray, grams: Grams) -> "TextLinear":
        """`weights` has a row for every term."""
        fixed = len(weights) - len(grams.idf)
        used = weights[fixed:].any(axis=1)
        order = np.argsort(~used, kind="stable")
        return cls(
            weights[np.append(np.ones(fixed, bool), used)], grams.buckets[order], grams.idf[order], fixed - 1
        )

    @cached_property
    def _ready(self) -> tuple[Grams, np.ndarray]:
        return Grams(self.buckets, self.idf), to_sheets(self.weights, 1 + self.width + len(self.idf))

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        (grams, sheets), ones, start = self._ready, np.ones(2 + PARTS, np.float32), 0
        scores = np.empty((len(rows), self.weights.shape[1]))
        for run in grams.encode_runs(rows.columns[TEXT]):
            count = len(run.bounds) // PARTS
            own = slice(start, start := start + count)
            scores[own] = scores_of(sheets, rows.features[own], run, np.arange(count), ones, scores.shape[1])
        return scores

"""A fitted linear model of a text's pooled features and of the tf-idf terms that it takes from the text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from sparkpool.learning.data.rows import TEXT, FeatureBatch
from sparkpool.learning.learners.weight_blocks import scores_of, to_blocks
from sparkpool.tokens.grams import PARTS, Grams


@dataclass(frozen=True, eq=False)
class TextLinear:
    kind: ClassVar[str] = "text-linear"

    # float32 (rows, outputs): the intercepts, then a row for each pooled feature and for the first terms.
    # The remaining terms have a weight of 0, and matter only to the length of a text's tf-idf vector.
    weights: np.ndarray
    buckets: np.ndarray  # This field and the next are those of `Grams`.
    idf: np.ndarray
    width: int  # of the pooled features
    softmax: bool = False
    # A regression's weights predict the standardised target, so that float32 is enough for a large mean.
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, weights: np.ndarray, grams: Grams, **fields: Any) -> Self:
        """`weights` has a row for every term. Terms whose row is all zeros move to the end, and lose it."""
        first_term = len(weights) - len(grams.idf)
        used = weights[first_term:].any(axis=1)
        order = np.argsort(~used, kind="stable")
        weights = weights[np.append(np.ones(first_term, bool), used)]
        return cls(weights, grams.buckets[order], grams.idf[order], first_term - 1, **fields)

    @cached_property
    def _vocabulary_and_blocks(self) -> tuple[Grams, np.ndarray]:
        return Grams(self.buckets, self.idf), to_blocks(self.weights, 1 + self.width + len(self.idf))

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        (grams, blocks), scales = self._vocabulary_and_blocks, np.ones(2 + PARTS, np.float32)
        scores, start = np.empty((len(rows), self.weights.shape[1])), 0
        for terms in grams.encode_runs(rows.columns[TEXT]):
            count = len(terms.bounds) // PARTS
            dense, own = rows.features[start : start + count], scores[start : start + count]
            own[:] = scores_of(blocks, dense, terms, np.arange(count), scales, scores.shape[1])
            start += count
        return self.link(scores)

    def link(self, products: np.ndarray) -> np.ndarray:
        """From the products of features and weights to the scores that the user sees."""
        return softmax(products, axis=1) if self.softmax else self.mean + self.scale * products

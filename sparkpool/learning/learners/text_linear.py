"""Fitted linear models of a text's pooled features and of the tf-idf terms that they take from the text."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from sparkpool.learning.data.rows import TEXT, FeatureBatch
from sparkpool.learning.learners.linear import softmax_rows
from sparkpool.learning.learners.weight_blocks import scores_of, to_blocks
from sparkpool.tokens.grams import PARTS, Grams


@dataclass(frozen=True, eq=False)
class TextLinear:
    """An SVM, whose scores are its margins."""

    kind: ClassVar[str] = "text-linear"

    # float32 (rows, outputs): the intercepts, then a row for each pooled feature and for the first terms.
    # The remaining terms have a weight of 0, and matter only to the length of a text's tf-idf vector.
    weights: np.ndarray
    buckets: np.ndarray  # This field and the next are those of `Grams`.
    idf: np.ndarray
    width: int  # of the pooled features

    @classmethod
    def of(cls, weights: np.ndarray, grams: Grams, **fields: float) -> Self:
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
        (grams, blocks), ones, start = self._vocabulary_and_blocks, np.ones(2 + PARTS, np.float32), 0
        scores = np.empty((len(rows), self.weights.shape[1]))
        for terms in grams.encode_runs(rows.columns[TEXT]):
            count = len(terms.bounds) // PARTS
            own = slice(start, start + count)
            scores[own] = scores_of(
                blocks, rows.features[own], terms, np.arange(count), ones, scores.shape[1]
            )
            start += count
        return self.link(scores)

    def link(self, products: np.ndarray) -> np.ndarray:
        """From the products of features and weights to the scores that the user sees."""
        return products


@dataclass(frozen=True, eq=False)
class TextLogistic(TextLinear):
    kind: ClassVar[str] = "text-logistic"

    def link(self, products: np.ndarray) -> np.ndarray:
        return softmax_rows(products)


@dataclass(frozen=True, eq=False)
class TextRidge(TextLinear):
    """The weights predict the standardised target, so that float32 is enough even where the mean is large."""

    kind: ClassVar[str] = "text-ridge"

    mean: float
    scale: float

    def link(self, products: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * products

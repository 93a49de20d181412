"""A fitted linear model of a text's pooled features and of the tf-idf terms that it takes from the text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from sparkpool.learning.data.rows import TEXT, FeatureBatch
from sparkpool.learning.learners.linear import Linear
from sparkpool.learning.learners.term_scores import TermScorer
from sparkpool.tokens.grams import Grams


@dataclass(frozen=True, eq=False)
class TextLinear:
    kind: ClassVar[str] = "text-linear"

    # (rows, outputs): the intercepts, then a row for each pooled feature and for the first terms.
    # The remaining terms have a weight of 0, and matter only to the length of a text's tf-idf vector.
    weights: np.ndarray
    buckets: np.ndarray  # This field and the next are those of `Grams`.
    idf: np.ndarray
    width: int  # of the pooled features
    softmax: bool = False
    # A regression's weights predict the standardised target, so that a large mean costs no precision.
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, weights: np.ndarray, grams: Grams, **fields: Any) -> Self:
        """`weights` has a row for every term. Terms whose row is all zeros move to the end, and lose it."""
        first_term = len(weights) - len(grams.idf)
        used = weights[first_term:].any(axis=1)
        order = np.argsort(~used, kind="stable")
        weights = weights[np.append(np.ones(first_term, bool), used)]
        # Half precision moves a score by about a ten-thousandth, and saves two fifths of the file.
        weights, idf = weights.astype(np.float16), grams.idf[order].astype(np.float16)
        return cls(weights, grams.buckets[order], idf, first_term - 1, **fields)

    @cached_property
    def _parts(self) -> tuple[Linear, TermScorer]:
        intercepts, dense, terms = np.split(self.weights.astype(np.float32), [1, 1 + self.width])
        linear = Linear(np.ascontiguousarray(dense.T), intercepts[0].astype(np.float64), softmax=False)
        return linear, TermScorer(Grams(self.buckets, self.idf.astype(np.float32)), terms)

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        of_features, of_terms = self._parts
        scores = of_features.scores(rows)
        of_terms.add_scores(rows.columns[TEXT], scores)
        return self.link(scores)

    def link(self, products: np.ndarray) -> np.ndarray:
        """From the products of features and weights to the scores that the user sees."""
        return softmax(products, axis=1) if self.softmax else self.mean + self.scale * products

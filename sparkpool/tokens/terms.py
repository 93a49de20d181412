"""What the two hashed tf-idfs share: document frequencies, the choice of terms, and the idf.

Both give a term the value (1 + log tf) * idf and scale to unit length, as scikit-learn's `TfidfVectorizer`
does with `sublinear_tf`. A term is known only by its bucket, which is a 22-bit hash. They differ in their
terms and hashes, which stored files fix: `tfidf` serves models, and `grams` serves classifiers of text.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkpool.stats.counts import smoothed_idf

BUCKET_BITS = 22
BUCKETS = 1 << BUCKET_BITS


@dataclass(frozen=True, eq=False)
class TermCounts:
    """The mergeable state of a pass that counts terms."""

    n_texts: int
    frequencies: np.ndarray  # integers (BUCKETS,): the number of texts that hold each term

    def merge(self, other: "TermCounts") -> "TermCounts":
        frequencies = np.add(self.frequencies, other.frequencies, dtype=np.int64)
        return TermCounts(self.n_texts + other.n_texts, frequencies)


@dataclass(frozen=True, eq=False)
class HashedVocabulary:
    """The terms that have a column, and their weights."""

    buckets: np.ndarray  # int32 (width,): the bucket of each column
    idf: np.ndarray  # float32 (width,)

    @classmethod
    def commonest(cls, counts: TermCounts, min_texts: int, max_terms: int) -> Self:
        """Keep up to `max_terms` of the terms that occur in `min_texts` or more texts, commonest first."""
        kept = np.flatnonzero(counts.frequencies >= min_texts)
        kept = kept[np.argsort(-counts.frequencies[kept].astype(np.int64), kind="stable")][:max_terms]
        idf = smoothed_idf(counts.n_texts, counts.frequencies[kept])
        return cls(kept.astype(np.int32), idf.astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.buckets)

    def columns_by_bucket(self, missing: np.integer) -> np.ndarray:
        """(BUCKETS + 1,): each bucket's column, or `missing`, which the index -1 finds too."""
        columns = np.full(BUCKETS + 1, missing)
        columns[self.buckets] = np.arange(self.width)
        return columns

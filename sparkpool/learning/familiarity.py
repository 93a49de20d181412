"""Telling texts that are unlike the training texts, by the share of their words that training saw.

A classifier's scores cannot tell: a subword table gives a vector to a text in any language, and that vector
may well lie far on one class's side of the border.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkpool.compiled import compiled
from sparkpool.learning.overlap import text_hashes
from sparkpool.tokens.gram_hashes import WORD_BUCKETS, word_slices

_FLAGGED_IN_TRAINING = 0.003  # the share of ordinary training texts that may count as unfamiliar
_MOST_STRAYS = 0.02  # If more training texts than this share are odd, such texts belong to the corpus.
# A text with this share of seen words is always familiar, however little the training texts vary.
_HIGHEST_FLOOR = 0.75


@dataclass(frozen=True, eq=False)
class Familiarity:
    """It is stored as a fitted learner is, so the field names are part of the predictor's format."""

    kind: ClassVar[str] = "familiarity"

    words: np.ndarray  # int32: the hash buckets of the words that training saw
    usual: float  # the mean share of a training text's words that occur in another one
    floor: float  # A text whose smoothed share is lower is unfamiliar.

    @cached_property
    def _is_seen(self) -> np.ndarray:
        is_seen = np.zeros(WORD_BUCKETS, bool)
        is_seen[self.words] = True
        return is_seen

    def unfamiliar(self, texts: pa.Array) -> np.ndarray:
        shares = (_smoothed_shares(self._is_seen, *words, self.usual) for words in word_slices(texts))
        return np.concatenate([np.empty(0), *shares]) < self.floor


def fit_familiarity(texts: pa.Array) -> tuple[Familiarity, np.ndarray]:
    """From at least one text. Also returns which are unfamiliar when each is judged by all the others."""
    # A text's copies must not make its words look common.
    _, distinct, places = np.unique(text_hashes(texts), return_index=True, return_inverse=True)
    # Each slice is a view of a much larger buffer, which the copy lets go.
    slices = [(buckets.copy(), lengths) for buckets, lengths in word_slices(texts.take(distinct))]
    buckets, lengths = map(np.concatenate, zip(*slices, strict=True))
    text_numbers = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    one_holder, is_shared = np.full(WORD_BUCKETS, -1, np.int32), np.zeros(WORD_BUCKETS, bool)
    one_holder[buckets] = text_numbers
    is_shared[buckets[one_holder[buckets] != text_numbers]] = True

    usual = float(is_shared[buckets].mean())
    shares = _smoothed_shares(is_shared, buckets, lengths, usual)
    floor = _floor_of(shares, usual)
    familiarity = Familiarity(np.flatnonzero(one_holder >= 0).astype(np.int32), usual, floor)
    return familiarity, (shares < floor)[places]


def _floor_of(shares: np.ndarray, usual: float) -> float:
    """Most corpora have a few strays, such as codes or foreign texts. They must not set the floor."""
    ordinary = shares[shares >= min(usual / 2, np.quantile(shares, _MOST_STRAYS, method="higher"))]
    return min(float(np.quantile(ordinary, _FLAGGED_IN_TRAINING, method="lower")), _HIGHEST_FLOOR)


@compiled
def _smoothed_shares(
    is_seen: np.ndarray, buckets: np.ndarray, lengths: np.ndarray, usual: float
) -> np.ndarray:
    """Each text gets one more word, seen by the `usual` share, since a very short text proves little."""
    shares, start = np.empty(len(lengths)), 0
    for text, length in enumerate(lengths):
        seen = 0
        for bucket in buckets[start : start + length]:
            seen += is_seen[bucket]
        shares[text], start = (seen + usual) / (length + 1), start + length
    return shares

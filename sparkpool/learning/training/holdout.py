"""Which rows are held out: a test set for the reported score, and folds or a dev set for tuning."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.learning.data.rows import HASH, TERMS, TEXT, WEIGHT, FeatureBatch
from sparkpool.learning.overlap import text_hashes

FOLDS = 5
_MAX_TEST_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Fold:
    """The numbers of the rows to fit on, and of the rows that judge that fit."""

    fitted: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Holdout:
    """A row's hash decides its place, so rows with the same group, key or text are held out together."""

    training: np.ndarray  # all rows but the dev rows; the final fit uses these
    test: np.ndarray  # training rows that serve neither tuning nor calibration
    rest: np.ndarray  # the other training rows
    folds: list[Fold]  # of `rest`
    dev: Fold | None

    @classmethod
    def of(cls, hashes: np.ndarray, dev_rows: int = 0, keep_test_rows: bool = False) -> Self:
        """`hashes` has one for each row, and the last `dev_rows` of them are the dev set."""
        training = np.arange(len(hashes) - dev_rows)
        hashes, is_test = hashes[training], np.zeros(len(training), bool)
        if keep_test_rows:  # The last three digits choose up to a tenth, and the others choose the fold.
            hashes, thousandths = np.divmod(hashes, np.uint64(1000))
            is_test = thousandths < min(100, 1000 * _MAX_TEST_ROWS // max(len(training), 1))
        rest = training[~is_test]
        fold_of = hashes[rest] % np.uint64(FOLDS)
        folds = [Fold(rest[fold_of != fold], rest[fold_of == fold]) for fold in range(FOLDS)]
        folds = [fold for fold in folds if len(fold.fitted) and len(fold.held)]
        dev = Fold(rest, len(training) + np.arange(dev_rows)) if dev_rows else None
        return cls(training, training[is_test], rest, folds, dev)

    @property
    def source(self) -> str:
        """What the summary calls the rows that judge the tuning."""
        return "dev" if self.dev else "held-out"

    def splits(self, enough_rows: int) -> list[Fold]:
        """The dev set, or else as many folds as it takes to hold out `enough_rows`.

        So a small data set is cross-validated, and a large one is fitted only once for each value tried.
        """
        if self.dev:
            return [self.dev] if len(self.rest) else []
        held = np.cumsum([len(fold.held) for fold in self.folds])
        return self.folds[: int(np.searchsorted(held, enough_rows)) + 1]


def with_copies_together(rows: FeatureBatch) -> FeatureBatch:
    """Give rows with equal features one hash. They are copies of a text, whatever their keys."""
    random = np.random.default_rng(0)
    multipliers = random.integers(1 << 63, size=rows.features.shape[1], dtype=np.uint64)
    blocks = (block.features.view(np.uint32) @ multipliers for block in rows.blocks(1024))
    contents = np.concatenate([np.empty(0, np.uint64), *blocks])
    if TERMS in rows.columns:
        terms = rows.terms()
        contents += (terms @ random.random(terms.shape[1])).view(np.uint64)
    # Texts with no known word all have features of 0, but need not be copies.
    return _with_one_hash_for_each(contents, rows)


def with_equal_texts_together(rows: FeatureBatch) -> FeatureBatch:
    """Give one hash to rows whose texts differ only in case and white space."""
    return _with_one_hash_for_each(text_hashes(rows.columns[TEXT]).view(np.uint64), rows)


def _with_one_hash_for_each(contents: np.ndarray, rows: FeatureBatch) -> FeatureBatch:
    """Rows with equal `contents` all get the lowest of their hashes. Those with 0 there keep their own."""
    hashes = rows.hashes()
    distinct, places = np.unique(np.where(contents > 0, contents, hashes), return_inverse=True)
    lowest = np.full(len(distinct), np.iinfo(np.uint64).max)
    np.minimum.at(lowest, places, hashes)
    return rows.with_columns({HASH: pa.array(lowest[places])})


def with_dev_rows(rows: FeatureBatch, dev: FeatureBatch | None, mean_weight: float) -> FeatureBatch:
    """`rows` followed by `dev`, as `Holdout.of` expects. Dev rows without weights get the mean weight."""
    if dev is None:
        return rows
    if WEIGHT in rows.columns and WEIGHT not in dev.columns:
        dev = dev.with_columns({WEIGHT: pa.array(np.full(len(dev), mean_weight))})
    return FeatureBatch.join([rows, dev], len(rows) + len(dev), rows.features.shape[1])

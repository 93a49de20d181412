"""Choosing rows of a feature folder without SQL, as `run` and `demo` do to set a test set aside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES
from sparkpool.engine.interface import InlineEngine
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.labels import join_as_text
from sparkpool.learning.data.rows import hash_strings
from sparkpool.sources.feature_source import FeatureSource
from sparkpool.sources.source import column_named

_SALT = "sparkpool fifth."  # Without it, the test fifth would be exactly one of the folds of tuning.


@dataclass(frozen=True)
class RowFilter:
    condition: str  # how a manifest describes it
    masks: Callable[[FeatureFolder], list[bytes]]  # for each file, its chosen rows as packed bits

    def both(self, other: "RowFilter") -> "RowFilter":
        def masks(folder: FeatureFolder) -> list[bytes]:
            pairs = zip(self.masks(folder), other.masks(folder), strict=True)
            return [(np.frombuffer(a, np.uint8) & np.frombuffer(b, np.uint8)).tobytes() for a, b in pairs]

        return RowFilter(f"({self.condition}) AND {other.condition}", masks)


def rows_where(column: str, value: str) -> RowFilter:
    def is_equal(batch: pa.RecordBatch) -> np.ndarray:
        return pc.equal(batch[0], value).fill_null(False).to_numpy(zero_copy_only=False)

    return RowFilter(f"{column} = '{value}'", partial(_masks, [column], is_equal))


def one_in_five(held: bool, group: str | None) -> RowFilter:
    """The held-out fifth of the rows, or the rest.

    The hash of a row's group or key decides, so it keeps its side for every method and as the corpus grows.
    """

    def is_on_side(batch: pa.RecordBatch) -> np.ndarray:
        return (hash_strings(join_as_text(batch.columns, ":"), hash_key=_SALT) % 5 == 0) == held

    def masks(folder: FeatureFolder) -> list[bytes]:
        return _masks([group] if group else folder.key_columns or [FEATURES], is_on_side, folder)

    return RowFilter("the held-out fifth" if held else "all but the held-out fifth", masks)


def _masks(
    columns: Sequence[str], test: Callable[[pa.RecordBatch], np.ndarray], folder: FeatureFolder
) -> list[bytes]:
    source = FeatureSource(folder, InlineEngine())
    names = [column_named(name, source, "--group") for name in columns]
    masks = ([np.zeros(0, bool), *map(test, part.batches(names))] for part in source.parts)
    return [np.packbits(np.concatenate(mask)).tobytes() for mask in masks]

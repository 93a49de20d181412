"""Holding out rows of a folder of features, with no SQL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES, find_column
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.dataset import Chooser
from sparkpool.learning.data.labels import as_text
from sparkpool.store.location import storage_errors

_SALT = "sparkpool fifth."  # so that the fifth is none of the folds of tuning


@dataclass(frozen=True)
class RowFilter:
    condition: str  # what a manifest says of it
    choose: Chooser

    def both(self, other: "RowFilter") -> "RowFilter":
        def choose(folder: FeatureFolder) -> list[bytes]:
            pairs = zip(self.choose(folder), other.choose(folder), strict=True)
            return [(np.frombuffer(a, np.uint8) & np.frombuffer(b, np.uint8)).tobytes() for a, b in pairs]

        return RowFilter(f"({self.condition}) AND {other.condition}", choose)


def rows_where(column: str, value: str) -> RowFilter:
    def equal(batch: pa.RecordBatch) -> np.ndarray:
        return pc.equal(batch[0], value).fill_null(False).to_numpy(zero_copy_only=False)

    return RowFilter(f"{column} = '{value}'", partial(_masks, [column], equal))


def one_in_five(held: bool, group: str | None) -> RowFilter:
    """By key, so that a row stays on its side when the corpus grows, and for every method."""

    def side(batch: pa.RecordBatch) -> np.ndarray:
        from pandas.util import hash_array

        texts = [as_text(column).fill_null("") for column in batch.columns]
        keys = pc.binary_join_element_wise(*texts, pa.scalar(":", pa.large_string()))
        draws = hash_array(keys.to_numpy(zero_copy_only=False), hash_key=_SALT, categorize=False)
        return (draws % 5 == 0) == held

    def choose(folder: FeatureFolder) -> list[bytes]:
        return _masks([group] if group else folder.key_columns or [FEATURES], side, folder)

    return RowFilter("the held-out fifth" if held else "all but the held-out fifth", choose)


def _masks(
    columns: Sequence[str], test: Callable[[pa.RecordBatch], np.ndarray], folder: FeatureFolder
) -> list[bytes]:
    names = [find_column(name, folder.schema.names, "--group") for name in columns]
    with storage_errors(f"read {folder.location}"):
        masks = ([np.zeros(0, bool), *map(test, file.batches(names))] for file in folder.files)
        return [np.packbits(np.concatenate(mask)).tobytes() for mask in masks]

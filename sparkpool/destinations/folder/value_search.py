"""Finding the rows of a folder that have one of a list of values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import row_groups
from sparkpool.destinations.folder.erased import Row, rows_to_record
from sparkpool.engine.interface import Engine, even_runs
from sparkpool.features.folder import FeatureFile
from sparkpool.sources.value_keys import as_keys

# Each look-up builds a hash table of the whole list, so the rows of small files are looked up together.
_ROWS_AT_ONCE = 1 << 20


@dataclass
class Matches:
    """What was found in some rows."""

    masks: list[bytes] = field(default_factory=list)  # for each file, packed bits that mark its matching rows
    values: set[Row] = field(default_factory=set)  # of those rows, as the erasure record takes them
    other_case_rows: int = 0  # the rows that do not match, but would in another letter case


@dataclass(frozen=True)
class ValueSearch:
    column: str
    keys: pa.Array
    ignore_case: bool

    def match(self, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the values that match, and of the others that differ from a key only in letter case."""
        keys = as_keys(values)
        alike = pc.is_in(pc.utf8_lower(keys), pc.utf8_lower(self.keys)).to_numpy(zero_copy_only=False)
        matched = alike if self.ignore_case else pc.is_in(keys, self.keys).to_numpy(zero_copy_only=False)
        return matched, alike & ~matched

    def count_unmatched(self, found: Matches) -> int:
        """How many of the listed values are in no row."""
        held = ValueSearch(
            self.column, pa.array([v for (v,) in found.values], self.keys.type), self.ignore_case
        )
        return int((~held.match(self.keys)[0]).sum())

    def in_files(self, files: Sequence[FeatureFile], engine: Engine) -> Matches:
        shares = [files[run] for run in even_runs(len(files), min(len(files), 2 * engine.parallelism))]
        parts = engine.map(shares, partial(_search, self), "Looking for the rows")
        masks = [bits for part in parts for bits in part.masks]
        return Matches(masks, set().union(*(p.values for p in parts)), sum(p.other_case_rows for p in parts))


def _search(search: ValueSearch, files: Sequence[FeatureFile]) -> Matches:
    found, masks = Matches(), [np.zeros(0, bool)]
    batches = (batch for file in files for batch in file.batches([search.column], 1 << 16))
    for group in row_groups(batches, _ROWS_AT_ONCE, 1 << 26):
        values = pa.concat_arrays([batch[0].cast(group[0][0].type) for batch in group])
        matched, other_case = search.match(values)
        masks.append(matched)
        found.values |= rows_to_record([values.filter(matched)])
        found.other_case_rows += int(other_case.sum())
    ends = list(accumulate(file.rows for file in files))
    found.masks = [np.packbits(mask).tobytes() for mask in np.split(np.concatenate(masks), ends[:-1])]
    return found

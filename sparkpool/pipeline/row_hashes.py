"""A 64-bit hash of each source row, by which a table that follows its source tells what has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparkpool.arrays import as_number_array
from sparkpool.columns import SOURCE_HASH
from sparkpool.engine.interface import SharedFile
from sparkpool.hashing import murmur_hashes
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.plan import Plan, Step

_NULL = np.uint64(0x9E3779B97F4A7C15)  # Any constant would do, as long as no value is known to hash to it.


@dataclass(frozen=True)
class RowHashing(Computation):
    """Adds the hash of its input columns. With `wanted`, it passes on only the rows with those hashes."""

    wanted: SharedFile | None = None  # a sorted int64 array, in NumPy's format

    @property
    def fields(self) -> pa.Schema:
        return pa.schema([(SOURCE_HASH, pa.int64())])

    @property
    def drops_counted_as(self) -> str:
        return "unchanged_rows"

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        hashes = hash_rows(columns).view(np.int64)
        if self.wanted is None:
            return Computed([as_number_array(hashes)])
        wanted = np.load(self.wanted.path(), mmap_mode="r")
        chosen = np.flatnonzero(wanted.searchsorted(hashes, "right") > wanted.searchsorted(hashes, "left"))
        return Computed([as_number_array(hashes[chosen])], chosen)


def with_row_hashes(plan: Plan, wanted: SharedFile | None = None) -> Plan:
    """`plan` with the hash of every column that it reads as its first step."""
    return replace(plan, steps=(Step(RowHashing(wanted), range(len(plan.columns))), *plan.steps))


def only_row_hashes(plan: Plan) -> Plan:
    """A plan that adds the same hashes as `with_row_hashes(plan)`, and computes nothing else."""
    return with_row_hashes(replace(plan, steps=()))


def hash_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    """uint64 (rows,): the hash of each row's hashes."""
    matrix = np.column_stack([_hashes_of(column) for column in columns])
    return murmur_hashes(matrix.reshape(-1).view(np.uint8), np.arange(len(matrix) + 1) * 8 * len(columns))


def _hashes_of(column: pa.Array) -> np.ndarray:
    """uint64 (rows,). It depends on the values alone, and not on how a reader has laid them out."""
    kind = column.type
    if types.is_struct(kind):
        hashes = hash_rows(column.flatten())
    elif types.is_nested(kind):  # a list, or a map, which is a list of pairs
        if types.is_map(kind):
            column = column.view(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        ends = np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64)
        hashes = murmur_hashes(_hashes_of(column.flatten()).view(np.uint8), 8 * np.append(0, ends))
    else:
        if types.is_timestamp(kind) or types.is_duration(kind):  # Their text would depend on the time zone.
            column = column.view(pa.int64())
        content = column.cast(pa.large_binary() if "binary" in str(kind) else pa.large_string())
        _, offsets, data = content.buffers()
        bounds = np.frombuffer(offsets or bytes(8), np.int64, len(content) + 1, 8 * content.offset)
        hashes = murmur_hashes(np.frombuffer(data or b"", np.uint8), bounds)
    if column.null_count:
        hashes[column.is_null().to_numpy(zero_copy_only=False)] = _NULL
    return hashes

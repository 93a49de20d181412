"""Totals of a column, which a manifest keeps for each Parquet file."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import N_KNOWN, N_TOKENS, UNFAMILIAR


@dataclass(frozen=True)
class ColumnCounter:
    """The sum of an integer or boolean column, or the number of its zeros.

    It is a description rather than a function, so that Spark's writer can compute it in SQL too.
    """

    name: str
    column: str
    aggregate: Literal["sum", "zeros"] = "sum"

    def count(self, table: pa.Table) -> int:
        values = table[self.column]
        if self.aggregate == "zeros":
            values = pc.invert(values.cast(pa.bool_()))
        return pc.sum(values, min_count=0).as_py()


TOKEN_FIELDS = [pa.field(N_TOKENS, pa.int32()), pa.field(N_KNOWN, pa.int32())]
TOKEN_COUNTERS = (
    ColumnCounter("tokens", N_TOKENS),
    ColumnCounter("known_tokens", N_KNOWN),
    ColumnCounter("empty_rows", N_KNOWN, "zeros"),
)
UNFAMILIAR_COUNTER = ColumnCounter("unfamiliar_rows", UNFAMILIAR)


def counters_in(counts: Container[str]) -> list[ColumnCounter]:
    """The counters behind stored counts, for counting again when a file is rewritten."""
    return [counter for counter in (*TOKEN_COUNTERS, UNFAMILIAR_COUNTER) if counter.name in counts]

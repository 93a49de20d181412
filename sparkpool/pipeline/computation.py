"""A computation: what a task adds to each row. Encoding is here; predicting is in `learning.scoring`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from sparkpool.arrays import FLOAT_LIST, as_number_array
from sparkpool.columns import COSINE, N_KNOWN, N_TOKENS, SIMILARITIES, TFIDF
from sparkpool.engine.interface import SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.model.encoder import Encoder
from sparkpool.model.model import Pooled, mapped_model
from sparkpool.pairs.pairing import Pairing
from sparkpool.store.formats import Recipe
from sparkpool.tokens.texts import TextJoin
from sparkpool.tokens.tfidf import SPARSE_TYPE


class Computation(Protocol):
    """Pickled into every task, so it names its model's file and holds nothing large."""

    @property
    def fields(self) -> pa.Schema:
        """The columns that it adds. Writers sum n_tokens and n_known, so they must be among them."""

    @property
    def row_bytes(self) -> int:
        """About how much memory one row needs, which bounds a batch."""

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """From a batch's input columns, an array for each of `fields`."""


COUNT_FIELDS = [pa.field(N_TOKENS, pa.int32()), pa.field(N_KNOWN, pa.int32())]


@dataclass(frozen=True)
class Encoding:
    model: SharedFile
    column: FeatureColumn
    join: TextJoin
    tfidf: bool = False  # whether to add that column

    @property
    def fields(self) -> pa.Schema:
        return pa.schema([self.column.field, *COUNT_FIELDS, *[(TFIDF, SPARSE_TYPE)] * self.tfidf])

    @property
    def row_bytes(self) -> int:
        return self.column.row_bytes + 1024 * self.tfidf

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        model, texts = mapped_model(self.model.path()), self.join(columns)
        terms = [model.tfidf.encode(texts)] if self.tfidf and model.tfidf else []
        return [*_as_arrays(self.column, model.pool(texts)), *terms]


@dataclass(frozen=True)
class PairEncoding:
    """Its last input column is the second text."""

    model: SharedFile
    column: FeatureColumn
    join: TextJoin
    pairing: Pairing

    @property
    def fields(self) -> pa.Schema:
        lexical = [(SIMILARITIES, FLOAT_LIST)] * self.pairing.similarities
        return pa.schema([self.column.field, *COUNT_FIELDS, (COSINE, pa.float32()), *lexical])

    @property
    def row_bytes(self) -> int:
        return self.column.row_bytes + 256

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        model = mapped_model(self.model.path())
        pairs = self.pairing.pool(model, self.join(columns[:-1]), self.join(columns[-1:]))
        return [*_as_arrays(self.column, pairs), *pairs.measures().values()]


def feature_column(encoder: Encoder, pairing: Pairing | None = None, bits: int = 32) -> FeatureColumn:
    if bits not in (8, 32):
        raise SparkpoolError(f"--bits is {bits!r}, but must be 32 for exact features or 8 for compact ones.")
    return FeatureColumn.for_table(encoder.model.table, encoder.model.normalize, pairing is not None, bits)


def precision_of(column: FeatureColumn) -> Recipe:
    return {"bits": 8, "levels": column.levels} if column.levels else {"bits": None}


def encoding_by(
    encoder: Encoder,
    shared: SharedFile,
    column: FeatureColumn,
    join: TextJoin,
    pairing: Pairing | None = None,
) -> Encoding | PairEncoding:
    """All the columns that `encoder`, whose file is `shared`, gives a text or a pair."""
    if pairing is None:
        return Encoding(shared, column, join, encoder.model.tfidf is not None)
    pairing.check(encoder.model)
    return PairEncoding(shared, column, join, pairing)


def _as_arrays(column: FeatureColumn, pooled: Pooled) -> list[pa.Array]:
    return [column.pack(pooled.features), as_number_array(pooled.n_tokens), as_number_array(pooled.n_known)]

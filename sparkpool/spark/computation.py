"""What a task adds to each row, and the plan of a whole output row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from sparkpool.columns import COSINE, FEATURES, N_KNOWN, N_TOKENS, SIMILARITIES, TFIDF
from sparkpool.encoding.encoder import Encoder
from sparkpool.encoding.model import Pooled, mapped_model
from sparkpool.encoding.pairs import Pairing
from sparkpool.encoding.texts import TextJoin
from sparkpool.encoding.tfidf import SPARSE_TYPE
from sparkpool.runner import SharedFile
from sparkpool.store.features import FEATURES_TYPE, as_list_array, as_number_array


class Computation(Protocol):
    """Pickled into every task, so it names its model's file and holds nothing large."""

    @property
    def fields(self) -> pa.Schema:
        """The columns that it adds. The sink sums n_tokens and n_known, so they must be among them."""

    @property
    def row_bytes(self) -> int:
        """About how much memory one row needs, which bounds a batch."""

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """From a batch's input columns, an array for each of `fields`."""


COUNT_FIELDS = [pa.field(N_TOKENS, pa.int32()), pa.field(N_KNOWN, pa.int32())]


@dataclass(frozen=True)
class Encoding:
    model: SharedFile
    width: int
    join: TextJoin
    tfidf: bool = False  # whether to add that column

    @property
    def fields(self) -> pa.Schema:
        return pa.schema([(FEATURES, FEATURES_TYPE), *COUNT_FIELDS, *[(TFIDF, SPARSE_TYPE)] * self.tfidf])

    @property
    def row_bytes(self) -> int:
        return 4 * self.width + 1024 * self.tfidf

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        model, texts = mapped_model(self.model.path()), self.join(columns)
        terms = [model.tfidf.encode(texts)] if self.tfidf and model.tfidf else []
        return [*_as_arrays(model.pool(texts)), *terms]


@dataclass(frozen=True)
class PairEncoding:
    """Its last input column is the second text."""

    model: SharedFile
    width: int
    join: TextJoin
    pairing: Pairing

    @property
    def fields(self) -> pa.Schema:
        lexical = [(SIMILARITIES, FEATURES_TYPE)] * self.pairing.similarities
        return pa.schema([(FEATURES, FEATURES_TYPE), *COUNT_FIELDS, (COSINE, pa.float32()), *lexical])

    @property
    def row_bytes(self) -> int:
        return 8 * self.width + 256

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        model = mapped_model(self.model.path())
        pairs = self.pairing.pool(model, self.join(columns[:-1]), self.join(columns[-1:]))
        return [*_as_arrays(pairs), *pairs.measures().values()]


def encoding_by(
    encoder: Encoder, shared: SharedFile, join: TextJoin, pairing: Pairing | None = None
) -> Encoding | PairEncoding:
    """All the columns that `encoder`, whose file is `shared`, gives a text or a pair."""
    if pairing is None:
        return Encoding(shared, encoder.width, join, encoder.model.tfidf is not None)
    pairing.check(encoder.model)
    return PairEncoding(shared, encoder.width, join, pairing)


def _as_arrays(pooled: Pooled) -> list[pa.Array]:
    return [as_list_array(pooled.features), as_number_array(pooled.n_tokens), as_number_array(pooled.n_known)]


@dataclass(frozen=True)
class Plan:
    """An output row: the kept columns, then what `computation` makes of `inputs`."""

    kept: pa.Schema  # as they are written
    kept_from: tuple[str, ...]  # their names in the input
    key_columns: tuple[str, ...]  # those of `kept` that trace a row
    inputs: tuple[str, ...]
    computation: Computation
    partition_by: str | None = None  # one of `kept`, which then names folders and is left out of the files

    @property
    def columns(self) -> list[str]:
        """What a task reads."""
        return [*self.kept_from, *self.inputs]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept, *self.computation.fields])

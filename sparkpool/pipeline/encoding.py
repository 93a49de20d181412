"""Encoding as a computation: texts, or pairs of texts, to features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pyarrow as pa

from sparkpool.arrays import FLOAT_LIST, as_number_array
from sparkpool.columns import COSINE, SIMILARITIES, TFIDF
from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.counters import TOKEN_COUNTERS, TOKEN_FIELDS
from sparkpool.model.encoder import Encoder
from sparkpool.model.model import Pooled, mapped_model
from sparkpool.pairs.pairing import Pairing
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.job import Operation, OperationOptions
from sparkpool.store.formats import Recipe
from sparkpool.tokens.texts import TextJoin
from sparkpool.tokens.tfidf import SPARSE_TYPE


@dataclass(frozen=True)
class Encoding(Computation):
    model: SharedFile
    column: FeatureColumn
    join: TextJoin
    tfidf: bool = False  # whether to add the tf-idf column

    counters = TOKEN_COUNTERS

    @property
    def fields(self) -> pa.Schema:
        tfidf = [(TFIDF, SPARSE_TYPE)] if self.tfidf else []
        return pa.schema([self.column.field, *TOKEN_FIELDS, *tfidf])

    @property
    def row_bytes(self) -> int:
        return self.column.row_bytes + (1024 if self.tfidf else 0)

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        model, texts = mapped_model(self.model.path()), self.join(columns)
        tfidf = [model.tfidf.encode(texts)] if self.tfidf and model.tfidf else []
        return Computed([*_as_arrays(self.column, model.pool(texts)), *tfidf])


@dataclass(frozen=True)
class PairEncoding(Computation):
    """The last input column is the second text of each pair."""

    model: SharedFile
    column: FeatureColumn
    join: TextJoin
    pairing: Pairing

    counters = TOKEN_COUNTERS

    @property
    def fields(self) -> pa.Schema:
        lexical = [(SIMILARITIES, FLOAT_LIST)] if self.pairing.similarities else []
        return pa.schema([self.column.field, *TOKEN_FIELDS, (COSINE, pa.float32()), *lexical])

    @property
    def row_bytes(self) -> int:
        return self.column.row_bytes + 256

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        model = mapped_model(self.model.path())
        pairs = self.pairing.pool(model, self.join(columns[:-1]), self.join(columns[-1:]))
        return Computed([*_as_arrays(self.column, pairs), *pairs.measures().values()])


def _as_arrays(column: FeatureColumn, pooled: Pooled) -> list[pa.Array]:
    return [column.pack(pooled.features), as_number_array(pooled.n_tokens), as_number_array(pooled.n_known)]


def encoding_operation(encoder: Encoder, options: OperationOptions, dense_only: bool = False) -> Operation:
    """With `dense_only`, a model's tf-idf column is left out."""
    if options.top is not None:
        raise SparkpoolError("--top is for predictions. Give a predictor, or leave it out.")
    model, pairing = encoder.model, options.pairing
    if pairing:
        pairing.check(model)
    column = FeatureColumn.for_table(model.table, model.normalize, pairing is not None, options.bits)

    def computation(engine: Engine, join: TextJoin) -> Computation:
        shared = engine.share(encoder.file)
        if pairing:
            return PairEncoding(shared, column, join, pairing)
        return Encoding(shared, column, join, model.tfidf is not None and not dense_only)

    precision: Recipe = {"bits": 8, "levels": column.levels} if column.levels else {"bits": None}
    recipe = {"pairs": pairing and asdict(pairing), **precision}
    return Operation("features", "Encoding", encoder, computation, recipe, options.pair_text)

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
    pairing: Pairing | None  # with one, the last input column is the second text of each pair
    tfidf: bool  # whether to add the tf-idf column
    join: TextJoin

    counters = TOKEN_COUNTERS

    @property
    def fields(self) -> pa.Schema:
        more = [(TFIDF, SPARSE_TYPE)] if self.tfidf else []
        if self.pairing:
            more = [(COSINE, pa.float32())] + [(SIMILARITIES, FLOAT_LIST)] * self.pairing.similarities
        return pa.schema([self.column.field, *TOKEN_FIELDS, *more])

    @property
    def row_bytes(self) -> int:
        return self.column.row_bytes + (256 if self.pairing else 1024 if self.tfidf else 0)

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        model = mapped_model(self.model.path())
        pooled: Pooled
        if self.pairing:
            pooled = self.pairing.pool(model, self.join(columns[:-1]), self.join(columns[-1:]))
            more = list(pooled.measures().values())
        else:
            pooled = model.pool(texts := self.join(columns))
            more = [model.tfidf.encode(texts)] if self.tfidf and model.tfidf else []
        counts = map(as_number_array, (pooled.n_tokens, pooled.n_known))
        return Computed([self.column.pack(pooled.features), *counts, *more])


def encoding_operation(encoder: Encoder, options: OperationOptions, dense_only: bool = False) -> Operation:
    """With `dense_only`, a model's tf-idf column is left out."""
    if options.top is not None or options.explain:
        flag = "--explain" if options.explain else "--top"
        raise SparkpoolError(f"{flag} is for predictions. Give a predictor, or leave it out.")
    model, pairing = encoder.model, options.pairing
    if pairing:
        pairing.check(model)
    column = FeatureColumn.for_table(
        model.table, model.normalize, pairing is not None, options.bits, model.row_scales
    )

    def computation(engine: Engine, join: TextJoin) -> Computation:
        tfidf = model.tfidf is not None and not dense_only
        return Encoding(engine.share(encoder.file), column, pairing, tfidf, join)

    precision: Recipe = {"bits": 8, "levels": column.levels} if column.levels else {"bits": None}
    recipe = {"pairs": pairing and asdict(pairing), **precision}
    return Operation("features", "Encoding", encoder, computation, recipe, options.pair_text)

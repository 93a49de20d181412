"""Texts to scores, in this process or in a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from sparkpool.arrays import FLOAT_LIST, as_list_array, as_number_array
from sparkpool.columns import N_KNOWN, N_TOKENS, SIMILARITIES
from sparkpool.engine.interface import SharedFile
from sparkpool.learning.learner import Fitted
from sparkpool.learning.registry import restore
from sparkpool.learning.row_inputs import RowInputs, blend_numbers
from sparkpool.learning.rows import NUMBERS, TERMS, Rows, unit_rows
from sparkpool.model.model import Model, Pooled, mapped_model
from sparkpool.tokens.texts import TextJoin

PREDICTION = "prediction"
SCORES = "scores"
_BLOCK_ROWS = 1024  # their features stay in the cache between pooling and scoring


@dataclass(frozen=True)
class TextScorer:
    fitted: Fitted
    models: list[Model]
    unit_length: bool
    row_inputs: RowInputs

    def __call__(self, texts: pa.Array, *others: pa.Array) -> list[np.ndarray]:
        """The scores, and the first model's counts of all tokens and of known ones.

        `others` are the second texts, of pairs, and then the reading's `given_columns`.
        """
        starts = range(0, max(len(texts), 1), _BLOCK_ROWS)
        blocks = [
            self._score_block(*(each.slice(start, _BLOCK_ROWS) for each in (texts, *others)))
            for start in starts
        ]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _score_block(self, texts: pa.Array, *others: pa.Array) -> tuple[np.ndarray, ...]:
        row_inputs, (first, *rest) = self.row_inputs, self.models
        pooled: list[Pooled]
        made, columns = {}, {}
        if row_inputs.pairing:
            plain = replace(row_inputs.pairing, similarities=False)
            pairs = (row_inputs.pairing if SIMILARITIES in row_inputs.blend else plain).pool(
                first, texts, others[0]
            )
            pooled = [pairs, *(plain.pool(model, texts, others[0]) for model in rest)]
            made, others = pairs.measures(), others[1:]
        else:
            pooled = [model.pool(texts) for model in self.models]
        if row_inputs.tfidf and first.tfidf:
            columns[TERMS] = first.tfidf.encode(texts)
        if row_inputs.blend:
            made |= {
                N_TOKENS: as_number_array(pooled[0].n_tokens),
                N_KNOWN: as_number_array(pooled[0].n_known),
            }
            made |= dict(zip(row_inputs.given_columns, others, strict=True))
            columns[NUMBERS] = blend_numbers(row_inputs.blend, [made[name] for name in row_inputs.blend])
        features = [unit_rows(each.features) if self.unit_length else each.features for each in pooled]
        rows = Rows(features[0] if len(features) == 1 else np.hstack(features), columns)
        return self.fitted.scores(rows), pooled[0].n_tokens, pooled[0].n_known


@lru_cache(maxsize=1)
def _arrays_in(file: Path) -> dict[str, np.ndarray]:
    return load_file(file)


@dataclass(frozen=True)
class SharedLearner:
    """A fitted learner as a task holds it: JSON, and the name of a file of arrays."""

    described: Any
    arrays: SharedFile

    def open(self) -> Fitted:
        return restore(self.described, _arrays_in(self.arrays.path()))


@dataclass(frozen=True)
class Predicting:
    """The computation of `sparkpool predict`. It is pickled into tasks, so it holds nothing large."""

    learner: SharedLearner
    tables: list[SharedFile]
    unit_length: bool
    labels: pa.Array | None  # None for a regression
    join: TextJoin
    row_inputs: RowInputs

    @property
    def fields(self) -> pa.Schema:
        answer = [(PREDICTION, pa.float64())]
        if self.labels is not None:
            answer = [(PREDICTION, self.labels.type), (SCORES, FLOAT_LIST)]
        return pa.schema([*answer, (N_TOKENS, pa.int32()), (N_KNOWN, pa.int32())])

    @property
    def row_bytes(self) -> int:
        return 64 + (0 if self.labels is None else 16 * len(self.labels))

    def __call__(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        models = [mapped_model(table.path()) for table in self.tables]
        given = len(columns) - len(self.row_inputs.given_columns)
        groups = (
            [columns[: given - 1], columns[given - 1 : given]]
            if self.row_inputs.pairing
            else [columns[:given]]
        )
        scorer = TextScorer(self.learner.open(), models, self.unit_length, self.row_inputs)
        scores, *counts = scorer(*map(self.join, groups), *columns[given:])
        by_class = [] if self.labels is None else [as_list_array(scores.astype(np.float32))]
        return [answers_of(scores, self.labels), *by_class, *map(as_number_array, counts)]


def answers_of(scores: np.ndarray, labels: pa.Array | None) -> pa.Array:
    if labels is None:
        return as_number_array(scores[:, -1].astype(np.float64))
    return labels.take(as_number_array(scores.argmax(axis=1)))

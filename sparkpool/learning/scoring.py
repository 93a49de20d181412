"""Texts to scores, in this process or in a task."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from sparkpool.arrays import as_list_array, as_number_array, booleans, list_type
from sparkpool.columns import N_KNOWN, N_TOKENS, SIMILARITIES, UNFAMILIAR
from sparkpool.engine.interface import SharedFile
from sparkpool.features.counters import TOKEN_COUNTERS, TOKEN_FIELDS, UNFAMILIAR_COUNTER, ColumnCounter
from sparkpool.learning.confidence import Calibration
from sparkpool.learning.data.input_options import InputOptions, blend_numbers
from sparkpool.learning.data.rows import NUMBERS, TERMS, TEXT, FeatureBatch
from sparkpool.learning.explanation import EXPLANATION, explain_answers, explanation_type
from sparkpool.learning.familiarity import Familiarity
from sparkpool.learning.learners.learner import Fitted
from sparkpool.learning.learners.registry import restore
from sparkpool.model.model import Model, Pooled, mapped_model
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.tokens.texts import TextJoin

PREDICTION = "prediction"
CONFIDENCE = "confidence"
UNSURE = "unsure"
TOP_LABELS = "top_labels"
SCORES = "scores"
# A block's rows times their width. In smaller blocks, each step spends its time refilling the CPU cache.
_BLOCK_NUMBERS = 1 << 21


@dataclass(frozen=True)
class TextScorer:
    fitted: Fitted
    models: list[Model]
    unit_length: bool
    input_options: InputOptions

    def __call__(self, texts: pa.Array, *others: pa.Array) -> list[np.ndarray]:
        """The scores, and the first model's counts of all tokens and of known ones.

        `others` are the second texts of pairs, and then the `given_columns` of the input options.
        """
        rows = max(_BLOCK_NUMBERS // max(model.width for model in self.models), 1)
        if len(texts) <= rows:
            return list(self._score_block(texts, *others))
        blocks = [
            self._score_block(*(each.slice(start, rows) for each in (texts, *others)))
            for start in range(0, len(texts), rows)
        ]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _score_block(self, texts: pa.Array, *others: pa.Array) -> tuple[np.ndarray, ...]:
        options, (first, *rest) = self.input_options, self.models
        pooled: list[Pooled]
        numbers, columns = {}, {TEXT: texts}
        if pairing := options.pairing:
            plain = replace(pairing, similarities=False)
            pairs = (pairing if SIMILARITIES in options.blend else plain).pool(first, texts, others[0])
            pooled = [pairs, *(plain.pool(model, texts, others[0]) for model in rest)]
            numbers, others = pairs.measures(), others[1:]
        else:
            pooled = [model.pool(texts) for model in self.models]
        n_tokens, n_known = pooled[0].n_tokens, pooled[0].n_known
        if options.tfidf and first.tfidf:
            columns[TERMS] = first.tfidf.encode(texts)
        if options.blend:
            numbers |= {N_TOKENS: as_number_array(n_tokens), N_KNOWN: as_number_array(n_known)}
            numbers |= dict(zip(options.given_columns, others, strict=True))
            columns[NUMBERS] = blend_numbers(options.blend, [numbers[name] for name in options.blend])
        # A model that normalises has already scaled its features, unless they are then paired or rounded.
        is_unit = not (pairing or options.levels) and all(model.normalize for model in self.models)
        scale = self.unit_length and not is_unit
        features = [options.prepared(n, each.features, scale) for n, each in enumerate(pooled)]
        rows = FeatureBatch(features[0] if len(features) == 1 else np.hstack(features), columns)
        return self.fitted.scores(rows), n_tokens, n_known


@lru_cache(maxsize=2)
def _restored(described: str, file: Path) -> tuple[Fitted, Familiarity | None]:
    return restore(json.loads(described), load_file(file))


@dataclass(frozen=True)
class SharedLearner:
    """A fitted learner and its `Familiarity` as a task holds them: JSON, and a file of arrays."""

    fitted: Any
    familiarity: Any  # None if training had no texts
    arrays: SharedFile

    def open(self) -> tuple[Fitted, Familiarity | None]:
        return _restored(json.dumps([self.fitted, self.familiarity]), self.arrays.path())


@dataclass(frozen=True)
class Answering:
    """From scores to the columns that a user reads."""

    labels: pa.Array | None  # None for a regression
    calibration: Calibration | None  # None for a regression, with no given labels, and in the format 1
    top: int | None = None
    null_confidence: bool = False  # No given label could say how often an answer is right.

    def __call__(self, scores: np.ndarray, unfamiliar: np.ndarray | None = None) -> dict[str, pa.Array]:
        labels, calibration = self.labels, self.calibration
        flags = {} if unfamiliar is None else {UNFAMILIAR: booleans(unfamiliar)}
        if labels is None:
            return {PREDICTION: as_number_array(scores[:, -1].astype(np.float64)), **flags}
        merits, columns = scores, {PREDICTION: labels.take(as_number_array(scores.argmax(axis=1)))}
        if calibration and calibration.thresholds:
            merits = calibration.confidence(scores)
            rows, given = np.nonzero(merits >= calibration.thresholds)
            given = given[np.lexsort((-merits[rows, given], rows))]  # the likeliest first
            offsets = np.searchsorted(rows, np.arange(len(scores) + 1)).astype(np.int32)
            columns[PREDICTION] = _label_lists(labels, given, offsets)
            confidence = calibration.confidence(scores, unfamiliar)
            columns[CONFIDENCE] = as_list_array(confidence[rows, given], offsets)
        elif calibration:
            columns[CONFIDENCE] = as_number_array(confidence := calibration.confidence(scores, unfamiliar))
            if calibration.unsure_below is not None:
                columns[UNSURE] = booleans(calibration.unsure(confidence, unfamiliar))
        elif self.null_confidence:
            columns[CONFIDENCE] = pa.nulls(len(scores), pa.float32())
        columns |= flags
        if self.top:
            best = np.argsort(-merits, kind="stable")[:, : self.top]
            offsets = np.arange(len(best) + 1, dtype=np.int32) * best.shape[1]
            columns[TOP_LABELS] = _label_lists(labels, best.ravel(), offsets)
        return columns | {SCORES: as_list_array(scores.astype(np.float32))}


def _label_lists(labels: pa.Array, numbers: np.ndarray, offsets: np.ndarray) -> pa.Array:
    chosen = labels.take(as_number_array(np.ascontiguousarray(numbers)))
    return pa.ListArray.from_arrays(as_number_array(offsets), chosen, list_type(labels.type))


@dataclass(frozen=True)
class Predicting(Computation):
    """The computation of `sparkpool predict`. It is pickled into tasks, so it holds nothing large."""

    learner: SharedLearner
    tables: list[SharedFile]
    unit_length: bool
    answering: Answering
    join: TextJoin
    input_options: InputOptions
    explain: bool = False

    @property
    def counters(self) -> Sequence[ColumnCounter]:
        return [*TOKEN_COUNTERS, UNFAMILIAR_COUNTER] if self.learner.familiarity else TOKEN_COUNTERS

    @property
    def outputs(self) -> int:
        return 1 if self.answering.labels is None else len(self.answering.labels)

    @property
    def fields(self) -> pa.Schema:
        unfamiliar = np.zeros(1, bool) if self.learner.familiarity else None
        answers = self.answering(np.zeros((1, self.outputs)), unfamiliar)
        types = {name: values.type for name, values in answers.items()}
        if self.explain:
            types[EXPLANATION] = explanation_type(pa.types.is_list(types[PREDICTION]))
        return pa.schema([*types.items(), *TOKEN_FIELDS])

    @property
    def row_bytes(self) -> int:
        return 64 + 32 * self.outputs + 200 * self.explain

    def score(self, columns: Sequence[pa.Array]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """From the text columns, any second text and the columns of a blend.

        Returns the scores, and by name the counts of tokens and, if the predictor can tell, `UNFAMILIAR`.
        """
        inputs, (_, familiarity) = self._inputs(columns), self.learner.open()
        scores, n_tokens, n_known = self._scorer()(*inputs)
        found = {N_TOKENS: n_tokens, N_KNOWN: n_known}
        return scores, found | {UNFAMILIAR: familiarity.unfamiliar(inputs[0])} if familiarity else found

    def _scorer(self) -> TextScorer:
        models = [mapped_model(table.path()) for table in self.tables]
        return TextScorer(self.learner.open()[0], models, self.unit_length, self.input_options)

    def _inputs(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """The arguments of the `TextScorer`."""
        given = len(columns) - len(self.input_options.given_columns)
        groups = [columns[:given]]
        if self.input_options.pairing:
            groups = [columns[: given - 1], columns[given - 1 : given]]
        return [*map(self.join, groups), *columns[given:]]

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        scores, found = self.score(columns)
        answers = self.answering(scores, found.pop(UNFAMILIAR, None))
        if self.explain:
            inputs, labels = self._inputs(columns), self.answering.labels
            answers[EXPLANATION] = explain_answers(self._scorer(), inputs, answers[PREDICTION], labels)
        return Computed([*answers.values(), *map(as_number_array, found.values())])

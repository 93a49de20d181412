"""Finding the rows whose label is most likely wrong, by fits that left them and their copies out.

A sample of the labelled rows, which is all of them unless they are many, is cross-validated on the driver.
Tasks then judge the other rows with one fold's fit, and send back only their worst.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from safetensors.numpy import save_file

from sparkpool.engine.interface import SharedFile
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.rows import TEXT, FeatureBatch, unit_rows
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.learners.descent import Descent, TextMatrix
from sparkpool.learning.learners.registry import describe
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.review.distinct_rows import (
    ALL_HASHES,
    ReviewRow,
    ReviewSample,
    batch_of,
    has_label,
    merged_copies,
    rows_of,
    usable_rows,
)
from sparkpool.learning.review.doubts import Doubting
from sparkpool.learning.review.review_reader import CORRECTION, ReviewReader, RowFingerprint
from sparkpool.learning.scoring import SharedLearner, TextScorer
from sparkpool.learning.training.holdout import Holdout
from sparkpool.learning.training.text_features import MAX_WEIGHTS
from sparkpool.model.encoder import Encoder
from sparkpool.model.model import mapped_model
from sparkpool.progress import advance
from sparkpool.sources.source import Source
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.grams import Grams, count_grams

# Each learner's C for the pooled features, the words and the characters. They are lower than a predictor's
# usually are, so that the other wrong labels move a fit less.
_CS = {"logistic": (1.0, 0.3, 0.3), "svm": (0.2, 0.2, 0.2), "ridge": (0.3, 0.3, 0.3)}
_TOLERANCE = 0.1


class Suspect(NamedTuple):
    doubt: float
    row: ReviewRow
    suggestion: str


@dataclass(frozen=True)
class _Worst:
    """A mergeable state. Copies are doubted alike, so a row that stays has had all its copies counted."""

    count: int
    suspects: list[Suspect] = field(default_factory=list)

    def merge(self, other: "_Worst") -> "_Worst":
        distinct: dict[RowFingerprint, Suspect] = {}
        for each in (*self.suspects, *other.suspects):
            if earlier := distinct.get(each.row.fingerprint):
                each = max(each, earlier, key=lambda each: each.doubt)._replace(
                    row=merged_copies(each.row, earlier.row)
                )
            distinct[each.row.fingerprint] = each
        ranked = sorted(distinct.values(), key=lambda each: (-each.doubt, each.row.fingerprint))
        return _Worst(self.count, ranked[: self.count])


def pooled_features(encoder: Encoder, rows: Sequence[ReviewRow]) -> np.ndarray:
    return unit_rows(encoder.model.pool(batch_of(rows).columns[TEXT]).features)


def find_suspects(
    source: Source, reader: ReviewReader, sample: ReviewSample, encoder: Encoder, target: Target, count: int
) -> list[Suspect]:
    """The most doubted first. Corrected and checked rows help to judge the others, but are not listed."""
    rows = sample.labelled
    holdout = Holdout.of(np.array([row.fingerprint.text for row in rows], np.uint64))
    if not holdout.folds:
        return []
    scores, targets, fitted = _cross_validate(rows, holdout, encoder, target)
    doubting = Doubting.fit(target, scores, targets)
    doubts = doubting.doubts(scores, targets) * [row.correction < 0 for row in rows]
    chosen = _most_doubted(doubts, count)
    found = map(Suspect, doubts[chosen], (rows[at] for at in chosen), doubting.suggestions(scores[chosen]))
    worst = _Worst(count).merge(_Worst(count, list(found)))
    if sample.highest_labelled < ALL_HASHES:
        arrays, scratch = dict[str, np.ndarray](), Scratch()
        described = describe(fitted, arrays)
        save_file(arrays, file := scratch.path / f"{scratch.path.name}.safetensors")
        learner, table = SharedLearner(described, None, source.engine.share(file)), encoder.file
        judge = _Judge(reader, learner, source.engine.share(table), doubting, sample.highest_labelled, count)
        worst = worst.merge(source.fold(reader.names, judge.run, "Judging the other labels"))
    return worst.suspects


def _most_doubted(doubts: np.ndarray, count: int) -> np.ndarray:
    order = np.argsort(-doubts, kind="stable")[:count]
    return order[doubts[order] > 0]


def _cross_validate(
    rows: Sequence[ReviewRow], holdout: Holdout, encoder: Encoder, target: Target
) -> tuple[np.ndarray, np.ndarray, TextLinear]:
    """Each row's held-out scores, its target, and the last fold's fit."""
    examples = target.examples(batch_of(rows))
    texts, outputs = examples.rows.columns[TEXT], examples.outputs
    learner, mean, scale, truths = "svm", 0.0, 1.0, examples.targets
    if not isinstance(target, Classes):
        learner, mean, scale = "ridge", float(truths.mean()), float(truths.std()) or 1.0
        truths = ((truths - mean) / scale)[:, None]
    elif not target.multilabel:
        learner, truths = "logistic", truths[:, None] == np.arange(outputs)
    vocabulary = Grams.of(count_grams([texts]), MAX_WEIGHTS // outputs)
    matrix = TextMatrix(pooled_features(encoder, rows), vocabulary.encode(texts), truths, np.ones(len(rows)))
    scores, cs = np.empty((len(rows), outputs)), _CS[learner]
    for number, fold in enumerate(holdout.folds, 1):
        descent = Descent(matrix, len(vocabulary.idf), learner)
        descent.fit(fold.fitted, cs, _TOLERANCE)
        scores[fold.held] = descent.scores(fold.held, cs)
        advance("Judging the labels", number, len(holdout.folds))
    fitted = TextLinear.of(descent.coefficients(cs, vocabulary.parts), vocabulary, mean=mean, scale=scale)
    return fitted.link(scores), examples.targets, fitted


@dataclass(frozen=True)
class _Judge:
    """Judges the labelled rows whose hash is above `highest_sampled`. It is pickled into tasks."""

    reader: ReviewReader
    learner: SharedLearner
    table: SharedFile
    doubting: Doubting
    highest_sampled: int
    count: int

    def run(self, batches: Iterator[pa.RecordBatch]) -> _Worst:
        worst = _Worst(self.count)
        for rows in usable_rows(self.reader, batches):
            is_open = has_label(rows) & (rows.columns[CORRECTION].to_numpy() < 0)
            if len(rows := rows.take(is_open & (rows.hashes() > np.uint64(self.highest_sampled)))):
                worst = worst.merge(_Worst(self.count, self._suspects_among(rows, worst)))
        return worst

    def _suspects_among(self, rows: FeatureBatch, worst: _Worst) -> list[Suspect]:
        scorer = TextScorer(self.learner.open()[0], [mapped_model(self.table.path())], True, InputOptions())
        scores = scorer(rows.columns[TEXT])[0]
        doubts = self.doubting.doubts(scores, self.doubting.target.examples(rows).targets)
        least = worst.suspects[-1].doubt if len(worst.suspects) == self.count else 0
        chosen = np.flatnonzero((doubts > 0) & (doubts >= least))
        suggestions = self.doubting.suggestions(scores[chosen])
        return list(map(Suspect, doubts[chosen], rows_of(rows.copy_of(chosen)), suggestions))

"""Filtering as the operation of a job: score each row with a predictor, and keep the best ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.arrays import as_number_array, integers
from sparkpool.columns import UNFAMILIAR
from sparkpool.engine.interface import Batches, Engine
from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.learning.data.labels import class_numbers
from sparkpool.learning.data.targets import Classes
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.scoring import Predicting
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.job import Operation
from sparkpool.pipeline.row_hashes import hash_rows
from sparkpool.stats.cutoff import Cutoff, ScoreSample, tie_order
from sparkpool.tokens.texts import TextJoin

FILTER_SCORE = "filter_score"


@dataclass(frozen=True)
class FilterOptions:
    min_score: float | None = None
    keep_share: float | None = None
    score_class: Any = None
    pair_text: str | None = None

    def __post_init__(self) -> None:
        if (self.min_score is None) == (self.keep_share is None):
            raise SparkpoolError("Say which rows to keep, with either --min-score or --keep-share.")
        if self.keep_share is not None and not 0 < self.keep_share <= 1:
            raise SparkpoolError(
                f"--keep-share is {self.keep_share:g}, but must be above 0 and at most 1: a fifth is 0.2."
            )
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise SparkpoolError(f"--min-score is {self.min_score}, but must be a finite number.")


@dataclass(frozen=True)
class Filtering(Computation):
    predicting: Predicting
    score_class: int | None  # the class whose probability is the score; None for a regression
    keep_share: float | None
    cutoff: Cutoff | None  # With a `keep_share`, `prepared_for` finds it. None keeps no row.
    key_width: int = 0

    @property
    def fields(self) -> pa.Schema:
        return pa.schema([(FILTER_SCORE, pa.float64())])

    @property
    def row_bytes(self) -> int:
        return self.predicting.row_bytes

    @property
    def findings(self) -> dict[str, Any]:
        return {"min_score": self.cutoff.score if self.cutoff else None}

    def prepared_for(self, rows: Batches, key_width: int) -> "Filtering":
        prepared = replace(self, key_width=key_width)
        if self.keep_share is None:
            return prepared
        sample = rows.fold(partial(_sample_scores, prepared), "Finding the threshold")
        return replace(prepared, cutoff=sample.cutoff(self.keep_share))

    def scores(self, columns: Sequence[pa.Array]) -> np.ndarray:
        scores, found = self.predicting.score(columns[: len(columns) - self.key_width])
        if self.score_class is None:
            return scores[:, -1].astype(np.float64)
        calibration = self.predicting.answering.calibration
        assert calibration is not None
        chances = calibration.probabilities(scores)[:, self.score_class]
        # An unfamiliar text gets no more than a blind guess deserves, just as its confidence does.
        return np.where(found.get(UNFAMILIAR, False), np.minimum(chances, 1 / scores.shape[1]), chances)

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        scores, cutoff = self.scores(columns), self.cutoff or Cutoff(math.inf)
        is_kept = scores >= cutoff.score
        if cutoff.tie and len(tied := np.flatnonzero(scores == cutoff.score)):
            hashes = _tie_hashes([column.take(integers(tied)) for column in columns])
            is_kept[tied] = tie_order(hashes) >= cutoff.tie
        return Computed([as_number_array(scores[is_kept])], np.flatnonzero(is_kept))


def _tie_hashes(columns: Sequence[pa.Array]) -> np.ndarray:
    return hash_rows(columns).astype(np.uint32)


def _sample_scores(filtering: Filtering, batches: Iterator[pa.RecordBatch]) -> ScoreSample:
    return ScoreSample.of(
        ScoreSample(filtering.scores(batch.columns), _tie_hashes(batch.columns))
        for batch in batches
        if batch.num_rows
    )


def filtering_operation(predictor: Predictor, options: FilterOptions) -> Operation:
    predictor.check_pairs(bool(options.pair_text), "--pair-text")
    score_class = _class_number(predictor, options.score_class)
    if score_class is not None and not 0 <= (options.min_score or 0) <= 1:
        raise SparkpoolError(
            f"--min-score is {options.min_score:g}, but a classifier's score is a probability, from 0 to 1."
        )

    def computation(engine: Engine, join: TextJoin) -> Computation:
        predicting = predictor.computation(engine, join)
        if score_class is None:  # A regression's score does not depend on familiarity, which takes time.
            predicting = replace(predicting, learner=replace(predicting.learner, familiarity=None))
        cutoff = None if options.min_score is None else Cutoff(float(options.min_score))
        return Filtering(predicting, score_class, options.keep_share, cutoff)

    chosen = asdict(options) | {
        "score_class": None if score_class is None else predictor.classes[score_class]
    }
    del chosen["pair_text"]  # The job records it with the other columns.
    return Operation(
        "filtered",
        "Filtering",
        predictor.encoders[0],
        computation,
        {"predictor": {"fingerprint": predictor.fingerprint, "classes": predictor.classes}, "filter": chosen},
        options.pair_text,
        predictor.input_options.given_columns,
        reads_key=options.keep_share is not None,
        whole_rows=True,
        traces_rows=False,
    )


def _class_number(predictor: Predictor, name: Any) -> int | None:
    target = predictor.target
    if not isinstance(target, Classes):
        if name is not None:
            raise SparkpoolError(f"{predictor.location} predicts a number. Leave out --score-class.")
        return None
    if predictor.made_without_labels:
        raise SparkpoolError(
            f"{predictor.location} was made with no labels or very few, so it gives no probabilities to "
            "filter by. Run `predict` and choose rows by their prediction, or train with more labels."
        )
    if predictor.calibration is None:
        raise SparkpoolError(f"{predictor.location} is too old to give probabilities. Train it again.")
    listed = ", ".join(map(repr, target.names[:20])) + (", ..." if target.names[20:] else "")
    if name is None:
        raise SparkpoolError(
            f"{predictor.location} is a classifier. Say with --score-class whose probability is the score: "
            f"{listed}."
        )
    if (number := int(class_numbers(pa.array([str(name)]), target.names, exact=False)[0])) < 0:
        raise SparkpoolError(
            f"--score-class is {name!r}, but the classes are: {listed}."
            + did_you_mean(str(name), target.names)
        )
    return number

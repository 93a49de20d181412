"""From labelled texts to a predictor: the table, the terms, the learner and its confidence.

The engine's tasks read, count and teach. The learner runs in this process, on one block of rows at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.learning.confidence import calibrate
from sparkpool.learning.data.dataset import count_unlabelled
from sparkpool.learning.data.rows import KEY, TEXT, WEIGHT, Examples, FeatureBatch, unit_rows
from sparkpool.learning.data.targets import Classes, check_precision, survey_classes
from sparkpool.learning.data.text_rows import ENOUGH_TEXTS, LabelledTexts, TextSurvey
from sparkpool.learning.evaluation.evaluating import evaluation_of, tally_scores
from sparkpool.learning.learners.descent import Block, Descent
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.sequence import Trained
from sparkpool.learning.training.text_tuning import (
    FINE,
    FOLDS,
    PART_NAMES,
    ROUGH,
    STRESSES,
    Search,
    Trial,
    centres_of,
    lean_offsets,
    stress_of,
)
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import TEACHER_ROWS, FitOptions
from sparkpool.progress import advance, log
from sparkpool.tokens.grams import Grams

DEFAULT_VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_TEACHER = "hf:Xenova/all-MiniLM-L6-v2"
TEACHER_BYTES = 1_200_000  # of text: about a minute of one core
MAX_WEIGHTS = 1 << 26
BLOCK_BYTES = 1 << 30  # of features and terms
ROUND_BYTES = 256 << 20  # of texts, fetched in one pass
MAX_ROUNDS = 32
_MAX_SCORED, _MAX_DEV = 5000, 25_000
_ENOUGH_TO_TUNE, _ENOUGH_TO_CALIBRATE, _ENOUGH_FOR_THRESHOLDS = 2500, 5000, 25_000


@dataclass(frozen=True)
class TableOptions:
    """A fitted `model`; or `vectors`, which may be taught; or, with neither, the default teacher's table."""

    model: Encoder | None = None
    vectors: str | None = None
    teacher: str | None = None
    teacher_column: str | None = None
    teacher_rows: int | None = None

    def fit(self, data: LabelledTexts, survey: TextSurvey) -> Encoder:
        if self.model:
            return self.model
        enough, vectors, teacher = len(survey.different) >= ENOUGH_TEXTS, self.vectors, self.teacher
        if not (vectors or teacher):
            vectors, teacher = (
                DEFAULT_VECTORS,
                DEFAULT_TEACHER if enough and not self.teacher_column else None,
            )
        rows = self.teacher_rows if enough or self.teacher or self.teacher_column else None
        if teacher and not rows:
            rows = int(
                np.clip(TEACHER_BYTES * survey.grams.n_texts / max(survey.bytes, 1), 500, TEACHER_ROWS)
            )
            log.info("Teaching the table with up to %s texts; --teacher-rows changes that.", f"{rows:,}")
        options = FitOptions(
            remove_components=int(enough),
            teacher=teacher,
            teacher_column=self.teacher_column,
            teacher_rows=rows,
        )
        corpus = Corpus.of(data.source, data.texts, data.join, options)
        return fit_encoder(vectors, options, data.source.engine, corpus)


def train_from_text(
    data: LabelledTexts,
    table: TableOptions,
    *,
    dev: LabelledTexts | None = None,
    balanced: bool = False,
    precision: float | None = None,
) -> Predictor:
    """A predictor that is not saved yet. `dev` serves tuning and calibration, in place of held-out rows."""
    engine = data.source.engine
    target = survey_classes(data, engine, balanced)
    check_precision(precision, target)
    facts: dict[str, Any] = {"rows": target.rows, "unlabelled_rows": count_unlabelled(data.rows, target.rows)}
    facts["bad_rows"] = data.source.tally.bad_rows + data.source.tally.bad_files
    dev_rows = _dev_rows(dev) if dev else None
    survey = data.survey()
    if not survey.labelled_bytes:
        raise SparkpoolError(f"Every row with a label has an empty text in {list(data.texts)}. Check --text.")
    encoder = table.fit(data, survey)
    maker = _BlockMaker(target, encoder, Grams.of(survey.grams, MAX_WEIGHTS // len(target.names)))
    pieces = _pieces(data, target, survey.labelled_bytes, encoder.width, facts)
    fit = _TextFit(maker, next(pieces), dev_rows)
    cs, facts["tuning"] = fit.tune()
    fit.take_in(pieces, cs)

    held, scores = fit.unseen_scores(cs)
    offsets = np.zeros(len(target.names))
    if not (target.several or balanced):
        offsets = lean_offsets(scores, fit.examples.targets[held], fit.block.weights[held], target.counts)
    calibration = calibrate(scores + offsets, fit.examples.targets[held], precision)
    scored, scores, weights = fit.finish(cs)
    weights[0] += offsets
    facts |= {"engine": "blocks", "blocks": fit.blocks, "table": encoder.manifest["fitted"], "held_out": None}
    if len(scored):
        metrics = evaluation_of(
            target, calibration, tally_scores(target, calibration, scored, scores + offsets)
        )
        facts["held_out"] = {name: value for name, value in metrics.metrics.items() if name != "classes"}
    trained = Trained(TextLinear.of(weights, fit.maker.grams), target, data.input_options, facts, calibration)
    return Predictor.of(trained, [encoder], data.label, unit_length=True)


def _dev_rows(dev: LabelledTexts) -> FeatureBatch:
    dev.fold(dev.source.engine, [], FeatureBatch.count)
    return dev.share(0, _MAX_DEV / dev.rows)


def _pieces(
    data: LabelledTexts, target: Classes, text_bytes: int, width: int, facts: dict[str, Any]
) -> Iterator[FeatureBatch]:
    """Random parts of the labelled rows, of about one size, that each make a block."""
    rounds = ceil((text_bytes + 32 * target.rows) / ROUND_BYTES)
    size = 24 * text_bytes + target.rows * (4 * width + 16 * len(target.names) + 200)  # 3 terms a byte
    blocks = ceil(size / rounds / BLOCK_BYTES)
    if rounds > MAX_ROUNDS:
        log.warning("The learner takes a random %.1f%% of so many labelled rows.", 100 * MAX_ROUNDS / rounds)
    facts["learnt_rows"], done, total = 0, 0, min(rounds, MAX_ROUNDS) * blocks
    for number in range(min(rounds, MAX_ROUNDS)):
        rows = data.share(number / rounds, (number + 1) / rounds)
        facts["learnt_rows"] += len(rows)
        for piece in rows.blocks(ceil(len(rows) / blocks) or 1):
            yield piece
            advance("Training", done := done + 1, total)


@dataclass(frozen=True)
class _BlockMaker:
    target: Classes
    encoder: Encoder
    grams: Grams

    def __call__(self, rows: FeatureBatch) -> tuple[Examples, Block]:
        pooled = self.encoder.model.pool(rows.columns[TEXT])
        counts = {N_TOKENS: pa.array(pooled.n_tokens), N_KNOWN: pa.array(pooled.n_known)}
        examples = self.target.examples(FeatureBatch(unit_rows(pooled.features), rows.columns | counts))
        truths = examples.targets
        if not self.target.several:
            truths = truths[:, None] == np.arange(examples.outputs)
        terms = self.grams.encode(rows.columns[TEXT])
        return examples, Block(examples.rows.features, terms, truths, np.maximum(examples.weights, 1e-12))


class _TextFit:
    """The first block decides everything. A tenth of it, by the texts' hashes, is kept for the final score,
    and the rest is cut into folds. It is fitted last, on top of any other blocks."""

    def __init__(self, maker: _BlockMaker, rows: FeatureBatch, dev: FeatureBatch | None) -> None:
        self.maker, self.blocks, count = maker, 1, len(rows)
        hashes = rows.columns[KEY].to_numpy()
        scored = hashes % np.uint64(1000) < min(100, 1000 * _MAX_SCORED // count)
        self.all, self.scored, self.rest = np.arange(count), np.flatnonzero(scored), np.flatnonzero(~scored)
        folds = hashes[self.rest] // np.uint64(1000) % np.uint64(FOLDS)
        self.splits = [(self.rest[folds != fold], self.rest[folds == fold]) for fold in range(FOLDS)]
        self.has_dev = dev is not None
        if dev is not None:
            if WEIGHT in rows.columns:
                even = pa.array(np.full(len(dev), maker.target.mean_weight))
                dev = replace(dev, columns=dev.columns | {WEIGHT: even})
            rows, self.splits = (
                FeatureBatch.join([rows, dev], count + len(dev), 0),
                [(self.rest, count + np.arange(len(dev)))],
            )
        self.examples, self.block = maker(rows)
        self._blank = Descent(self.block, len(maker.grams.idf))
        self.splits = [split for split in self.splits if all(map(len, split))]
        self._trials: list[Trial] = []
        self._stress, self._idf, self._pull = STRESSES[0], maker.grams.idf, 0.0

    def _trial(self, fitted: np.ndarray, held: np.ndarray, stress: np.ndarray | None = None) -> Trial:
        if stress is None:
            stress = stress_of(self._stress, self.block, fitted, self._idf)
        terms = self.block.terms if stress is None else self.block.terms.rescaled(stress)
        return Trial(self._blank.fork(replace(self.block, terms=terms)), fitted, held, stress)

    def _enough_trials(self, rows: int) -> list[Trial]:
        count = int(np.searchsorted(np.cumsum([len(held) for _, held in self.splits]), rows)) + 1
        self._trials += [self._trial(*split) for split in self.splits[len(self._trials) : count]]
        return self._trials[:count]

    def _search(self, stress: str) -> Search:
        self._trials, self._stress = [], stress
        trials = self._enough_trials(_ENOUGH_TO_TUNE)
        return Search(self.block, trials, bool(self.maker.target.several), stress)

    def tune(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The first trial's stress is the final one, since the final fit goes on from that trial."""
        search = min(map(self._search, STRESSES), key=lambda search: search.first_loss)
        self._trials, grams = list(search.trials), self.maker.grams
        stress = search.trials[0].stress if search.trials else None
        self._stress = search.stress
        if stress is not None:
            self.maker = replace(self.maker, grams=Grams(grams.buckets, grams.idf * stress))
        self._pull = search.best_pull(cs := search.best_cs())
        advance("Tuning", len(search.tried), len(search.tried))
        return cs, {
            "c": dict(zip(PART_NAMES, cs.tolist(), strict=True)),
            "stress": self._stress,
            "pull": self._pull,
            "trials": len(search.tried),
            "on": "dev" if self.has_dev else "held-out",
            "rows": sum(len(trial.held) for trial in search.trials),
        }

    def take_in(self, pieces: Iterator[FeatureBatch], cs: np.ndarray) -> None:
        first = self._trials[0].stress if self._trials else None
        for piece in pieces:
            self._trials, self.blocks = [], self.blocks + 1
            self._blank.absorb(self.maker(piece)[1], cs, ROUGH)
        if self.blocks > 1:  # the other folds' rows have served the stress that these blocks were given
            self.splits = self.splits[:1]
            self._trials = [self._trial(*split, first) for split in self.splits]

    def unseen_scores(self, cs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the block, and their scores from fits that left them out."""
        several = self.maker.target.several
        trials = self._enough_trials(_ENOUGH_FOR_THRESHOLDS if several else _ENOUGH_TO_CALIBRATE)
        held, scores = [np.empty(0, int)], [np.empty((0, self.examples.outputs))]
        for done, trial in enumerate(trials, 1):
            held.append(trial.held)
            scores.append(self._pulled_scores(trial, cs))
            advance("Calibrating", done, len(trials))
        return np.concatenate(held), np.concatenate(scores)

    def _pulled_scores(self, trial: Trial, cs: np.ndarray) -> np.ndarray:
        return trial.scores(cs, FINE) + self._pull * trial.likeness(self.block)

    def finish(self, cs: np.ndarray) -> tuple[FeatureBatch, np.ndarray, np.ndarray]:
        """The rows kept for the score, their scores, and the coefficients once they too are fitted."""
        descent = self._trials[0].descent if self._trials else self._blank.fork(self.block)
        self._trials = []
        scores = self._pulled_scores(Trial(descent, self.rest, self.scored), cs)
        descent.fit(self.all, cs, FINE)
        scored = self.examples.rows.take(np.isin(np.arange(len(self.examples)), self.scored))
        keys = {KEY: scored.columns[KEY].cast(pa.large_string())}
        weights = descent.coefficients(cs, self.maker.grams.parts)
        weights[1:][: self.block.dense.shape[1]] += self._pull * centres_of(self.block, self.all)
        return replace(scored, columns=scored.columns | keys), scores, weights

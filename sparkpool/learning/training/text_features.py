"""Making features from texts: the embedding table, the tf-idf vocabulary, and blocks of rows with both.

The engine's tasks read the texts, count terms and run the teacher. The features are made in this process,
one block of rows at a time, so that memory does not grow with the corpus.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labelled_texts import ENOUGH_TEXTS, LabelledTexts, TextSurvey
from sparkpool.learning.data.rows import TEXT, Examples, FeatureBatch, unit_rows
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.training.holdout import Holdout, with_dev_rows
from sparkpool.learning.training.steps import Fit, TrainingOptions
from sparkpool.learning.training.text_fit import TextFit
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import TEACHER_ROWS, FitOptions
from sparkpool.progress import advance, log
from sparkpool.store.location import PathLike
from sparkpool.tokens.grams import Grams

DEFAULT_VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_TEACHER = "hf:Xenova/all-MiniLM-L6-v2"
TEACHER_BYTES = 1_200_000  # of text, which takes the default teacher about a minute on one core
MAX_WEIGHTS = 1 << 26  # terms times classes
BLOCK_BYTES = 1 << 30  # of features and terms, held at one time
PASS_BYTES = 256 << 20  # of texts, fetched in one pass over the corpus
MAX_PASSES = 32


@dataclass(frozen=True)
class TableOptions:
    """Where the embedding table comes from: a fitted `model`, or `vectors` and perhaps a teacher.

    Teaching is distillation: the table is fitted to reproduce a sentence model's vectors. With nothing
    given, the default teacher teaches its own token embeddings.
    """

    model: Encoder | None = None
    vectors: str | None = None
    teacher: str | None = None
    teacher_column: str | None = None
    teacher_rows: int | None = None

    def __post_init__(self) -> None:
        if self.model and (self.vectors or self.teacher or self.teacher_column):
            raise SparkpoolError(
                "--model brings its own embedding table. Leave out either it, or --vectors and the teacher."
            )

    @classmethod
    def of(
        cls,
        model: Encoder | PathLike | None,
        vectors: PathLike | None,
        teacher: PathLike | None,
        teacher_column: str | None,
        teacher_rows: int | None,
    ) -> Self:
        """From the flags of `train`, or the keywords of the Python functions."""
        encoder = model if isinstance(model, Encoder | None) else Encoder.load(model)
        vectors, teacher = (os.fspath(place) if place else None for place in (vectors, teacher))
        return cls(encoder, vectors, teacher, teacher_column, teacher_rows)

    def fit(self, data: LabelledTexts, survey: TextSurvey) -> Encoder:
        if self.model:
            return self.model
        has_enough_texts, vectors, teacher = len(survey.distinct) >= ENOUGH_TEXTS, self.vectors, self.teacher
        if not (vectors or teacher):
            vectors = DEFAULT_VECTORS
            teacher = DEFAULT_TEACHER if has_enough_texts and not self.teacher_column else None
        rows = self.teacher_rows if has_enough_texts or self.teacher or self.teacher_column else None
        if teacher and not rows:
            rows = int(np.clip(TEACHER_BYTES * survey.grams.n_texts / survey.bytes, 500, TEACHER_ROWS))
            log.info("Teaching the table with up to %s texts; --teacher-rows changes that.", f"{rows:,}")
        options = FitOptions(
            remove_components=int(has_enough_texts),
            teacher=teacher,
            teacher_column=self.teacher_column,
            teacher_rows=rows,
        )
        corpus = Corpus.of(data.source, data.texts, data.join, options)
        return fit_encoder(vectors, options, data.source.engine, corpus)


class TextFeatures:
    """A `TrainingSet`. Its `examples` are the first block of rows; the fit reads the others as it goes."""

    keeps_test_rows = unit_length = has_texts = True

    def __init__(
        self,
        data: LabelledTexts,
        table: TableOptions,
        options: TrainingOptions,
        target: Target,
        dev: FeatureBatch | None,
    ) -> None:
        self._data, self._options, self._target = data, options, target
        survey = data.survey()
        self._bad_rows = data.source.tally.bad_rows + data.source.tally.bad_files
        if not survey.labelled_bytes:
            raise SparkpoolError(
                f"Every row with a label has an empty text in {list(data.texts)}. Check --text."
            )
        self._encoder = table.fit(data, survey)
        self.encoders: Sequence[Encoder] = [self._encoder]
        self._outputs = len(target.names) if isinstance(target, Classes) else 1
        self._vocabulary = Grams.of(survey.grams, MAX_WEIGHTS // self._outputs)
        self._block_sizes: list[int] = []
        self._blocks = self._read_blocks(survey.labelled_bytes)
        self.examples = self._pooled(with_dev_rows(next(self._blocks), dev, target.mean_weight))

    def _read_blocks(self, text_bytes: int) -> Iterator[FeatureBatch]:
        """Random parts of the labelled rows, of about equal size."""
        rows = self._target.rows
        passes = ceil((text_bytes + 32 * rows) / PASS_BYTES)
        # A byte of text gives about 3 terms, and a term takes 8 bytes.
        size = 24 * text_bytes + rows * (4 * self._encoder.width + 16 * self._outputs + 200)
        blocks_per_pass = ceil(size / passes / BLOCK_BYTES)
        if passes > MAX_PASSES:
            share = 100 * MAX_PASSES / passes
            log.warning("The labelled rows are too many to learn from, so a random %.1f%% is used.", share)
        for number in range(min(passes, MAX_PASSES)):
            sample = self._data.sample_texts(number / passes, (number + 1) / passes)
            for block in sample.blocks(ceil(len(sample) / blocks_per_pass) or 1):
                self._block_sizes.append(len(block))
                yield block
                advance("Training", len(self._block_sizes), min(passes, MAX_PASSES) * blocks_per_pass)

    def _pooled(self, rows: FeatureBatch) -> Examples:
        pooled = self._encoder.model.pool(rows.columns[TEXT])
        counts = {N_TOKENS: pa.array(pooled.n_tokens), N_KNOWN: pa.array(pooled.n_known)}
        return self._target.examples(FeatureBatch(unit_rows(pooled.features), rows.columns | counts))

    def fit(self, holdout: Holdout) -> Fit:
        text_fit = TextFit(self._options.learner, self._target, self._vocabulary, self.examples, holdout)
        fit = text_fit.run(map(self._pooled, self._blocks))
        facts = {
            "bad_rows": self._bad_rows,
            "learnt_rows": sum(self._block_sizes),
            "engine": "blocks",
            "blocks": len(self._block_sizes),
            "table": self._encoder.manifest["fitted"],
        }
        return replace(fit, facts=fit.facts | facts)

"""Making features from texts: the embedding table, the tf-idf vocabulary, and blocks of rows with both.

The engine's tasks read the texts, count terms and run the teacher. The features are made in this process,
one block of rows at a time, so that memory does not grow with the corpus.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import pyarrow as pa

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import LABEL, TEXT, Examples, FeatureBatch, unit_rows
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.training.holdout import Holdout, with_dev_rows, with_equal_texts_together
from sparkpool.learning.training.spreading_step import Spreading
from sparkpool.learning.training.steps import Fit, TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.learning.training.text_fit import TextFit
from sparkpool.model.encoder import Encoder
from sparkpool.progress import advance, log
from sparkpool.tokens.grams import Grams

MAX_WEIGHTS = 1 << 26  # terms times classes
BLOCK_BYTES = 1 << 30  # of features and terms, held at one time
PASS_BYTES = 256 << 20  # of texts, fetched in one pass over the corpus
MAX_PASSES = 32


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
        if target.rows and not survey.labelled_bytes:
            raise SparkpoolError(
                f"Every row with a label has an empty text in {list(data.texts)}. Check --text."
            )
        self._spreading = Spreading(data, options, target, survey.grams.n_texts - target.rows)
        self._encoder, self._lesson = table.fit_with_lesson(data.source, data.texts, data.join)
        self.encoders: Sequence[Encoder] = [self._encoder]
        self._outputs = len(target.names) if isinstance(target, Classes) else 1
        self._vocabulary = Grams.of(survey.grams, MAX_WEIGHTS // self._outputs)
        self._block_sizes: list[int] = []
        self._blocks = self._read_blocks(survey.labelled_bytes)
        rows = with_dev_rows(next(self._blocks), dev, target.mean_weight)
        self.examples = self._pooled(with_equal_texts_together(rows))

    def _read_blocks(self, text_bytes: int) -> Iterator[FeatureBatch]:
        """Random parts of the labelled rows, of about equal size."""
        if not (rows := self._target.rows):
            no_strings = pa.array([], pa.large_string())
            yield FeatureBatch(np.empty((0, 0), np.float32), {TEXT: no_strings, LABEL: no_strings})
            return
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
        fit = None
        if not self._spreading.classes_without_labels:
            text_fit = TextFit(self._options.learner, self._target, self._vocabulary, self.examples, holdout)
            fit = text_fit.run(map(self._pooled, self._blocks))
        fit = self._spreading.run(fit, self._encoder, self._lesson, self._vocabulary, self.examples, holdout)
        facts = {
            "bad_rows": self._bad_rows,
            "learnt_rows": sum(self._block_sizes),
            "engine": "blocks",
            "blocks": len(self._block_sizes),
            "table": self._encoder.manifest["fitted"],
        }
        return replace(fit, facts=fit.facts | facts)

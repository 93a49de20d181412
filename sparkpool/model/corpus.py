"""The corpus of a fit, and the driver's side of the passes over it. `passes` has the tasks' side."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from sparkpool.engine.interface import Batches, BatchTask, Engine, LocalFile, State
from sparkpool.errors import SparkpoolError
from sparkpool.model import passes
from sparkpool.model.coverage import coverage_advice, warn_of_coverage, warn_of_empty_terms
from sparkpool.model.model import Model
from sparkpool.model.options import FitOptions
from sparkpool.sources.source import Selection, Source, column_named
from sparkpool.stats.components import SecondMoment
from sparkpool.stats.counts import WordCounts
from sparkpool.tokens.texts import TextJoin, as_texts
from sparkpool.tokens.tfidf import Tfidf, count_terms
from sparkpool.tokens.tokenizer import Tokenizer


@dataclass(frozen=True)
class Corpus:
    batches: Batches  # only the text columns
    join: TextJoin = TextJoin()  # noqa: RUF009  (it is frozen)
    with_vectors: Batches | None = None  # the text columns, followed by the options' `teacher_column`

    @classmethod
    def of(cls, source: Source, texts: Sequence[str], join: TextJoin, options: FitOptions) -> "Corpus":
        """The corpus made of the columns of `source` that `texts` names."""
        vectors = options.teacher_column and column_named(options.teacher_column, source, "--teacher-column")
        return cls(Selection(source, texts), join, Selection(source, [*texts, vectors]) if vectors else None)

    def fold_with_examples(self, task: BatchTask[State], label: str) -> tuple[State, pa.Array]:
        """Run a pass. Return its merged state, and a few of the texts for use in warnings."""
        found = self.batches.fold(partial(passes.with_examples, task, self.join), label)
        return found.state, as_texts(found.texts)

    def fit_tfidf(self) -> Tfidf:
        counts, examples = self.fold_with_examples(partial(count_terms, self.join), "Counting terms")
        tfidf = Tfidf.of(counts)
        warn_of_empty_terms(tfidf, examples)
        return tfidf


class TokenPasses:
    """The two passes that tokenize a corpus. The second reuses the tokens of the first if they were saved."""

    def __init__(self, corpus: Corpus, options: FitOptions, engine: Engine, work: Path) -> None:
        self._corpus, self._options, self._engine, self._work = corpus, options, engine, work
        self._token_files: list[Path] | None = None

    def count_words(self, tokenizer: Tokenizer, rows: int) -> WordCounts:
        """Count each of the `rows` source rows, and warn if the vectors cover little of the corpus."""
        options = self._options
        # Tasks need only the tokenizer, so it travels in a model whose embedding table has no columns.
        shared = self._engine.share(Model(tokenizer, np.empty((rows, 0), np.float32)).write_into(self._work))
        # With --max-words the second pass has a smaller vocabulary, which splits texts differently.
        saves_tokens = options.remove_components and not options.max_words and isinstance(shared, LocalFile)
        folder = passes.TokenFolder.made_at(self._work / "tokens") if saves_tokens else None
        for_idf = options.parsed.weighting == "idf"
        task = partial(passes.count_words, shared, self._corpus.join, for_idf, folder)
        counted, examples = self._corpus.fold_with_examples(task, "Counting words")
        counts, self._token_files = counted.counts, counted.token_files
        if not (known := int(counts.words.sum())):
            raise SparkpoolError(
                f"None of the {counts.n_tokens:,} tokens in the corpus's {counts.n_texts:,} texts "
                f"has a vector. {coverage_advice(tokenizer, tokenizer.unknown_words(examples))}"
            )
        warn_of_coverage(known, counts.n_tokens, tokenizer, lambda: tokenizer.unknown_words(examples))
        return counts

    def second_moment(self, model: Model, new_rows: np.ndarray) -> SecondMoment:
        """The second moment of the texts' vectors under `model`, in which source row r is `new_rows[r]`."""
        shared, label = self._engine.share(model.write_into(self._work)), "Finding the common component"
        if self._token_files:
            np.save(rows_file := self._work / "new_rows.npy", new_rows)
            size = sum(file.stat().st_size for file in self._token_files)
            task = partial(passes.moment_of_saved_tokens, shared, rows_file)
            moment = self._engine.fold(self._token_files, task, label, size)
        else:
            corpus = self._corpus
            moment = corpus.batches.fold(partial(passes.moment_of_texts, shared, corpus.join), label)
        # Free the disk space for the embedding table, which is written next.
        shutil.rmtree(self._work / "tokens", ignore_errors=True)
        return moment

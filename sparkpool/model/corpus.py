"""The corpus of a fit, and the passes over it: counting words, and the second moment of text vectors."""

import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.engine.interface import Batches, BatchTask, Engine, LocalFile, SharedFile, State
from sparkpool.errors import SparkpoolError
from sparkpool.model.coverage import coverage_advice, warn_of_coverage, warn_of_empty_terms
from sparkpool.model.model import Model, mapped_model
from sparkpool.model.options import FitOptions
from sparkpool.sources.source import Selection, Source, column_named
from sparkpool.stats.counts import WordCounts
from sparkpool.stats.moments import SecondMoment
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.texts import TextJoin, as_texts, batches_of, small_slices
from sparkpool.tokens.tfidf import Tfidf, count_terms
from sparkpool.tokens.tokenizer import Tokenizer

_POOLED_BYTES = 16 << 20
_EXAMPLE_TEXTS, _EXAMPLE_BYTES = 256, 1 << 16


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
        found = self.batches.fold(partial(with_examples, task, self.join), label)
        return found.state, as_texts(found.texts)

    def fit_tfidf(self) -> Tfidf:
        counts, examples = self.fold_with_examples(partial(count_terms, self.join), "Counting terms")
        tfidf = Tfidf.of(counts)
        warn_of_empty_terms(tfidf, examples)
        return tfidf


class TokenPasses:
    """The two passes that tokenize a corpus. The second reuses the tokens of the first if they were saved.

    That takes about a seventh off the time of a fit.
    """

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
        (self._work / "tokens").mkdir()
        folder = _TokenFolder(self._work / "tokens", shutil.disk_usage(self._work).free // 2)
        for_idf = options.parsed.weighting == "idf"
        task = partial(count_words, shared, self._corpus.join, for_idf, folder if saves_tokens else None)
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
            task = partial(moment_of_saved_tokens, shared, rows_file)
            moment = self._engine.fold(self._token_files, task, label, size)
        else:
            corpus = self._corpus
            moment = corpus.batches.fold(partial(moment_of_texts, shared, corpus.join), label)
        # Free the disk space for the embedding table, which is written next.
        shutil.rmtree(self._work / "tokens", ignore_errors=True)
        return moment


@dataclass(frozen=True)
class _TokenFolder:
    """A folder where tasks on the driver's machine save tokens, so that the second pass need not tokenize."""

    path: Path
    reserved_bytes: int  # Saving stops when less disk space than this would be left.

    def append(self, file: Path, tokens: Tokens) -> bool:
        """Append the tokens to `file` if there is enough disk space, and return whether there was."""
        if shutil.disk_usage(self.path).free - tokens.ids.nbytes < self.reserved_bytes:
            return False
        with file.open("ab") as stream:
            np.save(stream, tokens.ids)
            np.save(stream, tokens.offsets)
        return True


@dataclass(frozen=True, eq=False)
class _Counted:
    """The state of the counting pass.

    `token_files` lists only the files of task attempts that the engine accepted. It is None unless the
    tokens of every text were saved.
    """

    counts: WordCounts
    token_files: list[Path] | None

    def merge(self, other: "_Counted") -> "_Counted":
        own, others = self.token_files, other.token_files
        files = None if own is None or others is None else own + others
        return _Counted(self.counts.merge(other.counts), files)


@dataclass(frozen=True, eq=False)
class _WithExamples:
    """The state of a pass, with a few of the texts that it read, from which warnings take their examples."""

    state: Any
    texts: list[Any]

    def merge(self, other: "_WithExamples") -> "_WithExamples":
        return _WithExamples(self.state.merge(other.state), (self.texts + other.texts)[: 4 * _EXAMPLE_TEXTS])


def with_examples(task: BatchTask[Any], join: TextJoin, batches: Iterator[pa.RecordBatch]) -> _WithExamples:
    """Run `task`, and keep some texts from the start of its first batch, within a small size limit."""
    first = list(islice(filter(len, batches), 1))
    heads = (join(batch.slice(0, _EXAMPLE_TEXTS).columns) for batch in first)
    few = (next(small_slices(head, _EXAMPLE_TEXTS, _EXAMPLE_BYTES)) for head in heads)
    texts = [text for each in few if each.nbytes < 4 * _EXAMPLE_BYTES for text in each.to_pylist() if text]
    return _WithExamples(task(chain(first, batches)), texts)


def count_words(
    shared: SharedFile,
    join: TextJoin,
    with_texts: bool,
    folder: _TokenFolder | None,
    batches: Iterator[pa.RecordBatch],
) -> _Counted:
    """Count the tokens, and save them if there is a `folder`. `with_texts` adds document frequencies."""
    model = mapped_model(shared.path())
    counts, name = WordCounts.empty(len(model.table), with_texts), uuid.uuid4().hex
    for tokens in _tokenized(model, join, batches):
        counts.add(tokens.ids, tokens.offsets)
        if folder and not folder.append(folder.path / name, tokens):
            folder = None
    return _Counted(counts, None if folder is None else list(folder.path.glob(name)))


def moment_of_texts(shared: SharedFile, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> SecondMoment:
    """The sum of outer(v, v) over the vectors v of the texts that have a known word."""
    model = mapped_model(shared.path())
    return _second_moment(model, _tokenized(model, join, batches))


def moment_of_saved_tokens(shared: SharedFile, new_rows: Path, token_file: Path) -> SecondMoment:
    """`moment_of_texts` from saved tokens. The file `new_rows` maps their rows to those of the model."""
    rows = np.append(np.load(new_rows), np.int32(UNKNOWN))  # UNKNOWN is -1, and so indexes this last entry.

    def saved() -> Iterator[Tokens]:
        with token_file.open("rb") as stream:
            while stream.tell() < token_file.stat().st_size:
                yield Tokens(rows.take(np.load(stream)), np.load(stream))

    return _second_moment(mapped_model(shared.path()), saved())


def _tokenized(model: Model, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> Iterator[Tokens]:
    return (model.tokenizer.tokenize(texts) for batch in batches for texts in batches_of(join(batch.columns)))


def _second_moment(model: Model, batches: Iterable[Tokens]) -> SecondMoment:
    moment = SecondMoment(0, np.zeros((model.width, model.width)))
    buffer = np.empty((_POOLED_BYTES // (4 * model.width), model.width), np.float32)
    for tokens in (part for batch in batches for part in batch.slices(len(buffer))):
        means = buffer[: len(tokens.offsets) - 1]
        # A text with no known word pools to zeros, so it adds nothing, and must not be counted.
        n_texts = int(np.count_nonzero(model.pool_tokens(tokens, means)))
        moment = moment.merge(SecondMoment(n_texts, SecondMoment.of(means).squares))
    return moment

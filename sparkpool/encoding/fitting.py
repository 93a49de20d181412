"""Fitting a model: gather the statistics through a runner, and fold them into one table."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.encoding.encoder import Encoder, Scratch
from sparkpool.encoding.lexicon import UNKNOWN
from sparkpool.encoding.method import FitOptions
from sparkpool.encoding.model import Model, fingerprint_of
from sparkpool.encoding.passes import TokenFolder, count_words, sum_kept_squares, sum_text_squares
from sparkpool.encoding.subwords import SubwordTokenizer
from sparkpool.encoding.texts import TextJoin, as_texts
from sparkpool.encoding.tfidf import Tfidf, count_terms
from sparkpool.encoding.tokenizer import Tokenizer
from sparkpool.encoding.words import WordTokenizer
from sparkpool.errors import SparkpoolError
from sparkpool.progress import advance
from sparkpool.runner import Batches, LocalFile, Runner, SharedFile
from sparkpool.sources.counts import read_counts
from sparkpool.sources.vectors import read_vectors
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.components import SecondMoment
from sparkpool.stats.counts import WordCounts
from sparkpool.stats.distributions import fit_gaussian, fit_generalized_gaussian
from sparkpool.stats.transforms import Transform, fit_transform
from sparkpool.store.location import storage_errors

MIN_TEXTS_FOR_COMPONENTS = 20
_BLOCK_ROWS = 1024

_transforms: ContextVar[dict[tuple[Any, ...], Transform]] = ContextVar("transforms")


@dataclass(frozen=True)
class Corpus:
    batches: Batches  # of text columns only
    join: TextJoin = TextJoin()  # noqa: RUF009  (it is frozen)


@contextmanager
def sharing_transforms() -> Iterator[None]:
    """Within this, fits of the same vectors run ICA, or another transform, only once.

    Vectors are known by their name, so their files must not change meanwhile.
    """
    token = _transforms.set(_transforms.get({}))
    try:
        yield
    finally:
        _transforms.reset(token)


def fit_encoder(
    vectors: str, options: FitOptions, runner: Runner, corpus: Corpus | None = None, counts: str | None = None
) -> Encoder:
    """With both a corpus and a `counts` file, word frequencies come from the file."""
    reason = options.needs_corpus(has_counts=counts is not None)
    if reason and corpus is None:
        raise SparkpoolError(reason)
    work, home = Scratch(), Scratch()
    with storage_errors(f"build the model in {work.path.parent} (TMPDIR)"):
        fit = _Fit(vectors, options, runner, corpus, work.path)
        model = fit.run(counts)
        if options.tfidf and corpus:
            tfidf = Tfidf.of(corpus.batches.fold(partial(count_terms, corpus.join), "Counting terms"))
            model, fit.facts["tfidf"] = replace(model, tfidf=tfidf), {"terms": tfidf.width}
        file = model.write_into(home.path)
    manifest = {
        "fingerprint": fingerprint_of(file),
        "settings": asdict(options),
        "width": model.width,
        "table_rows": len(model.table),
        "tokenizer": model.tokenizer.stored()[0],
        "fitted": fit.facts,
    }
    return Encoder(file, manifest, scratch=home)


class _Fit:
    """Until the table is built, a word is known by its row in the source."""

    def __init__(
        self, source: str, options: FitOptions, runner: Runner, corpus: Corpus | None, work: Path
    ) -> None:
        vectors = read_vectors(source, work)
        self.source = source
        self.vectors, self.options, self.work = vectors, options, work
        self.runner, self.corpus = runner, corpus
        self.token_files: list[Path] | None = None
        self.matrix = np.load(vectors.matrix_file, mmap_mode="r").view(np.ndarray)
        self.tokenizer: Tokenizer
        if vectors.tokenizer_json is None:
            self.tokenizer = WordTokenizer.build(vectors.words, vectors.rows, options.keep_case)
        else:
            self.tokenizer = SubwordTokenizer(vectors.tokenizer_json, vectors.rows)
        rows, dimensions = self.matrix.shape
        self.facts: dict[str, Any] = {"vectors": {**vectors.facts, "rows": rows, "dimensions": dimensions}}

    def run(self, counts_file: str | None) -> Model:
        options, method = self.options, self.options.parts
        from_corpus = (
            method.weighting == "idf"
            or options.corpus_words
            or (options.needs_frequencies and not counts_file)
        )
        counts = self._count_corpus() if from_corpus else None
        occurrences = self._count_file(counts_file) if counts_file else counts.words if counts else None
        frequencies = None if occurrences is None else occurrences / occurrences.sum()

        weights = None
        if method.weighting == "sif" and frequencies is not None:
            weights = options.sif_a / (options.sif_a + frequencies)
        elif method.weighting == "idf" and counts is not None:
            weights = np.log((1 + counts.n_texts) / (1 + counts.texts)) + 1

        row_of, exponents = self._fit_rows(frequencies)
        kept = self._choose_rows(frequencies, counts)

        def table_rows(rows: np.ndarray) -> np.ndarray:
            block = row_of(self.matrix[rows])
            return block if weights is None else block * weights[rows, None].astype(block.dtype)

        if exponents is not None:
            fisher_weights = None if weights is None else weights[kept].astype(np.float32)
            return Model(*self._build(kept, table_rows), True, exponents.astype(np.float32), fisher_weights)
        if options.remove_components:
            # The pass needs only the corpus's words, unless a cut table splits texts into other ones.
            seen = kept[counts.words[kept] > 0] if counts and not options.max_words else kept
            common = self._fit_components(Model(*self._build(seen, table_rows)), seen)
            return Model(*self._build(kept, table_rows, common), options.normalize)
        return Model(*self._build(kept, table_rows), options.normalize)

    def _share(self, model: Model) -> SharedFile:
        return self.runner.share(model.write_into(self.work))

    def _count_corpus(self) -> WordCounts:
        assert self.corpus is not None  # fit_encoder has checked
        options = self.options
        shared = self._share(Model(self.tokenizer, np.empty((len(self.matrix), 0), np.float32)))
        # A table cut by --max-words splits texts into other tokens.
        keeps_tokens = options.remove_components and not options.max_words and isinstance(shared, LocalFile)
        folder = TokenFolder.made_at(self.work / "tokens") if keeps_tokens else None
        task = partial(count_words, shared, self.corpus.join, options.parts.weighting == "idf", folder)
        counted = self.corpus.batches.fold(task, "Counting words")
        counts, self.token_files = counted.counts, counted.token_files
        known = int(counts.words.sum())
        if not known:
            raise SparkpoolError(
                f"None of the {counts.n_tokens:,} tokens in the corpus's {counts.n_texts:,} texts "
                "has a vector. Check --text, --where and that the vectors are for the corpus's language."
            )
        self.facts["corpus"] = {
            "texts": int(counts.n_texts),
            "tokens": int(counts.n_tokens),
            "known_tokens": known,
        }
        return counts

    def _count_file(self, path: str) -> np.ndarray:
        words, counts = read_counts(path)
        tokens = self.tokenizer.tokenize(as_texts(words))
        ids, each = tokens.ids, np.repeat(counts, np.diff(tokens.offsets))
        occurrences = np.bincount(ids[ids != UNKNOWN], each[ids != UNKNOWN], len(self.matrix))
        if not occurrences.any():
            raise SparkpoolError(f"No word counted in {path} has a vector. Check --counts and --vectors.")
        return occurrences

    def _fit_rows(
        self, frequencies: np.ndarray | None
    ) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray | None]:
        """The map from word vectors to unweighted table rows, and a Fisher vector's exponents."""
        method = self.options.parts
        if method.transform is None and method.pooling == "mean":
            return (lambda block: block), None
        shared = SharedMatrix(self.runner, self.vectors.matrix_file)
        transform = self._fit_transform(shared, frequencies)
        self.facts["transform"] = transform.facts
        if method.pooling == "mean":
            return transform.apply, None
        fitted = (fit_gaussian if method.pooling == "gaussian-fv" else fit_generalized_gaussian)(
            shared, transform
        )
        if method.pooling == "ggd-fv":
            self.facts["shapes"] = fitted.shape.tolist()
        return (lambda block: fitted.fisher_rows(transform.apply(block))), np.tile(1 / fitted.shape, 2)

    def _fit_transform(self, shared: SharedMatrix, frequencies: np.ndarray | None) -> Transform:
        options, kind = self.options, self.options.parts.transform
        if kind == "zipf":  # never shared: it depends on the corpus too
            return fit_transform(kind, shared, dimensions=options.dimensions, frequencies=frequencies)
        fitted = _transforms.get({})
        key = (self.source, kind, options.dimensions, options.seed, options.ica_rounds)
        if key not in fitted:
            fitted[key] = fit_transform(
                kind, shared, dimensions=options.dimensions, seed=options.seed, ica_rounds=options.ica_rounds
            )
        return fitted[key]

    def _choose_rows(self, frequencies: np.ndarray | None, counts: WordCounts | None) -> np.ndarray:
        """The source rows that go into the table. Common words come first, and so share memory pages."""
        rows = self.tokenizer.reachable_rows()
        if self.options.corpus_words and counts is not None:
            rows = rows[counts.words[rows] > 0]
        if frequencies is not None:
            rows = rows[np.argsort(-frequencies[rows], kind="stable")]
        if not len(rows):
            raise SparkpoolError("The vectors have no word that a text could hold. Check --vectors.")
        return rows[: self.options.max_words]

    def _build(
        self, kept: np.ndarray, rows_of: Callable[[np.ndarray], np.ndarray], common: np.ndarray | None = None
    ) -> tuple[Tokenizer, np.ndarray]:
        """In blocks, on disk: a Fisher table may be larger than the driver's memory."""
        path = self.work / f"table-{uuid.uuid4().hex}.f32"
        with path.open("wb") as file:
            for block in _blocks(len(kept), "Building the table"):
                rows = rows_of(kept[block]).astype(np.float32, order="C", copy=False)
                if common is not None:
                    rows -= np.dot(rows @ common.T, common)
                file.write(rows.data)
        table = np.memmap(path, np.float32, "r").view(np.ndarray).reshape(len(kept), -1)
        return self.tokenizer.renumbered(self._new_rows(kept)), table

    def _new_rows(self, kept: np.ndarray) -> np.ndarray:
        new_rows = np.full(len(self.matrix), UNKNOWN, np.int32)
        new_rows[kept] = np.arange(len(kept))
        return new_rows

    def _sum_text_squares(self, model: Model, kept: np.ndarray) -> SecondMoment:
        assert self.corpus is not None
        shared, label = self._share(model), "Finding the common component"
        if self.token_files:
            np.save(new_rows := self.work / "new_rows.npy", self._new_rows(kept))
            moment = self.runner.fold(self.token_files, partial(sum_kept_squares, shared, new_rows), label)
        else:
            moment = self.corpus.batches.fold(partial(sum_text_squares, shared, self.corpus.join), label)
        shutil.rmtree(self.work / "tokens", ignore_errors=True)  # the table needs the room
        return moment

    def _fit_components(self, model: Model, kept: np.ndarray) -> np.ndarray:
        count = self.options.remove_components or 0  # never None once the options are made
        if count >= model.width:
            raise SparkpoolError(
                f"Removing {count} components would leave nothing of {model.width} dimensions. "
                f"Set --remove-components to {model.width - 1} or less."
            )
        moment = self._sum_text_squares(model, kept)
        needed = max(MIN_TEXTS_FOR_COMPONENTS, count + 1)
        if moment.count < needed:
            raise SparkpoolError(
                f"The common component needs {needed} or more texts with a known word, and the corpus has "
                f"{moment.count}. Give more texts, or pass --remove-components 0."
            )
        self.facts["component_texts"] = int(moment.count)
        return moment.top_components(count).astype(np.float32)


def _blocks(rows: int, label: str) -> Iterator[slice]:
    for start in range(0, rows, _BLOCK_ROWS):
        yield slice(start, start + _BLOCK_ROWS)
        advance(label, min(start + _BLOCK_ROWS, rows), rows)

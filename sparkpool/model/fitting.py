"""Fitting a model: gather the statistics through an engine, and fold them into one table."""

import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sparkpool.engine.interface import Batches, BatchTask, Engine, LocalFile, SharedFile, State
from sparkpool.errors import SparkpoolError
from sparkpool.model.coverage import coverage_advice, warn_of_coverage, warn_of_empty_terms
from sparkpool.model.encoder import Encoder
from sparkpool.model.frequencies import shares_in_file
from sparkpool.model.model import Model, fingerprint_of
from sparkpool.model.options import FitOptions
from sparkpool.model.passes import TokenFolder, count_words, glimpsing, sum_kept_squares, sum_text_squares
from sparkpool.model.poolings import POOLINGS, FittedPooling
from sparkpool.model.sample import Sampler
from sparkpool.model.teacher import Teacher
from sparkpool.model.teaching import check_enough, held_out, lessons_from, teach
from sparkpool.progress import advance
from sparkpool.sources.source import Selection, Source, column_named
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.components import SecondMoment
from sparkpool.stats.counts import WordCounts
from sparkpool.stats.transforms import Transform, fit_transform
from sparkpool.store.formats import FitRecord, ModelManifest
from sparkpool.store.location import PathLike, storage_errors
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.subwords import SubwordTokenizer
from sparkpool.tokens.texts import TextJoin, as_texts
from sparkpool.tokens.tfidf import Tfidf, count_terms
from sparkpool.tokens.tokenizer import Tokenizer
from sparkpool.tokens.words import WordTokenizer
from sparkpool.vectors import WordVectors, read_vectors
from sparkpool.vectors.hub import Revisions

MIN_TEXTS_FOR_COMPONENTS = 20
_BLOCK_ROWS = 1024
_MAX_TAUGHT_CHARACTERS = 32_768  # about all that an embedding service reads of a text

# For fits of the same vectors, which then run ICA or another transform only once. Vectors are known by their
# name, so their files must not change meanwhile.
KnownTransforms = dict[tuple[Any, ...], Transform]


@dataclass(frozen=True)
class Corpus:
    batches: Batches  # of text columns only
    join: TextJoin = TextJoin()  # noqa: RUF009  (it is frozen)
    with_vectors: Batches | None = None  # the same columns, and then the options' `teacher_column`

    @classmethod
    def of(cls, source: Source, texts: Sequence[str], join: TextJoin, options: FitOptions) -> "Corpus":
        """`texts` are columns of `source`."""
        vectors = options.teacher_column and column_named(options.teacher_column, source, "--teacher-column")
        return cls(Selection(source, texts), join, Selection(source, [*texts, vectors]) if vectors else None)


def check_start(vectors: object, options: FitOptions) -> None:
    if vectors is None and not options.teacher:
        other = "" if options.teacher_column else " Or teach a table, with --teacher."
        raise SparkpoolError(f"A fit needs word vectors. Give --vectors a path, a URI or hf:ORG/NAME.{other}")


def fit_encoder(
    vectors: PathLike | None,
    options: FitOptions,
    engine: Engine,
    corpus: Corpus | None = None,
    counts: PathLike | None = None,
    transforms: KnownTransforms | None = None,
    revisions: Revisions | None = None,
) -> Encoder:
    """With both a corpus and a `counts` file, word frequencies come from the file. With no `vectors`, the
    table starts from the teacher's."""
    check_start(vectors, options)
    reason = options.needs_corpus(has_counts=counts is not None)
    if reason and corpus is None:
        raise SparkpoolError(reason)
    if corpus and options.unescape_html:
        corpus = replace(corpus, join=replace(corpus.join, unescape_html=True))
    work, home, revisions = Scratch(), Scratch(), {} if revisions is None else revisions
    with storage_errors(f"build the model in {work.path.parent} (TMPDIR)"):
        teacher = Teacher(options.teacher, engine, work.path, revisions) if options.teacher else None
        sample = _draw_sample(corpus, options, teacher) if corpus and options.is_taught else None
        if vectors is None and teacher:
            table, transforms = teacher.token_vectors(work.path), None
        else:
            table = read_vectors(str(vectors), work.path, revisions)
        fit = _Fit(str(vectors), table, options, engine, corpus, work.path, transforms)
        model = fit.run(None if counts is None else str(counts))
        if sample:
            model = fit.taught(model, *sample, teacher)
        if revisions:
            fit.facts["revisions"] = revisions
        if options.tfidf:
            model = replace(model, tfidf=fit.tfidf())
        model = replace(model, unescape_html=options.unescape_html)
        file = model.write_into(home.path)
    manifest: ModelManifest = {
        "fingerprint": fingerprint_of(file),
        "settings": cast(FitRecord, options.record()),
        "width": model.width,
        "table_rows": len(model.table),
        "tokenizer": model.tokenizer.stored()[0],
        "fitted": fit.facts,
    }
    return Encoder(file, manifest, scratch=home)


def _draw_sample(
    corpus: Corpus, options: FitOptions, teacher: Teacher | None
) -> tuple[list[str], np.ndarray]:
    column, longest = options.teacher_column, 16 * teacher.max_tokens if teacher else _MAX_TAUGHT_CHARACTERS
    sampler = Sampler(corpus.join, options.teacher_rows or 0, options.seed, longest, column)
    if not (batches := corpus.with_vectors if column else corpus.batches):
        raise SparkpoolError("--teacher-column needs a table of texts and vectors. Use --teacher here.")
    texts, vectors = sampler.draw(batches)
    check_enough(len(texts), f"with a vector in {column!r}" if column else "that are not empty")
    return texts, vectors


class _Fit:
    """Until the table is built, a word is known by its row in the source."""

    def __init__(
        self,
        source: str,
        vectors: WordVectors,
        options: FitOptions,
        engine: Engine,
        corpus: Corpus | None,
        work: Path,
        transforms: KnownTransforms | None,
    ) -> None:
        self.source, self.transforms = source, {} if transforms is None else transforms
        self.vectors, self.options, self.work = vectors, options, work
        self.engine, self.corpus = engine, corpus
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
        options, method = self.options, self.options.parsed
        from_corpus = (
            method.weighting == "idf"
            or options.corpus_words
            or (options.needs_frequencies and not counts_file)
        )
        counts = self._count_corpus() if from_corpus else None
        frequencies = shares = None
        if counts_file:
            frequencies, shares = shares_in_file(counts_file, self.tokenizer, len(self.matrix))
        elif counts:
            frequencies = shares = counts.words / counts.words.sum()

        weights = None
        if method.weighting == "sif" and shares is not None:
            weights = options.sif_a / (options.sif_a + shares)
        elif method.weighting == "idf" and counts is not None:
            weights = np.log((1 + counts.n_texts) / (1 + counts.texts)) + 1

        pooling = self._fit_pooling(frequencies)
        kept = self._choose_rows(frequencies, counts)

        def table_rows(rows: np.ndarray) -> np.ndarray:
            block = pooling.rows_of(self.matrix[rows])
            return block if weights is None else block * weights[rows, None].astype(block.dtype)

        if pooling.exponents is not None:
            fisher_weights = None if weights is None else weights[kept].astype(np.float32)
            return Model(*self._build(kept, table_rows), True, pooling.exponents, fisher_weights)
        if options.remove_components:
            # The pass needs only the corpus's words, unless a cut table splits texts into other ones.
            seen = kept[counts.words[kept] > 0] if counts and not options.max_words else kept
            common = self._fit_components(Model(*self._build(seen, table_rows)), seen)
            return Model(*self._build(kept, table_rows, common), options.normalize)
        return Model(*self._build(kept, table_rows), options.normalize)

    def taught(self, start: Model, texts: list[str], vectors: np.ndarray, teacher: Teacher | None) -> Model:
        held = held_out(len(texts))
        if teacher:
            texts, vectors = lessons_from(texts, teacher)
        lesson = teach(start, texts, vectors, held, self.engine, self.work)
        read = {"pooling": teacher.pooling, "max_tokens": teacher.max_tokens} if teacher else {}
        self.facts["teaching"] = lesson.facts | read
        table = self._table(np.arange(len(start.table)), partial(lesson.rows_of, start.table))
        return Model(start.tokenizer, table, normalize=True)

    def _share(self, model: Model) -> SharedFile:
        return self.engine.share(model.write_into(self.work))

    def _count_corpus(self) -> WordCounts:
        assert self.corpus is not None  # fit_encoder has checked
        options = self.options
        shared = self._share(Model(self.tokenizer, np.empty((len(self.matrix), 0), np.float32)))
        # A table cut by --max-words splits texts into other tokens.
        keeps_tokens = options.remove_components and not options.max_words and isinstance(shared, LocalFile)
        folder = TokenFolder.made_at(self.work / "tokens") if keeps_tokens else None
        task = partial(count_words, shared, self.corpus.join, options.parsed.weighting == "idf", folder)
        counted, texts = self._glimpse(task, "Counting words")
        counts, self.token_files = counted.counts, counted.token_files
        if not (known := int(counts.words.sum())):
            raise SparkpoolError(
                f"None of the {counts.n_tokens:,} tokens in the corpus's {counts.n_texts:,} texts "
                f"has a vector. {coverage_advice(self.tokenizer, self.tokenizer.unknown_words(texts))}"
            )
        warn_of_coverage(known, counts.n_tokens, self.tokenizer, lambda: self.tokenizer.unknown_words(texts))
        self.facts["corpus"] = {
            "texts": int(counts.n_texts),
            "tokens": int(counts.n_tokens),
            "known_tokens": known,
        }
        return counts

    def _glimpse(self, task: BatchTask[State], label: str) -> tuple[State, pa.Array]:
        assert self.corpus is not None
        found = self.corpus.batches.fold(partial(glimpsing, task, self.corpus.join), label)
        return found.state, as_texts(found.texts)

    def tfidf(self) -> Tfidf:
        assert self.corpus is not None
        counts, texts = self._glimpse(partial(count_terms, self.corpus.join), "Counting terms")
        tfidf = Tfidf.of(counts)
        self.facts["tfidf"] = {"terms": tfidf.width}
        warn_of_empty_terms(tfidf, texts)
        return tfidf

    def _fit_pooling(self, frequencies: np.ndarray | None) -> FittedPooling:
        """With the transform folded into its rows."""
        method, shared = self.options.parsed, SharedMatrix(self.engine, self.vectors.matrix_file)
        transform = self._fit_transform(shared, frequencies)
        pooling = POOLINGS[method.pooling](shared, transform)
        if (
            method.transform is None and pooling.exponents is None
        ):  # the vectors stay as they are, bit for bit
            return pooling
        self.facts |= {"transform": transform.facts, **pooling.facts}
        return replace(pooling, rows_of=lambda block: pooling.rows_of(transform.apply(block)))

    def _fit_transform(self, shared: SharedMatrix, frequencies: np.ndarray | None) -> Transform:
        options, kind = self.options, self.options.parsed.transform
        if kind == "zipf":  # never shared: it depends on the corpus too
            return fit_transform(kind, shared, dimensions=options.dimensions, frequencies=frequencies)
        fitted = self.transforms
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
        return self.tokenizer.renumbered(self._new_rows(kept)), self._table(kept, rows_of, common)

    def _table(
        self, kept: np.ndarray, rows_of: Callable[[np.ndarray], np.ndarray], common: np.ndarray | None = None
    ) -> np.ndarray:
        """In blocks, on disk: a Fisher table may be larger than the driver's memory."""
        path = self.work / f"table-{uuid.uuid4().hex}.f32"
        with path.open("wb") as file:
            for block in _blocks(len(kept), "Building the table"):
                rows = rows_of(kept[block]).astype(np.float32, order="C", copy=False)
                if common is not None:
                    rows -= np.dot(rows @ common.T, common)
                file.write(rows.data)
        return np.memmap(path, np.float32, "r").view(np.ndarray).reshape(len(kept), -1)

    def _new_rows(self, kept: np.ndarray) -> np.ndarray:
        new_rows = np.full(len(self.matrix), UNKNOWN, np.int32)
        new_rows[kept] = np.arange(len(kept))
        return new_rows

    def _sum_text_squares(self, model: Model, kept: np.ndarray) -> SecondMoment:
        assert self.corpus is not None
        shared, label = self._share(model), "Finding the common component"
        if self.token_files:
            np.save(new_rows := self.work / "new_rows.npy", self._new_rows(kept))
            size = sum(file.stat().st_size for file in self.token_files)
            moment = self.engine.fold(
                self.token_files, partial(sum_kept_squares, shared, new_rows), label, size
            )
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

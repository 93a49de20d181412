"""Fitting the embedding table: the weighting, the transform and the pooling are folded into its rows.

Encoding is then the same for every method: look up each token's row, add the rows, and scale the sum.
Until the table is written, a word is identified by its source row, which is its row in the word vectors.
"""

import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.corpus import Corpus, TokenPasses
from sparkpool.model.frequencies import frequencies_in_file
from sparkpool.model.method import POOLINGS, FittedPooling
from sparkpool.model.model import Model
from sparkpool.model.options import FitOptions
from sparkpool.model.scripts import rows_in_scripts
from sparkpool.progress import advance
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.counts import WordCounts, smoothed_idf
from sparkpool.stats.transforms import Transform, fit_transform
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.subwords import SubwordTokenizer
from sparkpool.tokens.tokenizer import Tokenizer
from sparkpool.tokens.words import WordTokenizer
from sparkpool.vectors import WordVectors

MIN_TEXTS_FOR_COMPONENTS = 20
_BLOCK_ROWS = 1024

# A cache that lets several fits of the same vectors run ICA or another transform only once. Its keys hold
# the vectors' name, so their files must not change while it is in use.
KnownTransforms = dict[tuple[Any, ...], Transform]
# Computes the embedding table's rows, (n, width), for n row numbers.
RowMaker = Callable[[np.ndarray], np.ndarray]


def write_table(work: Path, rows: np.ndarray, make_rows: RowMaker, dtype: type = np.float32) -> np.ndarray:
    """Write an embedding table to disk in blocks and map it, since it may not fit in the driver's memory."""
    path = work / f"table-{uuid.uuid4().hex}.raw"
    with path.open("wb") as file:
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = make_rows(rows[start : start + _BLOCK_ROWS])
            file.write(np.ascontiguousarray(block, dtype).data)
            advance("Building the embedding table", start + len(block), len(rows))
    return np.memmap(path, dtype, "r").view(np.ndarray).reshape(len(rows), -1)


def in_eight_bits(model: Model, work: Path) -> Model:
    """Round the embedding table to int8. Each row has its own scale, since weighting makes some rows tiny."""
    table = model.table
    scales = np.maximum(table.max(axis=1), -table.min(axis=1)) / np.float32(127)
    divisors = np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
    codes = write_table(
        work, np.arange(len(table)), lambda rows: np.rint(table[rows] / divisors[rows]), np.int8
    )
    return replace(model, table=codes, row_scales=scales)


class TableFit:
    """One fit. `run` returns the model, and fills `facts` with what the manifest records about it."""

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
        self.options, self.work = options, work
        self.passes = TokenPasses(corpus, options, engine, work) if corpus else None
        self.shared_matrix = SharedMatrix(engine, vectors.matrix_file)
        self.matrix = np.load(vectors.matrix_file, mmap_mode="r").view(np.ndarray)
        self.tokenizer: Tokenizer
        if vectors.tokenizer_json is None:
            self.tokenizer = WordTokenizer.build(vectors.words, vectors.rows, options.keep_case)
        else:
            self.tokenizer = SubwordTokenizer(vectors.tokenizer_json, vectors.rows)
        rows, dimensions = self.matrix.shape
        self.facts: dict[str, Any] = {"vectors": {**vectors.facts, "rows": rows, "dimensions": dimensions}}

    def run(self, counts_file: str | None, scripts: list[str] | None = None) -> Model:
        options, weighting = self.options, self.options.parsed.weighting
        needs_counts = (
            weighting == "idf" or options.corpus_words or (options.needs_frequencies and not counts_file)
        )
        counts = self._count_words() if needs_counts else None
        frequencies = sif_frequencies = None
        if counts_file:
            frequencies, sif_frequencies = frequencies_in_file(counts_file, self.tokenizer, len(self.matrix))
        elif counts:
            frequencies = sif_frequencies = counts.words / counts.words.sum()

        weights = None
        if weighting == "sif" and sif_frequencies is not None:
            weights = options.sif_a / (options.sif_a + sif_frequencies)
        elif weighting == "idf" and counts is not None:
            weights = smoothed_idf(counts.n_texts, counts.texts)

        pooling = self._fit_pooling(frequencies)
        kept = self._choose_rows(frequencies, counts, scripts)

        def weighted_rows(rows: np.ndarray) -> np.ndarray:
            block = pooling.rows_of(self.matrix[rows])
            return block if weights is None else block * weights[rows, None].astype(block.dtype)

        if pooling.exponents is not None:
            fisher_weights = None if weights is None else weights[kept].astype(np.float32)
            model = self._model(kept, weighted_rows, normalize=True)
            return replace(model, exponents=pooling.exponents, weights=fisher_weights)
        if not options.remove_components:
            return self._model(kept, weighted_rows, options.normalize)

        # The pass needs only the rows that were counted, unless --max-words changes how texts are split.
        seen = kept[counts.words[kept] > 0] if counts and not options.max_words else kept
        components = self._fit_components(seen, weighted_rows)

        def without_components(rows: np.ndarray) -> np.ndarray:
            """A projection is linear, so applying it to every row applies it to every text's mean."""
            block = np.ascontiguousarray(weighted_rows(rows), np.float32)
            block -= np.dot(block @ components.T, components)
            return block

        return self._model(kept, without_components, options.normalize)

    def _count_words(self) -> WordCounts:
        assert self.passes  # `FitOptions.needs_corpus` has been checked.
        counts = self.passes.count_words(self.tokenizer, len(self.matrix))
        self.facts["corpus"] = {
            "texts": int(counts.n_texts),
            "tokens": int(counts.n_tokens),
            "known_tokens": int(counts.words.sum()),
        }
        return counts

    def _fit_pooling(self, frequencies: np.ndarray | None) -> FittedPooling:
        """Fit the transform and the pooling. The result's `rows_of` applies both to source vectors."""
        method, transform = self.options.parsed, self._fit_transform(frequencies)
        pooling = POOLINGS[method.pooling](self.shared_matrix, transform)
        if method.transform is None and pooling.exponents is None:
            return pooling  # Skipping the identity transform keeps the vectors exact and in float32.
        self.facts |= {"transform": transform.facts, **pooling.facts}
        return replace(pooling, rows_of=lambda block: pooling.rows_of(transform.apply(block)))

    def _fit_transform(self, frequencies: np.ndarray | None) -> Transform:
        options, kind, matrix = self.options, self.options.parsed.transform, self.shared_matrix
        if kind == "zipf":  # It depends on the corpus too, so it cannot be cached by the vectors' name.
            return fit_transform(kind, matrix, dimensions=options.dimensions, frequencies=frequencies)
        key = (self.source, kind, options.dimensions, options.seed, options.ica_rounds)
        if key not in self.transforms:
            self.transforms[key] = fit_transform(
                kind, matrix, dimensions=options.dimensions, seed=options.seed, ica_rounds=options.ica_rounds
            )
        return self.transforms[key]

    def _choose_rows(
        self, frequencies: np.ndarray | None, counts: WordCounts | None, scripts: list[str] | None
    ) -> np.ndarray:
        """The source rows to keep. Common words come first, so that they share a few pages of memory."""
        rows = self.tokenizer.reachable_rows()
        if self.options.corpus_words and counts is not None:
            rows = rows[counts.words[rows] > 0]
        if scripts is not None and counts is not None:
            rows = rows[np.isin(rows, rows_in_scripts(self.tokenizer, scripts)) | (counts.words[rows] > 0)]
            self.facts["scripts"] = scripts
        if frequencies is not None:
            rows = rows[np.argsort(-frequencies[rows], kind="stable")]
        if not len(rows):
            raise SparkpoolError("The vectors have no word that a text could hold. Check --vectors.")
        return rows[: self.options.max_words]

    def _model(self, kept: np.ndarray, make_rows: RowMaker, normalize: bool) -> Model:
        """A model whose embedding table has the source rows `kept`, in that order."""
        tokenizer = self.tokenizer.renumbered(self._new_rows(kept))
        return Model(tokenizer, write_table(self.work, kept, make_rows), normalize)

    def _new_rows(self, kept: np.ndarray) -> np.ndarray:
        """Each source row's index in `kept`, or UNKNOWN."""
        new_rows = np.full(len(self.matrix), UNKNOWN, np.int32)
        new_rows[kept] = np.arange(len(kept))
        return new_rows

    def _fit_components(self, kept: np.ndarray, make_rows: RowMaker) -> np.ndarray:
        """float32 (count, width): SIF's common components, the top singular vectors of the texts' means."""
        count, model = self.options.remove_components, self._model(kept, make_rows, normalize=False)
        assert self.passes and count  # `FitOptions.needs_corpus` has been checked.
        if count >= model.width:
            raise SparkpoolError(
                f"Removing {count} components would leave nothing of {model.width} dimensions. "
                f"Set --remove-components to {model.width - 1} or less."
            )
        moment = self.passes.second_moment(model, self._new_rows(kept))
        needed = max(MIN_TEXTS_FOR_COMPONENTS, count + 1)
        if moment.count < needed:
            raise SparkpoolError(
                f"The common component needs {needed} or more texts with a known word, and the corpus has "
                f"{moment.count}. Give more texts, or pass --remove-components 0."
            )
        self.facts["component_texts"] = int(moment.count)
        return moment.top_components(count).astype(np.float32)

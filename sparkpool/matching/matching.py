"""The computation of `match`: from a batch of queries to the rows of their best matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.arrays import as_number_array, integers
from sparkpool.compiled import compiled
from sparkpool.engine.interface import SharedFile
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.errors import SparkpoolError
from sparkpool.matching.index import PooledVectors, mapped_index
from sparkpool.matching.match_columns import MATCH_TEXT, RANK, SIMILARITY, TEXT
from sparkpool.matching.match_terms import FoldedTexts, TermBuffers
from sparkpool.matching.searched_rows import has_text
from sparkpool.matching.similar_texts import SearchEffort, search
from sparkpool.matching.vector_index import nearest_vectors
from sparkpool.model.model import mapped_model
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.row_hashes import hash_rows
from sparkpool.tokens.texts import TextJoin, plain_texts

MAX_TOP = 1000
_EFFORT = SearchEffort()
_BLOCK_ROWS = 4096  # queries between two looks at whether the job was cancelled


@dataclass(frozen=True)
class MatchOptions:
    top: int = 5
    min_similarity: float | None = None
    keep_texts: bool = False
    exact: bool = False

    def __post_init__(self) -> None:
        if self.top not in range(1, MAX_TOP + 1):
            raise SparkpoolError(f"--top is {self.top!r}, but must be a whole number from 1 to {MAX_TOP:,}.")
        if self.min_similarity is not None and not -1 <= self.min_similarity <= 1:
            raise SparkpoolError(
                f"--min-similarity is {self.min_similarity:g}, but must be from -1 to 1. Equal texts have 1."
            )

    def fields(self, keys: pa.Schema) -> pa.Schema:
        """The columns that a match adds. `keys` identify a searched row."""
        texts = [(TEXT, pa.string()), (MATCH_TEXT, pa.string())] if self.keep_texts else []
        return pa.schema([*keys, (RANK, pa.int32()), (SIMILARITY, pa.float64()), *texts])


@dataclass(frozen=True)
class Matching(Computation):
    model: SharedFile
    index: SharedFile
    vector_index: SharedFile | None  # Without one, the search is exact.
    keys: pa.Schema  # of the searched rows
    join: TextJoin
    options: MatchOptions
    searched: dict[str, int]  # counts of the searched corpus
    key_width: int  # The rows' keys are read only if they search their own corpus.

    @property
    def fields(self) -> pa.Schema:
        return self.options.fields(self.keys)

    @property
    def row_bytes(self) -> int:
        text_bytes = self.searched["searched_bytes"] // self.searched["searched_texts"]
        return self.options.top * (64 + 2 * text_bytes * self.options.keep_texts)

    @property
    def findings(self) -> dict[str, Any]:
        return {**self.searched, "exact": self.vector_index is None}

    def __call__(self, columns: Sequence[pa.Array]) -> Computed:
        mapped, text_width = mapped_index(self.index.path()), len(columns) - self.key_width
        texts = plain_texts(self.join(columns[:text_width]))
        asking = np.flatnonzero(has_text(texts))
        # Copies of a text are searched for once.
        hashes, firsts, copy_of = np.unique(
            hash_rows([texts])[asking], return_index=True, return_inverse=True
        )
        equal_texts = mapped.equal_texts(hashes)
        best, similarities = self._search(texts.take(integers(asking[firsts])), equal_texts)
        if self.options.min_similarity is not None:
            best[similarities < self.options.min_similarity] = -1

        own_texts, own_keys = np.full(len(asking), -1), np.zeros(len(asking), np.uint64)
        if self.key_width:
            own_texts, own_keys = equal_texts[copy_of], hash_rows(columns[text_width:])[asking]
        queries, places, rows, ranks = _rows_of_texts(
            best[copy_of], own_texts, own_keys, mapped.row_starts, mapped.key_hashes, self.options.top
        )
        origins, found = asking[queries], (copy_of[queries], places)
        added = [key.take(integers(rows)) for key in mapped.keys]
        added += [as_number_array(ranks.astype(np.int32)), as_number_array(similarities[found])]
        if self.options.keep_texts:
            both = texts.take(integers(origins)), mapped.texts.take(integers(best[found]))
            added += [each.cast(pa.string()) for each in both]
        return Computed(added, origins)

    def _search(self, texts: pa.Array, equal_texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mapped, count = mapped_index(self.index.path()), self.options.top + 1  # One may be the row's own.
        best, similarities = np.empty((len(texts), count), np.int64), np.empty((len(texts), count))
        for start in range(0, len(texts), _BLOCK_ROWS):
            stop_if_cancelled()
            block = slice(start, start + _BLOCK_ROWS)
            folded = FoldedTexts.of(texts[block])
            vectors = PooledVectors.of(mapped_model(self.model.path()), texts[block])
            near = np.empty((len(vectors.scales), 0), np.int64)
            if self.vector_index:
                wanted = count + _EFFORT.near_vectors
                near = nearest_vectors(self.vector_index.path(), vectors, wanted, _EFFORT.probed_lists)
            buffers = TermBuffers.for_bytes(max(folded.longest, mapped.longest))
            best[block], similarities[block] = search(
                mapped.index, folded, vectors, equal_texts[block], near, buffers, count, _EFFORT
            )
        return best, similarities


@compiled
def _rows_of_texts(
    best: np.ndarray,
    own_texts: np.ndarray,
    own_keys: np.ndarray,
    row_starts: np.ndarray,
    key_hashes: np.ndarray,
    top: int,
) -> np.ndarray:
    """int64 (4, matches): for each match its query, its text's place in `best`, its row and its rank."""
    matches, count = np.empty((4, len(best) * top), np.int64), 0
    for query in range(len(best)):
        rank, own_text = 0, own_texts[query]
        for place, text in enumerate(best[query]):
            if text < 0:
                break
            for row in range(row_starts[text], row_starts[text + 1]):
                if rank == top:
                    break
                if text == own_text and key_hashes[row] == own_keys[query]:
                    own_text = -1  # Another row with this key and this text is a match.
                    continue
                rank += 1
                matches[0, count], matches[1, count] = query, place
                matches[2, count], matches[3, count] = row, rank
                count += 1
    return matches[:, :count]

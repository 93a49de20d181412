"""The index of the searched texts. The driver builds it once, as a file that all tasks of a host map."""

import uuid
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkpool.compiled import uncounted
from sparkpool.matching.match_terms import (
    WORD_BUCKETS,
    FoldedTexts,
    TermBuffers,
    document_frequencies,
    forget,
    weigh,
)
from sparkpool.matching.searched_rows import SearchedRows
from sparkpool.model.model import Model
from sparkpool.stats.counts import smoothed_idf
from sparkpool.tokens.texts import batches_of

MAX_POSTINGS = 20_000  # The approximate search reads this many for a query, those of its rarest words.


class PooledVectors(NamedTuple):
    """Rounded to eight bits. Products of integers are exact, so a cosine is the same in any batch."""

    levels: np.ndarray  # int8 (texts, width)
    scales: np.ndarray  # float32 (texts,): 1 over a row's length, or 0 for a text with no known word

    @classmethod
    def of(cls, model: Model, texts: pa.Array) -> "PooledVectors":
        levels, scales = np.empty((len(texts), model.width), np.int8), np.zeros(len(texts), np.float32)
        start = 0
        for batch in batches_of(texts):
            vectors, rows = model.pool(batch).features, slice(start, start := start + len(batch))
            largest = np.abs(vectors).max(axis=1, keepdims=True)
            levels[rows] = rounded = np.rint(127 * vectors / np.where(largest, largest, 1))
            lengths = np.linalg.norm(rounded, axis=1)
            np.divide(1, lengths, out=scales[rows], where=lengths > 0)
        return cls(levels, scales)


class Postings(NamedTuple):
    """An inverted index: for each term, the texts that hold it and its value in each."""

    starts: np.ndarray  # int64 (BUCKETS + 1,)
    texts: np.ndarray  # int32
    values: np.ndarray  # float32


class TextIndex(NamedTuple):
    """What the search reads. N-grams would take many times the room of the texts that they come from, so
    the texts themselves are kept, and a large corpus has postings only for words."""

    texts: FoldedTexts
    idf: np.ndarray  # float32 (BUCKETS,)
    term_scales: np.ndarray  # float32 (texts, 2): what gives a text's words and its n-grams unit length
    postings: Postings
    vectors: PooledVectors

    @classmethod
    def of(cls, texts: pa.Array, model: Model, exact: bool) -> "TextIndex":
        folded = FoldedTexts.of(texts)
        buffers = TermBuffers.for_bytes(folded.longest)
        frequencies = document_frequencies(folded, buffers.found)
        idf = smoothed_idf(len(texts), frequencies).astype(np.float32)
        if not exact:
            frequencies[WORD_BUCKETS:] = 0
            frequencies[frequencies > MAX_POSTINGS] = 0
        starts = np.append(0, np.cumsum(frequencies, dtype=np.int64))
        postings = Postings(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32))
        term_scales = np.empty((len(texts), 2), np.float32)
        _fill_postings(folded, idf, buffers, postings, starts[:-1].copy(), term_scales)
        return cls(folded, idf, term_scales, postings, PooledVectors.of(model, texts))


@uncounted
def _fill_postings(
    texts: Any, idf: np.ndarray, buffers: Any, postings: Any, next_free: np.ndarray, scales: np.ndarray
) -> None:
    for text in range(len(scales)):
        end = weigh(texts, text, idf, buffers, scales[text])
        for place in range(1, end):
            bucket = buffers.buckets[place]
            at = next_free[bucket]
            if at < postings.starts[bucket + 1]:
                postings.texts[at], postings.values[at] = text, buffers.values[place]
                next_free[bucket] += 1
        forget(buffers, end)


def write_index(rows: SearchedRows, index: TextIndex, folder: Path) -> Path:
    """An Arrow IPC file with one row, and a list column for each array."""
    by_hash = np.argsort(rows.hashes)
    numbers = [*index.texts, index.idf, index.term_scales, *index.postings, *index.vectors]
    numbers += [rows.hashes[by_hash], by_hash, rows.row_starts, rows.key_hashes]
    arrays = [*(pa.array(each.reshape(-1)) for each in numbers), rows.texts, *rows.keys]
    lists = [pa.LargeListArray.from_arrays([0, len(each)], each) for each in arrays]
    batch = pa.RecordBatch.from_arrays(lists, [str(place) for place in range(len(lists))])
    file = folder / f"index-{uuid.uuid4().hex}.arrow"
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)  # The vectors may have over 2**31 numbers.
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return file


class MappedIndex:
    """The arrays of `write_index`, in the same order. None is copied."""

    def __init__(self, file: Path) -> None:
        batch = pa.ipc.open_file(pa.memory_map(str(file))).get_batch(0)
        arrays = (column.values for column in batch.columns)

        def take(count: int) -> list[np.ndarray]:
            return [next(arrays).to_numpy() for _ in range(count)]

        folded, (idf, term_scales), postings = FoldedTexts(*take(2)), take(2), Postings(*take(3))
        levels, scales = take(2)
        vectors = PooledVectors(levels.reshape(len(scales), -1), scales)
        self.index = TextIndex(folded, idf, term_scales.reshape(-1, 2), postings, vectors)
        self._sorted_hashes, self._by_hash, self.row_starts, self.key_hashes = take(4)
        self.texts, *self.keys = arrays
        self.longest = folded.longest

    def equal_texts(self, hashes: np.ndarray) -> np.ndarray:
        """For the hash of each text, the number of the equal text here, or -1."""
        places = np.minimum(self._sorted_hashes.searchsorted(hashes), len(self._by_hash) - 1)
        return np.where(self._sorted_hashes[places] == hashes, self._by_hash[places], -1)


mapped_index = lru_cache(maxsize=2)(MappedIndex)

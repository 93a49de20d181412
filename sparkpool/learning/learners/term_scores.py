"""The product of texts' tf-idf vectors and a weight matrix, computed without building the vectors.

A text has about twenty terms for each chunk, which is a run of characters between spaces. If none of them
were repeated, the text's product and its squared length would be sums over its chunks, and over the bigrams
between them. So the chunks' sums come from a cache, and only the repeated terms need a correction, for their
sublinear tf. A text's result does not depend on what the cache holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkpool.arrays import aligned_zeros
from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import (
    BITS,
    add_lanes,
    bits_above,
    bits_equal,
    copy_numbers,
    load_lanes,
    lowest_bit,
    prefetch,
    scale_lanes,
    store_lanes,
    without_lowest_bit,
    zero_lanes,
)
from sparkpool.learning.learners.chunk_cache import (
    FIRST_WORD,
    LANES,
    LAST_WORD,
    PLACE,
    ChunkCache,
    TermTable,
    find_chunks,
    first_bits,
    make_room,
    unpack,
)
from sparkpool.tokens.gram_hashes import (
    PARTS,
    TEXT_EDGE,
    bigram_bucket,
    hash_terms,
    normalized_slices,
    term_buffer,
)
from sparkpool.tokens.grams import Grams, sublinear_tf

_MAX_REPEATS = 64  # Correcting the sums for more would cancel too many of float32's digits.
# Columns are copied in runs of these sizes, since a loop over each one would often be mispredicted.
_WORD_RUN, _GRAM_RUN = 8, 32
_BOTH_LANES = PARTS * LANES
_STAMP, _NEXT_STAMP = range(2)


class _Workspace(NamedTuple):
    """What one thread changes while it scores."""

    # uint32 (terms + 1,): a term's count in the current text, on top of a stamp that rises from text to text.
    # A value below the stamp is left over from an earlier text, so no count is ever reset.
    counts: np.ndarray
    stamps: np.ndarray  # int64 (2,)
    sums: np.ndarray  # float32 (PARTS, width of a row)
    cache: ChunkCache


class TermScorer:
    """It may be used from several threads at once."""

    def __init__(self, grams: Grams, weights: np.ndarray) -> None:
        """`weights` is (terms, outputs). It may lack the last terms, which then have a weight of 0."""
        outputs, idf = weights.shape[1], grams.idf
        # Each part's terms stay together, commonest first, so that their counts share cache lines.
        order = np.lexsort((idf, grams.parts))
        column_of = Grams(grams.buckets[order], idf[order]).columns_by_bucket(missing=np.uint32(grams.width))
        # A term's row holds its squared idf, and then its weights times its idf. The last row is zeros.
        width = (outputs // LANES + 1) * LANES
        rows = aligned_zeros((grams.width + 1) * width, np.float32).reshape(-1, width)
        columns = column_of[grams.buckets]
        rows[columns, 0] = idf**2
        rows[columns[: len(weights)], 1 : 1 + outputs] = weights * idf[: len(weights), None]
        self._table = TermTable(column_of, rows)
        # Threads borrow workspaces, so a server that starts a thread for each request still has a warm cache.
        self._idle: list[_Workspace] = []

    def add_scores(self, texts: pa.Array, scores: np.ndarray) -> None:
        """Add to `scores`, which is contiguous float64 (texts, outputs)."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        start = 0
        for data, offsets in normalized_slices(texts):
            buffer = term_buffer(offsets, rows=PARTS + 1, spare=BITS)
            _add_scores(data, offsets, buffer, self._table, workspace, scores[start:])
            start += len(offsets) - 1
        self._idle.append(workspace)

    def _new_workspace(self) -> _Workspace:
        terms, width = self._table.rows.shape
        sums = np.zeros((PARTS, width), np.float32)
        return _Workspace(np.zeros(terms, np.uint32), np.zeros(2, np.int64), sums, ChunkCache.empty())


@inlined
def _list_bigrams(chunks: np.ndarray, slots: np.ndarray, column_of: np.ndarray, out: np.ndarray) -> int:
    """Write the buckets of the bigrams that lie between the chunks, and return their number."""
    count, previous = 0, TEXT_EDGE
    for slot in chunks:
        own = np.uint64(slot)
        if unpack(slots[own, PLACE])[1]:
            out[np.uint64(count)] = bucket = bigram_bucket(previous, slots[own, FIRST_WORD])
            prefetch(column_of, bucket)
            count, previous = count + 1, slots[own, LAST_WORD]
    out[count] = bigram_bucket(previous, TEXT_EDGE)
    return count + (count > 0)


@uncounted
def _gather(chunks: np.ndarray, n_words: int, buffer: np.ndarray, workspace: _Workspace) -> tuple[int, int]:
    """Append the chunks' columns to the parts of `buffer`, add up their sums, and return the parts' sizes."""
    cache, sums, words, grams, n_grams = workspace.cache, workspace.sums, buffer[0], buffer[1], 0
    firsts = buffer[PARTS, : len(chunks)]  # where each chunk's record starts
    for chunk, slot in enumerate(chunks):
        first, own_words, own_grams = unpack(cache.slots[np.uint64(slot), PLACE])
        firsts[chunk], at = first, first + sums.size
        copy_numbers(words, n_words, cache.columns, at, _WORD_RUN)
        copy_numbers(grams, n_grams, cache.columns, at + own_words, _GRAM_RUN)
        if (own_words > _WORD_RUN) | (own_grams > _GRAM_RUN):
            for i in range(_WORD_RUN, own_words, _WORD_RUN):
                copy_numbers(words, n_words + i, cache.columns, at + i, _WORD_RUN)
            for i in range(_GRAM_RUN, own_grams, _GRAM_RUN):
                copy_numbers(grams, n_grams + i, cache.columns, at + own_words + i, _GRAM_RUN)
        n_words, n_grams = n_words + own_words, n_grams + own_grams
    for lane in range(0, sums.size, _BOTH_LANES):
        total = zero_lanes(_BOTH_LANES)
        for first in firsts:
            total = add_lanes(total, load_lanes(cache.sums, first + lane, _BOTH_LANES))
        store_lanes(sums, lane, total)
    return n_words, n_grams


@inlined
def _to_columns(buckets: np.ndarray, table: TermTable, counts: np.ndarray) -> None:
    for i in range(len(buckets)):
        buckets[i] = column = table.column_of[buckets[i]]
        prefetch(table.rows, column * table.rows.shape[1])
        prefetch(counts, column)


@inlined
def _add_rows(columns: np.ndarray, factors: Any, rows: np.ndarray, sums: np.ndarray) -> None:
    for lane in range(0, len(sums), LANES):
        total = load_lanes(sums, lane, LANES)
        for i in range(len(columns)):
            row = load_lanes(rows, columns[i] * len(sums) + lane, LANES)
            total = add_lanes(total, scale_lanes(row, factors[i]))
        store_lanes(sums, lane, total)


@uncounted
def _score_part(
    columns: np.ndarray, in_sums: bool, spare: Any, rows: np.ndarray, workspace: Any, sums: Any, out: Any
) -> None:
    """Add one part's scores to `out`. `columns` lists each occurrence of a term, and is overwritten.

    `spare` is scratch space, which holds each occurrence's running count and then each listed term's factor.
    With `in_sums`, the sums already hold each term's row once for each occurrence. Each step is a loop of its
    own, so that no step waits for the memory that an earlier one reads.
    """
    counts, stamp = workspace.counts, np.uint32(workspace.stamps[_STAMP])
    for i in range(len(columns)):
        spare[i] = counts[columns[i]] = max(counts[columns[i]], stamp) + np.uint32(1)
    too_many = 0
    for at in range(0, len(columns), BITS):
        too_many |= first_bits(bits_above(spare, at, stamp + _MAX_REPEATS), len(columns) - at)
    in_sums = in_sums and not too_many
    if not in_sums:
        sums[:] = 0
    # A term is listed at its second occurrence if the sums hold it, and otherwise at its first.
    size = 0
    for at in range(0, len(columns), BITS):
        chosen = first_bits(bits_equal(spare, at, stamp + 1 + in_sums), len(columns) - at)
        while chosen:
            columns[np.uint64(size)] = columns[np.uint64(at + lowest_bit(chosen))]
            size, chosen = size + 1, without_lowest_bit(chosen)
    listed, factors, squares = columns[:size], spare.view(np.float32), np.float32(0)
    for i in range(len(listed)):
        count = np.uint32(counts[listed[i]] - stamp)
        tf = sublinear_tf(count)
        factors[i] = tf - np.float32(count * in_sums)
        # The first lane gains the squared idf times tf, and the length needs it times tf squared.
        squares += (tf * tf - tf) * rows[listed[i], 0]
    _add_rows(listed, factors, rows, sums)
    if squares + sums[0] > 0:
        scale = 1 / math.sqrt(squares + sums[0])
        for output in range(len(out)):
            out[output] += scale * sums[1 + output]


@inlined
def _next_stamp(workspace: _Workspace, most: int) -> None:
    """Start the counts of a new text, none of which will exceed `most`."""
    stamps = workspace.stamps
    if stamps[_NEXT_STAMP] >= 1 << 31:
        workspace.counts[:], stamps[_NEXT_STAMP] = 0, 0
    stamps[_STAMP] = stamps[_NEXT_STAMP]
    stamps[_NEXT_STAMP] += most


@uncounted
def _add_scores(
    data: np.ndarray, offsets: np.ndarray, buffer: Any, table: TermTable, workspace: _Workspace, out: Any
) -> None:
    cache, sums, rows = workspace.cache, workspace.sums, table.rows
    words, grams, spare = buffer[0], buffer[1], buffer[2]
    for row in range(len(offsets) - 1):
        text, size = data[offsets[row] :], offsets[row + 1] - offsets[row]
        _next_stamp(workspace, buffer.size)
        is_cached, n_bigrams = make_room(cache, size, rows.shape[1]), 0
        if is_cached:
            chunks = cache.found[: find_chunks(text, size, table, cache)]
            n_bigrams = _list_bigrams(chunks, cache.slots, table.column_of, words)
            n_words, n_grams = _gather(chunks, n_bigrams, buffer, workspace)
            _to_columns(words[:n_bigrams], table, workspace.counts)
        else:
            n_words, n_grams, _, _ = hash_terms(text, 0, size, words, grams)
            _to_columns(words[:n_words], table, workspace.counts)
            _to_columns(grams[:n_grams], table, workspace.counts)
        # The n-grams come first, while the bigrams' rows arrive from memory.
        _score_part(grams[:n_grams], is_cached, spare, rows, workspace, sums[1], out[row])
        ones = spare.view(np.float32)
        ones[:n_bigrams] = 1
        _add_rows(words[:n_bigrams], ones, rows, sums[0])
        _score_part(words[:n_words], is_cached, spare, rows, workspace, sums[0], out[row])

"""The product of texts' tf-idf vectors and a weight matrix, computed without building the vectors.

A text has about twenty character n-grams for each chunk, which is a run of characters between spaces. If none
of them were repeated, the text's product and its squared length would be sums over its chunks. So those sums
are cached for each chunk, and only the repeated n-grams need a correction, for their sublinear tf.
A text's result does not depend on what the cache holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import load_eight, prefetch
from sparkpool.learning.learners.weight_blocks import LANES, add_scaled, zero_blocks
from sparkpool.tokens.grams import PARTS, Grams, hash_terms, normalized_slices, sublinear_tf, term_buffer
from sparkpool.tokens.lexicon import mix

_MAX_CACHED_BYTES = 2048  # In a longer text most n-grams are repeated, so the cache would save little.
_MAX_REPEATS = 64  # Correcting the sums for more would cancel too many of float32's digits.
_CACHE_LINES = 1 << 19  # 32 MB, for about 170,000 chunks of English
_SLOTS = 1 << 19
_SUMS = 4  # With several running sums, an addition need not wait for the one before it.
_STAMP, _NEXT_STAMP, _USED_LINES, _USED_SLOTS = range(4)  # places in `_Workspace.state`
_Model = tuple[np.ndarray, np.ndarray]  # each bucket's column, and the terms' rows


class _Workspace(NamedTuple):
    """What one thread changes while it scores."""

    # uint32 (terms + 1,): a term's count in the current text, on top of a stamp that rises from text to text.
    # A value below the stamp is left over from an earlier text, so no count is ever reset.
    counts: np.ndarray
    slots: np.ndarray  # int64 (_SLOTS, 2): a chunk's hash, and its first line << 16 | its number of n-grams
    lines: np.ndarray  # float32 (_CACHE_LINES, LANES): for each chunk its summed rows, then its columns
    columns: np.ndarray  # the same memory as flat uint32
    chunks: np.ndarray  # int64 (2, n): the current text's chunk borders, and then hashes or slot values
    terms: np.ndarray  # uint32 (2, n): the buckets of a chunk that is new to the cache
    sums: np.ndarray  # float32 (_SUMS * lines of a row, LANES)
    state: np.ndarray


class TermScorer:
    """It may be used from several threads at once."""

    def __init__(self, grams: Grams, weights: np.ndarray) -> None:
        """`weights` is (terms, outputs). It may lack the last terms, which then have a weight of 0."""
        self._column_of = grams.columns_by_bucket(missing=np.uint32(grams.width))
        self._terms, outputs = grams.width + 1, weights.shape[1]
        self._row_lines = outputs // LANES + 1
        # A term's row holds its squared idf, and then its weights times its idf. Unknown terms share the
        # last row, of zeros.
        self._rows = zero_blocks(1, self._terms * self._row_lines)[0]
        rows = self._rows.reshape(self._terms, -1)
        rows[:-1, 0] = grams.idf**2
        np.multiply(weights, grams.idf[: len(weights), None], out=rows[: len(weights), 1 : 1 + outputs])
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
            buffer = term_buffer(offsets)
            _add_scores(data, offsets, buffer, (self._column_of, self._rows), workspace, scores[start:])
            start += len(offsets) - 1
        self._idle.append(workspace)

    def _new_workspace(self) -> _Workspace:
        lines = zero_blocks(1, _CACHE_LINES)[0]
        return _Workspace(
            np.zeros(self._terms, np.uint32),
            np.zeros((_SLOTS, 2), np.int64),
            lines,
            lines.reshape(-1).view(np.uint32),
            np.zeros((2, _MAX_CACHED_BYTES + 2), np.int64),
            term_buffer(np.array([0, _MAX_CACHED_BYTES])),
            zero_blocks(1, _SUMS * self._row_lines)[0],
            np.zeros(4, np.int64),
        )


@inlined
def _count(columns: np.ndarray, counts: np.ndarray, listed_at: Any, stamp: Any, listed: Any, n: Any) -> Any:
    """Count the columns. Those whose count reaches `listed_at` go to `listed[n:]`; return the new `n`."""
    for column in columns:
        counts[column] = count = max(counts[column], stamp) + np.uint32(1)
        listed[n] = column
        n += np.uint64(count == stamp + listed_at)
    return n


@inlined
def _home(hashed: int) -> int:
    """The slot at which the search for a chunk starts."""
    return hashed >> 40 & _SLOTS - 1


@uncounted
def _cut_chunks(data: np.ndarray, size: int, borders: np.ndarray, hashes: np.ndarray) -> int:
    """Write each chunk's start and stop to `borders` and its hash to `hashes`, and return their number."""
    count, was_blank = np.uint64(0), True
    for at in range(np.uint64(size)):
        borders[count] = at
        count += np.uint64((data[at] <= 32) != was_blank)
        was_blank = data[at] <= 32
    borders[count] = size
    chunks = int(np.int64(count) + 1) // 2
    for chunk in range(chunks):
        hashed, end = 0, borders[2 * chunk + 1]
        for at in range(borders[2 * chunk], end, 7):
            hashed = mix(hashed ^ hashed >> 32 ^ load_eight(data, at) & (1 << 8 * min(end - at, 7)) - 1)
        hashes[chunk] = hashed or 1  # 0 marks an empty slot.
    return chunks


@uncounted
def _store_chunk(grams: np.ndarray, column_of: np.ndarray, rows: np.ndarray, workspace: _Workspace) -> int:
    """Append a chunk's summed rows and known columns to the cache, and return the value for its slot."""
    lines, columns, sums, state = workspace.lines, workspace.columns, workspace.sums, workspace.state
    row_lines, first, known = len(sums) // _SUMS, state[_USED_LINES], 0
    own = columns[(first + row_lines) * LANES :]
    for bucket in grams:
        own[known] = column_of[bucket]
        known += own[known] != len(workspace.counts) - 1
    for line in range(row_lines):
        for lane in range(LANES):
            lines[first + line, lane] = 0
        for column in own[:known]:
            add_scaled(lines, first + line, rows, column * row_lines + line, np.float32(1))
    state[_USED_LINES] += row_lines + (known + LANES - 1) // LANES
    state[_USED_SLOTS] += 1
    return first << 16 | known


@uncounted
def _find_chunks(data: np.ndarray, n_chunks: int, column_of: Any, rows: Any, workspace: _Workspace) -> None:
    """Replace each chunk's hash by its slot's value. Chunks that the cache lacks are added to it."""
    slots, lines, terms, sums = workspace.slots, workspace.lines, workspace.terms, workspace.sums
    borders, found = workspace.chunks[0], workspace.chunks[1]
    for chunk in range(n_chunks):
        slot = _home(found[chunk])
        while slots[slot, 0] != found[chunk] and slots[slot, 0] != 0:
            slot = slot + 1 & _SLOTS - 1
        if slots[slot, 0] == 0:
            _, n_grams = hash_terms(data, borders[2 * chunk], borders[2 * chunk + 1], terms[0], terms[1])
            slots[slot, 0] = found[chunk]
            slots[slot, 1] = _store_chunk(terms[1, :n_grams], column_of, rows, workspace)
        found[chunk] = slots[slot, 1]
        for line in (0, len(sums) // _SUMS, len(sums) // _SUMS + 1):
            prefetch(lines, ((found[chunk] >> 16) + line) * LANES)


@uncounted
def _add_chunks(n_chunks: int, listed: np.ndarray, workspace: _Workspace) -> Any:
    """Add the chunks' cached sums, list the n-grams that are repeated, and return their number."""
    counts, lines, columns, sums = workspace.counts, workspace.lines, workspace.columns, workspace.sums
    row_lines, repeated, stamp = len(sums) // _SUMS, np.uint64(0), np.uint32(workspace.state[_STAMP])
    for chunk, found in enumerate(workspace.chunks[1, :n_chunks]):
        first, known = found >> 16, found & 0xFFFF
        for line in range(row_lines):
            add_scaled(sums, (chunk & _SUMS - 1) * row_lines + line, lines, first + line, np.float32(1))
        at = (first + row_lines) * LANES
        repeated = _count(columns[at : at + known], counts, np.uint32(2), stamp, listed, repeated)
    return repeated


@uncounted
def _to_columns(buckets: np.ndarray, column_of: np.ndarray, rows: np.ndarray, workspace: _Workspace) -> None:
    for i in range(len(buckets)):
        buckets[i] = column = column_of[buckets[i]]
        prefetch(rows, column * (len(workspace.sums) // _SUMS) * LANES)
        prefetch(workspace.counts, column)


@uncounted
def _add_whole_part(columns: np.ndarray, rows: np.ndarray, workspace: _Workspace, out: np.ndarray) -> None:
    """Score a part of the terms with no help from the cache."""
    counts, stamp = workspace.counts, np.uint32(workspace.state[_STAMP])
    distinct = _count(columns, counts, np.uint32(1), stamp, columns, np.uint64(0))
    _finish_part(columns[:distinct], False, rows, workspace, out)


@uncounted
def _finish_part(
    listed: np.ndarray, in_sums: bool, rows: np.ndarray, workspace: _Workspace, out: Any
) -> None:
    """Add the listed terms to the sums, scale those to unit length, add them to `out`, and clear them.

    With `in_sums`, the sums already hold each term once for each occurrence.
    """
    counts, sums, stamp = workspace.counts, workspace.sums, np.uint32(workspace.state[_STAMP])
    row_lines, squares = len(sums) // _SUMS, np.float32(0)
    for i in range(len(listed)):
        row, count = listed[i] * row_lines, np.uint32(counts[listed[i]] - stamp)
        tf = sublinear_tf(count)
        factor = tf - np.float32(count * in_sums)
        for line in range(row_lines):
            add_scaled(sums, (i & _SUMS - 1) * row_lines + line, rows, row + line, factor)
        # The first lane has just gained the squared idf times tf, and the length needs it times tf squared.
        squares += (tf * tf - tf) * rows[np.uint64(row), 0]
    for line in range(row_lines, len(sums)):
        add_scaled(sums, line % row_lines, sums, line, np.float32(1))
    if (squares + sums[0, 0]) > 0:
        scale = 1 / math.sqrt(squares + sums[0, 0])
        for output in range(1, len(out) + 1):
            out[output - 1] += scale * sums[output // LANES, output % LANES]
    for line in range(len(sums)):
        for lane in range(LANES):
            sums[line, lane] = 0


@uncounted
def _score_with_cache(
    text: np.ndarray, size: int, buffer: Any, model: _Model, workspace: _Workspace, out: Any
) -> bool:
    """Score the first `size` bytes of `text`. If the cache does not suit it, leave `out` and return False.

    The steps for words and for chunks alternate, so that one computes while the other's memory arrives.
    """
    slots, sums, state, (column_of, rows) = workspace.slots, workspace.sums, workspace.state, model
    borders, hashes, words, grams = workspace.chunks[0], workspace.chunks[1], buffer[0], buffer[1]
    most_lines = (size // 2 + 1) * (len(sums) // _SUMS + 2) + size // 4
    if size > _MAX_CACHED_BYTES or most_lines > _CACHE_LINES // 8:
        return False
    if state[_USED_LINES] + most_lines > _CACHE_LINES or state[_USED_SLOTS] > _SLOTS // 2:
        slots[:], state[_USED_LINES], state[_USED_SLOTS] = 0, 0, 0
    n_chunks, stamp = _cut_chunks(text, size, borders, hashes), _next_stamp(workspace, buffer.size)
    for hashed in hashes[:n_chunks]:
        prefetch(slots, 2 * _home(hashed))
    n_words, _ = hash_terms(text, 0, size, words, None)
    for bucket in words[:n_words]:
        prefetch(column_of, bucket)
    _find_chunks(text, n_chunks, column_of, rows, workspace)
    _to_columns(words[:n_words], column_of, rows, workspace)
    repeated = grams[: _add_chunks(n_chunks, grams, workspace)]
    for column in repeated:
        if workspace.counts[column] > stamp + _MAX_REPEATS:
            sums[:] = 0
            return False
    _finish_part(repeated, True, rows, workspace, out)
    _add_whole_part(words[:n_words], rows, workspace, out)
    return True


@uncounted
def _next_stamp(workspace: _Workspace, most: int) -> int:
    """Start the counts of a new text, none of which will exceed `most`."""
    state = workspace.state
    if state[_NEXT_STAMP] >= 1 << 31:
        workspace.counts[:], state[_NEXT_STAMP] = 0, 0
    state[_STAMP] = state[_NEXT_STAMP]
    state[_NEXT_STAMP] += most
    return state[_STAMP]


@uncounted
def _add_scores(
    data: np.ndarray, offsets: np.ndarray, buffer: Any, model: _Model, workspace: _Workspace, out: Any
) -> None:
    column_of, rows = model
    for row in range(len(offsets) - 1):
        text, size = data[offsets[row] :], offsets[row + 1] - offsets[row]
        if not _score_with_cache(text, size, buffer, model, workspace, out[row]):
            _next_stamp(workspace, buffer.size)
            sizes = hash_terms(text, 0, size, buffer[0], buffer[1])
            for part in range(PARTS):
                _to_columns(buffer[part, : sizes[part]], column_of, rows, workspace)
                _add_whole_part(buffer[part, : sizes[part]], rows, workspace, out[row])

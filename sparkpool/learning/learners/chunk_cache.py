"""A cache of what each chunk of text adds to a linear model's scores.

A chunk is a run of characters between spaces. It determines its character n-grams, its words, and the bigrams
within it. Its record holds the columns of those terms, and for each of the two parts the sum of their rows.
"""

import secrets
from typing import Any, NamedTuple

import numpy as np

from sparkpool.arrays import aligned_zeros
from sparkpool.compiled import inlined, uncounted
from sparkpool.intrinsics import (
    BITS,
    add_lanes,
    bits_above,
    load_eight,
    load_lanes,
    lowest_bit,
    prefetch,
    store_lanes,
    without_lowest_bit,
    zero_lanes,
)
from sparkpool.tokens.gram_hashes import PARTS, hash_terms, term_buffer
from sparkpool.tokens.lexicon import mix

LANES = 8  # A term's row is padded to a multiple of this.
MAX_BYTES = 2048  # In a longer text most n-grams are repeated, so the cache would save little.
CAPACITY = 1 << 23  # numbers in all records: 32 MB, for about 170,000 chunks of English
_SLOTS = 1 << 19
_LINE = 16  # numbers in a line of the processor's cache
# A slot holds a chunk's hash, the place of its record, and the hashes of its first and last word.
_HASH, PLACE, FIRST_WORD, LAST_WORD = range(4)
USED_NUMBERS, _USED_SLOTS = range(2)


class TermTable(NamedTuple):
    column_of: np.ndarray  # uint32: each bucket's column. Unknown terms share the last one.
    rows: np.ndarray  # float32 (columns, a multiple of LANES)


class ChunkCache(NamedTuple):
    """A record is the sums of both parts, and then the columns of both."""

    slots: np.ndarray  # int64 (_SLOTS, 4), with open addressing
    sums: np.ndarray  # float32: the records
    columns: np.ndarray  # the same memory as uint32
    used: np.ndarray  # int64 (2,)
    borders: np.ndarray  # int64: the start and the stop of each chunk of the current text
    found: np.ndarray  # int64: their hashes, and then their slots
    terms: np.ndarray  # uint32 (PARTS, n): the buckets of a new chunk
    # A chunk is known only by its 64-bit hash. With a random seed, nobody can craft a collision.
    seed: int

    @classmethod
    def empty(cls) -> "ChunkCache":
        records = aligned_zeros(CAPACITY, np.float32)
        borders, found = np.zeros((2, MAX_BYTES + 2), np.int64)
        slots, terms = aligned_zeros(4 * _SLOTS, np.int64), term_buffer(np.array([0, MAX_BYTES]))
        used, seed = np.zeros(2, np.int64), secrets.randbits(63)
        return cls(slots.reshape(-1, 4), records, records.view(np.uint32), used, borders, found, terms, seed)


@inlined
def _pack(first: int, n_words: int, n_grams: int) -> int:
    return first << 32 | n_words << 16 | n_grams


@inlined
def unpack(place: int) -> tuple[int, int, int]:
    """Where a record starts, and how many columns it has in each part."""
    return place >> 32, place >> 16 & 0xFFFF, place & 0xFFFF


@inlined
def first_bits(bits: int, count: int) -> int:
    """Keep only the lowest `count` bits."""
    return bits if count >= BITS else bits & ~(-1 << count)


@inlined
def _home(hashed: int) -> int:
    """The slot at which the search for a chunk starts."""
    return hashed >> 40 & _SLOTS - 1


@inlined
def make_room(cache: ChunkCache, size: int, width: int) -> bool:
    """Empty the cache if a text of `size` bytes might not fit. Return whether the cache suits such a text."""
    # A byte gives at most 6 columns. Each chunk also gets two spare cache lines, because its record is
    # aligned, and its columns are read in runs that may pass its end.
    most = (size // 2 + 1) * (PARTS * width + 2 * _LINE) + 6 * size
    if size > MAX_BYTES or most > CAPACITY // 8:
        return False
    if cache.used[USED_NUMBERS] + most > CAPACITY or cache.used[_USED_SLOTS] > _SLOTS // 2:
        cache.slots[:], cache.used[:] = 0, 0
    return True


@uncounted
def _cut_chunks(data: np.ndarray, size: int, cache: ChunkCache) -> int:
    """Write the chunks' borders and hashes, and return their number."""
    borders, count, before = cache.borders, 0, 0
    for at in range(0, size + 1, BITS):
        inside = first_bits(bits_above(data, at, 32), size - at)
        edges, before = inside ^ (inside << 1 | before), inside >> BITS - 1 & 1
        while edges:
            borders[np.uint64(count)] = at + lowest_bit(edges)
            count, edges = count + 1, without_lowest_bit(edges)
    chunks = count // 2
    for chunk in range(chunks):
        hashed, end = cache.seed, borders[np.uint64(2 * chunk + 1)]
        for at in range(borders[np.uint64(2 * chunk)], end, 7):
            hashed = mix(hashed ^ hashed >> 32 ^ load_eight(data, at) & (1 << 8 * min(end - at, 7)) - 1)
        cache.found[np.uint64(chunk)] = hashed or 1  # 0 marks an empty slot.
        prefetch(cache.slots, 4 * _home(hashed))
    return chunks


@uncounted
def _store_chunk(data: np.ndarray, chunk: int, slot: Any, table: TermTable, cache: ChunkCache) -> None:
    (column_of, rows), terms = table, cache.terms
    start, stop = cache.borders[2 * chunk], cache.borders[2 * chunk + 1]
    n_words, n_grams, first_word, last_word = hash_terms(data, start, stop, terms[0], terms[1])
    # The bigrams with the start and the end are the second and the last term. They belong to the text.
    terms[0, 1] = terms[0, max(n_words - 2, 0)]
    sizes, width, first = (max(n_words - 2, 0), n_grams), rows.shape[1], cache.used[USED_NUMBERS]
    for part in range(PARTS):
        for i in range(sizes[part]):
            terms[part, i] = column = column_of[terms[part, i]]
            prefetch(rows, column * width)
    end = first + PARTS * width
    for part in range(PARTS):
        part_start = end
        for column in terms[part, : sizes[part]]:
            cache.columns[np.uint64(end)] = column
            # A chunk with a word keeps one column for it even if it is unknown, to show that it has one.
            end += column != len(rows) - 1 or (part == 0 and end == part_start)
        for lane in range(0, width, LANES):
            total = zero_lanes(LANES)
            for column in cache.columns[part_start:end]:
                total = add_lanes(total, load_lanes(rows, column * width + lane, LANES))
            store_lanes(cache.sums, first + part * width + lane, total)
    cache.used[USED_NUMBERS] = end + -end % _LINE
    cache.used[_USED_SLOTS] += 1
    own, place = cache.slots[slot], _pack(first, part_start - first - PARTS * width, end - part_start)
    own[_HASH], own[PLACE], own[FIRST_WORD], own[LAST_WORD] = cache.found[chunk], place, first_word, last_word


@uncounted
def find_chunks(data: np.ndarray, size: int, table: TermTable, cache: ChunkCache) -> int:
    """List the slots of the chunks in the first `size` bytes in `cache.found`, and return their number.

    Chunks that the cache lacks are added to it.
    """
    slots, found = cache.slots, cache.found[: _cut_chunks(data, size, cache)]
    for chunk, hashed in enumerate(found):
        slot = np.uint64(_home(hashed))
        while slots[slot, _HASH] != hashed:
            if slots[slot, _HASH] == 0:
                _store_chunk(data, chunk, slot, table, cache)
            else:
                slot = np.uint64(np.int64(slot) + 1 & _SLOTS - 1)
        found[chunk], first = slot, unpack(slots[slot, PLACE])[0]
        for offset in (0, PARTS * table.rows.shape[1], PARTS * table.rows.shape[1] + _LINE):
            prefetch(cache.sums, first + offset)
    return len(found)

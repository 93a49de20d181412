"""A hash table from byte strings to integers, held in two arrays so that it can be memory-mapped.

It uses open addressing with linear probing. A slot is two int64. The first is the key's head: its first seven
bytes and its length. The second packs the value (high half) with the key's offset in the array of keys (low
half). Most words fit in the head, so finding them takes one memory access. A key's home is the slot that it
hashes to. The layout and the hash are part of the model format.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.compiled import compiled, inlined, uncounted
from sparkpool.intrinsics import load_eight, prefetch
from sparkpool.tokens.texts import buffers_of

UNKNOWN = -1
PADDING = 8  # Keys are read eight bytes at a time, so a buffer needs this many spare bytes.
_END = 0xFF  # This byte ends each stored key, and never occurs in UTF-8.
_HEAD = 7
_MIX = np.uint64(0x2545F4914F6CDD1D)
_NO_HEAD = -1  # This equals no slot's head.
_AHEAD = 48  # How many keys ahead to prefetch.


@dataclass(frozen=True)
class Spans:
    """Byte strings that share a buffer: `data[starts[i]:stops[i]]`. `data` ends with PADDING spare bytes."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, strings: pa.Array) -> "Spans":
        data, offsets = buffers_of(strings)
        padded = np.concatenate([data, np.zeros(PADDING, np.uint8)])
        return cls(padded, offsets[:-1].astype(np.int32), offsets[1:].astype(np.int32))

    def take(self, chosen: np.ndarray) -> "Spans":
        return Spans(self.data, self.starts[chosen], self.stops[chosen])

    def strings(self) -> list[str]:
        view = self.data.data
        return [
            str(view[a:b], "utf-8", "replace")
            for a, b in zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        ]


@inlined
def _head_from(eight: int, length: int) -> int:
    """Pack a key's first seven bytes and its length. The result is never 0, which marks an empty slot."""
    return eight & ((1 << 8 * min(length, _HEAD)) - 1) | (min(length, 126) + 1) << 56


@inlined
def _head_of(data: np.ndarray, start: int, length: int) -> int:
    return _head_from(load_eight(data, start), length)


@inlined
def mix(number: int | np.uint64) -> int:
    """One multiplicative hashing step. It is unsigned, since signed overflow is undefined to the compiler."""
    return np.int64(np.uint64(number) * _MIX)  # type: ignore[return-value]


@inlined
def _home_of(data: np.ndarray, start: int, length: int, head: int) -> int:
    """Hash a whole key, seven bytes at a time. The caller reduces the result to a slot."""
    mixed = mix(head)
    for at in range(_HEAD, length, _HEAD):
        mixed = mix(mixed ^ mixed >> 32 ^ _head_of(data, start + at, length - at))
    return mix(mixed ^ mixed >> 32) >> 32


@inlined
def _probe(
    slots: np.ndarray, keys: np.ndarray, data: np.ndarray, start: int, length: int, head: int, home: int
) -> int:
    """The slot that holds the key, or the empty one where it belongs."""
    slot = home & (len(slots) - 1)
    while slots[slot, 0] != 0:
        if slots[slot, 0] == head:
            if length <= _HEAD:
                break
            offset = slots[slot, 1] & 0xFFFFFFFF
            if offset + length < len(keys) and keys[offset + length] == _END:
                differences = load_eight(keys, offset + length - 8) ^ load_eight(data, start + length - 8)
                for at in range(_HEAD, length - 8, 8):
                    differences |= load_eight(keys, offset + at) ^ load_eight(data, start + at)
                if not differences:
                    break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inlined
def value_of(slots: np.ndarray, keys: np.ndarray, data: np.ndarray, start: int, length: int) -> int:
    """The value of the key `data[start:start + length]`, or UNKNOWN."""
    head = _head_of(data, start, length)
    slot = _probe(slots, keys, data, start, length, head, _home_of(data, start, length, head))
    return slots[slot, 1] >> 32 if slots[slot, 0] else UNKNOWN


@partial(compiled, nogil=False)  # Releasing the GIL for one word would make threads queue for it.
def _get(slots: np.ndarray, keys: np.ndarray, padded: Any) -> int:
    return value_of(slots, keys, padded, 0, len(padded) - PADDING)


@uncounted
def _look_up_at_home(
    slots: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    values: np.ndarray,
    heads: np.ndarray,
    others: np.ndarray,
) -> int:
    """The fast first pass of a look-up: find the short keys that lie in their home slot, as most words do.

    The indices of all other keys go to `others`, and their number is returned. No loop has a branch to
    mispredict, and hashing is a loop of its own so that it vectorises.
    """
    for i in range(len(starts)):
        heads[i] = load_eight(data, starts[i])
    for i in range(len(starts)):
        head = _head_from(heads[i], stops[i] - starts[i])
        values[i] = _home_of(data, 0, 0, head) & (len(slots) - 1)
        heads[i] = head if stops[i] - starts[i] <= _HEAD else _NO_HEAD
    count = np.uint64(0)
    for i in range(len(starts)):
        prefetch(slots, 2 * values[np.uint64(min(i + _AHEAD, len(starts) - 1))])
        slot = np.uint32(values[i])
        values[i] = slots[slot, 1] >> 32
        others[count] = i
        count += np.uint64(slots[slot, 0] != heads[i])
    return int(count)


@uncounted
def _look_up(
    slots: np.ndarray,
    keys: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    values: np.ndarray,
    chosen: np.ndarray,
) -> int:
    """The second pass: probe for the keys at the indices `chosen`, and write their values.

    The indices of missing keys move to the front of `chosen`, and their number is returned. The first two
    loops only hash and prefetch, so that the cache misses of different keys overlap.
    """
    for i in chosen:
        length = stops[i] - starts[i]
        values[i] = _home_of(data, starts[i], length, _head_of(data, starts[i], length)) & (len(slots) - 1)
        prefetch(slots, 2 * values[i])
    for i in chosen:
        prefetch(keys, slots[values[i], 1] & 0xFFFFFFFF)
    count = np.uint64(0)
    for i in chosen:
        length = stops[i] - starts[i]
        slot = _probe(slots, keys, data, starts[i], length, _head_of(data, starts[i], length), values[i])
        values[i] = slots[slot, 1] >> 32 if slots[slot, 0] else UNKNOWN
        chosen[count] = i
        count += np.uint64(values[i] == UNKNOWN)
    return int(count)


@uncounted
def _insert(
    slots: np.ndarray,
    keys: np.ndarray,
    used: int,
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    added: np.ndarray,
) -> int:
    """Insert the missing keys, and return how many bytes of `keys` are then used.

    Each key's slot goes to `places`, and `added` marks the new ones. The caller makes sure that there is
    room.
    """
    for i in range(len(starts)):
        start, length = starts[i], stops[i] - starts[i]
        head = _head_of(data, start, length)
        places[i] = slot = _probe(slots, keys, data, start, length, head, _home_of(data, start, length, head))
        if slots[slot, 0] == 0:
            slots[slot, 0] = head
            slots[slot, 1] = np.int64(values[i]) << 32 | used
            for at in range(length):
                keys[used + at] = data[start + at]
            keys[used + length] = _END
            used += length + 1
            added[i] = True
    return used


class Lexicon:
    """A read-only map from byte strings to int32, which looks up many keys in one call."""

    def __init__(self, slots: np.ndarray, keys: np.ndarray) -> None:
        self.slots = slots  # int64 (n, 2), where n is a power of two; at most half are filled
        self.keys = keys  # uint8: all the keys, each followed by _END

    @classmethod
    def of(cls, keys: Spans, values: np.ndarray) -> "Lexicon":
        """Build a lexicon. If a key is repeated, its first value wins. Early keys are found fastest."""
        growing = GrowingLexicon()
        growing.insert(keys, values)
        return cls(_frozen(growing.slots), _frozen(growing.keys[: growing.used]))

    def look_up(self, spans: Spans) -> np.ndarray:
        """The int32 value of each span, or UNKNOWN."""
        return self.find(spans)[0]

    def find(self, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
        """What `look_up` gives, and the indices of the spans that were not found."""
        values, heads, others = (np.empty(len(spans.starts), kind) for kind in ("i4", "i8", "u4"))
        (slots, keys), arrays = self.arrays(), (spans.data, spans.starts, spans.stops, values)
        left = _look_up_at_home(slots, *arrays, heads, others)
        return values, others[: _look_up(slots, keys, *arrays, others[:left])].astype(np.int64)

    def get(self, key: str) -> int:
        return _get(self.slots, self.keys, key.encode() + bytes(PADDING))

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The first two arguments of `value_of`."""
        return _frozen(self.slots), _frozen(self.keys)

    def entries(self) -> tuple[Spans, np.ndarray]:
        """Keys and values, in the order of insertion."""
        filled = self.slots[self.slots[:, 0] != 0, 1]
        filled = filled[np.argsort(filled & 0xFFFFFFFF)]
        data = np.concatenate([self.keys, np.zeros(PADDING, np.uint8)])
        starts = (filled & 0xFFFFFFFF).astype(np.int32)
        stops = np.flatnonzero(data == _END).astype(np.int32)
        return Spans(data, starts, stops), (filled >> 32).astype(np.int32)


class GrowingLexicon(Lexicon):
    """A lexicon that takes new keys, and rehashes when it would be more than half full."""

    def __init__(self, slots: int = 2) -> None:
        super().__init__(np.zeros((slots, 2), np.int64), np.zeros(0, np.uint8))
        self.count = 0
        self.used = 0  # bytes of `keys`

    def insert(self, keys: Spans, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add the missing keys. Return each key's slot, valid until the next call, and which are new."""
        count = self.count + len(values)
        size = self.used + int((keys.stops - keys.starts).sum()) + len(values)
        if size > len(self.keys):
            self.keys = np.concatenate([self.keys, np.zeros(size, np.uint8)])
        if 2 * count > len(self.slots):
            old = self.entries()
            self.slots = np.zeros((1 << (2 * count - 1).bit_length(), 2), np.int64)
            self.count = self.used = 0
            self.insert(*old)
        places, added = np.empty(len(values), np.int64), np.zeros(len(values), bool)
        arrays = (keys.data, keys.starts, keys.stops, values.astype(np.int32), places, added)
        self.used = _insert(self.slots, self.keys, self.used, *arrays)
        self.count += int(added.sum())
        return places, added

    def values_at(self, places: np.ndarray) -> np.ndarray:
        return self.slots[places, 1] >> 32

    def set_values(self, places: np.ndarray, values: np.ndarray) -> None:
        self.slots[places, 1] = values.astype(np.int64) << 32 | self.slots[places, 1] & 0xFFFFFFFF


def _frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Mapped arrays are read-only, and numba would compile again for writable ones."""
    view = array.view()
    view.flags.writeable = False
    return view

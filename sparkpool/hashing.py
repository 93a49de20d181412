"""A fast 64-bit hash of many byte strings at once. Stored data depends on its values."""

import numpy as np

from sparkpool.compiled import compiled


@compiled
def murmur_hashes(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """uint64 (strings,): MurmurHash64A, with seed 1, of the bytes between each offset and the next."""
    factor, shift = np.uint64(0xC6A4A7935BD1E995), np.uint64(47)
    keys = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(keys)):
        start, stop = offsets[i], offsets[i + 1]
        key = np.uint64(1) ^ np.uint64(stop - start) * factor
        for at in range(start, stop, 8):
            part = np.uint64(0)
            for j in range(min(8, stop - at)):
                part |= np.uint64(data[at + j]) << np.uint64(8 * j)
            if at + 8 <= stop:
                part *= factor
                part = (part ^ part >> shift) * factor
            key = (key ^ part) * factor
        key = (key ^ key >> shift) * factor
        keys[i] = key ^ key >> shift
    return keys

"""64-bit hashes of many strings at once. Stored data depends on their values."""

from typing import Any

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


def sip_hashes(values: np.ndarray, **options: Any) -> np.ndarray:
    """uint64 (values,), the same in every process. `options` are those of pandas' `hash_array`."""
    # Tasks call this in threads. If they imported `pandas.util` at once, they would deadlock on the locks of
    # its modules; at the top of the package, one waits for the other.
    import pandas

    return pandas.util.hash_array(values, categorize=False, **options)

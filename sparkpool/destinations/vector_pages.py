"""The Parquet pages of a column of float32 lists that all have one length.

Parquet gives every number a repetition and a definition level, and pyarrow spends far longer on those than on
the numbers. Here every row has the same levels, and the numbers are written from the memory that holds them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from sparkpool.compiled import uncounted
from sparkpool.destinations.thrift import I32, STRUCT, encode, varint

_MIN_WIDTH = 32  # pyarrow packs the levels of shorter lists into fewer bytes.
_PAGE_NUMBERS = 1 << 18
# The numbers of page types and encodings in parquet.thrift.
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
# The numbers of PageHeader's fields.
_TYPE, _BYTES, _COMPRESSED_BYTES, _DATA_HEADER, _DICTIONARY_HEADER = 1, 2, 3, 5, 7
# The numbers of DataPageHeader's fields. DictionaryPageHeader has the same first two.
_COUNT, _ENCODING, _DEFINITION_ENCODING, _REPETITION_ENCODING = 1, 2, 3, 4


@dataclass(frozen=True)
class VectorPages:
    values: np.ndarray  # (rows, width): float32, or uint8 indices into `dictionary`
    dictionary: np.ndarray | None
    defined: int  # the definition level of a number that is not null

    @classmethod
    def of(cls, field: pa.Field, column: pa.ChunkedArray, few_values: bool) -> Self | None:
        """None unless the column holds such lists, with no nulls. With `few_values`, try a dictionary."""
        if column.null_count or not (_is_float_list(field.type) and _is_float_list(column.type)):
            return None
        lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        numbers, offsets = lists.flatten(), _as_numpy(lists.offsets, np.int32)
        width = len(numbers) // len(lists)
        if width < _MIN_WIDTH or numbers.null_count or (np.diff(offsets) != width).any():
            return None
        values, dictionary = _as_numpy(numbers, np.float32), None
        if few_values:
            indices, distinct = np.empty(len(values), np.uint8), np.zeros(256, np.uint32)
            if count := _index_values(values.view(np.uint32), np.zeros(1 << 16, np.uint8), distinct, indices):
                values, dictionary = indices, distinct[:count].view(np.float32)
        return cls(
            values.reshape(-1, width), dictionary, 1 + field.nullable + field.type.value_field.nullable
        )

    @property
    def encodings(self) -> list[int]:
        return [_PLAIN, _RLE] if self.dictionary is None else [_PLAIN, _RLE, _RLE_DICTIONARY]

    def dictionary_page(self) -> bytes:
        if self.dictionary is None:
            return b""
        own = {_COUNT: (I32, len(self.dictionary)), _ENCODING: (I32, _PLAIN)}
        header = _header(_DICTIONARY_PAGE, self.dictionary.nbytes, {_DICTIONARY_HEADER: (STRUCT, own)})
        return header + self.dictionary.tobytes()

    def data_pages(self) -> Iterator[bytes | pa.Buffer]:
        """The bytes of the pages, in several parts each."""
        width = self.values.shape[1]
        page_rows = max(1, _PAGE_NUMBERS // width)
        for start in range(0, len(self.values), page_rows):
            page = self.values[start : start + page_rows]
            before, after = _page_frame(len(page), width, self.defined, self.dictionary is not None)
            yield from (before, pa.py_buffer(page.reshape(-1)), after)


@lru_cache(maxsize=16)
def _page_frame(rows: int, width: int, defined: int, has_dictionary: bool) -> tuple[bytes, bytes]:
    """The bytes before and after the values of a data page."""
    count = rows * width
    # A repetition level of 0 starts a row, and 1 continues it.
    levels = (_run(1, 0) + _run(width - 1, 1)) * rows, _run(count, defined)
    before, after = b"".join(len(each).to_bytes(4, "little") + each for each in levels), b""
    if has_dictionary:
        # The indices have eight bits, and form one bit-packed run of whole groups of eight.
        after = bytes(-count % 8)
        before += bytes([8]) + varint((count + len(after)) // 8 << 1 | 1)
    encoding, value_bytes = (_RLE_DICTIONARY, count) if has_dictionary else (_PLAIN, 4 * count)
    own = {_COUNT: (I32, count), _ENCODING: (I32, encoding)}
    own |= {_DEFINITION_ENCODING: (I32, _RLE), _REPETITION_ENCODING: (I32, _RLE)}
    header = _header(_DATA_PAGE, len(before) + value_bytes + len(after), {_DATA_HEADER: (STRUCT, own)})
    return header + before, after


def _is_float_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and kind.value_type == pa.float32()


def _as_numpy(array: pa.Array, dtype: type) -> np.ndarray:
    """Unlike `to_numpy`, this does not import pandas."""
    values: np.ndarray = np.frombuffer(array.buffers()[1] or b"", dtype, len(array), 4 * array.offset)
    values.flags.writeable = False  # numba would compile again for a writable array.
    return values


def _run(count: int, level: int) -> bytes:
    return varint(count << 1) + bytes([level])


def _header(page_type: int, size: int, own: dict[int, tuple[int, object]]) -> bytes:
    return encode({_TYPE: (I32, page_type), _BYTES: (I32, size), _COMPRESSED_BYTES: (I32, size), **own})


@uncounted
def _index_values(bits: np.ndarray, index_of: np.ndarray, distinct: np.ndarray, out: np.ndarray) -> int:
    """List the distinct floats, write each value's index to `out`, and return how many there are.

    The levels of compact features all differ in their first 16 bits, so those serve as a perfect hash. For
    other values, or for more than 256, this gives up and returns 0.
    """
    distinct[0], count = bits[0], 1
    for i in range(len(bits)):
        prefix = bits[i] >> np.uint32(16)
        if distinct[index_of[prefix]] != bits[i]:
            if count == len(distinct) or distinct[index_of[prefix]] >> np.uint32(16) == prefix:
                return 0
            index_of[prefix], distinct[count] = count, bits[i]
            count += 1
        out[i] = index_of[prefix]
    return count

"""Reading word vectors from Parquet files with a word and a vector column, as MLlib's Word2Vec saves them."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkpool.arrays import LIST_TYPES
from sparkpool.store.location import Location
from sparkpool.vectors.file_bytes import Unreadable, excerpt
from sparkpool.vectors.table import WordBlock, WordVectors, check_size, gather_words

_BATCH_ROWS = 2048


def read_parquet(files: list[Location], scratch: Path) -> WordVectors:
    count = 0
    for location in files:
        with location.open() as file:
            count += pq.read_metadata(file).num_rows
    check_size(count)
    return gather_words(_rows(files), scratch, "parquet", count)


def _holds_words(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _holds_vectors(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):  # MLlib's Vector, as getVectors() gives it
        return [field.name for field in kind] == ["type", "size", "indices", "values"]
    is_list = isinstance(kind, LIST_TYPES)
    return is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _columns(schema: pa.Schema) -> list[str]:
    """The names of the word and vector columns, chosen by type and, where several fit, by name."""
    chosen = []
    for name, fits in (("word", _holds_words), ("vector", _holds_vectors)):
        fitting = [field.name for field in schema if fits(field.type)]
        named = [column for column in fitting if column.lower() == name] or fitting
        if len(named) != 1 or schema.names.count(named[0]) != 1:
            listed = ", ".join(f"{field.name} ({field.type})" for field in list(schema)[:10])
            raise Unreadable(
                f"It is unclear which column is the {name}; its columns are {listed}. "
                "Give a column of strings named word, and a column of lists of numbers named vector."
            )
        chosen += named
    return chosen


def _rows(files: list[Location]) -> Iterator[WordBlock]:
    dimensions = None
    for location in files:
        with location.open() as file:
            table = pq.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            word, vector = _columns(table.schema_arrow)
            for batch in table.iter_batches(_BATCH_ROWS, columns=[word, vector], use_threads=False):
                words = batch[word].cast(pa.large_string()).view(pa.large_binary()).to_pylist()
                if None in words:
                    raise Unreadable(
                        "A word is null. Remove its row; if pandas took a word such as 'null' or 'nan' for a "
                        "missing value, read the source again with keep_default_na=False."
                    )
                vectors = batch[vector]
                if pa.types.is_struct(vectors.type):
                    if pc.any(pc.struct_field(vectors, "indices").is_valid()).as_py():
                        raise Unreadable("It holds sparse vectors. Convert them with vector_to_array.")
                    vectors = pc.struct_field(vectors, "values")
                lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
                dimensions = int(lengths[0]) if dimensions is None else dimensions
                check_size(0, dimensions)
                if (ragged := lengths != dimensions).any():
                    bad = ragged.argmax()
                    raise Unreadable(
                        f"The vector of {excerpt(words[bad])} has {lengths[bad]:,} numbers, "
                        f"and those before it have {dimensions:,}. Remove its row."
                    )
                yield words, vectors.flatten().to_numpy(zero_copy_only=False).reshape(-1, dimensions)

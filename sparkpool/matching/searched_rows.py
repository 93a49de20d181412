"""The searched side of a match, gathered on the driver: its distinct texts, and the rows that have each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.destinations.destination import Exclusion
from sparkpool.engine.interface import Batches
from sparkpool.errors import SparkpoolError
from sparkpool.matching.match_columns import MATCH_TEXT, TEXT
from sparkpool.pipeline.remaining_rows import is_excluded
from sparkpool.pipeline.row_hashes import hash_rows
from sparkpool.tokens.texts import TextJoin, numbers_of, plain_texts

MAX_ROWS = 3_000_000
MAX_BYTES = 1_000_000_000  # of their texts
_PASS_BYTES = 256 << 20  # fetched in one pass, so that a Spark driver's JVM never holds more
_KEY_BYTES = 64  # a guess at a row's key, for the size of a pass
_TEXT_HASH, _KEY_HASH = "text_hash", "key_hash"
SMALLER_CORPUS = (
    "Search the smaller corpus and give the larger as --input, which has no limit; or match against one "
    "part at a time."
)


def has_text(texts: pa.Array) -> np.ndarray:
    """bool (texts,). An empty text, or one of whitespace, matches nothing."""
    return numbers_of(pc.match_substring_regex(texts, r"[^\s\pZ]")) > 0


@dataclass(frozen=True)
class SearchedColumns:
    """How to read a batch of the searched corpus, which has the text columns and then the keys."""

    join: TextJoin
    keys: pa.Schema  # as they are written
    rules: Sequence[Exclusion]  # on the keys or the text, under the names that those have in the output

    def texts_of(self, batch: pa.RecordBatch) -> pa.Array:
        return plain_texts(self.join(batch.columns[: -len(self.keys)]))


@dataclass(frozen=True, eq=False)
class SearchedRows:
    """Texts are numbered in the order of their first keys, so nothing depends on how the rows were read."""

    texts: pa.Array  # distinct
    hashes: np.ndarray  # uint64 (texts,)
    row_starts: np.ndarray  # int64 (texts + 1,): where each text's rows are in the next two
    keys: list[pa.Array]  # the columns that identify a row, in rising order within each text
    key_hashes: np.ndarray  # uint64 (rows,)

    @property
    def text_bytes(self) -> int:
        return int(numbers_of(pc.binary_length(self.texts)).sum())

    @classmethod
    def read(cls, corpus: Batches, columns: SearchedColumns) -> "SearchedRows":
        size = corpus.fold(partial(_measure, columns), "Measuring the searched texts")
        passes = ceil((size.bytes + _KEY_BYTES * size.rows) / _PASS_BYTES)
        tasks = (partial(_fetch, columns, passes, number) for number in range(passes))
        fetched = (corpus.fold(task, "Reading the searched texts") for task in tasks)
        if not (batches := [batch for each in fetched for batch in each.batches]):
            raise SparkpoolError(
                "No row of the searched corpus has a text, so nothing could match. "
                "Check the corpus and its text column."
            )
        rows, key_names = pa.Table.from_batches(batches), columns.keys.names
        by_key = pc.sort_indices(rows, [(name, "ascending") for name in (*key_names, _TEXT_HASH)]).to_numpy()
        hashes = rows[_TEXT_HASH].to_numpy()[by_key]
        _, firsts, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        by_text, firsts_in_order = by_key[np.argsort(firsts[copy_of], kind="stable")], np.sort(firsts)
        return cls(
            rows[TEXT].take(by_key[firsts_in_order]).combine_chunks(),
            hashes[firsts_in_order],
            np.append(0, np.cumsum(np.bincount(copy_of)[np.argsort(firsts)])),
            [rows[name].take(by_text).combine_chunks() for name in key_names],
            rows[_KEY_HASH].to_numpy()[by_text],
        )


@dataclass(frozen=True)
class _CorpusSize:
    """It refuses as soon as a task or a merge passes a limit, so a huge corpus is never read to its end."""

    rows: int = 0
    bytes: int = 0

    def merge(self, other: "_CorpusSize") -> "_CorpusSize":
        total = _CorpusSize(self.rows + other.rows, self.bytes + other.bytes)
        if total.rows > MAX_ROWS or total.bytes > MAX_BYTES:
            raise SparkpoolError(
                f"The searched corpus is past the limit of {MAX_ROWS:,} rows and {MAX_BYTES / 1e9:g} GB of "
                f"text. {SMALLER_CORPUS}"
            )
        return total


def _measure(columns: SearchedColumns, batches: Iterator[pa.RecordBatch]) -> _CorpusSize:
    size = _CorpusSize()
    for batch in batches:
        lengths = numbers_of(pc.binary_length(columns.texts_of(batch)))
        size = size.merge(_CorpusSize(batch.num_rows, int(lengths.sum())))
    return size


@dataclass(frozen=True)
class _FetchedRows:
    batches: list[pa.RecordBatch]

    def merge(self, other: "_FetchedRows") -> "_FetchedRows":
        return _FetchedRows(self.batches + other.batches)


def _fetch(
    columns: SearchedColumns, passes: int, number: int, batches: Iterator[pa.RecordBatch]
) -> _FetchedRows:
    """The rows that fall to pass `number`, if they have a text and were not erased."""
    fetched = []
    for batch in filter(len, batches):
        texts, keys = columns.texts_of(batch), batch.columns[-len(columns.keys) :]
        hashes, key_hashes = hash_rows([texts]), hash_rows(keys)
        named = {field.name: key.cast(field.type) for field, key in zip(columns.keys, keys, strict=True)}
        rows = pa.RecordBatch.from_pydict(named | {TEXT: texts, _TEXT_HASH: hashes, _KEY_HASH: key_hashes})
        is_chosen = has_text(texts) & ((hashes ^ key_hashes >> 1) % passes == number)
        is_chosen &= ~is_excluded(columns.rules, rows.append_column(MATCH_TEXT, texts))
        if is_chosen.any():
            fetched.append(rows.filter(is_chosen))
    return _FetchedRows(fetched)

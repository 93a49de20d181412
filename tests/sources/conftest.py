import pickle
from dataclasses import dataclass

import pyarrow as pa
import pytest

from sparkpool.engine.interface import InlineEngine
from sparkpool.sources.files import (
    BadRow,
    ReadOptions,
    list_files,
    open_corpus,
    splits,
    survey,
)
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.formats import records


def shipped(value):
    return pickle.loads(pickle.dumps(value))


class ShippingEngine(InlineEngine):
    """Pickles what a cluster would, and counts the passes."""

    def __init__(self, parallelism):
        self.parallelism, self.passes = parallelism, 0

    def map(self, parts, task, label="", size=0):
        self.passes += 1
        return [shipped(shipped(task)(shipped(part))) for part in parts]


@dataclass
class Result:
    corpus: FileSource
    batches: list[list[pa.RecordBatch]]  # of each split
    bad: list
    passes: int

    @property
    def rows(self):
        """Tuples of the columns, the file and the row number, in the order of the input."""
        batches = (batch for split in self.batches for batch in split)
        rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        return sorted(rows, key=lambda row: row[-2:])

    @property
    def values(self):
        return [row[:-2] for row in self.rows]

    @property
    def numbers(self):
        return [row[-1] for row in self.rows]

    def __getitem__(self, name):
        return [row[self.corpus.reader.schema.names.index(name)] for row in self.rows]


@pytest.fixture(scope="session")
def read():
    def read(path, wanted=("text",), *, parallelism=1, schema=None, select=None, **options):
        engine = ShippingEngine(parallelism)
        corpus = open_corpus(list_files(str(path)), ReadOptions(**options), wanted, engine, schema)
        names = corpus.reader.schema.names if select is None else select
        reader = shipped(corpus.reader)
        read = [list(reader.read(shipped(split), names)) for split in corpus.splits]
        bad = [item for split in read for item in split if isinstance(item, BadRow)]
        batches = [[item for item in split if not isinstance(item, BadRow)] for split in read]
        types = [*(corpus.reader.schema.field(name).type for name in names), pa.string(), pa.int64()]
        for batch in (batch for split in batches for batch in split):
            batch.validate(full=True)
            assert batch.schema.names == [*names, "source_file", "source_row"]
            assert batch.schema.types == types
        return Result(corpus, batches, sorted(bad, key=lambda row: (row.file, row.row or 0)), engine.passes)

    return read


@pytest.fixture
def shrink(monkeypatch):
    """Makes a file of a few hundred bytes take the paths of a large one."""

    def shrink(block=16, split=64):
        monkeypatch.setattr(records, "BLOCK_BYTES", block)
        monkeypatch.setattr(splits, "MIN_SPLIT_BYTES", max(1, split // 4))
        monkeypatch.setattr(splits, "MAX_SPLIT_BYTES", split)
        monkeypatch.setattr(survey, "DRIVER_BYTES", 0)

    return shrink


_POOLS = []  # a pool must outlive its buffers


@pytest.fixture
def memory_peak():
    """The most bytes that Arrow has held at once during the test."""
    _POOLS.append(pool := pa.proxy_memory_pool(before := pa.default_memory_pool()))
    pa.set_memory_pool(pool)
    yield pool.max_memory
    pa.set_memory_pool(before)

"""Computations that drop rows or give several for one, and erasure as the first of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkpool.commands.common.context import Context
from sparkpool.commands.common.settings import OutputSettings
from sparkpool.commands.common.writing import write_corpus
from sparkpool.features.counters import ColumnCounter
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import Computation, Computed
from sparkpool.pipeline.job import Operation


@dataclass(frozen=True)
class OneRowPerWord(Computation):
    counters = (ColumnCounter("letters", "length"),)

    @property
    def fields(self):
        return pa.schema([("word", pa.string()), ("length", pa.int64())])

    def __call__(self, columns):
        found = [(row, word) for row, text in enumerate(columns[0].to_pylist()) for word in text.split()]
        words = [word for _, word in found]
        added = [pa.array(words, pa.string()), pa.array(map(len, words), pa.int64())]
        return Computed(added, np.array([row for row, _ in found], np.int64))


@pytest.fixture
def split_words(toy, save, tmp_path, request):
    def run(content, writer, **settings):
        if writer == "spark":
            from pyspark import cloudpickle

            request.getfixturevalue("spark")
            cloudpickle.register_pickle_by_value(request.module)  # Workers cannot import this file.
        operation = Operation("features", "", Encoder.load(toy.model), lambda *_: OneRowPerWord(), {})
        paths = {"input": str(save("in.csv", content)), "output": str(tmp_path / "out")}
        settings = OutputSettings(**paths, id="id", writer=writer, bad_rows="quarantine", **settings)
        with Context(on_spark=writer == "spark") as context:
            return write_corpus(settings, context, operation)

    return run


@pytest.mark.parametrize("partition_by", [None, "day"])
@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_every_row_read_is_passed_on_dropped_bad_or_blank(split_words, tmp_path, writer, partition_by):
    content = "id,day,text\n1,a,one two three\n2,a, \n,,\n3,b,four\n4,b,too,many\n5,c, \n"
    summary = split_words(content, writer, partition_by=partition_by)
    rows = pd.read_parquet(tmp_path / "out")
    assert sorted(zip(rows.id, rows.day, rows.word, strict=True)) == [
        ("1", "a", "one"),
        ("1", "a", "three"),
        ("1", "a", "two"),
        ("3", "b", "four"),
    ]
    expected = {"rows_in": 6, "rows": 4, "extra_rows": 2, "dropped_rows": 2, "letters": 15}
    expected |= {"quarantined_rows": 1, "blank_rows": 1}
    assert {name: summary[name] for name in expected} == expected


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_an_output_whose_rows_were_all_dropped_still_has_its_columns(split_words, tmp_path, writer):
    summary = split_words("id,text\n1, \n2, \n", writer)
    assert (summary["rows_in"], summary["dropped_rows"], summary["rows"]) == (2, 2, 0)
    assert list(pd.read_parquet(tmp_path / "out")) == ["id", "word", "length"]

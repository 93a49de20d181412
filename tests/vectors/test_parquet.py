import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.errors import SparkpoolError

WORDS, VECTORS = ["null", "café"], [[1.0, 2.0], [0.5, -4.0]]
CLEAN = dict(zip(WORDS, VECTORS, strict=True))
WRITERS = {
    "pandas": pd.DataFrame({"word": WORDS, "vector": list(np.array(VECTORS))}).to_parquet,
    "pandas index": pd.DataFrame({"embedding": VECTORS}, index=WORDS).to_parquet,
    "categories": pd.DataFrame({"Word": pd.Categorical(WORDS), "pos": "n", "Vector": VECTORS}).to_parquet,
    "Polars array": pl.DataFrame({"v": np.array(VECTORS, "f4"), "token": WORDS, "n": 1}).write_parquet,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_columns_are_found_by_name_or_by_type(load, tmp_path, write):
    write(tmp_path / "table")
    assert load(tmp_path / "table").table == CLEAN


def test_a_folder_is_read_in_the_order_of_its_parts(load, save, tmp_path):
    save("_SUCCESS", "")
    table = pa.table({"word": [*WORDS, "null"], "vector": [*VECTORS, [9.0, 9.0]]})
    for number, part in enumerate([table[:0], table[:2], table[2:]]):
        pq.write_table(part, tmp_path / f"part-{number}.snappy.parquet")
    assert load(tmp_path).table == CLEAN


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"word": WORDS, "vector": [[1.0, 2.0], [1.0]]}, "'café' has 1 numbers"),
        ({"word": WORDS, "vector": [[1.0, 2.0], None]}, "'café' has 0 numbers"),
        ({"word": WORDS, "vector": [[1, 2], [1, None]]}, "'café'.*NaN"),
        ({"word": [None, "a"], "vector": VECTORS}, "keep_default_na"),
        ({"word": WORDS, "x": [1.0, 2.0]}, r"is the vector; its columns are word \(string\), x"),
        ({"a": WORDS, "b": WORDS, "vector": VECTORS}, "is the word"),
    ],
)
def test_bad_tables_are_refused(load, tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "v.parquet")
    with pytest.raises(SparkpoolError, match=message):
        load(tmp_path / "v.parquet")


def test_a_cut_off_table_is_refused(load, save, tmp_path):
    WRITERS["pandas"](tmp_path / "table")
    with pytest.raises(SparkpoolError, match="cut off"):
        load(save("cut", (tmp_path / "table").read_bytes()[:-20]))


def test_a_column_name_that_is_not_utf8_is_damage(load, save, tmp_path):
    pq.write_table(pa.table({"word": WORDS, "vector": VECTORS}), tmp_path / "table", store_schema=False)
    with pytest.raises(SparkpoolError, match="damaged"):
        load(save("bad", (tmp_path / "table").read_bytes().replace(b"word", b"\xfford")))


def test_reads_what_mllib_saves(load, spark, tmp_path):
    from pyspark.ml.feature import Word2Vec

    texts = spark.sql("SELECT split('a b café b a', ' ') AS words")
    model = Word2Vec(vectorSize=3, minCount=1, seed=0, inputCol="words", outputCol="out").fit(texts)
    model.save(str(tmp_path / "model"))
    model.getVectors().write.parquet(str(tmp_path / "vectors"))
    expected = {row.word: row.vector.tolist() for row in model.getVectors().collect()}
    assert load(tmp_path / "model").table == load(tmp_path / "vectors").table == expected

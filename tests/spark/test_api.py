import gc

import numpy as np
import pytest
from pyspark.sql import functions as F

from sparkpool import Encoder, SparkpoolError
from sparkpool.spark import encode, encode_udf, fit


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.array(list(found)), expected, rtol=0, atol=tolerance, equal_nan=False)


@pytest.fixture
def posts(spark, toy):
    texts = [*toy.texts(60), "", None, "unheard"]
    return texts, spark.createDataFrame(list(enumerate(texts)), "id int, body string")


def sif_by_the_formula(toy, texts):
    tokens = [[word for word in (text or "").split() if word in toy.table] for text in texts]
    everything = [word for words in tokens for word in words]
    weight = {word: 1e-3 / (1e-3 + everything.count(word) / len(everything)) for word in set(everything)}
    means = np.array(
        [sum((weight[w] * toy.table[w] for w in ws), np.zeros(8)) / max(len(ws), 1) for ws in tokens]
    )
    common = np.linalg.svd(means)[2][0]
    return means - np.outer(means @ common, common)


@pytest.mark.parametrize(("partitions", "batch_rows"), [(1, 10_000), (5, 7)])
def test_sif_matches_its_formula_however_the_rows_are_cut(spark, toy, posts, partitions, batch_rows):
    texts, frame = posts
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", batch_rows)
    try:
        # Hashing two values into five partitions leaves some empty.
        frame = frame.repartition(partitions, F.col("id") % 2)
        encoded = encode(frame, fit(frame, vectors=toy.vectors, text="body"), text="body")
        gc.collect()  # the model's only holder is now the DataFrame
        rows = sorted(encoded.collect())
    finally:
        spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
    assert encoded.columns == ["id", "features", "n_tokens", "n_known"]
    close([row.features for row in rows], sif_by_the_formula(toy, texts), 1e-6)
    assert [(row.n_tokens, row.n_known) for row in rows[-3:]] == [(0, 0), (0, 0), (1, 0)]


def test_statistics_of_the_vectors_are_the_same_on_spark_as_in_one_process(spark, toy, tmp_path):
    from sparkpool.engine.interface import InlineEngine
    from sparkpool.model.fitting import fit_encoder
    from sparkpool.model.options import FitOptions

    (tmp_path / "copy.txt").write_bytes(toy.vectors.read_bytes() + b"\n")
    fit(None, tmp_path / "copy.txt", "ica+ggd-fv", ica_rounds=3).save(tmp_path / "model")
    local = fit_encoder(str(toy.vectors), FitOptions("ica+ggd-fv", ica_rounds=3), InlineEngine())
    close(Encoder.load(tmp_path / "model").encode(toy.texts(20)), local.encode(toy.texts(20)))


def test_the_pandas_udf_serves_dataframes_and_sql(spark, toy, posts):
    texts, frame = posts
    udf = encode_udf(Encoder.load(toy.model))
    close(frame.withColumn("features", udf("body")).toPandas().features, toy.means(texts))
    spark.udf.register("pooled", udf)
    close(spark.sql("select pooled('w1', 'W2'), pooled(array('w1', 'w2'))").first(), toy.means(["w1 w2"] * 2))


def test_spark_without_arrow_udfs_gets_the_same_from_a_pandas_udf(toy, posts, monkeypatch):
    texts, frame = posts
    monkeypatch.delattr(F, "arrow_udf", raising=False)
    close([row.features for row in encode(frame, toy.model, "body").collect()], toy.means(texts))


def test_odd_column_names_and_nested_text(spark, toy):
    schema = "`a.b` int, `x``y` string, post struct<body: string>, Features int"
    frame = spark.createDataFrame([(1, "w3", ("w4",), 9)], schema)
    row = encode(frame, toy.model, text=["X`Y", "post.body"], keep=["a.b", "features"]).first().asDict()
    close([row.pop("features")], toy.means(["w3 w4"]))
    assert row == {"a.b": 1, "input_Features": 9, "n_tokens": 2, "n_known": 2}


def test_a_streaming_dataframe_is_encoded(spark, toy, posts, tmp_path):
    texts, frame = posts
    frame.write.parquet(str(tmp_path / "in"))
    stream = encode(spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in")), toy.model, "body")
    stream.writeStream.format("memory").queryName("seen").trigger(
        availableNow=True
    ).start().awaitTermination()
    close([row.features for row in sorted(spark.table("seen").collect())], toy.means(texts))


def test_wrong_columns_are_refused_before_any_work(toy, posts):
    with pytest.raises(SparkpoolError, match=r"no column 'text'\. The columns are: 'id', 'body'"):
        encode(posts[1], toy.model)
    with pytest.raises(SparkpoolError, match="'id' holds int32, not text"):
        fit(posts[1], toy.vectors, text="id")
    with pytest.raises(SparkpoolError, match="Did you mean 'dimensions'"):
        fit(None, toy.vectors, "pca", dimension=3)

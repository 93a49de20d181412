"""What people run today, each with its best ordinary settings.

`python -m benchmarks.peers mllib|pandas TABLE CORPUS OUTPUT` runs one as a whole command.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyspark.ml.feature import Word2VecModel
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

Transform = Callable[[DataFrame], DataFrame]


def start_spark() -> SparkSession:
    """One configuration for all, ours included."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "4g")
    for key in ("spark.ui.enabled", "spark.ui.showConsoleProgress"):
        builder.config(key, "false")
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def read(spark: SparkSession, corpus: Path) -> DataFrame:
    """No text holds a line break, so Spark may split the CSV file, which it cannot with multiLine."""
    if corpus.suffix == ".parquet":
        return spark.read.parquet(str(corpus))
    return spark.read.csv(str(corpus), "label string, text string", header=True, escape='"')


def write(frame: DataFrame, output: Path) -> None:
    writer = frame.write.mode("overwrite").option("compression", "uncompressed")
    writer.option("parquet.enable.dictionary", "false").parquet(str(output))


def mllib(spark: SparkSession, table: Path) -> Transform:
    """MLlib divides by the number of all tokens, known or not."""
    saved = table.with_suffix(".mllib")
    if not saved.exists():
        (saved / "data").mkdir(parents=True)
        (saved / "metadata").mkdir()
        shutil.copy(table, saved / "data")
        width = len(pq.read_table(table)["vector"][0])
        metadata = {
            "class": "org.apache.spark.ml.feature.Word2VecModel",
            "timestamp": 0,
            "sparkVersion": spark.version,
            "uid": "peer",
            "paramMap": {"inputCol": "words", "outputCol": "mean", "vectorSize": width},
            "defaultParamMap": {},
        }
        (saved / "metadata" / "part-00000").write_text(json.dumps(metadata))
    model = Word2VecModel.load(str(saved))

    def transform(frame: DataFrame) -> DataFrame:
        words = frame.select("label", F.split(F.lower("text"), "[^a-z0-9а-я]+").alias("words"))
        return model.transform(words).select("label", vector_to_array("mean", "float32").alias("features"))

    return transform


def pandas_udf(spark: SparkSession, table: Path) -> Transform:
    stored = pq.read_table(table)
    rows = {word: row for row, word in enumerate(stored["word"].to_pylist())}
    shared = spark.sparkContext.broadcast((rows, np.stack(stored["vector"].to_numpy())))

    @F.pandas_udf("array<float>")
    def mean(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        rows, matrix = shared.value
        split, zeros = re.compile("[a-z0-9а-я]+").findall, np.zeros(matrix.shape[1], np.float32)
        for texts in batches:
            known = ([rows[word] for word in split(text.lower()) if word in rows] for text in texts)
            yield pd.Series([matrix[found].mean(axis=0) if found else zeros for found in known])

    return lambda frame: frame.select("label", mean("text").alias("features"))


PEERS = {"mllib": mllib, "pandas": pandas_udf}

if __name__ == "__main__":
    name, *paths = sys.argv[1:]
    table, corpus, output = map(Path, paths)
    session = start_spark()
    write(PEERS[name](session, table)(read(session, corpus)), output)

"""The peer on Spark, with its best ordinary settings. As a whole command it takes: table, corpus, output."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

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


def word2vec(spark: SparkSession, table: Path) -> Transform:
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


if __name__ == "__main__":
    table, corpus, output = map(Path, sys.argv[1:])
    session = start_spark()
    write(word2vec(session, table)(read(session, corpus)), output)

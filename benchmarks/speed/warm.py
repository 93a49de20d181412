"""Rates that leave out start-up: in a running Spark session, and of `Encoder.encode` on one core."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType

from benchmarks.measure import seconds_of
from benchmarks.speed import mllib
from benchmarks.speed.track import Track
from benchmarks.workspace import MINILM, command, minilm_in_model2vec
from sparkpool import Encoder
from sparkpool.arrays import as_list_array
from sparkpool.spark import encode, encode_udf

ROWS, ONE_CORE_ROWS, _WARM_UP_ROWS = 300_000, 100_000, 20_000
_UDF_BATCH_ROWS = 10_000  # Spark's default
Job = Callable[[Path], float]  # the seconds that it takes for a corpus


def _texts_of(corpus: Path) -> pa.Array:
    read = pq.read_table if corpus.suffix == ".parquet" else pyarrow.csv.read_csv
    return read(corpus)["text"].combine_chunks()


def on_spark(track: Track) -> None:
    with mllib.start_spark() as spark:  # commands then share this session
        for kind in ("long", "cyrillic"):
            jobs = _spark_jobs(track, spark, kind)
            track.race(
                f"{kind} warm", {name: partial(_warmed, track, kind, job) for name, job in jobs.items()}
            )


def _udfs(spark: SparkSession, encoder: Encoder) -> dict[str, mllib.Transform]:
    """Ours, and an Arrow UDF that ignores the texts and returns floats that it made once."""
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", _UDF_BATCH_ROWS)
    floats = np.random.default_rng(0).normal(size=(_UDF_BATCH_ROWS, encoder.width)).astype(np.float32)
    shared = spark.sparkContext.broadcast(floats)

    def ready(texts: pa.Array) -> pa.Array:
        return as_list_array(shared.value[: len(texts)])

    def applying(udf: Callable[..., Any]) -> mllib.Transform:
        return lambda frame: frame.select("label", udf("text").alias("features"))

    return {
        "udf": applying(encode_udf(encoder)),
        "dataframe": partial(encode, model=encoder),
        "ready": applying(F.arrow_udf(ready, ArrayType(FloatType(), containsNull=False))),
    }


def _through_spark(track: Track, spark: SparkSession, transform: mllib.Transform, corpus: Path) -> float:
    return track.timed(lambda: mllib.write(transform(mllib.read(spark, corpus)), track.work.output))


def _warmed(track: Track, kind: str, job: Job, _: int) -> float:
    """A small run comes first: the JVM goes on compiling and collecting for the job before."""
    job(track.corpus(kind, _WARM_UP_ROWS))
    return job(track.corpus(kind, ROWS))


def _spark_jobs(track: Track, spark: SparkSession, kind: str) -> dict[str, Job]:
    def ours(model: Path) -> Job:
        return lambda corpus: track.timed(partial(command, *track.encoding(model, corpus), on_spark=True))

    work, table = track.work, track.work.word_table(cyrillic=kind == "cyrillic")
    model = work.model("mean", name=kind, vectors=table) if kind == "cyrillic" else work.model("mean")
    encoder, peer = Encoder.load(model), mllib.word2vec(spark, table)
    _check_agreement(spark, encoder, peer, table, track.corpus(kind, _WARM_UP_ROWS))
    transforms = (_udfs(spark, encoder) if kind == "long" else {}) | {"mllib": peer}
    jobs = {name: partial(_through_spark, track, spark, each) for name, each in transforms.items()}
    return {"spark": ours(model), **jobs}


def _check_agreement(
    spark: SparkSession, encoder: Encoder, peer: mllib.Transform, table: Path, corpus: Path
) -> None:
    """On texts of plain words, which both split alike."""
    known = set(pq.read_table(table, columns=["word"])["word"].to_pylist())
    words = (re.findall("[a-z0-9а-я]+", text.lower()) for text in _texts_of(corpus)[:200].to_pylist())
    plain = [" ".join(word for word in text if word in known) for text in words]
    frame = spark.createDataFrame(list(enumerate(plain)), "label int, text string")
    found = [row.features for row in sorted(peer(frame).collect())]
    np.testing.assert_allclose(found, encoder.encode(plain), atol=1e-4, equal_nan=False)


def one_core(track: Track) -> None:
    """Each run has a newly loaded encoder that has seen one short text, so it remembers no word."""

    def ours(texts: list[str], with_terms: bool, _: int) -> float:
        def run(texts: list[str]) -> None:
            column = pa.array(texts, pa.large_string())
            encoder.encode(column)
            if with_terms:
                encoder.model.tfidf.encode(column)

        encoder = Encoder.load(model)
        run(["café"])
        track.clear()
        return seconds_of(partial(run, texts))

    corpus = ("--tfidf", "--input", track.corpus("long", ONE_CORE_ROWS))
    model = track.work.model("mean", *corpus, name="minilm-tfidf", vectors=MINILM)
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
        theirs = partial(minilm_in_model2vec().encode, max_length=None, use_multiprocessing=False)
        for kind in ("long", "fresh"):
            texts = _texts_of(track.corpus(kind, ONE_CORE_ROWS)).to_pylist()
            np.testing.assert_allclose(
                Encoder.load(model).encode(texts[:500]), theirs(texts[:500]), atol=1e-5
            )
            jobs = {"encoder": partial(ours, texts, False), "tfidf": partial(ours, texts, True)}
            jobs["model2vec"] = lambda _, texts=texts: track.timed(partial(theirs, texts))
            track.race(f"{kind} core", jobs)

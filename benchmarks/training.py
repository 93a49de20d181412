"""Training and predicting at size, on made-up posts in ten topics with 600 features each.

python -m benchmarks.training memory  --rows 1400000   # `sparkpool train`: peak memory and time
python -m benchmarks.training mllib   --rows 200000    # against MLlib's OneVsRest(LinearSVC)
python -m benchmarks.training predict --rows 1400000   # `predict` against `encode`
"""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import hardware, run_measured, seconds_of
from sparkpool import read_features
from sparkpool.commands.common.context import Context
from sparkpool.commands.encode import EncodeSettings, encode
from sparkpool.commands.evaluate import EvaluateSettings, evaluate
from sparkpool.commands.predict import PredictSettings, predict
from sparkpool.commands.train import TrainSettings, train

TOPICS, WORDS, DIMENSIONS, POST_WORDS, TEST_ROWS = 10, 20_000, 300, 40, 20_000
C = 0.3
SAME_ACCURACY = 0.002
MLLIB_ITERATIONS = (5, 10, 20, 40, 100)


def sparkpool(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "sparkpool", *arguments, "--json"]


def write_posts(home: Path, rows: int) -> None:
    """Correlated word vectors, Zipf's frequencies, and topics that each lean towards one direction."""
    random = np.random.default_rng(0)
    hidden = random.laplace(size=(WORDS, DIMENSIONS))
    rotation = np.linalg.qr(random.normal(size=(DIMENSIONS, DIMENSIONS)))[0]
    vectors = (hidden / np.sqrt(np.arange(1, DIMENSIONS + 1))) @ rotation
    words = pa.array(f"w{number}" for number in range(WORDS))
    np.savetxt(
        home / "vectors.txt", np.column_stack([np.arange(WORDS), vectors]), ["w%d"] + ["%.5f"] * DIMENSIONS
    )
    leanings = hidden @ random.normal(size=(DIMENSIONS, TOPICS)) / np.sqrt(2 * DIMENSIONS)
    chances = np.exp(0.38 * leanings.T) / np.arange(10, WORDS + 10)
    for name, count in (("train", rows), ("test", TEST_ROWS)):
        (home / f"{name}-posts").mkdir()
        for part, chunk in enumerate(np.array_split(np.arange(count), max(2, count // 100_000))):
            labels = random.integers(TOPICS, size=len(chunk))
            chosen = np.empty((len(chunk), POST_WORDS), np.int32)
            for topic, own in enumerate(chances):
                shape = ((labels == topic).sum(), POST_WORDS)
                chosen[labels == topic] = random.choice(WORDS, shape, p=own / own.sum())
            offsets = np.arange(len(chunk) + 1, dtype=np.int32) * POST_WORDS
            texts = pc.binary_join(pa.ListArray.from_arrays(offsets, words.take(chosen.ravel())), " ")
            table = pa.table({"label": labels, "text": texts})
            pq.write_table(table, home / f"{name}-posts" / f"{part}.parquet")


def encode_posts(home: Path, context: Context, name: str) -> None:
    places = {"model": home / "model", "input": home / f"{name}-posts", "output": home / name}
    encode(EncodeSettings(**{key: str(path) for key, path in places.items()}, overwrite=True), context)


def train_svm(home: Path, context: Context, features: str, **settings: Any) -> dict[str, Any]:
    places = {"features": [str(home / features)], "predictor": str(home / "predictor")}
    return train(TrainSettings(**places, label="label", c=[C], overwrite=True, **settings), context)


def accuracy(home: Path, context: Context) -> float:
    settings = EvaluateSettings(features=[str(home / "test")], predictor=str(home / "predictor"))
    return evaluate(settings, context)["accuracy"]


def measure_memory(home: Path) -> dict[str, Any]:
    """The whole command with its defaults: starting its workers, tuning and training."""
    for name in ("train", "test"):
        places = ("--model", home / "model", "--input", home / f"{name}-posts", "--output", home / name)
        run_measured(sparkpool("encode", *places))
    places = ("--features", home / "train", "--predictor", home / "predictor")
    usage = run_measured(sparkpool("train", *places, "--label", "label"))
    summary = json.loads(usage.output)
    return {
        "seconds": round(usage.seconds, 1),
        "peak_pss_gb": round(usage.pss / 1e9, 2),
        **{key: summary.get(key) for key in ("engine", "passes")},
        "C": summary["tuning"]["value"],
        "accuracy": accuracy(home, Context()),
    }


def compare_with_mllib(home: Path) -> dict[str, Any]:
    """One warm session and one C, from Parquet to coefficients. MLlib gets the fewest iterations that do."""
    from pyspark.ml.classification import LinearSVC, OneVsRest
    from pyspark.ml.functions import array_to_vector

    os.environ.setdefault("SPARK_DRIVER_MEMORY", "10g")  # so that MLlib's cached rows stay in memory
    with Context(on_spark=True) as context:
        for name in ("train", "test"):
            encode_posts(home, context, name)
        test, labels = read_features(home / "test", columns=["label"])

        def fit_mllib(features: str, iterations: int, rows: int) -> None:
            frame = context.spark.read.parquet(str(home / features))
            frame = frame.select("label", array_to_vector("features").alias("features"))
            svm = LinearSVC(maxIter=iterations, regParam=1 / (C * rows))
            models = OneVsRest(classifier=svm).fit(frame).models  # it caches the rows itself
            scores = np.column_stack([test @ each.coefficients.toArray() + each.intercept for each in models])
            accuracies.append(float(np.mean(scores.argmax(axis=1) == labels["label"])))

        accuracies: list[float] = []
        train_svm(home, context, "test", memory=0)
        fit_mllib("test", 2, TEST_ROWS)
        ours = train_svm(home, context, "train", memory=0)
        result = {"seconds": ours["seconds"], "passes": ours["passes"], "accuracy": accuracy(home, context)}
        trials = []
        for iterations in MLLIB_ITERATIONS:
            seconds = seconds_of(partial(fit_mllib, "train", iterations, ours["rows"]))
            trials.append(
                {"iterations": iterations, "seconds": round(seconds, 1), "accuracy": accuracies[-1]}
            )
            print(f"MLlib: {trials[-1]}", file=sys.stderr)
            if reached := accuracies[-1] >= result["accuracy"] - SAME_ACCURACY:
                break
    ratio = round(seconds / ours["seconds"], 1)
    return {"sparkpool": result, "mllib": trials, "mllib_reached_it": reached, "times_as_fast": ratio}


def compare_with_encode(home: Path) -> dict[str, Any]:
    """The median of three turns each, in one warm session."""
    places = {"predictor": home / "predictor", "input": home / "train-posts", "output": home / "predictions"}
    settings = PredictSettings(**{key: str(path) for key, path in places.items()}, overwrite=True)
    with Context(on_spark=True) as context:
        encode_posts(home, context, "test")
        train_svm(home, context, "test")
        steps = {
            "encode": partial(encode_posts, home, context, "train"),
            "predict": partial(predict, settings, context),
        }
        turns = [{name: seconds_of(step) for name, step in steps.items()} for _ in range(4)][1:]
    return {f"{name}_seconds": round(median(turn[name] for turn in turns), 2) for name in steps}


def main() -> None:
    measures = {"memory": measure_memory, "mllib": compare_with_mllib, "predict": compare_with_encode}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--rows", type=int, required=True, help="a row takes 2.4 kB in TMPDIR")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        write_posts(home, arguments.rows)
        places = ("--vectors", home / "vectors.txt", "--model", home / "model")
        run_measured(sparkpool("fit", *places, "--method", "gaussian-fv"))
        result = measures[arguments.measure](home)
    print(json.dumps({"rows": arguments.rows, "hardware": hardware(), **result}, indent=1))


if __name__ == "__main__":
    main()

"""`topics` with its defaults, beside scikit-learn and MLlib. docs/topics.md has the results.

python -m benchmarks.topics scores --data DIR --work DIR   # NMI with the classes of five public sets
python -m benchmarks.topics counts --data DIR --work DIR   # which number of topics suits them all
python -m benchmarks.topics mllib  --data DIR --work DIR   # with `predict`, on spliced texts, beside MLlib

Taught tables and corpora stay in --work, and a rerun of the same code takes them from there.
"""

import argparse
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from benchmarks.labelled_sets import load_set
from benchmarks.measure import hardware, run_measured
from benchmarks.reproduce.data import find
from benchmarks.workspace import COMMAND, Workspace, add_flags
from sparkpool import Encoder, TextClusterer
from sparkpool.learning.data.rows import unit_rows
from sparkpool.learning.topics.clustering import cluster, clusters_of
from sparkpool.learning.topics.discovery import DEFAULT_TOPICS
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.sources.feature_source import memory_source
from sparkpool.tokens.texts import TextJoin

SETS = ["StackOverflow", "Snippets", "CLINC150", "AG News", "Yahoo titles"]
COUNTS = [5, 10, 20, 40, 80]


def load(workspace: Workspace, name: str) -> tuple[pd.DataFrame, pd.DataFrame, Path]:
    """Training rows, test rows, and the table that `topics` would teach on the training texts."""
    if name in ("StackOverflow", "Snippets"):  # These have no test set, so a fifth is held out.
        file = find(workspace.data / f"topics/{name.lower()}.csv")
        rows = pd.read_csv(file, header=0, names=["text", "label"], dtype=str, keep_default_na=False)
        test = rows.sample(frac=0.2, random_state=0)
        train = rows.drop(test.index)
    else:
        task = load_set(workspace.data, name)
        train, test = task.train, task.test

    def teach(path: Path) -> None:
        TableOptions().fit(memory_source(pa.table({"text": train["text"]})), ["text"], TextJoin()).save(path)

    return train, test, workspace.made_by_this_code(f"{name}-table", teach)


def compare_scores(workspace: Workspace, flags: argparse.Namespace) -> None:
    """With the true number of classes. The peer clusters tf-idf that an SVD has reduced."""
    results = {}
    for name in flags.sets:
        train, test, table = load(workspace, name)
        count = train["label"].nunique()
        terms = TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=2)
        reduction, k_means = (
            TruncatedSVD(max(100, count), random_state=0),
            KMeans(count, n_init=2, random_state=0),
        )
        ours = TextClusterer(count, model=table).fit(train["text"])
        peer = make_pipeline(terms, reduction, Normalizer(), k_means).fit(train["text"])
        results[name] = {
            "own texts": normalized_mutual_info_score(train["label"], ours.labels_),
            "test texts": normalized_mutual_info_score(test["label"], ours.predict(test["text"])),
            "tf-idf, test texts": normalized_mutual_info_score(test["label"], peer.predict(test["text"])),
        }
    _print_with_mean(results)


def compare_counts(workspace: Workspace, flags: argparse.Namespace) -> None:
    """Adjusted mutual information, which unlike NMI does not reward more topics by chance. No test text."""
    results = {}
    for name in flags.sets:
        train, _, table = load(workspace, name)
        train = train.sample(min(len(train), 10_000), random_state=0)
        features = unit_rows(Encoder.load(table).encode(train["text"]))
        found = {count: clusters_of(cluster(features, count), features) for count in COUNTS}
        results[name] = {count: adjusted_mutual_info_score(train["label"], found[count]) for count in COUNTS}
    _print_with_mean(results)


def _print_with_mean(results: dict[str, dict]) -> None:
    table = pd.DataFrame(results)
    print(table.assign(mean=table.mean(axis=1)).T.round(3).to_string())


def measured(name: str, command: Sequence[object]) -> tuple[float, float]:
    """The CPU seconds of all the command's processes, and their peak memory in GB."""
    before = os.times()
    usage = run_measured(command)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{name}: {usage.seconds:.1f} s, {cpu:.1f} CPU s, {usage.pss / 1e9:.2f} GB", flush=True)
    return cpu, usage.pss / 1e9


def topics_command(workspace: Workspace, corpus: Path, model: Path) -> list[object]:
    places = ["--input", corpus, "--model", model, "--predictor", workspace.folder / "topics"]
    return [*COMMAND, "topics", *places, "--overwrite"]


def compare_with_mllib(workspace: Workspace, flags: argparse.Namespace) -> None:
    """Whole commands with the same word vectors, which end with each row's topic in Parquet."""
    corpus, table = workspace.corpus("short", flags.rows), workspace.word_table()
    model = workspace.model("mean", name="words", vectors=table)
    places = ["--input", corpus, "--predictor", workspace.folder / "topics", "--output", workspace.output]
    ours = measured("topics", topics_command(workspace, corpus, model))[0]
    ours += measured("predict", [*COMMAND, "predict", *places, "--overwrite"])[0]
    shutil.rmtree(workspace.output)
    theirs = _run_mllib(table, corpus, workspace.output)
    shutil.rmtree(workspace.output)
    print(f"MLlib takes {theirs / ours:.1f} times the CPU time of topics and predict.")


def _run_mllib(table: Path, corpus: Path, output: Path) -> float:
    """The CPU seconds of the JVM. The means are cached, so that they are computed only once."""
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    from benchmarks.speed.mllib import read, start_spark, word2vec, write

    started, spark = time.perf_counter(), start_spark()
    means = word2vec(spark, table)(read(spark, corpus)).cache()
    vectors = means.withColumn("features", array_to_vector("features"))
    fitted = KMeans(k=DEFAULT_TOPICS, seed=0, distanceMeasure="cosine").fit(vectors)
    write(fitted.transform(vectors).select("label", "prediction"), output)
    cpu = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    print(f"MLlib: {time.perf_counter() - started:.1f} s, {cpu:.1f} CPU s")
    spark.stop()
    return cpu


def main() -> None:
    measures = {
        "scores": compare_scores,
        "counts": compare_counts,
        "mllib": compare_with_mllib,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    add_flags(parser)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--rows", type=int, default=141_400)
    flags = parser.parse_args()
    if flags.measure in ("scores", "counts") and not flags.data:
        parser.error(f"{flags.measure} needs --data")
    print(hardware())
    measures[flags.measure](Workspace(flags), flags)


if __name__ == "__main__":
    main()

"""The main commands on the lowest versions that pyproject.toml allows. See scripts/lowest-env.sh."""

import json
import os
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from sparkpool import Encoder, Predictor, read_features
from sparkpool.matching.match_job import EXACT_TEXTS
from tests.cluster.machines import ROOT, environment, run
from tests.feeds import check_folder, drop
from tests.tiny_teacher import save_teacher
from tests.topics import posts, write_vectors

pytestmark = pytest.mark.slow


@pytest.fixture
def python(tmp_path):
    """Runs the old environment's Python in `tmp_path`, and returns the JSON object that it prints."""
    path = Path(os.environ.get("SPARKPOOL_LOWEST") or pytest.skip("set SPARKPOOL_LOWEST to run this test"))
    env = environment(PYTHONPATH=ROOT, PATH=f"{path.parent}:{os.environ['PATH']}")

    def python(*arguments):
        printed = run([path, *arguments], tmp_path, env)
        return json.loads(next(line for line in printed.splitlines() if line.startswith('{"')))

    return python


@pytest.fixture
def sparkpool(python):
    return lambda line: python("-m", "sparkpool", *shlex.split(line), "--json")


def test_the_environment_has_the_oldest_pyarrow_and_spark(python):
    versions = "{each.name: each.version for each in importlib.metadata.distributions()}"
    installed = python("-c", f"import importlib.metadata, json; print(json.dumps({versions}))")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    specifiers = {each.name: each.specifier for each in map(Requirement, declared)}
    for name in ("pyarrow", "pyspark"):
        (lowest,) = (bound.version for bound in specifiers[name] if bound.operator == ">=")
        assert Version(installed[name]) == Version(lowest)


@pytest.mark.parametrize("name", ["in.csv.gz", "in.jsonl", "in.parquet", "in.xlsx"])
def test_fit_encode_and_inspect(sparkpool, toy, tmp_path, name):
    frame = pd.read_csv(drop(tmp_path / "rows.csv", range(300)))
    frame.to_csv(tmp_path / "in.csv.gz", index=False)
    frame.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "in.parquet")
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    sparkpool(f"fit --vectors {toy.vectors} --method mean --model model")
    sparkpool(f"encode --model model --input {name} --id id --output out")
    check_folder(toy, tmp_path / "out", range(300))
    assert sparkpool("inspect out")["counts"]["rows"] == 300


def test_stream_compact_and_delete(sparkpool, toy, save, tmp_path):
    for start in (0, 100):
        drop(tmp_path / f"inbox/{start}.csv", range(start, start + 100))
        sparkpool(f"stream --model {toy.model} --input inbox --id id --output out --once")
    sparkpool("compact out")
    sparkpool(f"delete out --column id --values {save('leavers.txt', '0')}")
    check_folder(toy, tmp_path / "out", range(1, 200))


@pytest.mark.parametrize("source", ["--input in.parquet --model model", "--features features"])
def test_train_evaluate_and_predict(sparkpool, tmp_path, source):
    write_vectors(tmp_path / "vectors.txt")
    (rows := posts(400, 0).to_pandas()).to_parquet(tmp_path / "in.parquet")
    sparkpool("fit --vectors vectors.txt --method sif --input in.parquet --model model")
    sparkpool("encode --model model --input in.parquet --output features")
    sparkpool(f"train {source} --label label --predictor predictor")
    scores = sparkpool("evaluate --predictor predictor --input in.parquet --report report")
    sparkpool("predict --predictor predictor --input in.parquet --output predicted")
    predicted = pd.read_parquet(tmp_path / "predicted")
    assert scores["accuracy"] == (predicted.prediction == predicted.label).mean() > 0.75
    assert list(predicted.prediction) == list(Predictor.load(tmp_path / "predictor").predict(rows.text))


def test_filter_and_match(sparkpool, toy, save, tmp_path):
    texts = [f"{text} {number}" for number, text in enumerate(toy.texts(EXACT_TEXTS + 2))]
    rows = pd.DataFrame({"id": range(len(texts)), "text": texts, "length": list(map(len, texts))})
    rows.to_parquet(tmp_path / "many.parquet")
    rows[:200].to_parquet(tmp_path / "few.parquet")
    few = f"--input few.parquet --id id --model {toy.model}"
    sparkpool(f"train {few} --label length --learner ridge --predictor length")
    best = "--keep-share 0.2 --output best --output-format jsonl"
    assert sparkpool(f"filter --predictor length --input few.parquet {best}")["rows"] == 40

    match = f"match {few} --against many.parquet --top 2 --output matches --overwrite"
    assert not sparkpool(match)["exact"]
    for column in ("id", "match_id"):
        sparkpool(f"delete matches --column {column} --values {save('leavers.txt', '0')}")
    sparkpool(match)
    matches = pd.read_parquet(tmp_path / "matches").query("rank == 1")
    assert list(matches.match_id) == list(matches.id) == list(range(1, 200))


def test_a_stored_subword_model_and_a_teacher(sparkpool, tmp_path):
    texts = ["the cats", "a zebra, the dog", ""]
    model = shutil.copytree(ROOT / "tests/stored/model-1-subwords", tmp_path / "stored")
    pd.DataFrame({"text": texts}).to_parquet(tmp_path / "in.parquet")
    sparkpool("encode --model stored --input in.parquet --output out")
    expected = Encoder.load(model).encode(texts)
    np.testing.assert_allclose(read_features(tmp_path / "out")[0], expected, atol=1e-6, equal_nan=False)

    save_teacher(tmp_path / "teacher")
    drop(tmp_path / "rows.csv", range(300))
    assert sparkpool("fit --teacher teacher --input rows.csv --model taught")["status"] == "written"


def test_telling_languages(python):
    texts = [
        "Das Paket kam zwei Tage zu spät.",
        "The parcel arrived two days late.",
        "Посылка опоздала",
        "42",
    ]
    code = f"from sparkpool.model.language import *; print('{{\"share\": %f}}' % foreign_share({texts}))"
    assert python("-c", code)["share"] == pytest.approx(2 / 3, abs=1e-5)


@pytest.mark.parametrize("writer", ["arrow", "spark"])
def test_encode_and_delete_on_spark(sparkpool, toy, tmp_path, writer):
    for day in (0, 1):
        drop(tmp_path / f"in/{day}.csv", range(100 * day, 100 * day + 100), day=f"2024-01-0{day + 1}")
    flags = f"--input in --id id --partition-by day --output out --master local[2] --writer {writer}"
    assert sparkpool(f"encode --model {toy.model} {flags}")["ran_on"] == "spark"
    sparkpool("delete out --where \"day < '2024-01-02'\"")
    check_folder(toy, tmp_path / "out", range(100, 200))

"""A classifier that no label has judged gives a null confidence, wherever it is used."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import Predictor
from sparkpool.commands.inspect import describe
from sparkpool.learning.data.targets import Classes
from sparkpool.learning.learners.linear import Linear
from tests.topics import TOPICS, make_model, posts


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-labels")
    encoder = make_model(folder)
    prototypes = encoder.encode([f"{topic}aa {topic}ab {topic}ba {topic}bb" for topic in TOPICS])
    target = {"kind": "classes", **asdict(Classes(TOPICS, "string", [0, 0, 0]))}
    content = {"unit_length": True, "target": target, "calibration": None}
    about = {"label": "label", "text": ["text"], "training": {}, "settings": {}}
    Predictor.of(Linear(prototypes, np.zeros(3), False), {}, [encoder], content, about).save(folder / "p")
    return folder / "p"


@pytest.mark.parametrize("command", [("predict",), ("stream", "--once")])
def test_written_predictions_have_a_null_confidence(cli, predictor, tmp_path, command):
    (tmp_path / "in").mkdir()
    pq.write_table(posts(20), tmp_path / "in/posts.parquet")
    flags = "--predictor", predictor, "--input", tmp_path / "in", "--output", tmp_path / "out"
    assert cli(*command, *flags).code == 0
    written = pq.read_table(tmp_path / "out")
    assert written["confidence"].type == pa.float32()
    assert (written["confidence"].null_count, written["prediction"].null_count) == (20, 0)


def test_a_dataframe_has_a_null_confidence(spark, predictor):
    from sparkpool.spark import predict

    (row,) = predict(spark.createDataFrame([("seaaa seaab",)], ["text"]), predictor).collect()
    assert (row.prediction, row.confidence) == ("sea", None)


def test_labels_given_later_can_judge_it(cli, predictor, tmp_path):
    pq.write_table(rows := posts(200, shares=(0.2, 0.2, 0.6)), file := tmp_path / "test.parquet")
    summary = cli("evaluate", "--predictor", predictor, "--input", file, "--report", tmp_path / "r").summary
    right = Predictor.load(predictor).predict(rows["text"]) == rows["label"].to_numpy()
    assert summary["accuracy"] == pytest.approx(right.mean()) and summary["majority_class"] == "tax"
    assert "calibration_error" not in summary
    assert "Made with no labels" in Path(summary["report"]).read_text()
    assert "accuracy is unknown" in "\n".join(describe(cli("inspect", predictor).summary))


def test_filter_says_why_it_cannot_use_it(cli, predictor, save, tmp_path):
    flags = "--input", save("in.csv", "text\ncataa\n"), "--output", tmp_path / "out", "--min-score", 0.5
    assert cli("filter", "--predictor", predictor, *flags, "--score-class", "cat").refused("no labels")


def test_a_predictor_of_the_first_format_still_has_no_confidence_column():
    """A stream that it began must keep its columns."""
    first = Predictor.load(Path(__file__).parents[1] / "stored/predictor-1")
    assert first.classes and "confidence" not in first.answers(["a text"])

import json
from pathlib import Path

import numpy as np
import pytest

from sparkpool import Predictor

STORED = Path(__file__).parents[1] / "stored/predictors-1-pairs"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_predictor_scores_as_when_it_was_written(name):
    """This pins the term hash and the similarities' order and definitions too."""
    found = Predictor.load(STORED / name).scores(*EXPECTED[name]["texts"])
    np.testing.assert_allclose(found, EXPECTED[name]["scores"], atol=1e-4, equal_nan=False)


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, "text"), (2, "several"), (3, "text"), ("3-rounded", "text"), ("3-topics", "topics")],
)
def test_a_stored_predictor_of_text_answers_as_when_it_was_written(version, name):
    """This pins the rules of its terms and words, their hash and the calibration."""
    folder = STORED.parent / f"predictors-{version}"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    found = json.loads(Predictor.load(folder / name).answers(expected["texts"]).to_json(orient="records"))
    for row, stored in zip(found, expected[name], strict=True):
        assert row == {key: pytest.approx(value, abs=1e-4) for key, value in stored.items()}


def test_a_stored_predictor_knows_its_columns_class_names_and_training_texts(cli, save):
    """This pins the hash of a training text."""
    folder = STORED.parent / "predictors-3/named"
    rows = save("test.csv", "body,topic\ncataa catab,cat\nSeaaa  seaab,3\ntaxaa taxbb,0\n")
    summary = cli("evaluate", "--predictor", folder, "--input", rows).summary
    assert (summary["accuracy"], summary["training_rows"]) == (1, 2)
    assert Predictor.load(folder).predict(["taxaa", "cataa", "seaaa"]).tolist() == [0, 2, 3]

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

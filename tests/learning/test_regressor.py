import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sparkpool import Predictor, SparkpoolError, TextRegressor
from sparkpool.commands.train import describe


def rated(toy, count, seed):
    texts = toy.texts(count, seed)
    return pd.DataFrame(
        {"text": texts, "stars": [1 + ("w0" in t.split()) + 2 * ("w1" in t.split()) for t in texts]}
    )


def test_the_regressor_is_the_command(cli, toy, tmp_path):
    train, test = rated(toy, 400, 0), rated(toy, 200, 1)
    train.to_csv(tmp_path / "rated.csv", index=False)
    flags = "--input", tmp_path / "rated.csv", "--label", "stars", "--model", toy.model
    as_numbers = cli("train", *flags, "--learner", "ridge", "--predictor", tmp_path / "ridge").summary
    regressor = clone(TextRegressor(model=toy.model)).fit(train.text, train.stars)
    expected = Predictor.load(tmp_path / "ridge").predict(test.text)
    np.testing.assert_allclose(regressor.predict(test.text), expected, atol=1e-4)
    assert regressor.score(test.text, test.stars) > 0.8

    as_classes = cli("train", *flags, "--predictor", tmp_path / "svm").summary
    assert "--learner ridge" in " ".join(describe(as_classes))
    assert "--learner ridge" not in " ".join(describe(as_numbers))
    assert "--learner ridge" not in " ".join(describe(as_classes | {"classes": ["0", "1"]}))


def test_rows_with_no_number_or_no_weight_teach_nothing(toy):
    rows = rated(toy, 300, 0)
    texts, stars = [*rows.text, "w0", "w1"], [*rows.stars, None, 1000]
    regressor = TextRegressor(model=toy.model).fit(texts, stars, sample_weight=[1] * 301 + [0])
    assert regressor.predictor_.manifest["training"]["rows"] == 300


def test_mistakes_are_named(toy):
    with pytest.raises(NotFittedError):
        TextRegressor().predict(["w1"])
    for y in (["high", "low"], [1.0], np.ones((2, 2))):
        with pytest.raises(SparkpoolError, match="one number"):
            TextRegressor(model=toy.model).fit(["w1", "w2"], y)
    with pytest.raises(SparkpoolError, match=r"^Expected one column of texts"):
        TextRegressor(model=toy.model).fit(pd.DataFrame({"text": ["w1", "w2"]}), [1, 2])

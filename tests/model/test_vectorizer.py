import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sparkpool import Encoder, PoolingVectorizer, SparkpoolError


def test_weights_come_from_the_fitted_texts(toy):
    train, other = toy.texts(60), toy.texts(9, seed=1)
    features = PoolingVectorizer(toy.vectors, "idf").fit(train).transform(other)

    def idf(word):
        return np.log((1 + len(train)) / (1 + sum(word in text.split() for text in train))) + 1

    expected = [np.mean([idf(w) * toy.table[w] for w in t.split() if w in toy.table], 0) for t in other]
    np.testing.assert_allclose(features, expected, atol=1e-5, equal_nan=False)


def test_grid_search_finds_the_setting_that_keeps_the_signal(toy):
    texts = toy.texts(300)
    labels = toy.means(texts)[:, 3] > np.median(toy.means(texts)[:, 3])
    steps = [("pool", PoolingVectorizer(toy.vectors, "pca")), ("classify", LogisticRegression(C=100))]
    search = GridSearchCV(Pipeline(steps), {"pool__dimensions": np.array([1, 8])}, cv=2, error_score="raise")
    search.fit(texts, labels)
    assert search.best_params_ == {"pool__dimensions": 8}
    assert search.best_score_ > 0.9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(texts), search.predict(texts))


def test_takes_a_column_of_a_frame_and_saves_for_the_jobs(toy, tmp_path):
    frame = pd.DataFrame({"body": [*toy.texts(5), None]}, index=range(10, 16))
    columns = ColumnTransformer([("body", PoolingVectorizer(toy.vectors, "mean"), "body")])
    features = columns.set_output(transform="pandas").fit_transform(frame)
    assert list(features.index) == list(frame.index) and features.columns[0] == "body__pooled0"
    np.testing.assert_allclose(features, toy.means(frame.body), atol=1e-6, equal_nan=False)
    columns.named_transformers_["body"].encoder_.save(tmp_path / "model")
    np.testing.assert_array_equal(Encoder.load(tmp_path / "model").encode(frame.body), features)


def test_an_iterator_is_read_once(toy):
    features = PoolingVectorizer(toy.vectors, "mean").fit_transform(iter(toy.texts(4)))
    np.testing.assert_allclose(features, toy.means(toy.texts(4)), atol=1e-6, equal_nan=False)


def test_mistakes(toy):
    with pytest.raises(NotFittedError):
        clone(PoolingVectorizer(toy.vectors, "mean").fit(["w1"])).transform(["w1"])
    with pytest.raises(SparkpoolError, match="Did you mean 'sif'"):
        PoolingVectorizer(toy.vectors, "siff").fit(["w1"])
    with pytest.raises(SparkpoolError, match="one column"):
        PoolingVectorizer(toy.vectors).fit(pd.DataFrame({"text": ["w1"]}))


def test_needs_no_spark(toy):
    program = (
        "import sys; sys.modules['pyspark'] = None; from sparkpool import PoolingVectorizer;"
        "print(PoolingVectorizer(sys.argv[1], 'idf').fit_transform(['w1 w2', 'w3']).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, toy.vectors], text=True) == "(2, 8)\n"

"""`TextClassifier` takes `y` as scikit-learn's own classifiers do."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_score

from sparkpool import SparkpoolError, TextClassifier
from tests.topics import TOPICS, make_model, posts

ROWS = posts(300).to_pandas()
TEXTS = ROWS["text"]
MATRIX = np.array([[text.count(topic) > 1 for topic in ("cat", "none", "sea", "tax")] for text in TEXTS], int)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


def test_the_classes_are_the_values_of_y(model):
    y = ROWS["label"].map({"cat": "Spam", "sea": "spam", "tax": "['a']"})
    classifier = TextClassifier(model=model).fit(TEXTS, y.to_frame())
    assert classifier.classes_.tolist() == np.unique(y).tolist()
    assert classifier.score(TEXTS, y) == accuracy_score(y, classifier.predict(TEXTS)) > 0.8


def test_spellings_that_were_merged_are_scored_as_one(model):
    y = [label.upper() if row % 3 == 0 else label for row, label in enumerate(ROWS["label"])]
    classifier, weights = TextClassifier(model=model, exact_labels=False).fit(TEXTS, y), np.arange(300)
    expected = accuracy_score(ROWS["label"], classifier.predict(TEXTS), sample_weight=weights)
    assert classifier.classes_.tolist() == TOPICS
    assert classifier.score(TEXTS, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.array, csr_array, pd.DataFrame])
def test_an_indicator_matrix_gives_a_matrix(model, form):
    classifier = TextClassifier(model=model).fit(TEXTS, form(MATRIX))
    answers = classifier.predict(TEXTS)
    assert classifier.classes_.tolist() == [0, 1, 2, 3] and not answers[:, 1].any()
    assert classifier.score(TEXTS, form(MATRIX)) == accuracy_score(MATRIX, answers) > 0.7
    for scores in (classifier.predict_proba(TEXTS), classifier.decision_function(TEXTS)):
        assert roc_auc_score(MATRIX, scores, average="micro") > 0.95


def test_matrices_serve_scikit_learns_scorers(model):
    one_hot = pd.get_dummies(ROWS["label"]).to_numpy()
    assert cross_val_score(TextClassifier(model=model), TEXTS, one_hot, cv=2, scoring="f1_micro").min() > 0.7
    with pytest.raises(SparkpoolError, match="other values than 0 and 1"):
        TextClassifier(model=model).fit(TEXTS, 2 * MATRIX)


def test_lists_of_labels_are_scored_by_whole_rows(model):
    y = [[topic for topic in TOPICS if text.count(topic) > 1] for text in TEXTS]
    classifier = TextClassifier(model=model).fit(TEXTS, y)
    right = [set(given) == set(own) for given, own in zip(classifier.predict(TEXTS), y, strict=True)]
    assert classifier.score(TEXTS, y) == np.mean(right) > 0.7
    assert classifier.score(TEXTS, [[*own, "new"] for own in y]) == 0

"""The topic classifiers that pooling is compared with, in plain scikit-learn."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from benchmarks.reproduce.lab import Result
from sparkpool import Encoder
from sparkpool.learning.evaluation.metrics import binomial_interval

CENTROIDS = 5000
_CLUSTERED_WORDS = 30_000
_ROUNDS = 5


def _tuned(
    estimator: Any, costs: Sequence[float], features: Callable, train: pd.DataFrame, test: pd.DataFrame
) -> Result:
    search = GridSearchCV(estimator, {"C": costs}, cv=ShuffleSplit(1, test_size=0.2, random_state=0))
    search.fit(features(train["text"]), train["label"])
    hits = search.predict(features(test["text"])) == test["label"].to_numpy()
    interval = [float(end) for end in binomial_interval(hits.mean(), len(hits))]
    return {"accuracy": hits.mean(), "accuracy_interval": interval}


def tfidf(train: pd.DataFrame, test: pd.DataFrame) -> Result:
    """Of words and bigrams, with a linear SVM."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(train["text"])
    return _tuned(LinearSVC(random_state=0), (0.1, 0.3, 1), vectorizer.transform, train, test)


def bag_of_centroids(plain: Encoder, train: pd.DataFrame, test: pd.DataFrame) -> Result:
    """Logistic regression on how often a text uses each k-means cluster of the commonest words."""
    counter = CountVectorizer(max_features=_CLUSTERED_WORDS).fit(train["text"])
    vectors = normalize(plain.encode(counter.get_feature_names_out()))
    count = min(CENTROIDS, len(vectors) // 2)
    clusters = KMeans(count, init="random", n_init=1, max_iter=_ROUNDS, random_state=0).fit_predict(vectors)
    members = pd.get_dummies(clusters, sparse=True, dtype=float).sparse.to_coo().tocsr()

    def features(texts: pd.Series) -> Any:
        return normalize((counter.transform(texts) @ members).log1p())

    return _tuned(LogisticRegression(max_iter=300), (1, 3, 10), features, train, test)

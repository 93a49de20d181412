"""Pooled word vectors. Nothing here starts or imports Spark; that is `sparkpool.spark`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkpool.errors import SparkpoolError

if TYPE_CHECKING:
    from sparkpool.features.reading import iter_features, read_features
    from sparkpool.learning.estimator import TextClassifier
    from sparkpool.learning.forest import KClustersForest
    from sparkpool.learning.predictor import Predictor
    from sparkpool.learning.regressor import TextRegressor
    from sparkpool.learning.topics.clusterer import TextClusterer
    from sparkpool.model.encoder import Encoder
    from sparkpool.model.vectorizer import PoolingVectorizer

__version__ = "0.2.0"
__all__ = [
    "Encoder",
    "KClustersForest",
    "PoolingVectorizer",
    "Predictor",
    "SparkpoolError",
    "TextClassifier",
    "TextClusterer",
    "TextRegressor",
    "iter_features",
    "read_features",
]

# Imported on first use, so that executors and `--help` load only what they need.
_HOMES = {
    "Encoder": "sparkpool.model.encoder",
    "KClustersForest": "sparkpool.learning.forest",
    "PoolingVectorizer": "sparkpool.model.vectorizer",
    "Predictor": "sparkpool.learning.predictor",
    "TextClassifier": "sparkpool.learning.estimator",
    "TextClusterer": "sparkpool.learning.topics.clusterer",
    "TextRegressor": "sparkpool.learning.regressor",
    "iter_features": "sparkpool.features.reading",
    "read_features": "sparkpool.features.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkpool' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

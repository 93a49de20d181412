"""Pooled word vectors on Spark. Nothing here starts or imports Spark; that is `sparkpool.spark`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkpool.errors import SparkpoolError

if TYPE_CHECKING:
    from sparkpool.encoding.encoder import Encoder
    from sparkpool.encoding.vectorizer import PoolingVectorizer
    from sparkpool.learning.pairs.forest import KClustersForest
    from sparkpool.learning.predictor import Predictor
    from sparkpool.store.features import read_features

__version__ = "0.1.0"
__all__ = ["Encoder", "KClustersForest", "PoolingVectorizer", "Predictor", "SparkpoolError", "read_features"]

# Imported on first use, so that executors and `--help` load only what they need.
_HOMES = {
    "Encoder": "sparkpool.encoding.encoder",
    "KClustersForest": "sparkpool.learning.pairs.forest",
    "PoolingVectorizer": "sparkpool.encoding.vectorizer",
    "Predictor": "sparkpool.learning.predictor",
    "read_features": "sparkpool.store.features",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkpool' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

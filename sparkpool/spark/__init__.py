"""sparkpool on DataFrames. What `__all__` lists is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkpool.store.storage import Hadoop

if TYPE_CHECKING:
    from sparkpool.spark.api import encode, encode_udf, fit
    from sparkpool.spark.classifying import evaluate, train
    from sparkpool.spark.folders import write_features
    from sparkpool.spark.predicting import predict, predict_udf
    from sparkpool.spark.streaming import write_stream

__all__ = [
    "encode",
    "encode_udf",
    "evaluate",
    "fit",
    "predict",
    "predict_udf",
    "train",
    "write_features",
    "write_stream",
]

# Imported on first use: tasks import this package, and need none of these.
_HOMES = {
    **dict.fromkeys(("encode", "encode_udf", "fit"), "api"),
    **dict.fromkeys(("predict", "predict_udf"), "predicting"),
    **dict.fromkeys(("evaluate", "train"), "classifying"),
    "write_features": "folders",
    "write_stream": "streaming",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkpool.spark' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def _hadoop_filesystem(root: str) -> Any:
    from sparkpool.spark.hadoop import active_filesystem

    return active_filesystem(root)


Hadoop.connect = _hadoop_filesystem

"""sparkpool on DataFrames. What `__all__` lists is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkpool.store.storage import Hadoop
from sparkpool.store.table_record import Catalog

if TYPE_CHECKING:
    from sparkpool.spark.api import encode, encode_udf, fit, predict, predict_udf, write_features
    from sparkpool.spark.classifying import evaluate, train
    from sparkpool.spark.selecting import filter, match
    from sparkpool.spark.streaming import write_stream
    from sparkpool.spark.topic_predictor import topics

__all__ = [
    "encode",
    "encode_udf",
    "evaluate",
    "filter",
    "fit",
    "match",
    "predict",
    "predict_udf",
    "topics",
    "train",
    "write_features",
    "write_stream",
]

_OUTSIDE_API = {"evaluate": "classifying", "train": "classifying", "write_stream": "streaming"}
_OUTSIDE_API |= {"filter": "selecting", "match": "selecting", "topics": "topic_predictor"}


def __getattr__(name: str) -> Any:
    """Import a function on first use: tasks import this package too, and need none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'sparkpool.spark' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_OUTSIDE_API.get(name, 'api')}"), name)


def _hadoop_client(root: str) -> Any:
    from sparkpool.spark.hadoop import active_client

    return active_client(root)


def _describe_table(name: str) -> Any:
    from sparkpool.spark.tables import describe_table

    return describe_table(name)


Hadoop.connect = _hadoop_client
Catalog.describe = _describe_table

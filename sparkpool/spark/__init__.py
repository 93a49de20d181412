"""sparkpool on DataFrames. Public: `fit`, `encode`, `encode_udf` and `write_stream`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparkpool.spark.api import encode, encode_udf, fit
    from sparkpool.spark.streaming import write_stream

__all__ = ["encode", "encode_udf", "fit", "write_stream"]

# Imported on first use: tasks import this package, and need none of these.
_HOMES = dict.fromkeys(("encode", "encode_udf", "fit"), "sparkpool.spark.api")
_HOMES["write_stream"] = "sparkpool.spark.streaming"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkpool.spark' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

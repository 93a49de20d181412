"""Which rows of a folder of features a Spark SQL condition chooses."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructType

from sparkpool.spark.failures import user_errors
from sparkpool.spark.runner import SparkRunner
from sparkpool.spark.sink import escape_glob
from sparkpool.store.features import FeatureFolder


def choose_rows(runner: SparkRunner, condition: str, folder: FeatureFolder) -> list[bytes]:
    """For each file, a bit for each row. Spark reads only the columns that the condition names."""
    sizes = {file.location.relative_to(folder.location): file.rows for file in folder.files}
    with user_errors():
        paths = [escape_glob(file.location.spark_uri) for file in folder.files]
        frame = runner.spark.read.parquet(*paths)
        if partition := folder.files[0].partition:  # with its type, or Spark would read 007 as a number
            schema = StructType(list(frame.schema)).add(partition[1].name, from_arrow_type(partition[1].type))
            frame = runner.spark.read.schema(schema).parquet(*paths, basePath=folder.location.spark_uri)
        chosen = frame.where(condition).select("_metadata.file_path", "_metadata.row_index")
    masks = {name: np.packbits(np.zeros(rows, bool)) for name, rows in sizes.items()}
    for found in runner.map_partitions(chosen, partial(_masks, sizes), "Choosing rows"):
        for name, bits in found.items():
            masks[name] |= bits
    return [mask.tobytes() for mask in masks.values()]


def _masks(sizes: dict[str, int], batches: Iterator[pa.RecordBatch]) -> dict[str, np.ndarray]:
    masks: dict[str, np.ndarray] = {}
    for batch in batches:
        paths, places = batch[0].dictionary_encode(), batch[1].to_numpy()
        for number, path in enumerate(paths.dictionary.to_pylist()):
            name = max((name for name in sizes if unquote(path).endswith(f"/{name}")), key=len)
            mask = masks.setdefault(name, np.zeros(sizes[name], bool))
            mask[places[paths.indices.to_numpy() == number]] = True
    return {name: np.packbits(mask) for name, mask in masks.items()}

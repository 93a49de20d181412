"""The least that a PySpark job can take: default settings, and a `mapInArrow` that does nothing."""

import os
import sys

from pyspark.sql import SparkSession

if __name__ == "__main__":
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    rows = SparkSession.builder.getOrCreate().range(1000)
    rows.mapInArrow(lambda batches: batches, rows.schema).collect()

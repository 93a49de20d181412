"""Getting a file to every executor, once, where all its workers can map it."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from pyspark.sql import SparkSession

from sparkpool.encoding.encoder import Scratch
from sparkpool.runner import LocalFile, SharedFile
from sparkpool.spark.session import is_one_process

# Spark serves an added file from the driver's disk whenever an executor joins, so it must stay there.
_OUTBOXES: "WeakKeyDictionary[SparkSession, Scratch]" = WeakKeyDictionary()


@dataclass(frozen=True)
class ShippedFile:
    name: str

    def path(self) -> Path:
        from pyspark import SparkFiles

        return Path(SparkFiles.get(self.name)).absolute()


def ship(spark: SparkSession, file: Path) -> SharedFile:
    if is_one_process(spark):
        return LocalFile(file.absolute())
    status = file.stat()
    # Spark knows an added file by its base name alone.
    identity = hashlib.sha256(repr((file.absolute(), status.st_size, status.st_mtime_ns)).encode())
    name = f"sparkpool-{identity.hexdigest()[:24]}{file.suffix}"
    if spark not in _OUTBOXES:
        _OUTBOXES[spark] = Scratch()
    copy = _OUTBOXES[spark].path / name
    if not copy.exists():
        try:
            os.link(file, copy)
        except OSError:  # another file system
            shutil.copyfile(file, copy)
        try:
            _add_file(spark, copy)
        except BaseException:
            copy.unlink()
            raise
    return ShippedFile(name)


def _add_file(spark: SparkSession, file: Path) -> None:
    if hasattr(spark, "sparkContext") and spark.version.startswith("3."):
        spark.sparkContext.addFile(str(file))
    else:
        spark.addArtifacts(str(file), file=True)

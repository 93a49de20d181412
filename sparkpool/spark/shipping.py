"""Sending files, and this package itself, to every executor once, where all its workers can map them."""

import hashlib
import threading
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from pyspark import cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkpool import __version__
from sparkpool.engine.interface import SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.spark.failures import EXECUTOR_ADVICE, user_errors
from sparkpool.spark.session import is_one_process, spark_context
from sparkpool.store.location import Location
from sparkpool.store.scratch import Scratch

# Spark serves an added file from the driver's disk whenever an executor joins. So each context has a folder,
# its outbox, that keeps those files for as long as the context lives.
_OUTBOXES: "WeakKeyDictionary[Any, Scratch]" = WeakKeyDictionary()
_PREPARED: "WeakSet[Any]" = WeakSet()
_TASKS_NEED = ("numba", "numpy", "pandas", "pyarrow")
_VERSION_LINE = f'__version__ = "{__version__}"'
_SENDING = threading.RLock()  # CrossValidator fits in several threads.


@dataclass(frozen=True)
class ShippedFile:
    """A file that was added to Spark, whose path each executor resolves for itself."""

    name: str

    def path(self) -> Path:
        from pyspark import SparkFiles

        return Path(SparkFiles.get(self.name)).absolute()


def ship(spark: SparkSession, file: Path) -> SharedFile:
    """Make `file` available to tasks on other machines. The same content is sent only once."""
    status = file.stat()
    # Spark identifies an added file by its base name, so the name must depend on the content.
    name = f"sparkpool-{_digest(file.absolute(), status.st_size, status.st_mtime_ns)}{file.suffix}"
    with _SENDING:
        copy = _outbox(spark) / name
        if not copy.exists():
            Location.of(file).link_to(Location.of(copy))
            try:
                _add_file(spark, copy)
            except BaseException:
                copy.unlink()
                raise
    return ShippedFile(name)


@lru_cache
def _digest(file: Path, *_stamp: int) -> str:
    """A hash of the file's content. `_stamp` is there only to invalidate the cache when the file changes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24]


def _owner(spark: SparkSession) -> Any:
    """Added files belong to the context, if there is one: foreachBatch makes a session per batch."""
    return spark_context(spark) or spark


def _outbox(spark: SparkSession) -> Path:
    if _owner(spark) not in _OUTBOXES:
        _OUTBOXES[_owner(spark)] = Scratch()
    return _OUTBOXES[_owner(spark)].path


def _add_file(spark: SparkSession, file: Path, is_code: bool = False) -> None:
    if context := spark_context(spark):
        # Use another thread, since a file added in a streaming query's thread serves only that query.
        with ThreadPoolExecutor(1) as other:
            other.submit(context.addPyFile if is_code else context.addFile, str(file)).result()
    else:
        spark.addArtifacts(str(file), file=not is_code, pyfile=is_code)


def ensure_package(spark: SparkSession) -> None:
    """Send this package to executors that lack this version of it. Fail if they lack its dependencies."""
    with _SENDING:
        if is_one_process(spark_context(spark)) or _owner(spark) in _PREPARED:
            return
        with user_errors():
            missing = _missing_on_executors(spark)
        if lacking := [name for name in missing if name != "sparkpool"]:
            raise SparkpoolError(f"The executors' Python lacks {', '.join(lacking)}. {EXECUTOR_ADVICE}")
        if missing:
            _add_file(spark, write_package(_outbox(spark) / "sparkpool-code.zip"), is_code=True)
        _PREPARED.add(_owner(spark))


def _missing_on_executors(spark: SparkSession) -> list[str]:
    packages, version = _TASKS_NEED, _VERSION_LINE

    # An inner function is pickled by value, so it runs even where sparkpool is not installed.
    def missing() -> list[str]:
        from importlib.util import find_spec

        found: dict[str, Any] = {name: find_spec(name) for name in ("sparkpool", *packages)}
        absent = [name for name, spec in found.items() if not (spec and spec.origin)]
        # Read the source instead of importing it, or the reused worker would keep the wrong version loaded.
        if "sparkpool" not in absent and version not in found["sparkpool"].loader.get_source("sparkpool"):
            absent.append("sparkpool")
        return absent

    return spark.range(0, 1, 1, 1).select(F.udf(missing, "array<string>", useArrow=False)()).collect()[0][0]


def with_package(spark: SparkSession, function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a foreachBatch function so that it carries this package with it, if the session is remote.

    A Spark Connect server runs the function in a Python process that gets none of the session's added files.
    """
    if spark_context(spark):
        return function
    pickled, code = cloudpickle.dumps(function), write_package(_outbox(spark) / "carried.zip").read_bytes()
    version = _VERSION_LINE

    def call(*arguments: Any) -> None:  # This too is pickled by value.
        import atexit
        import os
        import pickle
        import sys
        import tempfile
        from importlib.util import find_spec

        spec: Any = find_spec("sparkpool")
        if not (spec and spec.origin and version in spec.loader.get_source("sparkpool")):
            with tempfile.NamedTemporaryFile(prefix="sparkpool-", suffix=".zip", delete=False) as file:
                file.write(code)
            atexit.register(os.unlink, file.name)
            sys.path.insert(0, file.name)
        pickle.loads(pickled)(*arguments)

    return call


def write_package(file: Path) -> Path:
    """Write this package as an importable zip file. This also works when it is running from a zip file."""

    def add(folder: Traversable, path: str) -> None:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.is_file():
                archive.writestr(zipfile.ZipInfo(f"{path}/{entry.name}"), entry.read_bytes())
            elif entry.name != "__pycache__":
                add(entry, f"{path}/{entry.name}")

    with zipfile.ZipFile(file, "w") as archive:
        add(resources.files("sparkpool"), "sparkpool")
    return file

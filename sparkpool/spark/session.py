"""Starting Spark for a command, and what differs between the kinds of session."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, unquote, urlsplit

from pyspark.sql import SparkSession

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.redaction import scrubbed
from sparkpool.store.scratch import Scratch

if TYPE_CHECKING:
    from pyspark import SparkContext

CONNECT_SECONDS = 30
_LOCAL = re.compile(r"local(\[[\d*]+( *, *\d+)?\])?")
_MASTER = re.compile(rf"{_LOCAL.pattern}|local-cluster\[[\d, ]+\]|yarn|[a-z0-9]+://.+")
_FETCHED: list[Scratch] = []  # Holding them keeps their files until the process ends.
JAVA_ADVICE = (
    "Install one, say with `conda install -c conda-forge openjdk=17` or "
    "`sudo apt install openjdk-17-jre-headless`, or point JAVA_HOME at it."
)


def mute_query_errors() -> None:
    """Stop PySpark from logging a stack trace for each failed query. A command reports the error itself."""
    if module := sys.modules.get("pyspark.logger"):
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            module.PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)


def active_session(verbose: bool) -> SparkSession | None:
    """The session that is already running in this process, if any."""
    if not verbose:
        mute_query_errors()
    return SparkSession.getActiveSession()


def start_session(master: str | None = None, *, catalog: bool = False, verbose: bool = False) -> SparkSession:
    """Start a session. `master` defaults to what spark-submit or SPARK_REMOTE set, else to all local cores.

    `catalog` connects a session of our own to the Hive metastore, as `spark-sql` would.
    """
    if master and not _MASTER.fullmatch(master):
        raise SparkpoolError(
            f"--master is {scrubbed(master)!r}. Give one like local[4], spark://HOST:7077, yarn or sc://HOST:15002."
        )
    builder = SparkSession.builder
    remote = master or os.getenv("SPARK_REMOTE")
    if remote and (not master or master.startswith("sc://")):
        _check_server(remote)
        return builder.remote(remote).getOrCreate()
    os.environ.pop("SPARK_REMOTE", None)  # --master wins
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # else spark-submit has started the JVM
        builder = builder.config(map=dict(_prepare_launch(verbose))).master(master or "local[*]")
        builder = builder.enableHiveSupport() if catalog else builder
    elif master:
        builder = builder.master(master)
    try:
        spark = builder.getOrCreate()
    except TypeError as error:  # PySpark raises this when the JVM lacks a class
        raise SparkpoolError(
            f"PySpark cannot start a session ({error}). Leave spark.api.mode out of spark-submit's settings, "
            "and check that PySpark and SPARK_HOME are of one version."
        ) from error
    if context := spark_context(spark):  # else spark.api.mode is connect
        _set_log_level_and_python(context, verbose)
    return spark


def start_bare_context(master: str | None, verbose: bool) -> "SparkContext | None":
    """Start a local SparkContext without a SQL session, in half the time. A later session can reuse it.

    Returns None if the master is not local, or if spark-submit or Spark Connect decides how Spark starts.
    """
    import pyspark

    started_elsewhere = {"PYSPARK_GATEWAY_PORT", "SPARK_API_MODE", "SPARK_CONNECT_MODE"} & os.environ.keys()
    context_class = getattr(pyspark, "SparkContext", None)  # a Connect client may lack it
    if (
        started_elsewhere
        or not _LOCAL.fullmatch(master or "")
        or context_class is None
        or context_class._gateway
    ):
        return None
    os.environ.pop("SPARK_REMOTE", None)
    # This JVM only schedules tasks, and starts a third faster without its optimising compiler.
    settings = _prepare_launch(verbose, "-XX:TieredStopAtLevel=1")
    context = context_class(master, conf=pyspark.SparkConf().setAll(list(settings.items())))
    _set_log_level_and_python(context, verbose)
    return context


def _set_log_level_and_python(context: "SparkContext", verbose: bool) -> None:
    if not verbose and not context.getConf().contains("spark.log.level"):
        context.setLogLevel("OFF")
    if str(context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # the python3 on PATH may lack the dependencies


def _check_server(url: str) -> None:
    """Fail quickly if no Connect server answers. PySpark itself would keep trying for ten minutes."""
    try:
        import grpc
        from pyspark.sql.connect.client import core
    except ImportError as error:
        raise SparkpoolError(
            f"Spark Connect needs more packages ({error}). Run: pip install 'pyspark[connect]'"
        ) from error
    # The class is DefaultChannelBuilder in Spark 4, and ChannelBuilder in 3.5.
    server = (vars(core).get("DefaultChannelBuilder") or vars(core)["ChannelBuilder"])(url)
    with server.toChannel() as channel:
        try:
            grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            raise SparkpoolError(
                f"No Spark Connect server answers at {server.endpoint}. "
                "Start it, or check --master and SPARK_REMOTE."
            ) from None


def submitted_files(spark: SparkSession) -> dict[str, Callable[[], str]]:
    """For each name among spark-submit's --files and --archives, a function that gives its local path."""
    from pyspark import SparkFiles

    context, places = spark_context(spark), dict[str, Callable[[], str]]()
    settings = dict(context.getConf().getAll()) if context else {}
    for key in ("spark.files", "spark.yarn.dist.files", "spark.archives", "spark.yarn.dist.archives"):
        for uri in map(urlsplit, filter(None, settings.get(key, "").split(","))):
            path = unquote(uri.path)
            name = uri.fragment or os.path.basename(path)
            # Prefer the original file to Spark's copy. Its path and modification time stay the same from
            # run to run, so a rerun can tell that it has nothing to do.
            if uri.scheme in ("", "file") and key.endswith("files"):
                places[name] = partial(str, path)
            elif ".yarn." in key:
                places[name] = partial(_fetched_for_driver, context, uri, is_archive=key.endswith("archives"))
            else:
                places[name] = partial(SparkFiles.get, name)
    return places


@cache
def _fetched_for_driver(context: Any, uri: SplitResult, is_archive: bool) -> str:
    """YARN gives its files only to containers, and in client mode the driver runs outside them."""
    scratch, name = Scratch(), uri.fragment or os.path.basename(uri.path)
    _FETCHED.append(scratch)
    with storage_errors(f"read {name}"):
        file = Location.of(uri._replace(fragment="").geturl()).local_copy(scratch.path)
    if not is_archive:
        return str(file)
    # This is how Spark unpacks --archives everywhere else.
    java, folder = context._jvm, str(scratch.path / "unpacked" / name)
    java.org.apache.spark.util.Utils.unpack(java.java.io.File(str(file)), java.java.io.File(folder))
    return folder


def _prepare_launch(verbose: bool, *java_flags: str) -> dict[str, str]:
    """Set up the JVM's environment, and return Spark's settings."""
    _find_java()
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{max(2, (os.cpu_count() or 1) // 2)}g")
    quiet = f"-Dlog4j2.configurationFile={(Path(__file__).parent / 'quiet.properties').as_uri()}"
    flags = [*java_flags, *([] if verbose else [quiet]), os.getenv("SPARK_SUBMIT_OPTS", "")]
    os.environ["SPARK_SUBMIT_OPTS"] = " ".join(flags).strip()
    settings = {"spark.app.name": "sparkpool", "spark.ui.showConsoleProgress": "false"}
    return settings | ({} if verbose else {"spark.ui.enabled": "false"})


def _find_java() -> None:
    """Use the user's Java if Spark can run on it, and otherwise the one that `make setup` put in .venv."""
    if (problem := _java_problem(os.getenv("JAVA_HOME"))) is None:
        return
    if _java_problem(bundled := str(Path(sys.prefix) / "java" / "lib" / "jvm")):
        raise SparkpoolError(f"{problem}. {JAVA_ADVICE}")
    os.environ["JAVA_HOME"] = bundled


def _java_problem(home: str | None) -> str | None:
    """Why Spark cannot use the Java in `home`, or on PATH if that is None. None if it can."""
    from pyspark import __version__

    # The Arrow library inside Spark 3.5 fails on Java 21 and later.
    usable, need = (range(8, 21), "8, 11 or 17") if __version__ < "4" else (range(17, 1000), "17 or later")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        return f"Spark needs Java {need}, and there is none {f'in JAVA_HOME ({home})' if home else 'on PATH'}"
    printed = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', printed)
    if version and int(version[1]) in usable:
        return None
    return f"Spark needs Java {need}, and {java} {f'is version {version[1]}' if version else 'does not run'}"


def spark_context(spark: SparkSession) -> "SparkContext | None":
    """The session's SparkContext, or None under Spark Connect, which has none."""
    return None if type(spark).__module__.startswith("pyspark.sql.connect") else spark.sparkContext


def is_one_process(context: "SparkContext | None") -> bool:
    """Whether tasks run inside the driver, and so see its files."""
    return context is not None and re.match(r"local($|\[)", str(context.master)) is not None


@contextmanager
def session_setting(spark: SparkSession, key: str, value: str) -> Iterator[None]:
    """Set `key` and restore it afterwards, since the session may be the user's own."""
    before = spark.conf.get(key)
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.set(key, str(before))

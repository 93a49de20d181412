"""Watching a folder with Structured Streaming's file source.

The query lists paths and nothing else, into a memory sink that the client reads. So it needs no state of the
client, also under Spark Connect, and a query that outlives a killed client can do no harm. Its own checkpoint
is scratch: `store.ledger` knows what is encoded, by names that survive a move of the input.
"""

import posixpath
import re
import threading
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import suppress

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.sources.corpus import CorpusFile
from sparkpool.sources.corpus.listing import InputFolder
from sparkpool.spark.failures import user_errors
from sparkpool.spark.sink import escape_glob
from sparkpool.store.location import StoredFile

# Spark reports a path once. A new query reports all again, which shows files that have changed since.
QUERY_SECONDS = 600.0
_POLL_SECONDS = 0.1
_COLUMNS = "path string, modificationTime timestamp, length long, content binary"


def arrivals(
    spark: SparkSession, watched: InputFolder, every: float | None, stop: threading.Event
) -> Generator[list[CorpusFile], None, None]:
    """All files, and then the new ones, looking `every` so many seconds; just once if that is None.

    A file may come again. Modification times may be rounded to milliseconds.
    """
    while not stop.is_set():
        with user_errors("Check --input, which Spark's driver must see too."):
            paths = _paths(spark, watched)
        if paths is not None:
            yield from _watch(paths, watched, every, stop)
        else:
            yield watched.files()
            stop.wait(every or 0)
        if every is None:
            return


def _paths(spark: SparkSession, watched: InputFolder) -> DataFrame | None:
    """None for an object store that only pyarrow reaches, as when Spark lacks the S3A jars."""
    if watched.folder.query:  # Hadoop knows nothing of these connection options
        return None
    # By default, Spark skips a file that is a week older than the newest one that it has seen.
    reader = spark.readStream.format("binaryFile").schema(_COLUMNS)
    reader.options(recursiveFileLookup=True, ignoreMissingFiles=True, maxFileAge="100000d")
    try:
        files = reader.load(escape_glob(watched.folder.spark_uri))
        paths = files.select("path", "length", F.unix_millis("modificationTime"))
        paths.schema  # noqa: B018  (Spark Connect looks at the folder only now)
    except Exception as error:
        if watched.folder.is_object_store and ("not found" in str(error) or "No FileSystem" in str(error)):
            log.debug("Spark cannot list %s, so the driver does.", watched.folder)
            return None
        raise
    return paths


def _watch(
    paths: DataFrame, watched: InputFolder, every: float | None, stop: threading.Event
) -> Iterator[list[CorpusFile]]:
    spark, name = paths.sparkSession, f"sparkpool_arrivals_{uuid.uuid4().hex}"
    writer = paths.writeStream.format("memory").queryName(name)
    if every is None:
        query = writer.trigger(availableNow=True).start()
    else:
        query = writer.trigger(processingTime=f"{round(every * 1000)} milliseconds").start()
    renewal, seen, read_up_to, ended = time.monotonic() + QUERY_SECONDS, 0, None, False
    try:
        while not (ended or stop.is_set()):
            ended = bool(query.awaitTermination(_POLL_SECONDS))  # type: ignore[arg-type]
            progress = query.lastProgress
            offset = progress and str(progress["sources"][0]["endOffset"])
            if offset != read_up_to or ended:
                rows, read_up_to = spark.table(name).offset(seen).collect(), offset
                seen += len(rows)
                yield _files(rows, watched)
            ended |= bool(every and progress and time.monotonic() > renewal)
    finally:
        with suppress(Exception):  # if the JVM is gone, the first error says so
            query.stop()
            spark.catalog.dropTempView(name)


def _files(rows: list, watched: InputFolder) -> list[CorpusFile]:
    files, folder = [], watched.folder
    for uri, size, milliseconds in rows:
        path = re.sub(r"^[^:]+:(//[^/]*)?", "", uri)  # Hadoop's spelling, which escapes nothing
        name = posixpath.relpath(path, folder.path)
        if name.startswith("../"):
            raise SparkpoolError(f"Spark lists {uri}, which is not below {folder}. Check --input.")
        if watched.holds(name):
            files.append(CorpusFile(StoredFile(folder / name, size, milliseconds * 10**6), name))
    return files

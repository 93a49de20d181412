"""Reading corpus files from storage that only Hadoop can reach, which Python tasks cannot open.

Spark fetches each file's bytes, and a task rebuilds a local copy and parses it with the usual readers.
Parquet is left to Spark's own reader, which fetches only the columns that are needed.
"""

import codecs
import gzip
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW, loose_name
from sparkpool.engine.interface import InlineEngine, merge_all
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import CorpusFile, ReadOptions, open_corpus
from sparkpool.sources.files.listing import with_formats
from sparkpool.sources.files.schema import Columns
from sparkpool.sources.files.survey import Survey, survey_files
from sparkpool.sources.source import TRACE_COLUMNS, Tally
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import (
    FrameSource,
    file_path,
    quoted,
    read_for_jvm,
    read_through,
    spark_paths,
    spark_schema,
    with_file_columns,
)
from sparkpool.store.location import Location, storage_errors

WHOLE_BYTES = 16 << 20  # A larger file is fetched line by line, so the JVM never holds all of it.
_PARTITION_BYTES = 64 << 20


def read_with_spark(
    engine: SparkEngine,
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    pinned: pa.Schema | None,
    where: str | None,
) -> FrameSource:
    """Open the files as a DataFrame. Formats other than Parquet take a first pass to find their columns.

    `wanted` names the columns to read, and `pinned` holds column types that an earlier run has fixed.
    """
    if options.quarantines:
        raise SparkpoolError(
            f"Only Hadoop reaches {files[0].stored.location.parent}, so its rows cannot be set aside. "
            "Use --bad-rows fail."
        )
    known, doubtful = with_formats(files, options)
    if doubtful:
        raise doubtful[0].as_error()
    with user_errors("Check --where and the input."):
        if {format for _, format in known} == {"parquet"} and not _has_range_index(known[0], options):
            return FrameSource(_parquet(engine, known).where(where or "true"), engine, wanted)
        copies = _LocalCopies(
            {file.stored.location.path: (file, format, _head(file)) for file, format in known}
        )
        fetched = _fetched(engine, [file for file, _ in known])
        found = dict(chain(*engine.map_partitions(fetched, partial(_survey_copies, copies, options, wanted))))
        columns = Columns(pinned)
        for file, _ in known:
            if file.name not in found:  # Spark ignores names that start with _ or a dot.
                raise SparkpoolError(f"Spark skips {file.stored.location}. Rename it.")
            columns.add(file.name, found[file.name][0])
        pinned = pa.schema(columns.types().items()) or None
        described = open_corpus([], options, wanted, engine, pinned)
        described.tally = merge_all(chain([Tally()], (tally for _, tally in found.values())))
        rows = partial(_rows, copies, options, wanted, described.file_schema, described.schema)
        parsed = fetched.mapInArrow(rows, spark_schema(described.schema))
        frame = parsed.toDF(*described.schema.names).where(where or "true")
        # A large file arrives in one partition, so spread its rows out before they are encoded.
        if any(head for *_, head in copies.files.values()):
            size = sum(file.stored.size for file, _ in known)
            frame = frame.repartition(max(engine.parallelism, size // _PARTITION_BYTES))
        return FrameSource(frame, engine).standing_for(described)


def _has_range_index(first: tuple[CorpusFile, str], options: ReadOptions) -> bool:
    """Whether pandas stored an index only in the file's metadata, which Spark does not read."""
    (survey,) = survey_files([first], options, (), InlineEngine())
    return isinstance(survey, Survey) and bool(getattr(survey.layout, "index", None))


def _paths(files: Sequence[CorpusFile]) -> list[str]:
    return spark_paths(file.stored.location for file in files)


def _parquet(engine: SparkEngine, known: Sequence[tuple[CorpusFile, str]]) -> DataFrame:
    """Read Parquet with Spark, and add the partition columns and each row's file and row number."""
    files = [file for file, _ in known]
    frame = engine.spark.read.parquet(*_paths(files), mergeSchema=True, recursiveFileLookup=True)
    keys = list(dict.fromkeys(key for file in files for key in file.partitions))
    values = {file.stored.location.path: (file.name, *map(file.partitions.get, keys)) for file in files}
    added = [f"__sparkpool_{position}" for position in range(len(keys))]
    columns = {loose_name(field.name): (F.col(quoted(field.name)), field) for field in frame.schema}
    chosen = {name: column for name, (column, _) in columns.items()}
    for key, held in zip(keys, added, strict=True):
        if (name := loose_name(key)) in columns:  # A value in the file takes precedence over the folder's.
            own, field = columns[name]
            from_folder = F.expr(f"try_cast({held} as {field.dataType.simpleString()})")
            chosen[name] = F.coalesce(own, from_folder).alias(field.name)
        else:
            chosen[name] = F.col(held).alias(key)
    row = (F.col("_metadata.row_index") + 1).alias(TRACE_COLUMNS[SOURCE_ROW])
    frame = with_file_columns(frame, [TRACE_COLUMNS[SOURCE_FILE], *added], values)
    return frame.select(*chosen.values(), TRACE_COLUMNS[SOURCE_FILE], row)


def _head(file: CorpusFile) -> bytes:
    """The first bytes of a file that will be fetched by lines, or nothing for a small file.

    Hadoop's line reader drops a byte-order mark and decompresses some formats. These bytes show whether it
    did.
    """
    if file.stored.size <= WHOLE_BYTES:
        return b""
    with storage_errors(f"read {file.stored.location}"), file.stored.location.open() as stored:
        return stored.read(3)


def _fetched(engine: SparkEngine, files: Sequence[CorpusFile]) -> DataFrame:
    """A DataFrame of (path, piece of content), where a file's pieces are in order and in one partition."""
    frames = [engine.spark.range(0).select(F.lit("").alias("path"), F.lit(b"").alias("piece"))]
    if small := [file for file in files if file.stored.size <= WHOLE_BYTES]:
        whole = engine.spark.read.load(_paths(small), "binaryFile", recursiveFileLookup=True)
        frames.append(whole.select(file_path(), "content"))
    if large := [file for file in files if file.stored.size > WHOLE_BYTES]:
        lines = engine.spark.read.text(_paths(large), lineSep="\n", recursiveFileLookup=True).select(
            file_path().alias("path"),
            F.concat(F.col("value").cast("binary"), F.lit(b"\n")).alias("piece"),
            F.struct("_metadata.file_block_start", F.monotonically_increasing_id()).alias("position"),
        )
        together = lines.repartition(2 * len(large), "path")
        frames.append(together.sortWithinPartitions("path", "position").drop("position"))
    return reduce(DataFrame.union, frames)


@dataclass(frozen=True)
class _LocalCopies:
    files: dict[str, tuple[CorpusFile, str, bytes]]  # by path: the file, its format and its `_head`

    def of(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[CorpusFile, str]]:
        """Yield each file as a temporary local copy, which is deleted when the next is asked for."""
        for path, pieces in groupby(chain.from_iterable(map(_joined_pieces, batches)), itemgetter(0)):
            file, format, head = self.files[path]
            with TemporaryDirectory(prefix="sparkpool-") as folder:
                copy = Path(folder) / file.stored.location.name
                _write_copy(file, head, map(itemgetter(1), pieces), copy)
                yield replace(file, stored=Location.of(copy).files()[0]), format


def _joined_pieces(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Buffer]]:
    """Concatenate the consecutive pieces of each path in a batch."""
    runs = pc.run_end_encode(batch[0])
    pieces = pa.ListArray.from_arrays([0, *runs.run_ends.to_pylist()], batch[1])
    joined = pc.binary_join(pieces, pa.scalar(b"", batch[1].type))
    return zip(runs.values.to_pylist(), (each.as_buffer() for each in joined), strict=True)


def _write_copy(file: CorpusFile, head: bytes, pieces: Iterator[pa.Buffer], copy: Path) -> None:
    """Rebuild a file from its pieces, undoing the changes that Hadoop's line reader made."""
    first = next(pieces)
    # If Hadoop decompressed the file, compress it again, since its name tells the reader to expect that.
    if file.codec and first[: len(head)].to_pybytes() != head:
        is_gzip = file.codec == "gzip"
        with gzip.open(copy, "wb", 0) if is_gzip else pa.CompressedOutputStream(copy, file.codec) as packed:
            deque(map(packed.write, chain([first], pieces)), maxlen=0)
        return
    with copy.open("wb") as plain:
        plain.writelines(chain([head] if head == codecs.BOM_UTF8 else [], [first], pieces))
        # Every line was given a line feed, so the copy may be one byte longer than the original.
        added = plain.tell() - file.stored.size
        if added < 0 or (added > bool(head) and not file.may_grow):
            raise SparkpoolError(f"{file.name} changed while it was being read. Run the command again.")
        plain.truncate(file.stored.size)


def _survey_copies(
    copies: _LocalCopies, options: ReadOptions, wanted: Sequence[str], batches: Iterator[pa.RecordBatch]
) -> list[tuple[str, tuple[pa.Schema, Tally]]]:
    """The first pass: each file's own schema, and its counts of rows."""
    found, engine = [], InlineEngine()
    for file, format in copies.of(batches):
        source = open_corpus([file], options, wanted, engine)
        source.map([], read_through)
        (survey,) = survey_files([(file, format)], options, wanted, engine)
        found.append(
            (file.name, (survey.schema if isinstance(survey, Survey) else pa.schema([]), source.tally))
        )
    return found


def _rows(
    copies: _LocalCopies,
    options: ReadOptions,
    wanted: Sequence[str],
    pinned: pa.Schema,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """The second pass: parse each file, and yield its rows with the types that all files agree on."""
    for file, _ in copies.of(batches):
        corpus = open_corpus([file], options, wanted, InlineEngine(), pinned)
        yield from read_for_jvm(corpus.reader, schema, corpus.splits)

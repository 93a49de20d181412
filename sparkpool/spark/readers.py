"""Corpus files on storage that only Hadoop reaches, and so no task can open.

Spark fetches their bytes, and a task parses its own copy as it would any file. Parquet is left to Spark,
which reads only the columns that are needed.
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
from pyspark.sql.pandas.types import from_arrow_schema

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW, loose_name
from sparkpool.engine.interface import InlineEngine, merge_all
from sparkpool.errors import SparkpoolError
from sparkpool.features.portable import as_batch
from sparkpool.sources.files import CorpusFile, ReadOptions, open_corpus
from sparkpool.sources.files.file_source import FileSource, good_rows, read_split
from sparkpool.sources.files.listing import with_formats
from sparkpool.sources.files.schema import Columns
from sparkpool.sources.files.survey import Survey, survey_files
from sparkpool.sources.source import TRACE_COLUMNS, Tally
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource, file_path, for_jvm, with_file_columns
from sparkpool.spark.quoting import escape_glob, quoted
from sparkpool.store.location import Location, storage_errors

WHOLE_BYTES = 16 << 20  # a larger file comes line by line, which costs the JVM no memory
_PARTITION_BYTES = 64 << 20


def read_with_spark(
    engine: SparkEngine,
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    pinned: pa.Schema | None,
    where: str | None,
) -> FrameSource:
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
        copies = _Copies({file.stored.location.path: (file, format, _head(file)) for file, format in known})
        fetched = _fetched(engine, [file for file, _ in known])
        found = dict(chain(*engine.map_partitions(fetched, partial(_look, copies, options, wanted))))
        columns = Columns(pinned)
        for file, _ in known:
            if file.name not in found:  # as when it is named _a.csv
                raise SparkpoolError(f"Spark passes over {file.stored.location}. Rename it.")
            columns.add(file.name, found[file.name][0])
        pinned = pa.schema(columns.types().items()) or None
        described = FileSource(open_corpus([], options, wanted, engine, pinned), engine)
        described.tally = merge_all(chain([Tally()], (tally for _, tally in found.values())))
        rows = partial(_rows, copies, options, wanted, described.file_schema, described.schema)
        known_as = from_arrow_schema(for_jvm(described.schema), prefer_timestamp_ntz=True)
        frame = fetched.mapInArrow(rows, known_as).toDF(*described.schema.names).where(where or "true")
        if any(head for *_, head in copies.files.values()):  # else one task would encode all of a large file
            size = sum(file.stored.size for file, _ in known)
            frame = frame.repartition(max(engine.parallelism, size // _PARTITION_BYTES))
        return FrameSource(frame, engine).standing_for(described)


def _has_range_index(first: tuple[CorpusFile, str], options: ReadOptions) -> bool:
    """pandas keeps such a column in a note, which Spark does not read."""
    (survey,) = survey_files([first], options, (), InlineEngine())
    return isinstance(survey, Survey) and bool(getattr(survey.layout, "index", None))


def _paths(files: Sequence[CorpusFile]) -> list[str]:
    return [escape_glob(file.stored.location.spark_uri) for file in files]


def _parquet(engine: SparkEngine, known: Sequence[tuple[CorpusFile, str]]) -> DataFrame:
    files = [file for file, _ in known]
    frame = engine.spark.read.parquet(*_paths(files), mergeSchema=True, recursiveFileLookup=True)
    keys = list(dict.fromkeys(key for file in files for key in file.partitions))
    values = {file.stored.location.path: (file.name, *map(file.partitions.get, keys)) for file in files}
    added = [f"__sparkpool_{place}" for place in range(len(keys))]
    columns = {loose_name(field.name): (F.col(quoted(field.name)), field) for field in frame.schema}
    chosen = {name: column for name, (column, _) in columns.items()}
    for key, held in zip(keys, added, strict=True):
        if (name := loose_name(key)) in columns:  # a column in the file comes first
            own, field = columns[name]
            from_folder = F.expr(f"try_cast({held} as {field.dataType.simpleString()})")
            chosen[name] = F.coalesce(own, from_folder).alias(field.name)
        else:
            chosen[name] = F.col(held).alias(key)
    row = (F.col("_metadata.row_index") + 1).alias(TRACE_COLUMNS[SOURCE_ROW])
    frame = with_file_columns(frame, [TRACE_COLUMNS[SOURCE_FILE], *added], values)
    return frame.select(*chosen.values(), TRACE_COLUMNS[SOURCE_FILE], row)


def _head(file: CorpusFile) -> bytes:
    """Of a file that comes by lines: Hadoop drops a byte-order mark, and unpacks some compressions."""
    if file.stored.size <= WHOLE_BYTES:
        return b""
    with storage_errors(f"read {file.stored.location}"), file.stored.location.open() as stored:
        return stored.read(3)


def _fetched(engine: SparkEngine, files: Sequence[CorpusFile]) -> DataFrame:
    """Each file's path and pieces, in order and in one partition."""
    frames = [engine.spark.range(0).select(F.lit("").alias("path"), F.lit(b"").alias("piece"))]
    if small := [file for file in files if file.stored.size <= WHOLE_BYTES]:
        whole = engine.spark.read.load(_paths(small), "binaryFile", recursiveFileLookup=True)
        frames.append(whole.select(file_path(), "content"))
    if large := [file for file in files if file.stored.size > WHOLE_BYTES]:
        lines = engine.spark.read.text(_paths(large), lineSep="\n", recursiveFileLookup=True).select(
            file_path().alias("path"),
            F.concat(F.col("value").cast("binary"), F.lit(b"\n")).alias("piece"),
            F.struct("_metadata.file_block_start", F.monotonically_increasing_id()).alias("place"),
        )
        together = lines.repartition(2 * len(large), "path")
        frames.append(together.sortWithinPartitions("path", "place").drop("place"))
    return reduce(DataFrame.union, frames)


@dataclass(frozen=True)
class _Copies:
    files: dict[str, tuple[CorpusFile, str, bytes]]  # by path: with its format, and its head if it is large

    def of(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[CorpusFile, str]]:
        """One at a time, on this machine's disk."""
        for path, pieces in groupby(chain.from_iterable(map(_joined, batches)), itemgetter(0)):
            file, format, head = self.files[path]
            with TemporaryDirectory(prefix="sparkpool-") as folder:
                copy = Path(folder) / file.stored.location.name
                _restore(file, head, map(itemgetter(1), pieces), copy)
                yield replace(file, stored=Location.of(copy).files()[0]), format


def _joined(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Buffer]]:
    runs = pc.run_end_encode(batch[0])
    pieces = pa.ListArray.from_arrays([0, *runs.run_ends.to_pylist()], batch[1])
    joined = pc.binary_join(pieces, pa.scalar(b"", batch[1].type))
    return zip(runs.values.to_pylist(), (each.as_buffer() for each in joined), strict=True)


def _restore(file: CorpusFile, head: bytes, pieces: Iterator[pa.Buffer], copy: Path) -> None:
    first = next(pieces)
    if file.codec and first[: len(head)].to_pybytes() != head:
        is_gzip = file.codec == "gzip"
        with gzip.open(copy, "wb", 0) if is_gzip else pa.CompressedOutputStream(copy, file.codec) as packed:
            deque(map(packed.write, chain([first], pieces)), maxlen=0)
        return
    with copy.open("wb") as plain:
        plain.writelines(chain([head] if head == codecs.BOM_UTF8 else [], [first], pieces))
        added = plain.tell() - file.stored.size  # the last line gets an end whether it had one or not
        if added < 0 or (added > bool(head) and not file.may_grow):
            raise SparkpoolError(f"{file.name} changed while it was being read. Run the command again.")
        plain.truncate(file.stored.size)


def _look(
    copies: _Copies, options: ReadOptions, wanted: Sequence[str], batches: Iterator[pa.RecordBatch]
) -> list[tuple[str, tuple[pa.Schema, Tally]]]:
    """The first pass: each file's columns as it has them, and its count of rows."""
    found, engine = [], InlineEngine()
    for file, format in copies.of(batches):
        source = FileSource(open_corpus([file], options, wanted, engine), engine)
        source.map([], lambda _, rows: deque(rows, maxlen=0))
        (survey,) = survey_files([(file, format)], options, wanted, engine)
        found.append(
            (file.name, (survey.schema if isinstance(survey, Survey) else pa.schema([]), source.tally))
        )
    return found


def _rows(
    copies: _Copies,
    options: ReadOptions,
    wanted: Sequence[str],
    pinned: pa.Schema,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    target = for_jvm(schema)
    for file, _ in copies.of(batches):
        corpus = open_corpus([file], options, wanted, InlineEngine(), pinned)
        for split in corpus.splits:
            for batch in good_rows(read_split(corpus.reader, schema.names, split)):
                yield as_batch(batch.columns, target)

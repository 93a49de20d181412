"""Corpus files on storage that only Hadoop reaches. Tasks cannot open them, so Spark's own readers do."""

import codecs
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, DataFrameReader, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkpool.columns import SOURCE_FILE, SOURCE_ROW
from sparkpool.corpus import CorpusFile, ReadOptions
from sparkpool.corpus.header import find_layout, plain_layout
from sparkpool.corpus.listing import with_formats
from sparkpool.corpus.read_options import BadFile
from sparkpool.corpus.source import TRACE_COLUMNS
from sparkpool.errors import SparkpoolError
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.quoting import escape_glob
from sparkpool.spark.session import session_setting

_PARTITION_BYTES = 64 << 20
_FILE, _ROW = TRACE_COLUMNS[SOURCE_FILE], TRACE_COLUMNS[SOURCE_ROW]


def read_with_spark(
    engine: SparkEngine,
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    where: str | None,
) -> FrameSource:
    with user_errors("Check --where and the input."):
        return FrameSource(_frame(engine, files, options, wanted).where(where or "true"), engine, wanted)


def _frame(
    engine: SparkEngine, files: Sequence[CorpusFile], options: ReadOptions, wanted: Sequence[str]
) -> DataFrame:
    """The files' columns and `TRACE_COLUMNS`."""
    first = files[0].stored.location
    if options.quarantines:
        raise SparkpoolError(f"Spark reads {first.root}, and cannot set rows aside. Use --bad-rows fail.")
    known, doubtful = with_formats(files, options)
    if doubtful:
        raise SparkpoolError(f"Cannot read {doubtful[0].file}. {doubtful[0].reason}")
    formats = sorted({format for _, format in known})
    if len(formats) != 1:
        found = " and ".join(formats) or "only empty files"
        raise SparkpoolError(
            f"On {first.root} an input must be of one format, and this one holds {found}. Check --input."
        )
    folder = first.path.removesuffix(files[0].name)
    reader = engine.spark.read.options(mode="FAILFAST", basePath=first.root + folder)
    with session_setting(engine.spark, "spark.sql.sources.partitionColumnTypeInference.enabled", "false"):
        stored = [name for name in wanted if name not in files[0].partitions]
        frame = _read(reader, [file for file, _ in known], formats[0], options, stored)
    frame = frame.withColumn(_FILE, _name_below(folder))
    if formats == ["parquet"]:
        return frame.withColumn(_ROW, F.col("_metadata.row_index") + 1)
    # Spark drops the numbering, and its shuffle, where source_row is not asked for.
    frame = frame.withColumn(_ROW, F.struct("_metadata.file_block_start", F.monotonically_increasing_id()))
    frame = frame.withColumn(_ROW, F.row_number().over(Window.partitionBy(_FILE).orderBy(_ROW)).cast("long"))
    size = sum(file.stored.size for file, _ in known)
    return frame.repartition(max(engine.parallelism, size // _PARTITION_BYTES))  # a CSV file is one task


def _read(
    reader: DataFrameReader, files: list[CorpusFile], format: str, options: ReadOptions, wanted: Sequence[str]
) -> DataFrame:
    paths = [escape_glob(file.stored.location.spark_uri) for file in files]
    if format == "parquet":
        return reader.parquet(*paths, mergeSchema=True)
    if not codecs.lookup(options.encoding).name.startswith("utf-8"):
        raise SparkpoolError(
            f"On {files[0].stored.location.root}, files must be UTF-8. Convert them, and drop --encoding."
        )
    if format == "jsonl":
        return reader.json(paths)
    try:
        if format == "text":
            return reader.text(paths).withColumnRenamed("value", plain_layout(files[0], options).names[0])
        layout = find_layout(files[0], "," if format == "csv" else "\t", options, wanted)
        if layout is None:
            raise BadFile("It is blank. Remove it.")
    except BadFile as error:
        raise SparkpoolError(f"Cannot read {files[0].name}. {error}") from error
    return reader.options(
        header=bool(layout.header),
        enforceSchema=False,  # else a file with its columns in another order is read by position
        columnPruning=False,  # else a row with too few or too many fields passes
        multiLine=format == "csv",
        sep=layout.delimiter,
        ignoreLeadingWhiteSpace=layout.is_padded,
        quote='"' if format == "csv" else "",
        escape='"',
        unescapedQuoteHandling="RAISE_ERROR",
    ).csv(paths, from_arrow_schema(layout.schema))


def _name_below(folder: str) -> Column:
    encoded = F.regexp_replace("_metadata.file_path", "^[^:]+:(//[^/]*)?", "")
    path = F.url_decode(F.regexp_replace(encoded, r"\+", "%2B"))  # url_decode takes a plus for a space
    return path.substr(len(folder) + 1, 1 << 16)

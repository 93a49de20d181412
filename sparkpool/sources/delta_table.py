"""A Delta table by path as a corpus: the Parquet files of one version, with the columns of its log."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import pyarrow as pa

from sparkpool.columns import find_column
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import CorpusFile, ReadOptions, open_corpus
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.schema import find_path
from sparkpool.store.delta_log import DataFile, DeltaLog
from sparkpool.store.formats import Stamp
from sparkpool.store.location import storage_errors


class DeltaCorpus:
    """The version is fixed on opening, so every pass reads the same rows whatever is committed meanwhile."""

    def __init__(self, log: DeltaLog) -> None:
        self._log, root = log, log.location
        self.stamp: Stamp = {"path": str(root), "table_id": log.id, "version": log.version}
        with storage_errors(f"list {root}"):
            stored = {file.location.relative_to(root): file for file in root.files()}
        if missing := [file.name for file in log.files if file.name not in stored]:
            raise SparkpoolError(
                f"The Delta table {root} is damaged: {missing[0]} is in its log, but not in its folder. "
                "Put the file back, or drop it from the log with FSCK REPAIR TABLE."
            )
        self.files = [CorpusFile(stored[file.name], _name_of(file)) for file in log.files]

    def open(
        self,
        files: Sequence[CorpusFile],
        options: ReadOptions,
        wanted: Sequence[str],
        engine: Engine,
        pinned: pa.Schema | None = None,
    ) -> FileSource:
        """Some of `self.files`. A file that is older than one of the table's columns gives nulls for it."""
        schema = pinned or pa.schema([(field.name, plain_type(field.type)) for field in self._log.schema])
        paths = {name: find_path(name, schema, options.flag_of(name), through_lists=True) for name in wanted}
        nested = [name for name, path in paths.items() if len(path) > 1]
        for name in set(options.texts).intersection(wanted).difference(nested):
            field = schema.field(find_column(name, schema.names, "--text"))
            if field.type == pa.binary():  # It is decoded, as in any Parquet file.
                schema = schema.set(schema.get_field_index(field.name), field.with_type(TEXT))
        options = replace(options, format="parquet")
        return open_corpus(files, options, nested, engine, schema)

    def files_unchanged_since(self, stamp: Stamp) -> list[CorpusFile]:
        """The files that held the same rows in the version of `stamp`. Delta never alters a file.

        There are none if that version is gone from the log, or was of another table or other columns.
        """
        if (stamp.get("path"), stamp.get("table_id")) != (self.stamp["path"], self._log.id):
            return []
        try:
            earlier = DeltaLog(self._log.location, stamp["version"])
        except SparkpoolError:
            return []
        if (earlier.id, earlier.schema) != (self._log.id, self._log.schema) or earlier.why_only_spark_reads:
            return []
        names = set(map(_name_of, earlier.files))
        return [file for file in self.files if file.name in names]


def _name_of(file: DataFile) -> str:
    """The readers take partition values from a file's name. Only the log is sure to have the right ones."""
    if not file.partition:
        return file.name
    folders = [
        f"{quote(column, safe='')}={quote(value, safe='') if value else '__HIVE_DEFAULT_PARTITION__'}"
        for column, value in file.partition.items()
    ]
    return "/".join([*folders, file.name.rpartition("/")[2]])

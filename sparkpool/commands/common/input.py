"""From a command's corpus settings to a source."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from sparkpool.commands.common.context import Context
from sparkpool.commands.common.settings import CorpusSettings
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.delta_table import DeltaCorpus
from sparkpool.sources.files import CorpusFile, list_files, open_corpus
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.listing import refuse_several_splits
from sparkpool.sources.source import Source
from sparkpool.store.delta_log import DeltaLog, is_delta
from sparkpool.store.formats import Stamp
from sparkpool.store.location import Location
from sparkpool.store.recipes import StampsOutside
from sparkpool.tokens.texts import TextJoin

if TYPE_CHECKING:
    from sparkpool.spark.tables import CatalogTable


class Input:
    """A command's corpus. Its files are listed once, so that a manifest names just those that were read."""

    def __init__(
        self, settings: CorpusSettings, context: Context, files: Sequence[CorpusFile] | None = None
    ) -> None:
        """If `files` are given, --input is not listed."""
        if bool(settings.input) == bool(settings.table):
            raise SparkpoolError("Give the corpus with either --input PATH or --table NAME.")
        self._settings, self._context = settings, context
        self.options, self.join = settings.read_options(), TextJoin(settings.escaped_newlines)
        self.files, self._pruned_folders = list(files or ()), list[Location]()
        self._table_name = settings.table
        self._delta: DeltaCorpus | None = None
        needs_every_file = getattr(settings, "changed_only", False)
        if settings.input and files is None and is_delta(Location.of(settings.input)):
            self._choose_reader_of_delta(Location.of(settings.input))
        elif settings.input and files is None and settings.where and not needs_every_file:
            from sparkpool.spark.pruning import files_for

            chosen = files_for(context.spark_engine, settings.input, self.options, settings.where)
            self.files, self._pruned_folders = chosen
        elif settings.input and files is None:
            self.files = list_files(settings.input)
        self.read: FileSource | None = None  # Set by `open`, unless Spark has to fetch the files.

    def _choose_reader_of_delta(self, location: Location) -> None:
        """Tasks read a Delta table's files themselves, unless those alone would give wrong rows."""
        if not location.storage.needs_jvm:
            log = DeltaLog(location)
            if not (reason := log.why_only_spark_reads):
                self._delta = DeltaCorpus(log)
                self.files = self._delta.files
                return
            if not self._context.uses_spark:
                raise SparkpoolError(
                    f"The Delta table {location} uses {reason}, so only Spark reads it rightly. Run the same "
                    "flags with spark-submit and the script in jobs/, on a Spark that has Delta's jars."
                )
        self._table_name = "delta.`" + location.spark_uri.replace("`", "``") + "`"

    @property
    def name(self) -> str:
        """The path or the catalog table's name, in the form that an output table records."""
        settings = self._settings
        return str(Location.of(settings.input)) if settings.input else str(settings.table)

    @property
    def is_table(self) -> bool:
        return bool(self._delta or self._table_name)

    def take_unchanged_since(self, stamp: Stamp, wanted: Sequence[str]) -> Source | None:
        """Open the files that a Delta table already had at `stamp`. `files` keeps only the others."""
        if not (self._delta and (unchanged := self._delta.files_unchanged_since(stamp))):
            return None
        names = {file.name for file in unchanged}
        self.files = [file for file in self.files if file.name not in names]
        return self.open_files(unchanged, wanted, InlineEngine())

    @cached_property
    def _table(self) -> "CatalogTable":
        from sparkpool.spark.tables import CatalogTable

        return CatalogTable(self._context.spark_engine, str(self._table_name))

    def stamps(self) -> list[Stamp]:
        """Sizes, times or versions, which show whether the input has changed since a manifest was written."""
        if self._table_name:
            stamps = self._table.stamps()
        else:
            stamps = [self._delta.stamp] if self._delta else [file.stored.stamp() for file in self.files]
        if self._settings.where:
            from sparkpool.spark.tables import condition_stamps

            stamps += condition_stamps(self._context.spark_engine, self._settings.where)
        return StampsOutside(stamps, self._pruned_folders)

    def check_apart_from(self, output: Location, folder: Location | None = None) -> None:
        """Refuse an output inside the input or the watched `folder`: the next run would read it as input."""
        source = folder or (self._settings.input and Location.of(self._settings.input))
        if not source or source.root != output.root:
            return
        output = output.resolved()
        if source.is_folder() and not output.relative_to(source.resolved()).startswith((".", "_")):
            raise SparkpoolError(f"{output} lies inside the input {source}. Choose a folder outside it.")
        folders = {file.stored.location.parent for file in self.files}
        if any(each.resolved().relative_to(output).split("/")[0] != ".." for each in folders):
            raise SparkpoolError(f"The input {source} has files inside {output}. Choose another folder.")

    def check_is_one_split(self) -> None:
        """For training and scoring, which must not share rows."""
        if self._settings.input:
            refuse_several_splits(self._settings.input, self.files, self.options)

    def open_files(
        self,
        files: Sequence[CorpusFile],
        wanted: Sequence[str],
        engine: Engine,
        pinned: pa.Schema | None = None,
    ) -> FileSource:
        """Some of the input's files, without --where."""
        if self._delta:
            return self._delta.open(files, self.options, wanted, engine, pinned)
        return open_corpus(files, self.options, wanted, engine, pinned)

    def open(self, wanted: Sequence[str], pinned: pa.Schema | None = None) -> Source:
        """`wanted` are the columns that the user named, which every file must have."""
        context, where = self._context, self._settings.where
        if self._table_name:
            return self._table.open(wanted, where)
        if self.files and not self.files[0].stored.location.storage.reached_by_tasks:
            from sparkpool.spark.readers import read_with_spark

            return read_with_spark(context.spark_engine, self.files, self.options, wanted, pinned, where)
        engine = context.spark_engine if where else context.engine
        self.read = files = self.open_files(self.files, wanted, engine, pinned)
        if not where:
            return files
        from sparkpool.spark.frames import FrameSource

        return FrameSource.over(files, context.spark_engine, files.schema.names, where)

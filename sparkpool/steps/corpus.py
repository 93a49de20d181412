"""From a command's corpus settings to rows on Spark."""

import base64
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkpool.encoding.texts import TextJoin
from sparkpool.errors import SparkpoolError
from sparkpool.sources.corpus import CorpusFile, ReadOptions, list_files, open_corpus
from sparkpool.spark.failures import user_errors
from sparkpool.spark.readers import read_with_spark
from sparkpool.spark.rows import FileRows, FrameRows, Rows
from sparkpool.steps.context import Context
from sparkpool.steps.settings import CorpusSettings
from sparkpool.store.location import Location
from sparkpool.store.manifest import Manifest


@dataclass(frozen=True)
class OpenInput:
    rows: Rows  # after --where
    files: FileRows | None  # before it; None where Spark's own readers are used

    def pin(self) -> Manifest:
        """For the manifest of a folder that later runs add to."""
        if self.files is None:
            return {}
        corpus = self.files.corpus
        own = pa.schema([field for field in corpus.schema if field.name not in corpus.nested])
        return {"input_schema": base64.b64encode(own.serialize()).decode()}


def pinned_columns(manifest: Manifest | None) -> pa.Schema | None:
    """The input's columns, as the first rows in a folder had them."""
    if not manifest or "input_schema" not in manifest or not manifest["counts"]["rows"]:
        return None
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(manifest["input_schema"])))


class Input:
    """Lists its files once, so that a manifest names just those that were read."""

    def __init__(
        self, settings: CorpusSettings, context: Context, files: Sequence[CorpusFile] | None = None
    ) -> None:
        """`files` stand in for those of --input."""
        if bool(settings.input) == bool(settings.table):
            raise SparkpoolError("Give the corpus with either --input PATH or --table NAME.")
        self._settings, self._context = settings, context
        self.options = ReadOptions(
            settings.format, settings.columns, settings.encoding, settings.delimiter, settings.bad_rows
        )
        self.join = TextJoin(settings.escaped_newlines)
        context.needs_catalog |= bool(settings.table)
        self.files = list_files(settings.input) if settings.input and files is None else list(files or ())

    @cached_property
    def _table(self) -> DataFrame:
        with user_errors():
            table = self._context.spark.table(str(self._settings.table))
            table.schema  # noqa: B018  (Spark Connect looks a table up only now)
        return table

    def stamps(self) -> list[dict[str, Any]]:
        """What tells whether the input has changed since a manifest was written."""
        if not self._settings.table:
            return [file.stored.stamp() for file in self.files]
        uris = (uri if uri.startswith("file:") else unquote(uri) for uri in sorted(self._table.inputFiles()))
        try:
            stored = [file for uri in uris for file in Location.of(uri).files()]
        except (SparkpoolError, OSError):  # only Spark reaches them, as behind a Connect server
            stored = []
        table = {"table": self._settings.table, "schema": self._table.schema.simpleString()}
        # With no files to compare, as over JDBC, a table counts as changed.
        return (
            [table, *(file.stamp() for file in stored)] if stored else [{**table, "read": uuid.uuid4().hex}]
        )

    def check_apart_from(self, output: Location, folder: Location | None = None) -> None:
        """An output among the input, or in its `folder`, would be read as input by the next run."""
        source = folder or (self._settings.input and Location.of(self._settings.input))
        if not source or source.root != output.root:
            return
        output = output.resolved()
        if source.is_folder() and not output.relative_to(source.resolved()).startswith((".", "_")):
            raise SparkpoolError(f"{output} lies inside the input {source}. Choose a folder outside it.")
        folders = {file.stored.location.parent for file in self.files}
        if any(each.resolved().relative_to(output).split("/")[0] != ".." for each in folders):
            raise SparkpoolError(f"The input {source} has files inside {output}. Choose another folder.")

    def open(self, wanted: Sequence[str], pinned: pa.Schema | None = None) -> OpenInput:
        """`wanted` are the columns that the user named, which every file must have."""
        runner, where = self._context.runner, self._settings.where
        if self._settings.table:
            with user_errors():
                return OpenInput(FrameRows(self._table.where(where or "true"), runner, wanted), None)
        if self.files[0].stored.location.needs_hadoop:
            with user_errors("Check --where and the input."):
                frame = read_with_spark(runner, self.files, self.options, wanted).where(where or "true")
                return OpenInput(FrameRows(frame, runner, wanted), None)
        files = FileRows(open_corpus(self.files, self.options, wanted, runner, pinned), runner)
        return OpenInput(files.where(where) if where else files, files)

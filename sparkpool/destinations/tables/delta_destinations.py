"""A Delta table by path as a destination: of one run, which may follow a source, or of a stream."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.destinations.destination import StagedOutput
from sparkpool.destinations.folder.batches import StreamBatches
from sparkpool.destinations.folder.rewriting import without_rows
from sparkpool.destinations.tables.delta_commits import DeltaChange, DeltaPublisher, open_log, staging_in
from sparkpool.destinations.tables.table_rules import TableDestination, TableRequest
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.store.formats import FileEntry, OutputManifest, total_counts
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import batch_name, check_files, in_threads, new_manifest, read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.table_record import QUARANTINE, schema_as_text


class DeltaDestination(TableDestination):
    def __init__(self, publisher: DeltaPublisher, request: TableRequest, engine: Engine) -> None:
        """`publisher` must hold the table's lock."""
        super().__init__(str(publisher.folder), request, publisher.existing)
        self.publisher, self._engine = publisher, engine
        self._stale: np.ndarray | None = None
        if self.existing and not request.overwrite:  # Or a table that has lost a file would be "up to date".
            check_files(publisher.folder, self.existing)

    def row_count(self) -> int:
        return self.publisher.existing["counts"]["rows"] if self.publisher.existing else 0

    def column_names(self) -> list[str]:
        return self._stored.schema.names

    @property
    def _stored(self) -> FeatureFolder:
        assert self.existing is not None
        return FeatureFolder(self.publisher.folder, self.existing)

    @property
    def has_bad_rows(self) -> bool:
        """Whether the last run set rows of the source aside. The record tells if the quarantine is gone."""
        if self.existing is None:
            return False
        has_quarantine = any("rows" not in file for file in self.existing["files"])
        return has_quarantine or self.existing.get("has_bad_rows", False)

    def stored_columns(self, names: list[str]) -> pa.Table:
        """These columns of all rows, in the order that `keep_all_but` expects."""
        schema = pa.schema(map(self._stored.schema.field, names))
        with storage_errors(f"read {self.name}"):
            found = in_threads(lambda file: list(file.batches(names, 1 << 18)), self._stored.files)
        return pa.Table.from_batches([batch for batches in found for batch in batches], schema)

    def keep_all_but(self, stale: np.ndarray) -> None:
        """Let the commit add to the stored rows, less those that this mask marks, and not replace them."""
        self._stale = stale

    def begin(self) -> AbstractContextManager[Location]:
        return nullcontext(self.publisher.staging)

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        kept, to_rewrite = list[FileEntry](), list[tuple[FileEntry, bytes]]()
        for file, stale in self._stale_by_file():
            if not stale.any():
                kept.append(file)
            elif not stale.all():
                to_rewrite.append((file, np.packbits(stale).tobytes()))
        rewrite = partial(_rewritten, self.publisher.folder, staged.folder, staged.schema)
        # No size is given, which would ask for processes: threads copy as fast, and start at once.
        rewritten = self._engine.map(to_rewrite, rewrite, "Removing the old rows") if to_rewrite else []
        manifest = _with_schema(self.record_for(staged), staged.schema)
        published = self.publisher.publish(manifest, [*staged.files, *rewritten], kept)
        return {"version": published["table"]["version"]}

    def _stale_by_file(self) -> Iterator[tuple[FileEntry, np.ndarray]]:
        if self._stale is None or self.existing is None:
            return
        start = 0
        for file in (file for file in self.existing["files"] if "rows" in file):
            yield file, self._stale[start : start + file["rows"]]
            start += file["rows"]


def _rewritten(
    folder: Location, staging: Location, schema: pa.Schema, masked: tuple[FileEntry, bytes]
) -> FileEntry:
    file, bits = masked
    stale = np.unpackbits(np.frombuffer(bits, np.uint8), count=file["rows"]).astype(bool)
    return without_rows(folder, file, stale, staging, schema)


def _with_schema(manifest: Any, schema: pa.Schema) -> OutputManifest:
    return manifest | {"table": {"schema": schema_as_text(schema)}}


class DeltaBatches(StreamBatches):
    """A stream into a Delta table. Each batch is one commit, which also records the batch's number."""

    reserved_names = ()
    has_spark_types = True

    def __init__(self, publisher: Publisher[OutputManifest], *arguments: Any) -> None:
        self._kind, self._existing = publisher.kind, publisher.existing
        if self._existing and self._existing["kind"] != self._kind:
            raise SparkpoolError(f"{publisher.folder} holds {self._existing['kind']}. Choose a new table.")
        super().__init__(publisher, *arguments)

    def existing(self) -> OutputManifest | None:
        return self._existing if self._existing and self._existing["stream"]["batches"] else None

    def new_staging(self) -> Location:
        return staging_in(self.folder)

    def manifest_for(self, staged: StagedOutput) -> OutputManifest:
        return _with_schema(super().manifest_for(staged), staged.schema)

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        checkpoint, content = self._checkpoint, self.manifest_for(staged)
        with storage_errors(f"write to {self.folder}"):
            checkpoint.check()
            checkpoint.prepare(content)
            log = open_log(self.folder)
            assert log is not None
            stream = log.manifest()["stream"]
            batch = self._existing["stream"]["batches"] if self._existing else 0
            if stream["batches"] != batch:
                raise SparkpoolError(f"Another job has added a batch to {self.folder}, so this one stops.")
            stream["totals"] = total_counts([stream.get("totals", {}), staged.counts])
            files = self._with_quarantine_of(batch, staged)
            manifest = new_manifest(self._kind, content | {"stream": stream}, [])
            DeltaChange(self.folder, log, manifest).commit(staged.folder, files, [], checkpoint.check, batch)
        self._existing = read_manifest(self.folder)
        return {"batch": batch}

    def _with_quarantine_of(self, batch: int, staged: StagedOutput) -> list[FileEntry]:
        """Give the batch's bad rows a folder of their own, so that a second attempt replaces the first's."""
        own, files = f"{QUARANTINE}/{batch_name(batch)}", []
        (self.folder / own).delete()
        for file in staged.files:
            name = file["name"] if "rows" in file else file["name"].replace(QUARANTINE, own, 1)
            if name != file["name"]:
                (staged.folder / own).make_folder()
                (staged.folder / file["name"]).move_to(staged.folder / name)
            files.append(file | {"name": name})
        return files

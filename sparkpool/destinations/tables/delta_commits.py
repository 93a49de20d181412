"""Publishing to a Delta table by path: tasks write Parquet into its `_staging`, and one commit adds it."""

import json
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import pyarrow as pa

from sparkpool.destinations.tables.table_rules import not_own_table
from sparkpool.errors import ConflictError, SparkpoolError
from sparkpool.store.delta_log import (
    LOG,
    STREAM_TRANSACTION,
    DeltaLog,
    address,
    check_outside_tables,
    delta_errors,
    deltalake,
)
from sparkpool.store.formats import FileEntry, Kind, OutputManifest
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.lock import acquire_lock
from sparkpool.store.manifest import MANIFEST, new_manifest, read_manifest
from sparkpool.store.publish import Publisher, discard, with_sizes
from sparkpool.store.stream_folder import OWNER
from sparkpool.store.table_record import RECORD, as_property, from_property, schema_from

_STAGING = "_staging"  # Delta's readers and its VACUUM pass over names that start with an underscore.
_LEFT_BY_A_KILL = re.compile(rf"{_STAGING}/[0-9a-f]{{32}}/|{LOG}/")  # before the table exists
_CONSTRAINT = "delta.constraints."  # starts the property that holds a CHECK constraint
_FROM_THE_LOG = ("files", "counts", "table")  # the keys of a manifest that a record does not store
_OF_ONE_RUN = dict.fromkeys(("created", "inputs", "stream", "has_bad_rows"))


def open_log(folder: Location) -> DeltaLog | None:
    """None if there is no table yet. A job that was killed while creating it may have left an empty log."""
    has_commit = any(file.name.endswith((".json", ".parquet")) for file in (folder / LOG).children())
    return DeltaLog(folder) if has_commit else None


def staging_in(folder: Location) -> Location:
    return folder / _STAGING / uuid.uuid4().hex


class DeltaPublisher(Publisher[OutputManifest]):
    """Holds sparkpool's lock on a table. Other writers ignore it, and the log settles conflicts with them."""

    def __init__(self, folder: Location | PathLike, kind: Kind) -> None:
        deltalake()
        super().__init__(folder, kind)
        self.staging = staging_in(self.folder)
        if self.folder.storage.needs_jvm:
            raise SparkpoolError(
                f"Only Hadoop reaches {self.folder}. Let Spark write the table, with "
                f"--output-table 'delta.`{self.folder}`' in place of --output. A stream of files or from "
                "Kafka can write only a plain folder there, unless it goes through write_stream with "
                "output_table and checkpoint."
            )

    def __enter__(self) -> Self:
        with storage_errors(f"write to {self.folder}"), ExitStack() as stack:
            check_outside_tables(self.folder)
            self.folder.parent.make_folder()
            self.lock = acquire_lock(self.folder)
            stack.callback(self.lock.release)
            self._log, self._was_there = open_log(self.folder), self.folder.exists()
            self._check_is_own()
            self._check_has_no_constraint()
            if self._log and not self._log.is_unfinished:
                self.existing = read_manifest(self.folder)
            (self.folder / OWNER).delete()
            discard(self.folder / _STAGING)  # of a killed job
            stack.callback(self._tidy_up)
            self.staging.make_folder()
            self._exit = stack.pop_all()
        return self

    def _check_is_own(self) -> None:
        if self._log:
            if not self._log.is_own:
                raise not_own_table(self.folder)
        elif self.folder.is_folder() and (self.folder / MANIFEST).exists():
            raise SparkpoolError(
                f"{self.folder} is a plain folder that sparkpool wrote, and is never turned into a table. "
                "Leave --output-format out, or choose a new path."
            )
        elif not all(map(_LEFT_BY_A_KILL.match, self.folder.sizes())):
            raise not_own_table(self.folder)

    def _check_has_no_constraint(self) -> None:
        """Delta requires every writer to enforce a table's constraints, but tasks write rows unchecked."""
        for key in self._log.properties if self._log else ():
            if key.startswith(_CONSTRAINT):
                raise SparkpoolError(
                    f"{self.folder} has the constraint {key.removeprefix(_CONSTRAINT)!r}, which only Spark "
                    f"can check. Drop it, or give --output-table 'delta.`{self.folder}`' for --output."
                )

    def _tidy_up(self) -> None:
        discard(self.folder / _STAGING)
        # A first run that has failed leaves no empty folder.
        if self.folder.on_disk and not self._was_there and not self.folder.children():
            discard(self.folder)

    def publish(
        self, manifest: OutputManifest, files: Sequence[FileEntry], kept: Sequence[FileEntry] = ()
    ) -> OutputManifest:
        """Make `kept` and the staged `files` the table's content. `manifest["table"]` holds its schema."""
        staying = {file["name"] for file in kept}
        before = self.existing["files"] if self.existing else []
        gone = [file for file in before if file["name"] not in staying]
        log = self._log
        if self.existing and not (log and log.version == self.existing["table"]["version"]):
            log = DeltaLog(self.folder, self.existing["table"]["version"])  # The table has grown since.
        DeltaChange(self.folder, log, new_manifest(self.kind, manifest, [])).commit(
            self.staging, files, gone, self.lock.check
        )
        self.existing = published = read_manifest(self.folder)
        return published


class DeltaChange:
    """One commit on top of `log`, the version that the run has seen. The commit carries the run's record."""

    def __init__(self, folder: Location, log: DeltaLog | None, manifest: OutputManifest) -> None:
        self._folder, self._log = folder, log
        self._schema = _without_marks(schema_from(manifest["table"]["schema"]))
        self._record: dict[str, Any] = {k: v for k, v in manifest.items() if k not in _FROM_THE_LOG}

    def commit(
        self,
        staging: Location,
        staged: Sequence[FileEntry],
        gone: Sequence[FileEntry],
        check: Callable[[], None],
        batch: int | None = None,
    ) -> None:
        """Add the `staged` files and remove those that are `gone`. `check` raises if this job may not write.

        A stream gives the number of its `batch`. Files that a killed job had moved in, but not committed,
        are no part of the table, and VACUUM deletes them.
        """
        with delta_errors(f"write to the Delta table {self._folder}"):
            added = with_sizes(staging, [file for file in staged if file.get("rows") != 0])
            check()
            log = self._log or self._create()
            for file in added:
                (self._folder / file["name"]).parent.make_folder()
                (staging / file["name"]).move_to(self._folder / file["name"])
                (self._folder / file["name"]).flush()
            check()
            self._write_actions(log, added, gone, batch)
            for file in gone:
                if "rows" not in file:  # The quarantine is not in the log, so VACUUM would never delete it.
                    (self._folder / file["name"]).delete()
            # The property outlives the commit's entry in the log, and is set only when a setting changes.
            stored = from_property(log.properties[RECORD], self._folder)
            if stored | _OF_ONE_RUN != json.loads(json.dumps(self._record)) | _OF_ONE_RUN:
                log.table.update_incremental()
                log.table.alter.set_table_properties({RECORD: self._property}, raise_if_not_exists=False)

    @property
    def _property(self) -> str:
        return as_property(self._record if "stream" in self._record else self._record | {"inputs": []})

    def _create(self) -> DeltaLog:
        deltalake().DeltaTable.create(
            **address(self._folder),
            schema=self._schema,
            configuration={RECORD: self._property},
            raise_if_key_not_exists=False,
        )
        return DeltaLog(self._folder)

    def _write_actions(
        self, log: DeltaLog, added: Sequence[FileEntry], gone: Sequence[FileEntry], batch: int | None
    ) -> None:
        library, now = deltalake(), time.time_ns() // 10**6
        actions = [
            library.transaction.AddAction(
                file["name"], file["size"], {}, now, True, json.dumps({"numRecords": file["rows"]})
            )
            for file in added
            if "rows" in file
        ]
        removed = {file["name"]: file["size"] for file in gone if "rows" in file}
        replaces_all = len(removed) == len(log.files)
        if not replaces_all:
            actions += [
                library.transaction.RemoveAction(name, True, now, size, {}) for name, size in removed.items()
            ]
        self._make_room_for_columns(log, replaces_all)
        properties = library.CommitProperties(
            {RECORD: json.dumps(self._record)},
            # Any other change rests on the version that it has seen. A batch only adds rows, so it may pass
            # a rival's commit, such as an OPTIMIZE, unless that is the same batch.
            max_commit_retries=0 if batch is None or replaces_all else None,
            app_transactions=None if batch is None else [library.Transaction(STREAM_TRANSACTION, batch)],
        )
        mode = "overwrite" if replaces_all else "append"  # Only an overwrite may bring another schema.
        try:
            log.table.create_write_transaction(actions, mode, self._schema, commit_properties=properties)
        except library.exceptions.CommitFailedError as error:
            if DeltaLog(self._folder).version == log.table.version():
                raise  # No rival has committed: the table forbids the change, as an append-only one does.
            raise ConflictError(self._folder, error) from error

    def _make_room_for_columns(self, log: DeltaLog, replaces_all: bool) -> None:
        library = deltalake()
        schema = library.Schema.from_arrow(self._schema)
        features = log.table.protocol().reader_features or ()
        if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in features:
            feature = library.TableFeatures.TimestampWithoutTimezone
            log.table.alter.add_feature(feature, allow_protocol_versions_increase=True)
        if not replaces_all and (new := [f for f in schema.fields if f.name not in log.schema.names]):
            log.table.alter.add_columns(new)


def _without_marks(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.remove_metadata() for field in schema])

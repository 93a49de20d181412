"""The log of a Delta table at a path: which files count, and what sparkpool has recorded there.

`deltalake` reads and writes the log. Tasks read and write the Parquet files themselves, and never need it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.redaction import scrubbed
from sparkpool.store.table_record import RECORD, changes_rows, from_property, table_manifest

LOG = "_delta_log"
STREAM_TRANSACTION = "sparkpool-stream"  # Its version in the log is the number of a stream's last batch.
# The reader features under which a data file's rows are still just what pyarrow reads from it.
# Deletion vectors and column mapping are judged by whether the table uses them.
_KNOWN_FEATURES = {"timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_KNOWN_FEATURES |= {"deletionVectors", "columnMapping"}


def is_delta(location: Location) -> bool:
    with storage_errors(f"read {location}"):
        return location.is_folder() and (location / LOG).is_folder()


def check_outside_tables(output: Location) -> None:
    """Refuse a new output below a Delta table, whose VACUUM deletes all but its own and hidden files."""
    if output.exists():
        return
    inner = output
    with suppress(OSError):  # A job may have no right to look at the folders above its own.
        while inner.parent.name and not inner.name.startswith((".", "_")):
            inner = inner.parent
            if (inner / LOG).is_folder():
                raise SparkpoolError(
                    f"{output} lies inside the Delta table {inner}, whose VACUUM would delete it. "
                    "Choose a folder outside that table."
                )


def deltalake() -> ModuleType:
    try:
        import deltalake
    except ImportError:
        raise SparkpoolError(
            "A Delta table by path needs the extra `delta`. Run: pip install 'sparkpool[delta]'"
        ) from None
    return deltalake


@contextmanager
def delta_errors(action: str) -> Iterator[None]:
    """Like `storage_errors`, and also for the errors of `deltalake`."""
    with storage_errors(action):
        try:
            yield
        except deltalake().exceptions.DeltaError as error:
            cause = " ".join(scrubbed(str(error)).split()).rstrip(".")
            raise SparkpoolError(f"Cannot {action}: {cause}. Check the table and its {LOG}.") from error


def address(location: Location) -> dict[str, Any]:
    """The keywords that lead `deltalake` to `location`, with the keys and options of an S3 URI."""
    given, options = dict(parse_qsl(location.query.lstrip("?"))), dict[str, str]()
    if location.root.startswith("s3"):
        if keys := location.root.partition("://")[2].rpartition("@")[0]:
            key, _, secret = keys.partition(":")
            options |= {"aws_access_key_id": unquote(key), "aws_secret_access_key": unquote(secret)}
        if endpoint := given.get("endpoint_override"):
            scheme = "" if "://" in endpoint else f"{given.get('scheme', 'https')}://"
            options["aws_endpoint_url"] = scheme + endpoint
        if "region" in given:
            options["aws_region"] = given["region"]
        options["allow_http"] = "true"  # Like pyarrow, accept an endpoint that the user gives as http://.
    uri = location.on_disk.as_uri() if location.on_disk else str(location)
    return {"table_uri": uri, "storage_options": options}


@dataclass(frozen=True)
class DataFile:
    name: str  # relative to the table
    size: int
    rows: int | None  # None if its writer left no statistics
    partition: dict[str, str | None]


class DeltaLog:
    """One version of a table: by default the latest."""

    def __init__(self, location: Location, version: int | None = None) -> None:
        self.location = location
        with delta_errors(f"read the Delta table {location}"):
            self.table = deltalake().DeltaTable(**address(location), version=version)
            self._actions = pa.table(self.table.get_add_actions())
            self.version: int = self.table.version()
            self.id: str = self.table.metadata().id  # A table that is deleted and made again gets a new one.
            self.properties: dict[str, str] = self.table.metadata().configuration
            self.schema = pa.schema(self.table.schema().to_arrow())

    @cached_property
    def files(self) -> list[DataFile]:
        actions, partitions = self._actions, list[dict]()
        if "partition" in actions.column_names:
            as_text = pa.struct([(field.name, pa.string()) for field in actions["partition"].type])
            partitions = actions["partition"].cast(as_text).to_pylist()
        listed = actions.select(["path", "size_bytes", "num_records"]).to_pydict().values()
        files = (
            DataFile(unquote(path), size, rows, partitions[number] if partitions else {})
            for number, (path, size, rows) in enumerate(zip(*listed, strict=True))
        )
        return sorted(files, key=lambda file: file.name)

    @property
    def why_only_spark_reads(self) -> str | None:
        """What makes the table's rows differ from the content of its Parquet files, if anything does."""
        actions = self._actions
        if self.properties.get("delta.columnMapping.mode", "none").lower() != "none":
            return "column mapping"
        if "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < len(actions):
            return "deletion vectors"
        if unknown := set(self.table.protocol().reader_features or ()) - _KNOWN_FEATURES:
            return f"the feature {min(unknown)}"
        if any("variant" in str(field.type).lower() for field in self.table.schema().fields):
            return "a variant column"
        if any(path.startswith("/") or ":/" in path for path in actions["path"].to_pylist()):
            return "the files of another table"
        return None

    @property
    def is_own(self) -> bool:
        """Whether sparkpool created the table."""
        return RECORD in self.properties

    @property
    def is_unfinished(self) -> bool:
        """Whether this is the empty table that a first run by path creates, just before it commits its rows.

        A table that Spark has created from rows, or a clone, is whole at version 0.
        """
        return self.version == 0 and all(each.get("operation") == "CREATE TABLE" for each in self._commits())

    def manifest(self) -> dict[str, Any]:
        """The table described as a folder's manifest would describe it, so that the same code reads both."""
        if not self.is_own:
            raise SparkpoolError(
                f"{self.location} is a Delta table that sparkpool did not create, so it records no model. "
                "Give one that `sparkpool encode --output-format delta` wrote."
            )
        if self.is_unfinished:
            raise SparkpoolError(f"The first run into {self.location} has not finished. Run it again.")
        is_partitioned = bool(self.table.metadata().partition_columns)
        if reason := self.why_only_spark_reads or (is_partitioned and "partitions"):
            raise SparkpoolError(
                f"{self.location} uses {reason}, which a table of features must not. Undo that, as with "
                "REORG TABLE ... APPLY (PURGE) for deletion vectors, or write the features to a new table."
            )
        with delta_errors(f"read the Delta table {self.location}"):
            record, is_untouched = self._last_record()
            if "stream" in record:
                last = self.table.transaction_version(STREAM_TRANSACTION)
                record["stream"] |= dict.fromkeys(("batches", "compacted"), 0 if last is None else last + 1)
            files = {file.name: (file.size, file.rows) for file in self.files}
            state = {"format": "delta", "version": self.version, "untouched": is_untouched}
            return table_manifest(self.location, record, state, self.schema, files)

    def _last_record(self) -> tuple[dict[str, Any], bool]:
        """The record of sparkpool's last commit that counts, and whether nobody has changed a row since.

        The table's property serves once Delta has cleaned that commit out of its log, or if a later run has
        written the table through a catalog.
        """
        lasting, is_untouched = from_property(self.properties[RECORD], self.location), True
        for commit in self._commits():
            if RECORD in commit:
                record = json.loads(commit[RECORD])
                is_superseded = not is_untouched and lasting["created"] > record["created"]
                return lasting if is_superseded else record, is_untouched
            is_untouched = is_untouched and not changes_rows(commit.get("operation", ""))
        return lasting, False

    def _commits(self) -> Iterator[dict[str, Any]]:
        """The commits that led to the present rows, newest first, without those that a RESTORE undid.

        They end at a RESTORE to a time, which does not tell the version. It has restored the properties too.
        """
        newest = self.version
        for commit in self.table.history():
            if commit["version"] > newest:
                continue
            yield commit
            if commit.get("operation") == "RESTORE":
                restored = str(commit.get("operationParameters", {}).get("version"))
                if not restored.isdigit():
                    return
                newest = int(restored)

"""A stream's folder as a destination: each commit adds one `batch=N`."""

import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Protocol

from sparkpool.destinations.destination import StagedOutput
from sparkpool.destinations.folder.base import FolderDestination
from sparkpool.destinations.folder.erased import Erased
from sparkpool.destinations.folder.keeping_out import erased_names
from sparkpool.sources.taken.record import ERASED_NAME
from sparkpool.store.formats import (
    BatchRecord,
    FileEntry,
    OutputManifest,
    Recipe,
    left_out,
    total_counts,
    with_version,
)
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import BATCH_COLUMN, BATCH_RECORD, MANIFEST, now, read_manifest, write_json
from sparkpool.store.publish import Publisher, discard, keep_only, make_staging, new_staging, sealed
from sparkpool.store.stream_folder import append_batch, read_history

_INPUTS_NAMED = 3


class Checkpoint(Protocol):
    """A stream's record of which input went into which batch, and of which job may write."""

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the files of the batch under way."""

    def check(self) -> None:
        """Raise unless this job may still write."""

    def prepare(self, content: OutputManifest) -> None:
        """The batch has passed the gates, and is about to appear."""


class StreamBatches(FolderDestination):
    """It holds no lock and no state, so that it can be pickled and run on a Spark Connect server."""

    reserved_names: tuple[str, ...] = (BATCH_COLUMN,)

    def __init__(
        self,
        publisher: Publisher[OutputManifest],
        recipe: Recipe,
        source: Literal["files", "dataframe"],
        checkpoint: Checkpoint,
        adds_columns: bool,
    ) -> None:
        super().__init__(publisher, recipe, source)
        self._checkpoint, self.adds_columns = checkpoint, adds_columns
        self._by_rename = publisher.by_rename
        self.check_same_recipe()

    def existing(self) -> OutputManifest | None:
        with storage_errors(f"read {self.folder}"):
            manifest = self._manifest() if (self.folder / MANIFEST).exists() else None
        return manifest if manifest and (manifest["stream"]["batches"] or "erased" in manifest) else None

    def _manifest(self) -> OutputManifest:
        return read_manifest(self.folder, with_batches=False)

    def new_staging(self) -> Location:
        return new_staging(self.folder)

    @contextmanager
    def begin(self) -> Iterator[Location]:
        staging = self.new_staging()
        try:
            with storage_errors(f"write to {self.folder}"):
                make_staging(staging, self.folder)
            yield staging
        finally:
            discard(staging)

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        checkpoint, content = self._checkpoint, self.manifest_for(staged)
        with storage_errors(f"write to {self.folder}"), sealed(staged.folder, self._by_rename) as staging:
            files = keep_only(staging, staged.files)
            checkpoint.check()
            checkpoint.prepare(content)
            before = self._manifest()
            manifest: OutputManifest = with_version({**before, **content, "counts": before["counts"]})
            if manifest != before:  # The first rows decide the columns.
                checkpoint.check()
                write_json(self.folder / MANIFEST, manifest)
            record = BatchRecord(
                batch=manifest["stream"]["batches"],
                written=now(),
                input_files=len(checkpoint.inputs),
                first_inputs=list(checkpoint.inputs[:_INPUTS_NAMED]),
                counts=content["counts"],
                files=files,
            )
            append_batch(self.folder, staging, record, manifest, checkpoint.check, self._by_rename)
        return {"batch": record["batch"]}


def replace_files(
    publisher: Publisher[OutputManifest],
    manifest: OutputManifest,
    gone: set[str],
    staged: list[FileEntry],
    erased: Erased | None = None,
) -> None:
    """Replace some files of a stream with `staged` ones, in one step.

    The batches' records move into one history file, and their lists of files into the manifest. A table
    needs neither, since its log has them. The history omits the input names that hold a value of `erased`.
    """
    if "table" in manifest:
        publisher.publish(manifest, staged, [file for file in manifest["files"] if file["name"] not in gone])
        return
    history, stream = f"_history-{uuid.uuid4().hex[:16]}.json", manifest["stream"]
    records = read_history(publisher.folder, manifest)
    names = erased_names(erased or Erased(), (name for record in records for name in record["first_inputs"]))
    for record in records:
        record["first_inputs"] = [ERASED_NAME if name in names else name for name in record["first_inputs"]]
    write_json(publisher.staging / history, records, indent=None)
    kept = [
        file
        for file in manifest["files"]
        if file["name"] not in gone
        and posixpath.basename(file["name"]) not in (BATCH_RECORD, stream["history"])
    ]
    stream = {**stream, "compacted": stream["batches"], "history": history}
    counts = total_counts([*kept, *staged, left_out(manifest["counts"])])
    publisher.publish({**manifest, "stream": stream, "counts": counts}, [*staged, {"name": history}], kept)

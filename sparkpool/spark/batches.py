"""One micro-batch, from rows to a published `batch=N` folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.spark.computation import Plan
from sparkpool.spark.rows import FileRows, Rows
from sparkpool.spark.sink import check_gates, write_rows
from sparkpool.store.batches import append_batch
from sparkpool.store.gates import Gates
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import Manifest
from sparkpool.store.publish import Publisher, changed_keys, discard, keep_only, new_staging, sealed

_INPUTS_NAMED = 3


@dataclass(frozen=True)
class BatchSink:
    """Holds no state, so that a Spark Connect server can run it too."""

    folder: Location
    writer: str
    gates: Gates

    def write(
        self,
        rows: Rows,
        plan: Plan,
        prepare: Callable[[], Manifest],
        check: Callable[[], None],
        source: FileRows | None = None,
        inputs: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Returns the batch's record. `prepare` runs once the gates are passed, and gives the manifest's
        header. `check` raises unless this job may still write."""
        staging = new_staging(self.folder)
        try:
            with storage_errors(f"write to {self.folder}"):
                staging.make_folder()
            written = write_rows(rows, plan, staging, self.writer, "", source)
            check_gates(self.gates, written, staging, len(inputs), _subject(inputs))
            with storage_errors(f"write to {self.folder}"), sealed(staging) as staged:
                record = {
                    "input_files": len(inputs),
                    "first_inputs": list(inputs[:_INPUTS_NAMED]),
                    "counts": written.counts,
                    # An empty file would show readers a schema that the first real rows may not have.
                    "files": keep_only(staged, [file for file in written.files if file.get("rows") != 0]),
                }
                check()
                return append_batch(self.folder, staged, record, prepare(), check)
        finally:
            discard(staging)


def _subject(inputs: Sequence[str]) -> str:
    more = f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else ""
    return f"The batch of {inputs[0]}{more}" if inputs else "The batch"


def check_same_stream(publisher: Publisher, recipe: Manifest, source: str) -> None:
    """A folder with batches goes on only with the model, settings and kind of source that it began with."""
    existing, folder = publisher.existing, publisher.folder
    if existing is None:
        return
    if existing.get("stream", {}).get("source") != source:
        makers = {None: "`sparkpool encode`", "files": "`sparkpool stream`", "dataframe": "write_stream"}
        maker = makers[existing.get("stream", {}).get("source")]
        raise SparkpoolError(
            f"{folder} was written by {maker}, so this stream cannot add to it. Choose a new folder."
        )
    if existing["stream"]["batches"] and (changed := changed_keys(existing, recipe)):
        raise SparkpoolError(
            f"The stream in {folder} began with other {' and '.join(changed)}, and its batches must stay "
            f"alike. Go on with what `sparkpool inspect {folder}` shows, or stream into a new folder, "
            "which encodes everything again."
        )

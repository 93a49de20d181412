"""Running a job: write every row, check that none is missing, apply the gates, and only then commit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkpool.destinations.destination import Destination, StagedOutput
from sparkpool.errors import GateError, WorkerError
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.plan import EXTRA_ROWS, Plan
from sparkpool.pipeline.quarantine import describe_first_bad_row
from sparkpool.pipeline.writer import DRIVER_MARK, Writer, Written
from sparkpool.sources.source import Source, Tally
from sparkpool.store.formats import Counts, total_counts
from sparkpool.store.location import Location, storage_errors


@dataclass(frozen=True)
class RunResult:
    counts: Counts  # of this run's rows alone
    seconds: float  # that the tasks took
    resumed_rows: int  # that an interrupted run had already written
    facts: dict[str, Any]  # what the computations and the destination add to a summary


@dataclass(frozen=True)
class Pipeline:
    """It holds nothing large, so that `write_stream` can send it to a Spark Connect server."""

    plan: Plan
    destination: Destination
    writer: Writer
    gates: Gates
    metadata: dict[str, Any]  # stored with the rows
    label: str = ""  # for progress reports; without one the run is silent

    def run(
        self,
        source: Source,
        *,
        subject: str = "The output",
        input_files: int = 0,
        late_metadata: Callable[[], dict[str, Any]] = dict,
    ) -> RunResult:
        """`subject` and `input_files` are for the gates. `late_metadata` is called once they are passed."""
        with self.destination.begin() as staging:
            started = time.monotonic()
            with storage_errors(f"write to {staging.parent}"):
                (staging / DRIVER_MARK).write_bytes(b"")
            written = self.writer.write(source, self.plan, staging, self.label)
            seconds = time.monotonic() - started
            counts = total_counts(
                [*written.files, written.row_counts, {"blank_rows": source.tally.blank_rows}],
                [counter.name for counter in self.plan.counters],
            )
            _check_no_row_is_lost(source.tally, written, counts, staging)
            try:
                self.gates.check(counts, input_files, subject)
            except GateError as error:  # The quarantine is discarded too, so the message quotes from it.
                example = describe_first_bad_row(staging, written.files)
                raise GateError(f"{error}{example}", error.facts) from None
            metadata = self.metadata | late_metadata()
            staged = StagedOutput(
                staging, self.plan.schema, written.files, written.partitions, counts, metadata
            )
            facts = self.plan.findings | self.destination.commit(staged)
            return RunResult(counts, seconds, written.resumed_rows, facts)


def _check_no_row_is_lost(read: Tally, written: Written, counts: Counts, staging: Location) -> None:
    """Each good row that was read is either passed on or dropped, and each bad one is in the quarantine."""
    passed_on = counts["rows"] - written.row_counts[EXTRA_ROWS]
    dropped = sum(rows for name, rows in written.row_counts.items() if name != EXTRA_ROWS)
    good, bad = passed_on + dropped, counts["quarantined_rows"]
    if (good, bad, counts["quarantined_files"]) != (read.rows, read.bad_rows, read.bad_files):
        raise WorkerError(
            f"{read.rows:,} good and {read.bad_rows:,} bad rows were read, but {good:,} and "
            f"{bad:,} arrived in {staging.parent}, so nothing is published. Check that the driver "
            "and all executors share that storage, and run the command again."
        )

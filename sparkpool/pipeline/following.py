"""Keeping a table in step with its source, by comparing the two as they are now.

Each stored row has the id and the hash of the source row that it was made from. A source row is encoded
unless a stored row has its id and its hash. A stored row is removed unless a source row has both. No change
feed and no old version is needed, so compacting, vacuuming or replacing the source changes nothing, and a
run that is repeated finds nothing left to do.

This module compares on the driver, for a Delta table by path. `spark.catalog_output` makes the same
comparison as a join, for a catalog table.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import SOURCE_HASH
from sparkpool.destinations.tables.delta_destinations import DeltaDestination
from sparkpool.destinations.tables.table_rules import TableDestination
from sparkpool.engine.interface import SharedFile
from sparkpool.errors import GateError, SparkpoolError, WorkerError
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.pipeline.plan import Plan
from sparkpool.pipeline.row_hashes import only_row_hashes, with_row_hashes
from sparkpool.sources.files.file_source import good_rows
from sparkpool.sources.source import Source
from sparkpool.store.formats import Counts
from sparkpool.store.scratch import Scratch

MOST_ROWS = 50_000_000  # The driver holds every id and hash of both tables, at about 100 bytes a row.


@dataclass(frozen=True)
class Difference:
    """What a comparison found, in rows."""

    stored: int  # before the run
    unchanged: int
    changed: int  # inserted or updated, and so to be encoded
    lost: int  # stored, with an id that the source no longer has

    @property
    def is_empty(self) -> bool:
        return not self.changed and self.unchanged == self.stored

    @property
    def facts(self) -> dict[str, int]:
        return {"unchanged_rows": self.unchanged, "removed_rows": self.lost}

    def check_shrinking(self, table: TableDestination) -> None:
        if 2 * self.lost > self.stored and not table.request.allow_shrink:
            raise GateError(
                f"{table.name} was left as it is: it would lose {self.lost:,} of its {self.stored:,} rows, "
                "which its source no longer has. If that is right, run once with --allow-shrink.",
                {"gates": ["allow_shrink"]},
            )

    def gates(self, gates: Gates) -> Gates:
        return _WholeTableGates(**vars(gates), difference=self)


@dataclass(frozen=True, kw_only=True)
class _WholeTableGates(Gates):
    """Counts the unchanged rows in, so that the same limits suit a first run and a small update."""

    difference: Difference

    def check(self, counts: Counts, files: int = 0, subject: str = "The output") -> None:
        if counts["rows"] != self.difference.changed:
            raise WorkerError("The source changed during the run, so nothing is published. Run it again.")
        unchanged, whole = self.difference.unchanged, counts.copy()
        whole["rows"] += unchanged
        whole["rows_in"] += unchanged
        # The tokens of the unchanged rows are not counted again, and a run that only removes has none.
        limits = self if counts["rows"] else replace(self, min_known_share=None)
        Gates.check(limits, whole, files, subject)


def id_field(plan: Plan) -> pa.Field:
    field = plan.kept.field(plan.key_columns[0])
    if pa.types.is_nested(field.type):
        raise SparkpoolError(
            f"--id is {field.name!r}, which holds {field.type}. Choose a column of plain values."
        )
    return field


def bad_id(column: str, value: Any) -> SparkpoolError:
    """For an id that is null, or that several rows have."""
    fault = f"A row's {column!r} is null" if value is None else f"Several rows have the {column!r} {value!r}"
    return SparkpoolError(
        f"{fault}, so nothing was changed: --changed-only needs an --id that tells every row from the "
        "others. Mend the source, or choose another column."
    )


class Follower(Protocol):
    def narrow(
        self, pipeline: Pipeline, source: Source, unchanged: Source | None
    ) -> tuple[Pipeline, Difference]:
        """Compare, and return a pipeline that encodes only the changed rows and removes the stale ones.

        `unchanged` is a part of the source, apart from `source`, that the last run has encoded as it is.
        Only its ids are read. That saves time, and never changes the result.
        """

    def must_record(self, source: Source) -> bool:
        """Whether there is something to commit, even though no row has changed."""


class DeltaFollower:
    """The `Follower` of a Delta table by path."""

    def __init__(self, table: DeltaDestination) -> None:
        self._table, self._scratch = table, Scratch()

    def narrow(
        self, pipeline: Pipeline, source: Source, unchanged: Source | None
    ) -> tuple[Pipeline, Difference]:
        table, plan, column = self._table, pipeline.plan, id_field(pipeline.plan).name
        self._check_size(table.row_count())
        hashed = _collect(source, only_row_hashes(plan), [column, SOURCE_HASH], "Looking for changes")
        unread = (_collect(unchanged, _only_id(plan), [column]) if unchanged else hashed.slice(0, 0))[column]
        self._check_size(len(hashed) + len(unread))
        keeps_rows, wanted = table.keeps_rows(with_row_hashes(plan).schema), None
        if keeps_rows and len(unread) == table.row_count():
            difference = self._append(hashed[column], unread, column)
        else:
            difference, new_hashes = self._compare(hashed, unread, keeps_rows)
            wanted = self._share(new_hashes, source) if difference.unchanged else None
        difference.check_shrinking(table)
        gates = difference.gates(pipeline.gates)
        return replace(pipeline, plan=with_row_hashes(plan, wanted), gates=gates), difference

    def _append(self, new_ids: pa.ChunkedArray, unread: pa.ChunkedArray, column: str) -> Difference:
        """Every stored row is among the unread ones, so only the new ids need to be checked."""
        repeated = unread.filter(pc.is_in(unread, new_ids.combine_chunks()))
        _places_among(pa.chunked_array([*new_ids.chunks, *repeated.chunks], unread.type), unread[:0], column)
        self._table.keep_all_but(np.zeros(len(unread), bool))
        return Difference(stored=len(unread), unchanged=len(unread), changed=len(new_ids), lost=0)

    def _compare(
        self, hashed: pa.Table, unread: pa.ChunkedArray, keeps_rows: bool
    ) -> tuple[Difference, np.ndarray]:
        """Tell the table which rows are stale. Also returns the hashes of the rows that must be encoded."""
        table, column, hashes = self._table, hashed.column_names[0], hashed[SOURCE_HASH].to_numpy()
        stored = hashed.slice(0, 0)
        if table.retained:
            stored = table.stored_columns([column, SOURCE_HASH] if keeps_rows else [column])
        ids = pa.chunked_array([*hashed[column].chunks, *unread.chunks], unread.type)
        places = _places_among(ids, stored[column], column)
        is_there, is_hashed, is_same = places < len(ids), places < len(hashed), np.zeros(len(stored), bool)
        if keeps_rows:
            # If another writer has doubled a row, both copies are stale.
            is_same[is_there] = np.bincount(places[is_there])[places[is_there]] == 1
            stored_hashes = stored[SOURCE_HASH].fill_null(0).to_numpy()
            is_same[is_hashed] &= hashes[places[is_hashed]] == stored_hashes[is_hashed]
            table.keep_all_but(~is_same)
        same = int(is_same.sum())
        difference = Difference(len(stored), same, changed=len(ids) - same, lost=int((~is_there).sum()))
        return difference, np.delete(hashes, places[is_same & is_hashed])

    def must_record(self, source: Source) -> bool:
        has_bad_rows = self._table.has_bad_rows or source.tally.bad_rows + source.tally.bad_files > 0
        return has_bad_rows or self._table.needs_new_record

    def _share(self, hashes: np.ndarray, source: Source) -> SharedFile:
        file = self._scratch.path / f"{self._scratch.path.name}.npy"  # Spark knows shipped files by name.
        np.save(file, np.sort(hashes))
        return source.engine.share(file)

    def _check_size(self, rows: int) -> None:
        if rows > MOST_ROWS:
            raise SparkpoolError(
                f"A table by path can follow at most {MOST_ROWS:,} rows, and here there are {rows:,}. "
                f"Let Spark compare them: give --output-table 'delta.`{self._table.name}`' for --output."
            )


def _only_id(plan: Plan) -> Plan:
    field = id_field(plan)
    read_as = plan.kept_from[plan.kept.get_field_index(field.name)]
    return replace(plan, kept=pa.schema([field]), kept_from=(read_as,), inputs=(), steps=())


def _collect(source: Source, plan: Plan, names: list[str], label: str = "") -> pa.Table:
    """These output columns of the plan, for all good rows, on the driver."""
    found = source.map(plan.columns, partial(_columns_of_task, plan, names), label)
    schema = pa.schema(map(plan.schema.field, names))
    return pa.Table.from_batches([batch for batches in found for batch in batches], schema)


def _columns_of_task(plan: Plan, names: list[str], _: int, rows: Iterator[Any]) -> list[pa.RecordBatch]:
    return [plan.apply(batch).select(names) for batch in good_rows(rows)]


def _places_among(ids: pa.ChunkedArray, stored: pa.ChunkedArray, column: str) -> np.ndarray:
    """For each stored id, its position in `ids`, or a larger number if it is not there.

    Raises unless `ids` are distinct. Numbering the values of both in one pass answers both questions.
    """
    if ids.null_count:
        raise bad_id(column, None)
    chunks = [*ids.chunks, *stored.chunks]
    if stored.type != ids.type or pa.types.is_string(ids.type):  # Large strings may add up to over 2 GB.
        chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
    if not len(ids) + len(stored):
        return np.zeros(0, np.int64)
    numbered = pa.chunked_array(chunks).dictionary_encode("encode")
    numbers = np.concatenate([chunk.indices.to_numpy() for chunk in numbered.chunks])
    if len(repeats := np.flatnonzero(numbers[: len(ids)] != np.arange(len(ids)))):
        raise bad_id(column, ids[repeats[0]].as_py())
    return numbers[len(ids) :]

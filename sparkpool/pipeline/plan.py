"""The plan of a job's rows: which columns are read, kept and added, and which computations run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.arrays import integers, repeated
from sparkpool.columns import loose_name
from sparkpool.destinations.destination import Destination, Exclusion, Redaction
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.counters import ColumnCounter
from sparkpool.features.partition_names import check_column
from sparkpool.features.portable import as_batch, has_nanoseconds, portable_type
from sparkpool.pipeline.computation import Computation, Erasure
from sparkpool.pipeline.remaining_rows import RemainingRows
from sparkpool.progress import log
from sparkpool.sources.source import TRACE_COLUMNS, Source, column_named
from sparkpool.tokens.texts import check_text_types

EXTRA_ROWS = "extra_rows"  # counts the output rows of each input row beyond its first


@dataclass(frozen=True)
class ColumnChoice:
    """The columns as the user names them. A computation gets `text`, then `pair_text`, then `numbers`.

    With `reads_key` it then gets what identifies the row: the id, or else the file and the row number, or
    else all the columns.
    """

    text: Sequence[str]
    id: str | None = None
    keep: Sequence[str] | None = None  # None keeps all but the texts
    pair_text: str | None = None
    numbers: Sequence[str] = ()
    reads_key: bool = False
    whole_rows: bool = False  # Keep the texts too.
    traces_rows: bool = True  # Without an id, add the file and the row number.

    @property
    def needed(self) -> list[str]:
        """Those that every file must have. A kept column may be missing from some, unless it is nested."""
        nested = [name for name in self.keep or () if "." in name]
        return [*self.text, *filter(None, [self.id, *nested, self.pair_text]), *self.numbers]


@dataclass(frozen=True)
class Step:
    """A computation, and the positions of its inputs among the columns that were read or added so far."""

    computation: Computation
    reads: Sequence[int]


@dataclass(frozen=True)
class Plan:
    """An output row holds the kept columns, followed by those that the steps add."""

    kept: pa.Schema  # with the names and types that are written
    kept_from: tuple[str, ...]  # their names in the input
    key_columns: tuple[str, ...]  # those of `kept` that identify a row
    texts: tuple[str, ...]  # the first of `inputs`, which are joined into one text
    inputs: tuple[str, ...]  # read for the computation
    steps: tuple[Step, ...]
    partition_by: str | None  # one of `kept`, which then names folders and is left out of the files
    redaction: Redaction | None = None  # of bad rows
    json_lines: bool = False  # Write JSON Lines in place of Parquet.
    key_width: int = 0  # how many of the last `inputs` identify the row, if the computation reads its key

    @property
    def columns(self) -> list[str]:
        """What a task reads."""
        return [*self.kept_from, *self.inputs]

    @property
    def added(self) -> pa.Schema:
        return pa.schema([field for step in self.steps for field in step.computation.fields])

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept, *self.added])

    @property
    def counters(self) -> list[ColumnCounter]:
        return [counter for step in self.steps for counter in step.computation.counters]

    @property
    def findings(self) -> dict[str, Any]:
        return {name: value for step in self.steps for name, value in step.computation.findings.items()}

    @property
    def row_count_names(self) -> list[str]:
        """The names under which `compute` may count rows."""
        return list(dict.fromkeys([EXTRA_ROWS, *(step.computation.drops_counted_as for step in self.steps)]))

    @property
    def row_bytes(self) -> int:
        return max(step.computation.row_bytes for step in self.steps)

    def erases_partition(self, value: str | None) -> bool:
        """Whether every row of a partition is left out, because its value was erased."""
        rules = (step.computation.rule for step in self.steps if isinstance(step.computation, Erasure))
        on_partition = (
            r for r in rules if r.counted_as == "erased_rows" and r.columns == (self.partition_by,)
        )
        return any(rule.matches([repeated(value, 1)])[0] for rule in on_partition)

    def apply(self, batch: pa.RecordBatch, row_counts: Counter[str] | None = None) -> pa.RecordBatch:
        """From a batch of `columns` to one of `schema`."""
        kept = as_batch(batch.columns[: len(self.kept)], self.kept).columns
        counts = Counter[str]() if row_counts is None else row_counts
        return as_batch(self.compute([*kept, *batch.columns[len(kept) :]], counts), self.schema)

    def compute(self, columns: list[pa.Array], row_counts: Counter[str]) -> list[pa.Array]:
        """Run the steps, and add the rows that they drop or add to `row_counts`. No column is cast."""
        for step in self.steps:
            rows_in = len(columns[0])
            if not rows_in:  # A computation need not handle an empty batch.
                columns = [*columns, *(pa.nulls(0, field.type) for field in step.computation.fields)]
                continue
            added, origins = step.computation([columns[position] for position in step.reads])
            if origins is not None:
                passed_on = len(np.unique(origins))
                # Adding a Counter skips zeros, so a job that drops nothing records nothing.
                row_counts += Counter({step.computation.drops_counted_as: rows_in - passed_on})
                row_counts += Counter({EXTRA_ROWS: len(origins) - passed_on})
                columns = [column.take(integers(origins)) for column in columns]
            columns = [*columns, *added]
        return [*columns[: len(self.kept)], *columns[len(self.columns) :]]


def text_columns(source: Source, names: str | Sequence[str]) -> tuple[str, ...]:
    """The columns that `names` mean, checked to hold text that can be joined."""
    names = [names] if isinstance(names, str) else names
    if not names:
        raise SparkpoolError("No text column is named. Name one with --text.")
    columns = tuple(column_named(name, source, "--text") for name in names)
    check_text_types([source.schema.field(name) for name in columns])
    return columns


def plan_output(
    source: Source, choice: ColumnChoice, computation: Computation, destination: Destination, engine: Engine
) -> Plan:
    """A plan whose rows `destination` accepts, with its exclusions applied first."""
    plan = _name_columns(source, choice, computation, destination.partition_by, destination.reserved_names)
    if destination.has_spark_types:
        kept = [(field.name, portable_type(field.type, for_jvm=True)) for field in plan.kept]
        plan = replace(plan, kept=pa.schema(kept))
    destination.check_schema(plan.schema)
    plan = _prepared(plan, source, destination.exclusions(engine, plan.partition_by))
    return replace(plan, redaction=destination.redaction(engine))


def plan_columns(source: Source, choice: ColumnChoice, computation: Computation) -> Plan:
    """A plan for rows that go to no destination."""
    return _prepared(_name_columns(source, choice, computation), source, [])


def _prepared(plan: Plan, source: Source, rules: Sequence[Exclusion]) -> Plan:
    """The plan with a step for each rule, and with its one computation ready to run."""
    positions = {name: position for position, name in enumerate(plan.kept.names)}
    positions |= {name: position for position, name in enumerate(plan.added.names, len(plan.columns))}

    def erasures(rules: Sequence[Exclusion]) -> list[Step]:
        return [Step(Erasure(rule), [positions[name] for name in rule.columns]) for rule in rules]

    before = [rule for rule in rules if set(rule.columns) <= set(plan.kept.names)]
    # A rule on a computed column, such as a prediction, has to wait for the computation.
    after = [rule for rule in rules if rule not in before]
    ruled = sorted({positions[name] for rule in before for name in rule.columns})
    ruled_schema, ruled_from = pa.schema(plan.kept[at] for at in ruled), [plan.kept_from[at] for at in ruled]
    rows, (step,) = RemainingRows(source, plan.inputs, before, ruled_schema, ruled_from), plan.steps
    step = replace(step, computation=step.computation.avoiding(after).prepared_for(rows, plan.key_width))
    return replace(plan, steps=(*erasures(before), step, *erasures(after)))


def _name_columns(
    source: Source,
    choice: ColumnChoice,
    computation: Computation,
    partition_by: str | None = None,
    reserved_names: Sequence[str] = (),
) -> Plan:
    """Keep the chosen columns, and always the id or, without one, each row's file and row number."""
    texts = text_columns(source, choice.text)
    all_texts = (*texts, *(text_columns(source, choice.pair_text) if choice.pair_text else ()))
    inputs = (*all_texts, *(column_named(name, source, "--input") for name in choice.numbers))
    partition = [column_named(partition_by, source, "--partition-by")] if partition_by else []
    key = [column_named(choice.id, source, "--id")] if choice.id else []
    if choice.keep is None:
        kept = [name for name in source.own_columns if choice.whole_rows or name not in all_texts]
    else:
        kept = list(
            dict.fromkeys([*(column_named(name, source, "--keep") for name in choice.keep), *partition])
        )
    kept = [name for name in key if name not in kept] + kept
    if partition and partition[0] not in kept:
        raise SparkpoolError(f"Cannot partition by the text column {partition[0]!r}. Choose another column.")

    trace = {name: held for name, held in TRACE_COLUMNS.items() if not key and held in source.schema.names}
    read_key = (key or list(trace.values()) or source.own_columns) if choice.reads_key else []
    inputs += tuple(read_key)
    trace = trace if choice.traces_rows else {}
    names = _output_names(kept, [*trace, *computation.fields.names, *reserved_names])
    kept_from = (*kept, *trace.values())
    types = [source.schema.field(name).type for name in kept_from]
    for name, kind in zip(kept_from, types, strict=True):
        if has_nanoseconds(kind):
            log.warning("Column %r is written in microseconds: Spark cannot read nanoseconds.", name)
    kept_schema = pa.schema(zip([*names.values(), *trace], map(portable_type, types), strict=True))
    if partition:
        check_column(kept_schema.field(names[partition[0]]))
    return Plan(
        kept=kept_schema,
        kept_from=kept_from,
        key_columns=(*(names[name] for name in key), *trace),
        texts=texts,
        inputs=inputs,
        steps=(Step(computation, range(len(kept_from), len(kept_from) + len(inputs))),),
        partition_by=names[partition[0]] if partition else None,
        key_width=len(read_key),
    )


def _output_names(columns: Sequence[str], added: Sequence[str]) -> dict[str, str]:
    """The output name of each column. One that Spark would confuse with another gets the prefix `input_`."""
    taken, names = set(map(loose_name, added)), {}
    reserved = set(map(loose_name, columns))
    for column in columns:
        name = column
        while loose_name(name) in taken or (name != column and loose_name(name) in reserved):
            name = f"input_{name}"
        if name != column:
            log.warning("The input's column %r is kept as %r, since its name is taken.", column, name)
        taken.add(loose_name(name))
        names[column] = name
    return names

"""The plan of an output row: which columns are read, kept and added, and under which names."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.destinations.destination import Destination
from sparkpool.errors import SparkpoolError
from sparkpool.features.partition_names import check_column
from sparkpool.features.portable import as_batch, has_nanoseconds, portable_type
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import Computation
from sparkpool.progress import log
from sparkpool.sources.source import TRACE_COLUMNS, Source, column_named
from sparkpool.store.formats import ModelNote
from sparkpool.tokens.texts import check_text_types


@dataclass(frozen=True)
class ColumnChoice:
    """Columns as the user names them. A computation gets `text`, then `pair_text`, then `numbers`."""

    text: Sequence[str]
    id: str | None = None
    keep: Sequence[str] | None = None  # None keeps all but the texts
    pair_text: str | None = None
    numbers: Sequence[str] = ()

    @property
    def needed(self) -> list[str]:
        """Those that every file must have. A kept column may be missing from some, unless it is nested."""
        nested = [name for name in self.keep or () if "." in name]
        return [*self.text, *filter(None, [self.id, *nested, self.pair_text]), *self.numbers]


@dataclass(frozen=True)
class Plan:
    """An output row: the kept columns, then what `computation` makes of `inputs`."""

    kept: pa.Schema  # as they are written
    kept_from: tuple[str, ...]  # their names in the input
    key_columns: tuple[str, ...]  # those of `kept` that trace a row
    texts: tuple[str, ...]  # the first of `inputs`, which are joined
    inputs: tuple[str, ...]
    computation: Computation
    model: ModelNote
    partition_by: str | None  # one of `kept`, which then names folders and is left out of the files

    @property
    def columns(self) -> list[str]:
        """What a task reads."""
        return [*self.kept_from, *self.inputs]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept, *self.computation.fields])

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From `columns` to `schema`."""
        columns, kept = batch.columns, len(self.kept)
        return as_batch([*columns[:kept], *self.computation(columns[kept:])], self.schema)


def text_columns(source: Source, names: str | Sequence[str]) -> tuple[str, ...]:
    """The columns that `names` mean, checked to hold text that can be joined."""
    columns = tuple(
        column_named(name, source, "--text") for name in ([names] if isinstance(names, str) else names)
    )
    if not columns:
        raise SparkpoolError("No text column is named. Name one with --text.")
    check_text_types([source.schema.field(name) for name in columns])
    return columns


def plan_output(
    source: Source, choice: ColumnChoice, computation: Computation, encoder: Encoder, destination: Destination
) -> Plan:
    """Keep the chosen columns; and always the id, or else the rows' origin."""
    texts = text_columns(source, choice.text)
    inputs = [*texts, *(text_columns(source, choice.pair_text) if choice.pair_text else ())]
    by = (
        [column_named(destination.partition_by, source, "--partition-by")] if destination.partition_by else []
    )
    chosen = (
        [name for name in source.own_columns if name not in inputs]
        if choice.keep is None
        else [*choice.keep, *by]
    )
    key = [column_named(choice.id, source, "--id")] if choice.id else []
    kept = list(dict.fromkeys(column_named(name, source, "--keep") for name in chosen))
    kept = [name for name in key if name not in kept] + kept
    if by and by[0] not in kept:
        raise SparkpoolError(f"Cannot partition by the text column {by[0]!r}. Choose another column.")
    trace = {name: held for name, held in TRACE_COLUMNS.items() if not key and held in source.schema.names}
    names = free_names(kept, [*trace, *computation.fields.names, *destination.reserved])
    kept_from = (*kept, *trace.values())
    kinds = [source.schema.field(name).type for name in kept_from]
    for name in (name for name, kind in zip(kept_from, kinds, strict=True) if has_nanoseconds(kind)):
        log.warning("Column %r is written in microseconds: Spark cannot read nanoseconds.", name)
    location = str(encoder.location) if encoder.location else None
    plan = Plan(
        pa.schema(zip([*names.values(), *trace], map(portable_type, kinds), strict=True)),
        kept_from,
        (*(names[name] for name in key), *trace),
        texts,
        (*inputs, *(column_named(name, source, "--input") for name in choice.numbers)),
        computation,
        ModelNote(
            fingerprint=encoder.fingerprint, location=location, method=encoder.method, width=encoder.width
        ),
        names[by[0]] if by else None,
    )
    if plan.partition_by is not None:
        check_column(plan.kept.field(plan.partition_by))
    destination.check_columns(plan.schema)
    return plan


def free_names(columns: Sequence[str], added: Sequence[str]) -> dict[str, str]:
    """The output name of each column. One that Spark would take for another gets the prefix `input_`."""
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

"""Choosing and naming an output's columns."""

from collections.abc import Sequence
from itertools import zip_longest

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.encoding.encoder import Encoder
from sparkpool.encoding.texts import check_text_types
from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.spark.computation import Computation, Plan
from sparkpool.spark.rows import TRACE_COLUMNS, Rows, column_named
from sparkpool.spark.types import has_nanoseconds, portable_type
from sparkpool.store.location import Location
from sparkpool.store.manifest import Manifest


def text_columns(rows: Rows, names: str | Sequence[str]) -> tuple[str, ...]:
    """The columns that `names` mean, checked to hold text that can be joined."""
    columns = tuple(
        column_named(name, rows, "--text") for name in ([names] if isinstance(names, str) else names)
    )
    if not columns:
        raise SparkpoolError("No text column is named. Name one with --text.")
    check_text_types([rows.schema.field(name) for name in columns])
    return columns


def plan_output(
    rows: Rows,
    inputs: Sequence[str],
    computation: Computation,
    keep: Sequence[str] | None = None,
    id: str | None = None,
    reserved: Sequence[str] = (),
) -> Plan:
    """Keep the columns of `keep`, or else all but `inputs`; and always `id`, or else the rows' source."""
    chosen = [name for name in rows.own_columns if name not in inputs] if keep is None else keep
    key = [column_named(id, rows, "--id")] if id else []
    kept = list(dict.fromkeys(column_named(name, rows, "--keep") for name in chosen))
    kept = [name for name in key if name not in kept] + kept
    trace = {name: held for name, held in TRACE_COLUMNS.items() if not id and held in rows.schema.names}

    names = free_names(kept, [*trace, *computation.fields.names, *reserved])
    sources = [*kept, *trace.values()]
    kinds = [rows.schema.field(name).type for name in sources]
    for name in (name for name, kind in zip(sources, kinds, strict=True) if has_nanoseconds(kind)):
        log.warning("Column %r is written in microseconds: Spark cannot read nanoseconds.", name)
    schema = pa.schema(zip([*names.values(), *trace], map(portable_type, kinds), strict=True))
    return Plan(schema, tuple(sources), (*(names[name] for name in key), *trace), tuple(inputs), computation)


def describe_output(plan: Plan, encoder: Encoder) -> Manifest:
    """What a manifest says of an output's model and columns."""
    return {
        "model": {
            "fingerprint": encoder.fingerprint,
            "location": str(encoder.location) if encoder.location else None,
            "method": encoder.method,
            "width": encoder.width,
        },
        "schema": [{"name": field.name, "type": str(field.type)} for field in plan.schema],
        "key_columns": list(plan.key_columns),
    }


def check_same_columns(existing: Manifest | None, described: Manifest, folder: Location) -> None:
    """The first rows in a folder pin its columns."""
    if not existing or not existing["counts"]["rows"]:
        return
    old, new = ([f"{c['name']!r} ({c['type']})" for c in each["schema"]] for each in (existing, described))
    for before, now in zip_longest(old, new, fillvalue="no column"):
        if before != now:
            raise SparkpoolError(
                f"The columns of {folder} are pinned: it has {before} where the input now gives {now}. "
                "Give the input the columns that it had, or choose a new folder."
            )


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

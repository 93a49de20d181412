"""From a list of files to a schema, splits and their reader. Runs on the driver."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkpool.columns import find_column, loose_name
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.listing import CorpusFile, with_formats
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.schema import Columns, find_path, type_at
from sparkpool.sources.files.splits import FileColumns, Split, plan_splits
from sparkpool.sources.files.survey import Survey, survey_files
from sparkpool.sources.read_options import BadRow, MissingColumn, ReadOptions


@dataclass(frozen=True)
class FileCorpus:
    splits: list[Split]  # at least one
    reader: SplitReader
    schema: pa.Schema  # the input's columns, unified by name over all files, and then the nested ones
    nested: tuple[str, ...]  # the dotted columns that are there only because the user named them


def open_corpus(
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    engine: Engine,
    schema: pa.Schema | None = None,
) -> FileCorpus:
    """Plan the reading of `files`, which must have the `wanted` columns. `schema` pins all the columns."""
    surveys, bad_files = _usable_files(files, options, wanted, engine, schema)
    columns = Columns(schema)
    paths = [columns.add(file.name, survey.schema) for file, survey in surveys]
    if not surveys and schema is None:
        columns.add("", pa.schema([(name, TEXT) for name in options.columns or dict.fromkeys(wanted)]))
    kinds = columns.types()
    own_count, named = len(kinds), {name: _named_column(name, kinds) for name in wanted}
    for name in {named[name] for name in options.texts if name in named}:  # Impala stores texts as binary
        kinds[name] = plain_type(kinds[name], lambda kind, _: TEXT if kind == pa.binary() else kind)
    sources = []
    for (file, survey), own in zip(surveys, paths, strict=True):
        own |= {named[name]: path for name, path in survey.paths.items()}
        parents = {path[0]: survey.schema.field(path[0]).type for path in own.values() if len(path) > 1}
        sources.append((FileColumns(file, survey.layout, own, parents, survey.constants), survey.segments))
    reader = SplitReader(pa.schema(kinds.items()), options)
    splits = plan_splits(sources, bad_files, engine.parallelism)
    return FileCorpus(splits, reader, reader.schema, tuple(kinds)[own_count:])


def _named_column(name: str, kinds: dict[str, pa.DataType]) -> str:
    """The column that `name` means. For a nested field, one is added to `kinds`."""
    if loose_name(name) in map(loose_name, kinds):
        return find_column(name, list(kinds), "--text or --id")
    schema = pa.schema(kinds.items())
    try:
        kinds[name] = type_at(find_path(name, schema, through_lists=True), schema)
    except SparkpoolError:  # each file has it, but their parents have only text in common
        kinds[name] = TEXT
    return name


def _usable_files(
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    engine: Engine,
    pinned: pa.Schema | None,
) -> tuple[list[tuple[CorpusFile, Survey]], list[BadRow]]:
    known, bad_files = with_formats(files, options)
    known, surveys, lacking = known if options.quarantines or not bad_files else [], [], []
    for (file, _), outcome in zip(known, survey_files(known, options, wanted, engine), strict=True):
        if isinstance(outcome, Survey):
            surveys.append((file, outcome))
        elif outcome:
            bad_files.append(BadRow(file.name, None, str(outcome)))
            lacking += bad_files[-1:] * isinstance(outcome, MissingColumn)
    if lacking and not surveys and pinned is None:  # then the mistake is more likely in the name
        raise SparkpoolError(f"Cannot read {lacking[0].file}. {lacking[0].reason}")
    if bad_files and not options.quarantines:
        raise bad_files[0].as_error()
    return surveys, bad_files

"""Plans the reading of a list of files on the driver: one schema for all of them, and a split per task."""

from collections.abc import Sequence

import pyarrow as pa

from sparkpool.columns import find_column, loose_name
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.class_names import class_names_in, merge_class_names, with_class_names
from sparkpool.sources.files.column_types import TEXT, plain_type
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.listing import CorpusFile, with_formats
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.schema import Columns, find_path, type_at
from sparkpool.sources.files.splits import FileColumns, plan_splits
from sparkpool.sources.files.survey import Survey, survey_files
from sparkpool.sources.read_options import BadRow, MissingColumn, ReadOptions


def open_corpus(
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    engine: Engine,
    schema: pa.Schema | None = None,
) -> FileSource:
    """Plan the reading of `files`, each of which must have the `wanted` columns.

    `schema` pins the columns and their types, as a stream needs. Without it they are taken from the files.
    """
    surveys, bad_files = _survey_good_files(files, options, wanted, engine, is_pinned=schema is not None)
    columns = Columns(schema)
    paths_by_file = [columns.add(file.name, survey.schema) for file, survey in surveys]
    if not surveys and schema is None:  # an input with no rows still offers the columns that were named
        columns.add("", pa.schema([(name, TEXT) for name in options.columns or dict.fromkeys(wanted)]))
    types = columns.types()
    own_columns = list(types)
    resolved = {name: _resolve_column(name, types, options.flag_of(name)) for name in wanted}
    for name in {resolved[name] for name in options.texts if name in resolved}:
        # Impala stores text as binary, so a binary text column is decoded.
        types[name] = plain_type(types[name], lambda kind, _: TEXT if kind == pa.binary() else kind)
    sources = []
    for (file, survey), paths in zip(surveys, paths_by_file, strict=True):
        paths |= {resolved[name]: path for name, path in survey.paths.items()}
        parents = {path[0]: survey.schema.field(path[0]).type for path in paths.values() if len(path) > 1}
        sources.append((FileColumns(file, survey.layout, paths, parents, survey.constants), survey.segments))
    class_names = merge_class_names(class_names_in(survey.schema) for _, survey in surveys)
    reader = SplitReader(with_class_names(pa.schema(types.items()), class_names), options)
    splits = plan_splits(sources, bad_files, engine.parallelism)
    return FileSource(splits, reader, own_columns, engine)


def _resolve_column(name: str, types: dict[str, pa.DataType], flag: str) -> str:
    """The column that the user means by `name`. A nested field is first added to `types` as a column."""
    if loose_name(name) in map(loose_name, types):
        return find_column(name, list(types), flag)
    schema = pa.schema(types.items())
    try:
        types[name] = type_at(find_path(name, schema, flag, through_lists=True), schema)
    except SparkpoolError:  # every file has the field, but its parent's types differ and merged to a string
        types[name] = TEXT
    return name


def _survey_good_files(
    files: Sequence[CorpusFile], options: ReadOptions, wanted: Sequence[str], engine: Engine, is_pinned: bool
) -> tuple[list[tuple[CorpusFile, Survey]], list[BadRow]]:
    """Survey the files, and return the bad ones apart. Without a quarantine, a bad file raises."""
    known, bad_files = with_formats(files, options)
    if bad_files and not options.quarantines:
        raise bad_files[0].as_error()
    surveys, lacking_column = [], []
    for (file, _), outcome in zip(known, survey_files(known, options, wanted, engine), strict=True):
        if isinstance(outcome, Survey):
            surveys.append((file, outcome))
        elif outcome:
            bad_files.append(BadRow(file.name, None, str(outcome)))
            if isinstance(outcome, MissingColumn):
                lacking_column.append(bad_files[-1])
    if lacking_column and not surveys and not is_pinned:  # no file has it, so its name is probably mistyped
        raise SparkpoolError(f"Cannot read {lacking_column[0].file}. {lacking_column[0].reason}")
    if bad_files and not options.quarantines:
        raise bad_files[0].as_error()
    return surveys, bad_files

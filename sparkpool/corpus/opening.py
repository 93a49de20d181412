"""From a list of files to a schema, splits and their reader. Runs on the driver."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.corpus.delimited import DelimitedLayout
from sparkpool.corpus.header import HEADER_ADVICE
from sparkpool.corpus.json_rows import JsonLayout
from sparkpool.corpus.listing import CorpusFile, with_formats
from sparkpool.corpus.parquet_rows import ParquetLayout
from sparkpool.corpus.read_options import BadFile, BadRow, MissingColumn, ReadOptions
from sparkpool.corpus.reader import SplitReader
from sparkpool.corpus.schema import Columns, find_path, spellings_of, type_at
from sparkpool.corpus.splits import FileColumns, Split, plan_splits
from sparkpool.corpus.survey import Survey, survey_files
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError


@dataclass(frozen=True)
class FileCorpus:
    splits: list[Split]  # at least one
    reader: SplitReader

    @property
    def schema(self) -> pa.Schema:
        """The input's columns, unified by name over all files, and then the nested ones."""
        return self.reader.schema

    @property
    def nested(self) -> tuple[str, ...]:
        """The dotted columns that are there only because the user named them."""
        return tuple(self.reader.paths)


def open_corpus(
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    engine: Engine,
    schema: pa.Schema | None = None,
) -> FileCorpus:
    """Plan the reading of `files`, which must have the `wanted` columns. `schema` pins all the columns."""
    surveys, bad_files = _usable_files(files, options, wanted, engine, schema)
    has_parquet = any(isinstance(survey.layout, ParquetLayout) for _, survey in surveys)
    columns = Columns(schema, or_text=not has_parquet)
    sources = []
    for file, survey in surveys:
        partitions = _partitions(file, survey)
        names = columns.add(file.name, _with_partitions(file, survey))
        stored = {name: own for name, own in names.items() if own not in partitions}
        constant = {name: partitions[own] for name, own in names.items() if own in partitions}
        sources.append((FileColumns(file, survey.layout, stored, constant), survey.segments))
    if not surveys and schema is None:
        columns.add("", pa.schema([(name, pa.string()) for name in options.columns or dict.fromkeys(wanted)]))
    reader = SplitReader(*_with_nested(columns.schema, wanted), options.quarantines)
    return FileCorpus(plan_splits(sources, bad_files, engine.parallelism), reader)


def _usable_files(
    files: Sequence[CorpusFile],
    options: ReadOptions,
    wanted: Sequence[str],
    engine: Engine,
    pinned: pa.Schema | None,
) -> tuple[list[tuple[CorpusFile, Survey]], list[BadRow]]:
    known, bad_files = with_formats(files, options)
    if pinned is not None and not options.format:  # any notes would pass for a corpus
        named = set(pinned.names) - set(options.columns or ("text",))
        odd = {file.name for file, format in known if format == "text" and named - file.partitions.keys()}
        known = [(file, format) for file, format in known if file.name not in odd]
        reason = "It is plain text, unlike the earlier files. Move it, or give --format."
        bad_files += [BadRow(name, None, reason) for name in sorted(odd)]
    if bad_files and not options.quarantines:
        raise bad_files[0].as_error()
    surveys, lacking = [], []
    paths = _with_nested(pinned, wanted)[1] if pinned is not None else {}
    nested = {loose_name(name): path for name, path in paths.items()}
    for (file, _), outcome in zip(known, survey_files(known, options, wanted, engine), strict=True):
        if isinstance(outcome, Survey):
            outcome = (
                _lack_of_columns(file, outcome, options, wanted)
                or _other_spelling(file, outcome, wanted, nested)
                or outcome
            )
        if isinstance(outcome, Survey):
            surveys.append((file, outcome))
        elif isinstance(outcome, BadFile):
            bad_files.append(BadRow(file.name, None, str(outcome)))
            if isinstance(outcome, MissingColumn):
                lacking.append(bad_files[-1])
    if lacking and not surveys and pinned is None:  # then the mistake is more likely in the name
        raise SparkpoolError(f"Cannot read {lacking[0].file}. {lacking[0].reason}")
    if bad_files and not options.quarantines:
        raise bad_files[0].as_error()
    return surveys, bad_files


def _lack_of_columns(
    file: CorpusFile, survey: Survey, options: ReadOptions, wanted: Sequence[str]
) -> BadFile | None:
    if isinstance(survey.layout, JsonLayout) and not survey.schema:
        return BadFile(
            f"None of its rows is a JSON object that holds {', '.join(map(repr, wanted)) or 'a key'}. "
            "Check --text, --format and --encoding."
        )
    try:
        for name in wanted:
            find_path(name, _with_partitions(file, survey))
    except SparkpoolError as error:
        advice = ""
        if isinstance(survey.layout, DelimitedLayout) and not options.columns:
            advice = HEADER_ADVICE if survey.layout.delimiter else " If it is a table, give --format."
        return MissingColumn(f"{error}{advice}")
    return None


def _other_spelling(
    file: CorpusFile, survey: Survey, wanted: Sequence[str], nested: dict[str, tuple[str, ...]]
) -> BadFile | None:
    """Only whole columns of different files are matched loosely; other spellings would come out as nulls.

    `nested` gathers the path that each dotted name had when it was first seen.
    """
    for name in wanted:
        spellings = spellings_of(name, survey.schema)
        if isinstance(survey.layout, JsonLayout) and len(spellings) > 1:
            flat = " (one nested, one not)" * (spellings[0] == spellings[1])
            return BadFile(
                f"It has both {spellings[0]!r} and {spellings[1]!r}{flat}. Use one key in all rows."
            )
        path = find_path(name, _with_partitions(file, survey))
        if len(path) > 1 and (known := nested.setdefault(loose_name(name), path))[1:] != path[1:]:
            return BadFile(
                f"It has {'.'.join(path)!r} where earlier files have {'.'.join(known)!r}. "
                "Spell nested fields alike in all files."
            )
    return None


def _partitions(file: CorpusFile, survey: Survey) -> dict[str, str | None]:
    """A column in the file comes before a folder of the same name."""
    stored = set(map(loose_name, survey.schema.names))
    return {name: value for name, value in file.partitions.items() if loose_name(name) not in stored}


def _with_partitions(file: CorpusFile, survey: Survey) -> pa.Schema:
    return pa.schema([*survey.schema, *((name, pa.string()) for name in _partitions(file, survey))])


def _with_nested(schema: pa.Schema, wanted: Sequence[str]) -> tuple[pa.Schema, dict[str, tuple[str, ...]]]:
    paths = {}
    for name in wanted:
        path = find_path(name, schema)
        if len(path) > 1:
            paths[name] = path
            schema = schema.append(pa.field(name, type_at(path, schema)))
        else:  # a pinned schema has the dotted column already, and so has a folder where some files are flat
            others = schema.remove(schema.get_field_index(path[0]))
            with suppress(SparkpoolError):
                if len(below := find_path(name, others)) > 1:
                    paths[path[0]] = below
    return schema, paths

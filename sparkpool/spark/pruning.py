"""Partition pruning: skipping folders such as `day=2024-01-30` in which no row can satisfy --where.

The condition is split at its top-level ANDs. Spark evaluates each part on the values in the folders' names,
and a folder that fails a part is never listed.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from sparkpool.columns import loose_name
from sparkpool.engine.interface import InlineEngine
from sparkpool.sources.files import CorpusFile, ReadOptions, is_temporary, list_files
from sparkpool.sources.files.listing import InputFolder, with_formats
from sparkpool.sources.files.survey import Survey, survey_files
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import text_frame
from sparkpool.spark.session import mute_query_errors
from sparkpool.store.location import Location, StoredFile, storage_errors
from sparkpool.store.manifest import in_threads

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|[rR](?:'[^']*'|"[^"]*")|'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(?:`[^`]*`)+|\w+|\S""",
    re.S,
)
_NESTING = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}
_MAX_PLAIN_LEVELS = 2  # How many ordinary folders may lie above the partition folders.
# With more folders than this at one level, descend only if a sample path has a column of the condition.
_FEW_FOLDERS = 16
_FOLDER_COLUMN = "__sparkpool_folder"


def conjuncts(condition: str) -> list[str]:
    """Split a SQL condition at its top-level ANDs. It stays whole unless that is clearly safe."""
    tokens = [token for token in _TOKEN.finditer(condition) if not token[0].startswith(("--", "/*"))]
    depth, in_between, cuts, outside = 0, False, list[int](), 0
    for token in tokens:
        word = token[0].lower()
        depth += _NESTING.get(word, 0)
        if depth < 0 or (depth == 0 and word == "or"):
            return [condition]
        outside += depth == 0
        if depth == 0 and word in ("and", "between"):
            cuts += token.span() if word == "and" and not in_between else ()
            in_between = word == "between"
    if depth or "/*" in condition:  # Spark's comments can nest, which _TOKEN does not handle.
        return [condition]
    if outside == 1 and tokens[0][0] == "(":
        return conjuncts(condition[tokens[0].end() : tokens[-1].start()])
    ends = [0, *cuts, len(condition)]
    parts = [condition[start:stop].strip() for start, stop in zip(ends[::2], ends[1::2], strict=True)]
    return [each for part in parts for each in conjuncts(part)] if cuts else parts


def _names_in(condition: str) -> set[str]:
    """Every token of a condition, in the form in which column names are compared."""
    return {loose_name(token.strip("`").replace("``", "`")) for token in _TOKEN.findall(condition)}


def files_for(
    engine: SparkEngine, input: str, options: ReadOptions, condition: str
) -> tuple[list[CorpusFile], list[Location]]:
    """Return the files that may hold rows which satisfy `condition`, and the folders that were pruned."""
    with storage_errors(f"list {Location.of(input)}"):
        top = (folder := InputFolder.of(Location.of(input))).folder
        pruned = dict(_pruned_folders(engine, top, conjuncts(condition))) if top.is_folder() else {}
        if not pruned:
            return list_files(input), []
        folder = replace(folder, skipped=frozenset(pruned))
        files = sorted(folder.files(), key=lambda file: file.name)
        folder.refuse_broken_links()
    # If everything was pruned, keep one file for its columns, and mark all of its rows as already read.
    if not files:
        known = with_formats(list_files(input), options)[0]
        files = [replace(file, rows_taken=sys.maxsize) for file, _ in known[:1]]
    # A column stored in the files takes precedence over a folder of the same name, so pruning would be wrong.
    if not files or _stored_names(engine, files, options) & set(chain(*pruned.values())):
        return list_files(input), []
    return files, [top / name for name in pruned]


def _pruned_folders(
    engine: SparkEngine, top: Location, parts: Sequence[str]
) -> Iterator[tuple[str, set[str]]]:
    """Walk down level by level. Yield each pruned folder, with the names in the part that it failed."""
    level, named = [top], _names_in(" ".join(parts))
    while level and (len(level) <= _FEW_FOLDERS or named & set(_keys_below(level[-1]))):
        by_keys: dict[tuple[str, ...], dict[str, tuple]] = {}
        for name in (each.relative_to(top) for each in chain(*in_threads(Location.folders, level))):
            values = CorpusFile(StoredFile(top, 0, 0), f"{name}/").partitions
            if not is_temporary(name) and name.count("/") + 1 - len(values) <= _MAX_PLAIN_LEVELS:
                by_keys.setdefault(tuple(values), {})[name] = tuple(values.values())
        level = []
        for keys, folders in by_keys.items():
            deepest = {loose_name(key) for key in keys[-1:]} & named
            for part in (part for part in parts if deepest & _names_in(part)):
                for name in _failing_folders(engine, part, keys, folders):
                    del folders[name]
                    yield name, _names_in(part)
            level += [top / name for name in folders]


def _keys_below(folder: Location) -> Iterator[str]:
    """The partition columns along one sample path below `folder`."""
    while inside := [each for each in folder.folders() if not is_temporary(each.name)]:
        folder = inside[-1]
        yield loose_name(unquote(folder.name.partition("=")[0]))


def _failing_folders(
    engine: SparkEngine, part: str, keys: Sequence[str], folders: dict[str, tuple]
) -> list[str]:
    """The folders whose partition values do not satisfy `part`.

    Spark refuses a part that uses other columns, and inside an aggregate it also refuses a random one. Such a
    part prunes nothing.
    """
    mute_query_errors()
    with suppress(PySparkException):
        frame = text_frame(
            engine.spark, [_FOLDER_COLUMN, *keys], [(name, *row) for name, row in folders.items()]
        )
        holds = frame.coalesce(1).groupBy(_FOLDER_COLUMN).agg(F.count_if(F.expr(part)))
        return [name for name, count in holds.collect() if not count]
    return []


def _stored_names(engine: SparkEngine, files: Sequence[CorpusFile], options: ReadOptions) -> set[str]:
    """The names of the columns that the files themselves store."""
    known = with_formats(files, options)[0]
    if files[0].stored.location.storage.reached_by_tasks:
        outcomes = survey_files(known, options, (), engine)
    else:
        outcomes = survey_files(known[:1], options, (), InlineEngine())
    surveys = (each for each in outcomes if isinstance(each, Survey))
    return {loose_name(name) for each in surveys for name in each.schema.names if name not in each.constants}

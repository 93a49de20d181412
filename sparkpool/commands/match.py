"""`sparkpool match`: for each row of a corpus, the most similar rows of another or of itself."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import ClassVar

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import CorpusSettings, Names, SelectionSettings, setting
from sparkpool.commands.common.writing import describe_written, write_corpus
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.matching.match_job import SearchedCorpus, matching_operation
from sparkpool.matching.matching import MatchOptions
from sparkpool.pipeline.gates import Gates
from sparkpool.sources.source import Source, Tally
from sparkpool.store.formats import total_counts
from sparkpool.store.location import Location
from sparkpool.store.table_record import CATALOG_PREFIX


class MatchSettings(SelectionSettings):
    # The top of a TOML file may name both a model and what `fit` made it from.
    superseded_by: ClassVar[dict[str, tuple[str, ...]]] = {
        "model": ("vectors", "teacher", "teacher_prefix", "teacher_column")
    }

    against: str | None = setting(
        None, "PATH", "the corpus to search, or table:NAME; default: the input itself"
    )
    against_text: Names | None = setting(None, "COL", "its text column, if not that of --text")
    against_id: str | None = setting(None, "COL", "its key column, if not that of --id")
    top: int = setting(MatchOptions.top, "K", "how many matches to write for each row")
    min_similarity: float | None = setting(None, "SCORE", "leave out less similar ones; equal texts have 1")
    keep_texts: bool = setting(False, "", "write both texts, as text and match_text")
    exact: bool = setting(False, "", "compare with every searched row, even if they are many")
    keep: Names = setting([], "COL", "a column of the input to write beside its key")
    model: str | None = setting(None, "DIR", "a model or predictor whose embedding table to use")
    vectors: str | None = setting(
        None, "SOURCE", "word vectors; default: MiniLM's table for the searched texts' language"
    )
    teacher: str | None = setting(None, "SOURCE", "a sentence model to teach the table")
    teacher_prefix: str | None = setting(None, "TEXT", "put this before each text that the teacher reads")
    teacher_column: str | None = setting(None, "COL", "vectors in the searched corpus, to teach the table")
    teacher_rows: int | None = setting(
        None, "N", "how many texts to teach with; default: about 1.2 MB of them"
    )


def match(settings: MatchSettings, context: Context) -> Summary:
    options = MatchOptions(**settings.model_dump(include=set(MatchOptions.__annotations__)))
    teaching = settings.model_dump(include={"teacher_prefix", "teacher_column", "teacher_rows"})
    table = TableOptions.of(settings.model, settings.vectors, settings.teacher, **teaching)
    reading = _searched_settings(settings)
    with _naming_searched_flags(settings):
        corpus = Input(reading, context)
        against = None
        if settings.against:
            against = {"inputs": corpus.stamps(), "text": reading.text, "id": reading.id}
    if settings.output:
        corpus.check_apart_from(Location.of(settings.output).resolved())

    def open_searched() -> Source:
        with _naming_searched_flags(settings):
            return corpus.open([*reading.text, *filter(None, [reading.id, table.teacher_column])])

    searched = SearchedCorpus(open_searched, reading.text, reading.id, table, corpus.join)
    if settings.against:
        searched.check_tally = partial(_check_bad_share, Gates(settings.max_bad_share), len(corpus.files))
    summary = write_corpus(settings, context, matching_operation(searched, options, against))
    matched = summary["rows"] - summary.get("extra_rows", 0)
    return {**summary, "matched_rows": matched, "unmatched_rows": summary.get("dropped_rows", 0)}


@contextmanager
def _naming_searched_flags(settings: MatchSettings) -> Iterator[None]:
    """The readers' errors advise on the input's flags, and the searched corpus has its own."""
    try:
        yield
    except SparkpoolError as error:
        if not settings.against:
            raise
        message = re.sub(r"--(input|table)\b", "--against", str(error))
        raise SparkpoolError(re.sub(r"--(text|id)\b", r"--against-\1", message)) from error


def _searched_settings(settings: MatchSettings) -> CorpusSettings:
    """The searched corpus is read with the input's options, such as --encoding, but without its --where."""
    if not settings.against:
        if settings.against_text or settings.against_id:
            raise SparkpoolError(
                "--against-text and --against-id need --against. Give it, or leave them out."
            )
        return settings
    table = settings.against.removeprefix(CATALOG_PREFIX)
    own = (
        {"input": settings.against, "table": None}
        if table == settings.against
        else {"input": None, "table": table}
    )
    columns = {"text": settings.against_text or settings.text, "id": settings.against_id or settings.id}
    return settings.model_copy(update={**own, **columns, "where": None})


def _check_bad_share(gates: Gates, files: int, read: Tally) -> None:
    bad = {"quarantined_rows": read.bad_rows, "quarantined_files": read.bad_files}
    counts = total_counts([{"rows": read.rows, "blank_rows": read.blank_rows, **bad}])
    gates.check(counts, files, "The search of --against")


def describe(summary: Summary) -> list[str]:
    first, *others = describe_written(summary, "Wrote")
    if summary["status"] == "up to date":
        return [first]
    queries = summary["matched_rows"] + summary["unmatched_rows"]
    search = "exact" if summary["exact"] else "approximate"
    lines = [
        first,
        f"Matched {summary['matched_rows']:,} of {count_of(queries, 'row')}, by an {search} search of "
        f"{count_of(summary['searched_rows'], 'row')} with "
        f"{count_of(summary['searched_texts'], 'distinct text')}.",
    ]
    if summary["searched_bad_rows"]:
        lines.append(
            f"Bad rows and files of the searched corpus, left out: {summary['searched_bad_rows']:,}."
        )
    return lines + others

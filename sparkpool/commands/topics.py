"""`sparkpool topics`: texts with no labels in, a predictor of their topics out."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, ClassVar, cast

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import CorpusSettings, setting
from sparkpool.commands.common.wording import describe_teaching
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.topics.class_list import check_can_write, class_list, write_class_list
from sparkpool.learning.topics.discovery import DEFAULT_TOPICS, TopicCorpus, check_topic_count, find_topics
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.store.formats import PredictorManifest, ReportManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher
from sparkpool.store.recipes import changed_keys

REPORT = "report.html"
_TEACHING = {"teacher_prefix", "teacher_column", "teacher_rows"}


class TopicsSettings(CorpusSettings):
    # At the top of a TOML file, these are the classifier that `train` writes and the report of `evaluate`.
    not_shared: ClassVar[tuple[str, ...]] = ("predictor", "report")
    # The top of a TOML file may name both a model and what `fit` made it from.
    superseded_by: ClassVar[dict[str, tuple[str, ...]]] = {"model": ("vectors", "teacher", *_TEACHING)}

    predictor: str = setting(..., "DIR", "the predictor folder to write; in a TOML file, under [topics]")
    topics: int | None = setting(
        None, "K", f"how many topics to find; default: {DEFAULT_TOPICS}, or fewer in a small corpus"
    )
    report: str | None = setting(
        None, "DIR", f"a folder to write {REPORT} into; an earlier report is replaced"
    )
    write_classes: str | None = setting(
        None, "FILE", "write the topics to a new file, to edit and give to `train --classes`"
    )
    model: str | None = setting(None, "DIR", "a model or predictor whose embedding table to use")
    vectors: str | None = setting(
        None, "SOURCE", "word vectors; default: MiniLM's table for the texts' language"
    )
    teacher: str | None = setting(None, "SOURCE", "a sentence model to teach the table")
    teacher_prefix: str | None = setting(None, "TEXT", "put this before each text that the teacher reads")
    teacher_column: str | None = setting(None, "COL", "vectors to teach the table")
    teacher_rows: int | None = setting(
        None, "N", "how many texts to teach with; default: about 1.2 MB of them"
    )
    overwrite: bool = setting(False, "", "replace the predictor that is there")


def topics(settings: TopicsSettings, context: Context) -> Summary:
    started = time.monotonic()
    check_topic_count(settings.topics)
    given = Input(settings, context)
    _check_places(settings, given)
    teaching = settings.model_dump(include=_TEACHING)
    table = TableOptions.of(
        settings.model, settings.vectors, settings.teacher, **teaching, replaced=settings.predictor
    )
    recorded = settings.corpus_recipe() | teaching | {"learner": "k-means", "topics": settings.topics}
    recipe = {"inputs": given.stamps(), "table": table.stamps(), "settings": recorded}
    classes = Location.of(settings.write_classes) if settings.write_classes else None

    @cache
    def sampled() -> tuple[TopicCorpus, list[str]]:
        source = given.open([*settings.text, *filter(None, [table.teacher_column])])
        corpus = TopicCorpus.of(source, settings.text, given.join)
        return corpus, corpus.sample(settings.topics)

    # Every place is opened and checked first, so that none is refused after the work.
    with ExitStack() as stack:
        publisher = stack.enter_context(Publisher[PredictorManifest](settings.predictor, "predictor"))
        report = settings.report and stack.enter_context(Publisher[ReportManifest](settings.report, "report"))
        existing = publisher.existing if publisher.is_up_to_date(recipe, settings.overwrite) else None
        if classes:
            check_can_write(classes, class_list(existing["training"]["topics"]) if existing else None)
        manifest = existing or find_topics(*sampled(), table, settings.topics).publish(publisher, recipe)
        if classes:
            write_class_list(classes, manifest["training"]["topics"])
        if report:
            _write_report(report, Predictor(publisher.folder, manifest), lambda: sampled()[1])
    return {
        "status": "up to date" if existing else "written",
        "predictor": str(publisher.folder),
        **manifest["training"],
        "report": str(report.folder / REPORT) if report else None,
        "classes_file": str(classes) if classes else None,
        "seconds": round(time.monotonic() - started, 2),
    }


def _check_places(settings: TopicsSettings, given: Input) -> None:
    """A folder is replaced as a whole, and what lies in the input would be read by the next run."""
    named = {"--predictor": settings.predictor, "--report": settings.report}
    folders = {flag: Location.of(path).resolved() for flag, path in named.items() if path}
    places = dict(folders)
    if settings.write_classes:
        places["--write-classes"] = Location.of(settings.write_classes).resolved()
    for flag, place in places.items():
        given.check_apart_from(place)
        for other, folder in folders.items():
            if other != flag and f"{place}/".startswith(f"{folder}/"):
                raise SparkpoolError(f"{flag} lies in {folder}, the folder of {other}. Put it beside that.")


def _write_report(
    publisher: Publisher[ReportManifest], predictor: Predictor, sample: Callable[[], list[str]]
) -> None:
    from sparkpool.learning.topics.topic_report import render_topics

    made_from: dict[str, Any] = {"predictor": {"fingerprint": predictor.fingerprint}}
    made_from["inputs"] = predictor.manifest["inputs"]
    is_same = publisher.existing and not changed_keys(publisher.existing, made_from)
    if is_same and (publisher.folder / REPORT).exists() and "metrics" not in (publisher.existing or {}):
        return
    page = render_topics(predictor, sample())
    with storage_errors(f"write to {publisher.folder}"):
        (publisher.staging / REPORT).write_bytes(page.encode())
    publisher.publish(cast(ReportManifest, made_from), [{"name": REPORT}])


def describe(summary: Summary) -> list[str]:
    found, rows = summary["topics"], summary["rows"]
    shape = f"{count_of(len(found), 'topic')} in {count_of(rows, 'row')}"
    if summary["status"] == "up to date":
        lines = [f"{summary['predictor']} is up to date, with {shape}:"]
    else:
        lines = describe_teaching(summary["table"])
        lines.append(f"Found {shape} in {summary['seconds']:.1f} s, and wrote {summary['predictor']}:")
    width = len(f"{found[0]['rows']:,}")
    lines += [f"  {each['rows']:>{width},}  {each['rows'] / rows:>5.1%}  {each['name']}" for each in found]
    if summary["empty_rows"]:
        lines.append(f"Rows with no known word, which all get one topic: {summary['empty_rows']:,}.")
    if summary["bad_rows"]:
        lines.append(f"Bad rows and files, left out: {summary['bad_rows']:,}.")
    if summary["report"]:
        lines.append(f"Report: {summary['report']}")
    if summary["classes_file"]:
        lines.append(f"Classes, to edit and give to `sparkpool train --classes`: {summary['classes_file']}")
    return lines

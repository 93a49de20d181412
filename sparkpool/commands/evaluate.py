"""`sparkpool evaluate`: a predictor and labelled texts or features in, scores and a report out."""

import time
from collections.abc import Callable
from typing import Any, ClassVar, cast

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.labelled import LabelledSettings, row_filter, stamps_of
from sparkpool.commands.common.settings import NameOrNames, setting
from sparkpool.commands.common.trained_text import with_trained_text
from sparkpool.commands.common.training_summary import describe_scores
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labelled_features import LabelledFeatures, group_by_model
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.evaluation.evaluating import evaluate_rows
from sparkpool.learning.evaluation.tally import Evaluation
from sparkpool.learning.evaluation.verdict import baseline_verdict
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.job import as_list
from sparkpool.progress import log
from sparkpool.store.formats import Recipe, ReportManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher
from sparkpool.store.recipes import changed_keys

REPORT = "report.html"
_CLASSES_SHOWN = 20


class EvaluateSettings(LabelledSettings):
    for_texts: ClassVar[set[str]] = LabelledSettings.for_texts | {"pair_text"}

    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    label: NameOrNames | None = setting(None, "COL", "the label column, if it had another name in training")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")
    report: str | None = setting(
        None, "DIR", f"a folder to write {REPORT} into; an earlier report is replaced"
    )
    title: str | None = setting(None, "TEXT", "the report's heading")


def evaluate(settings: EvaluateSettings, context: Context, among: RowFilter | None = None) -> Summary:
    """`among` narrows the rows, as --where does."""
    started, chosen = time.monotonic(), row_filter(settings.where, context, among)
    if settings.title and not settings.report:
        raise SparkpoolError("--title is the heading of the report. Give --report DIR too, or leave it out.")
    where = chosen.condition if chosen else None
    predictor = Predictor.open(settings.predictor)
    predictor.read_labels_with(**settings.label_options)
    label, options = settings.label or predictor.label, predictor.input_options
    if set(as_list(label)) < set(trained := as_list(predictor.label)):
        raise SparkpoolError(
            f"{predictor.location} answers all of the label columns {trained}, so with only some of them its "
            "other answers would count as wrong. Leave out --label; the summary scores each label."
        )
    recorded = {"label": label, "where": where, "title": settings.title, **settings.label_options}
    if folders := settings.folders():
        stamps = stamps_of(folders)
    else:
        predictor.check_pairs(bool(settings.pair_text), "--pair-text")
        settings = with_trained_text(settings, predictor, context).model_copy(update={"label": label})
        corpus = Input(settings, context)
        corpus.check_is_one_split()
        stamps = corpus.stamps()
        recorded |= settings.corpus_recipe() | {"pair_text": settings.pair_text}
        if settings.report:
            corpus.check_apart_from(Location.of(settings.report))

    def score_rows() -> Evaluation:
        if not folders:
            columns: dict[str, Any] = {"id": settings.id, "pair_text": settings.pair_text}
            texts = LabelledTexts(corpus.open, settings.text, label, options, join=corpus.join, **columns)
            return evaluate_rows(predictor, texts)
        if predictor.reads_text:
            raise SparkpoolError(f"{predictor.location} was trained from text. Give it texts, with --input.")
        groups = group_by_model(folders, [model["fingerprint"] for model in predictor.models])
        data = LabelledFeatures(
            groups, label, options, predictor.unit_length, settings.budget(context), chosen
        )
        if "text" in predictor.manifest and len(data.texts) != len(predictor.text):
            message = "These features are of the columns %s, and training used %s. Check `encode --text`."
            log.warning(message, list(data.texts), predictor.text)
        return evaluate_rows(predictor, data)

    def measure() -> Evaluation:
        evaluation = score_rows()
        if evaluation.metrics["training_rows"] is None and _shares_an_input(predictor, stamps, where):
            evaluation.metrics["includes_training_rows"] = True
        return evaluation

    if settings.report is None:
        summary = {"status": "evaluated", **measure().metrics, "report": None}
    else:
        recipe = {
            "predictor": {"location": str(predictor.location), "fingerprint": predictor.fingerprint},
            "inputs": stamps,
            "settings": recorded,
        }
        summary = _report(settings.report, predictor, recipe, measure)
    return {**summary, "seconds": round(time.monotonic() - started, 2)}


def _shares_an_input(predictor: Predictor, stamps: list[Any], where: str | None) -> bool:
    """Inputs are compared by path as well as by content, since one may have grown since training."""

    def identities(inputs: list[Any]) -> set[str]:
        return {stamp[key] for stamp in inputs for key in ("files", "path") if stamp.get(key)}

    same_rows = not where or predictor.manifest["settings"].get("where") in (None, where)
    return same_rows and bool(identities(predictor.manifest["inputs"]) & identities(stamps))


def _report(folder: str, predictor: Predictor, recipe: Recipe, measure: Callable[[], Evaluation]) -> Summary:
    from sparkpool.learning.evaluation.report import render_report

    with Publisher[ReportManifest](folder, "report") as publisher:
        page = publisher.folder / REPORT
        known = publisher.existing.get("metrics", {}) if publisher.existing else {}
        is_same = publisher.existing and not changed_keys(publisher.existing, recipe)
        if is_same and page.exists() and "training_rows" in known:  # An older release's report lacks it.
            return {"status": "up to date", **known, "report": str(page)}
        evaluation = measure()
        paths = [stamp.get("path", "") for stamp in recipe["inputs"]]
        content = render_report(predictor, evaluation, paths, recipe["settings"]["title"])
        with storage_errors(f"write to {publisher.folder}"):
            (publisher.staging / REPORT).write_bytes(content.encode())
        publisher.publish(cast(ReportManifest, recipe) | {"metrics": evaluation.metrics}, [{"name": REPORT}])
    return {"status": "written", **evaluation.metrics, "report": str(page)}


def describe(summary: Summary) -> list[str]:
    lines = [] if summary["beats_baseline"] else [baseline_verdict(summary)]
    lines += _describe_classes(summary["classes"]) if "classes" in summary else []
    lines += describe_scores(summary)
    if count := summary["training_rows"]:
        lines.append(
            f"Rows whose text was trained on: {count:,} of {summary['rows']:,}. They flatter the scores."
        )
    elif summary["includes_training_rows"]:
        lines.append("The predictor may have been trained on these rows, so expect less on new text.")
    return lines + ([f"Report: {summary['report']}"] if summary["report"] else [])


def _describe_classes(classes: list[Summary]) -> list[str]:
    if len(classes) > _CLASSES_SHOWN:
        classes = sorted(classes, key=lambda each: (not each["rows"], each["f1"]))
    shown = [{**each, "label": repr(each["label"])[1:-1][:40]} for each in classes[:_CLASSES_SHOWN]]
    width = max(len("label"), *(len(each["label"]) for each in shown))
    row = "{label:<{width}}  {rows:>9,}  {precision:>9.3f}  {recall:>6.3f}  {f1:>5.3f}"
    lines = [f"{'label':<{width}}       rows  precision  recall     F1"]
    lines += [row.format(width=width, **each) for each in shown]
    if hidden := len(classes) - len(shown):
        lines.append(f"and {hidden:,} better ones; --json has all")
    return lines

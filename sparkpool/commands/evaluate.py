"""`sparkpool evaluate`: a predictor and labelled texts or features in, scores and a report out."""

import time
from collections.abc import Callable
from typing import ClassVar, cast

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.labelled import LabelledSettings, labelled_texts, row_choice, stamps_of
from sparkpool.commands.common.settings import setting
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.evaluation.evaluating import (
    Evaluation,
    data_for_models,
    evaluate_on_texts,
    evaluate_predictor,
)
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.store.formats import Recipe, ReportManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher, changed_keys

REPORT = "report.html"
_CLASSES_SHOWN = 20


class EvaluateSettings(LabelledSettings):
    for_texts: ClassVar[set[str]] = LabelledSettings.for_texts | {"pair_text"}

    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    label: str | None = setting(None, "COL", "the label column, if it had another name in training")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")
    report: str | None = setting(
        None, "DIR", f"a folder to write {REPORT} into; an earlier report is replaced"
    )


def evaluate(settings: EvaluateSettings, context: Context, among: RowFilter | None = None) -> Summary:
    """`among` narrows the rows, as --where does."""
    started, choice = time.monotonic(), row_choice(settings.where, context, among)
    where, choose = (choice.condition, choice.choose) if choice else (None, None)
    predictor = Predictor.open(settings.predictor)
    predictor.read_labels_with(**settings.label_reading)
    label, input_options = settings.label or predictor.label, predictor.input_options
    deciding = {"label": label, "where": where, **settings.label_reading}
    if folders := settings.folders():
        stamps = stamps_of(folders)
    else:
        predictor.check_pairs(bool(settings.pair_text), "--pair-text")
        corpus = Input(settings, context)
        stamps, deciding = (
            corpus.stamps(),
            deciding | settings.corpus_recipe() | {"pair_text": settings.pair_text},
        )
        if settings.report:
            corpus.check_apart_from(Location.of(settings.report))

    def measure() -> Evaluation:
        if not folders:
            columns = ColumnChoice(
                settings.text, settings.id, None, settings.pair_text, input_options.given_columns
            )
            return evaluate_on_texts(predictor, labelled_texts(corpus, columns, label, input_options))
        if predictor.reads_text:
            raise SparkpoolError(f"{predictor.location} was trained from text. Give it texts, with --input.")
        models = [model["fingerprint"] for model in predictor.models]
        data = data_for_models(models, folders, label, predictor.unit_length, choose, input_options)
        return evaluate_predictor(predictor, data, settings.budget(context))

    if settings.report is None:
        summary = {"status": "evaluated", **measure().metrics, "report": None}
    else:
        recipe = {
            "predictor": {"location": str(predictor.location), "fingerprint": predictor.fingerprint},
            "inputs": stamps,
            "settings": deciding,
        }
        summary = _report(settings.report, predictor, recipe, measure)
    trained_on = {stamp.get(key) for stamp in predictor.manifest["inputs"] for key in ("files", "path")} - {
        None
    }
    same_rows = not where or predictor.manifest["settings"].get("where") in (None, where)
    seen = any(trained_on & {stamp.get("files"), stamp.get("path")} for stamp in stamps)  # it may have grown
    summary["includes_training_rows"] = same_rows and seen
    return {**summary, "seconds": round(time.monotonic() - started, 2)}


def _report(folder: str, predictor: Predictor, recipe: Recipe, measure: Callable[[], Evaluation]) -> Summary:
    from sparkpool.learning.evaluation.report import render_report

    with Publisher[ReportManifest](folder, "report") as publisher:
        page = publisher.folder / REPORT
        if publisher.existing and not changed_keys(publisher.existing, recipe) and page.exists():
            return {"status": "up to date", **publisher.existing["metrics"], "report": str(page)}
        evaluation = measure()
        content = render_report(predictor, evaluation, [stamp.get("path", "") for stamp in recipe["inputs"]])
        with storage_errors(f"write to {publisher.folder}"):
            (publisher.staging / REPORT).write_bytes(content.encode())
        publisher.publish(cast(ReportManifest, recipe) | {"metrics": evaluation.metrics}, [{"name": REPORT}])
    return {"status": "written", **evaluation.metrics, "report": str(page)}


def describe(summary: Summary) -> list[str]:
    lines = _describe_classes(summary["classes"]) if "classes" in summary else []
    lines += describe_scores(summary)
    if summary["includes_training_rows"]:
        lines.append("The predictor may have been trained on these rows, so expect less on new text.")
    return lines + ([f"Report: {summary['report']}"] if summary["report"] else [])


def describe_scores(summary: Summary) -> list[str]:
    def figure(name: str) -> str:
        low, high = summary[f"{name}_interval"]
        return f"{summary[name]:.4f} (95% interval {low:.4f} to {high:.4f})"

    def beside(name: str, baseline: str) -> str:
        return f"; {name} gives {summary[baseline]:.4f}." if baseline in summary else "."

    lines, rows = [], f" on {summary['rows']:,} rows"
    if "answered_share" in summary:
        reached = summary["answered_precision"]
        right = "" if reached is None else f", with a precision of {reached:.4f}"
        lines.append(
            f"Answered {summary['answered_share']:.1%}{right}; {summary['wanted_precision']:g} was asked for."
        )
    if "micro_f1" in summary:
        lines.append(f"Macro F1 {figure('macro_f1')}" + beside("every label", "baseline_macro_f1"))
        lines.append(f"Micro F1 {figure('micro_f1')}{rows}" + beside("every label", "baseline_micro_f1"))
    elif "accuracy" in summary:
        lines.append(f"Macro F1 {figure('macro_f1')}" + beside("the commonest class", "majority_macro_f1"))
        lines.append(
            f"Accuracy {figure('accuracy')}{rows}" + beside("the commonest class", "majority_accuracy")
        )
    elif "map" in summary:
        hopeless = summary["groups_with_none_relevant"]
        lines.append(f"{summary['groups']:,} groups, of which {hopeless:,} have no relevant row and score 0.")
        lines.append(f"MRR {figure('mrr')}.")
        lines.append(f"MAP {figure('map')}; a random order gives {summary['random_map']:.4f}.")
    else:
        lines.append(f"Pearson {figure('pearson')}; Spearman {summary['spearman']:.4f}.")
        lines.append(f"RMSE {figure('rmse')}{rows}" + beside("the training mean", "baseline_rmse"))
    return lines


def _describe_classes(classes: list[Summary]) -> list[str]:
    if len(classes) > _CLASSES_SHOWN:
        classes = sorted(classes, key=lambda each: (not each["rows"], each["f1"]))
    shown = [{**each, "label": repr(each["label"])[1:-1][:40]} for each in classes[:_CLASSES_SHOWN]]
    width = max(len("label"), *(len(each["label"]) for each in shown))
    row = "{label:<{width}}  {rows:>9,}  {precision:>9.3f}  {recall:>6.3f}  {f1:>5.3f}"
    more = (
        [f"and {len(classes) - len(shown):,} better ones; --json has all"]
        if len(classes) > len(shown)
        else []
    )
    head = f"{'label':<{width}}       rows  precision  recall     F1"
    return [head, *(row.format(width=width, **each) for each in shown), *more]

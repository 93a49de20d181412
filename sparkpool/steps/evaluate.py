"""`sparkpool evaluate`: a predictor and labelled features in, scores and a report out."""

import time
from collections.abc import Callable
from typing import cast

from sparkpool.learning.evaluation import Evaluation, data_for_models, evaluate_predictor
from sparkpool.learning.holdout import RowChoice
from sparkpool.learning.predictor import Predictor
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.labelled import LabelledSettings, row_choice, stamps_of
from sparkpool.steps.settings import setting
from sparkpool.store.formats import Recipe, ReportManifest
from sparkpool.store.location import storage_errors
from sparkpool.store.publish import Publisher, changed_keys

REPORT = "report.html"
_CLASSES_SHOWN = 20


class EvaluateSettings(LabelledSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    label: str | None = setting(None, "COL", "the label column, if it had another name in training")
    report: str | None = setting(
        None, "DIR", f"a folder to write {REPORT} into; an earlier report is replaced"
    )


def evaluate(settings: EvaluateSettings, context: Context, among: RowChoice | None = None) -> Summary:
    """`among` narrows the rows, as --where does."""
    started, choice = time.monotonic(), row_choice(settings.where, context, among)
    where, choose = (choice.condition, choice.choose) if choice else (None, None)
    predictor, folders = Predictor.open(settings.predictor), settings.folders()
    if settings.exact_labels:
        predictor.match_labels_exactly()
    label, stamps = settings.label or predictor.label, stamps_of(folders)

    def measure() -> Evaluation:
        models = [model["fingerprint"] for model in predictor.models]
        data = data_for_models(models, folders, label, predictor.unit_length, choose, predictor.row_inputs)
        return evaluate_predictor(predictor, data, settings.budget(context))

    if settings.report is None:
        summary = {"status": "evaluated", **measure().metrics, "report": None}
    else:
        recipe = {
            "predictor": {"location": str(predictor.location), "fingerprint": predictor.fingerprint},
            "inputs": stamps,
            "settings": {"label": label, "where": where, "exact_labels": settings.exact_labels},
        }
        summary = _report(settings.report, predictor, recipe, measure)
    trained_on = {stamp[key] for stamp in predictor.manifest["inputs"] for key in ("files", "path")}
    same_rows = not where or predictor.manifest["settings"]["where"] in (None, where)
    seen = any(trained_on & {stamp["files"], stamp["path"]} for stamp in stamps)  # a folder may have grown
    summary["includes_training_rows"] = same_rows and seen
    return {**summary, "seconds": round(time.monotonic() - started, 2)}


def _report(folder: str, predictor: Predictor, recipe: Recipe, measure: Callable[[], Evaluation]) -> Summary:
    from sparkpool.learning.report import render_report

    with Publisher[ReportManifest](folder, "report") as publisher:
        page = publisher.folder / REPORT
        if publisher.existing and not changed_keys(publisher.existing, recipe) and page.exists():
            return {"status": "up to date", **publisher.existing["metrics"], "report": str(page)}
        evaluation = measure()
        content = render_report(predictor, evaluation, [stamp["path"] for stamp in recipe["inputs"]])
        with storage_errors(f"write to {publisher.folder}"):
            (publisher.staging / REPORT).write_bytes(content.encode())
        publisher.publish(cast(ReportManifest, recipe) | {"metrics": evaluation.metrics}, [{"name": REPORT}])
    return {"status": "written", **evaluation.metrics, "report": str(page)}


def describe(summary: Summary) -> list[str]:
    def figure(name: str) -> str:
        low, high = summary[f"{name}_interval"]
        return f"{summary[name]:.4f} (95% interval {low:.4f} to {high:.4f})"

    lines = []
    if "accuracy" in summary:
        lines += _describe_classes(summary["classes"])
        lines.append(f"Macro F1 {figure('macro_f1')}; majority baseline {summary['majority_accuracy']:.4f}.")
        lines.append(f"Accuracy {figure('accuracy')} on {summary['rows']:,} rows.")
    elif "map" in summary:
        hopeless = summary["groups_with_none_relevant"]
        lines.append(f"{summary['groups']:,} groups, of which {hopeless:,} have no relevant row and score 0.")
        lines.append(f"MRR {figure('mrr')}.")
        lines.append(f"MAP {figure('map')}; a random order gives {summary['random_map']:.4f}.")
    else:
        lines.append(f"Pearson {figure('pearson')}; Spearman {summary['spearman']:.4f}.")
        baseline = f"the training mean gives {summary['baseline_rmse']:.4f}"
        lines.append(f"RMSE {figure('rmse')} on {summary['rows']:,} rows; {baseline}.")
    if summary["includes_training_rows"]:
        lines.append("The predictor may have been trained on these rows, so expect less on new text.")
    return lines + ([f"Report: {summary['report']}"] if summary["report"] else [])


def _describe_classes(classes: list[Summary]) -> list[str]:
    shown = [{**each, "label": repr(each["label"])[1:-1][:40]} for each in classes[:_CLASSES_SHOWN]]
    width = max(len("label"), *(len(each["label"]) for each in shown))
    row = "{label:<{width}}  {rows:>9,}  {precision:>9.3f}  {recall:>6.3f}  {f1:>5.3f}"
    more = [f"and {len(classes) - len(shown):,} more; --json has all"] if len(classes) > len(shown) else []
    head = f"{'label':<{width}}       rows  precision  recall     F1"
    return [head, *(row.format(width=width, **each) for each in shown), *more]

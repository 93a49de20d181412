"""The summaries of `train` and `evaluate`, as lines for a person to read."""

import re
from typing import Any

from sparkpool.commands.common.context import Summary
from sparkpool.commands.common.wording import describe_teaching, describe_unfamiliar
from sparkpool.errors import count_of


def describe_training(summary: Summary) -> list[str]:
    shape = f"{summary['learner']}, {count_of(summary['rows'], 'row')}"
    shape += "" if summary["rows"] else " with a label"
    shape += f", {len(summary['classes']):,} classes" if summary["classes"] else ""
    lines = [summary["verdict"]] if summary.get("beats_baseline") is False else []
    if summary["status"] == "up to date":
        return [*lines, f"Nothing to do: {summary['predictor']} is up to date ({shape})."]
    lines.append(f"Trained {summary['predictor']} in {summary['seconds']:.1f} s: {shape}.")
    if summary["rows"] and _looks_like_a_scale(summary["classes"] or []):
        lines.append(
            "The labels are numbers. If they are a scale, such as stars, --learner ridge uses their order "
            "and predicts a score."
        )
    spreading = summary.get("spreading", {})
    if summary["unlabelled_rows"] and summary["rows"]:
        from_text = "held_out" in summary
        use = "used only for the embedding table and the tf-idf weights" if from_text else "left out"
        if spreading.get("kept"):
            use = "the former learnt from too" if summary.get("weighted") else "learnt from too"
        lacking = "no label or a weight of 0" if summary.get("weighted") else "no label"
        lines.append(f"Rows with {lacking}, {use}: {summary['unlabelled_rows']:,}.")
    if summary.get("bad_rows"):
        lines.append(f"Bad rows and files, left out: {summary['bad_rows']:,}.")
    if merged := list(summary["merged_labels"].items()):
        listed = "; ".join(f"{', '.join(map(repr, others))} into {name!r}" for name, others in merged[:10])
        lines.append(f"Merged {listed}{'; ...' if merged[10:] else ''}. --exact-labels keeps them apart.")
    members = summary["tuning"].get("members", [])
    lines += [f"Model {number}: {_describe_tuning(each)}" for number, each in enumerate(members, 1)]
    if (scripts := summary.get("table", {}).get("scripts")) is not None:
        kept = ", ".join([*scripts, "digits and signs"])
        lines.append(f"The texts are not English, so the embedding table is multilingual. It keeps {kept}.")
    lines += describe_teaching(summary.get("table", {}))
    lines += _describe_spreading(spreading, summary) if spreading else []
    if not spreading.get("kept"):
        lines.append(("Combined: " if members else "") + _describe_tuning(summary["tuning"]))
    if summary.get("too_few_to_judge"):
        null = " and `confidence` is null" * (summary["unsure_below"] is None)
        lines.append(f"Too few rows have a label to judge by, so the accuracy is unknown{null}.")
    if (threshold := summary["unsure_below"]) is not None and threshold > 1:
        lines.append("Every answer is marked unsure, since the held-out rows cannot assure the precision.")
    elif threshold is not None:
        lines.append(f"Answers with a confidence below {threshold:.3f} are marked unsure.")
    if summary.get("held_out"):
        lines += [
            "On rows that were used for neither tuning nor calibration:",
            *describe_scores(summary["held_out"]),
        ]
    return lines


def _looks_like_a_scale(classes: list[str]) -> bool:
    return len(classes) > 2 and all(re.fullmatch(r"[+-]?\d*\.?\d+", name) for name in classes)


def _describe_spreading(spreading: dict[str, Any], summary: Summary) -> list[str]:
    if "reason" in spreading:
        return [f"Labels were not spread: {spreading['reason']}."]
    texts = f"{spreading['sample']:,} unlabelled texts"
    if "score" in spreading:
        lines = [
            f"Labels were spread to {texts}, and that was {'kept' if spreading['kept'] else 'dropped'}: "
            f"on {count_of(spreading['rows'], 'given label')}, the mean of accuracy and macro F1 is "
            f"{spreading['score']:.3f} with it and {spreading['score_without']:.3f} without."
        ]
        if spreading["kept"] and spreading["score"] < spreading["score_without"]:
            lines.append("That gap is too small to show a harm.")
        elif not (spreading["kept"] or spreading["beats_chance"]):
            lines.append("With it, the answers are not clearly better than chance.")
        return lines
    by_size = sorted(zip(spreading["counts"], summary["classes"], strict=True), key=lambda each: -each[0])
    shares = [f"{name[:40]!r} {count / sum(spreading['counts']):.1%}" for count, name in by_size]
    lines = [f"The classes were spread to {texts}: {_shortened(shares)}."]
    if unmatched := spreading["unmatched_classes"]:
        lines.append(f"Classes that no text is like: {_shortened([repr(name[:40]) for name in unmatched])}.")
    if not summary["rows"]:
        lines.append("No row has a label, so the accuracy is unknown and `confidence` is null.")
    return lines


def _shortened(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 10 else [*items[:5], "...", *items[-5:]])


def _describe_tuning(tuning: dict[str, Any]) -> str:
    if "c" in tuning:
        chosen = ", ".join(f"{part} {c:.2g}" for part, c in tuning["c"].items())
        return (
            f"C: {chosen}; the best of {tuning['trials']} trials on {tuning['rows']:,} {tuning['on']} rows."
        )
    chosen = f"{tuning['parameter']} = {tuning['value']:g}"
    if not tuning["curve"]:
        return f"{chosen}, not tuned."
    return (
        f"{chosen}, with {tuning['measure']} {tuning['score']:.4f} on {tuning['rows']:,} {tuning['on']} rows."
    )


def describe_scores(summary: Summary) -> list[str]:
    def figure(name: str) -> str:
        low, high = summary[f"{name}_interval"]
        return f"{summary[name]:.4f} (95% interval {low:.4f} to {high:.4f})"

    lines, rows = [], f" on {count_of(summary['rows'], 'row')}"
    if summary.get("unfamiliar_share") is not None:
        lines.append(describe_unfamiliar(summary["unfamiliar_share"]))
    if "answered_share" in summary:
        reached = summary["answered_precision"]
        right = "" if reached is None else f", with a precision of {reached:.4f}"
        lines.append(
            f"Answered {summary['answered_share']:.1%}{right}; {summary['wanted_precision']:g} was asked for."
        )
    if "micro_f1" in summary:
        lines.append(f"Macro F1 {figure('macro_f1')}; every label gives {summary['baseline_macro_f1']:.4f}.")
        lines.append(
            f"Micro F1 {figure('micro_f1')}{rows}; every label gives {summary['baseline_micro_f1']:.4f}."
        )
    elif "accuracy" in summary:
        baseline = "; the commonest class gives"
        lines.append(f"Macro F1 {figure('macro_f1')}{baseline} {summary['majority_macro_f1']:.4f}.")
        lines.append(f"Accuracy {figure('accuracy')}{rows}{baseline} {summary['majority_accuracy']:.4f}.")
    elif "map" in summary:
        none_relevant = summary["groups_with_none_relevant"]
        lines.append(
            f"Groups with no relevant row, which score 0: {none_relevant:,} of {summary['groups']:,}."
        )
        lines.append(f"MRR {figure('mrr')}.")
        lines.append(f"MAP {figure('map')}; a random order gives {summary['random_map']:.4f}.")
    else:
        lines.append(f"Pearson {figure('pearson')}; Spearman {summary['spearman']:.4f}.")
        lines.append(f"RMSE {figure('rmse')}{rows}; the training mean gives {summary['baseline_rmse']:.4f}.")
    return lines

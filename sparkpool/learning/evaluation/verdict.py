"""Whether a predictor beats its baseline, in plain words."""

from typing import Any

import numpy as np


def baseline_verdict(metrics: dict[str, Any]) -> str:
    """A sentence or two on the metrics of an evaluation."""
    if "accuracy" in metrics:
        baseline = f"always answering {metrics['majority_class'][:60]!r}"
        own, other = metrics["accuracy"], metrics["majority_accuracy"]
        figures, is_ahead = f"it is right {own:.1%} of the time, against {other:.1%}", own > other
    elif "micro_f1" in metrics:
        baseline, own, other = "giving every label", metrics["micro_f1"], metrics["baseline_micro_f1"]
        figures, is_ahead = f"its labels score {own:.3f} out of 1, against {other:.3f}", own > other
    elif "map" in metrics:
        baseline, own, other = "a random order", metrics["map"], metrics["random_map"]
        figures, is_ahead = f"its order scores {own:.3f} out of 1, against {other:.3f}", own > other
    else:
        baseline, own, other = "always answering the training mean", metrics["rmse"], metrics["baseline_rmse"]
        figures, is_ahead = f"its typical error is {own:.4g}, against {other:.4g}", own < other

    if metrics["beats_baseline"]:
        return f"The predictor beats the baseline of {baseline}: {figures}."
    verdict = f"The predictor does not beat the baseline of {baseline}"
    verdict += f" by more than chance could explain: {figures}." if is_ahead else f": {figures}."
    if "accuracy" in metrics and _tells_classes_apart(metrics["classes"]):
        verdict += " It does find rows of the rarer classes, which the baseline never does."
    return verdict


def _tells_classes_apart(classes: list[dict[str, Any]]) -> bool:
    """Whether the mean recall is clearly above that of any answers that ignore the text."""
    recalls, rows = (np.array([each[key] for each in classes if each["rows"]]) for key in ("recall", "rows"))
    # Those have recalls that add up to 1 at most. One more hit and miss keep a variance from being 0.
    smoothed = (recalls * rows + 1) / (rows + 2)
    return bool(recalls.sum() > 1 + 2 * np.sqrt(np.sum(smoothed * (1 - smoothed) / rows)))

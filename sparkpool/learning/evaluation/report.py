"""An evaluation as one HTML page that needs no other file."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from jinja2 import Environment, StrictUndefined

from sparkpool.learning.data.targets import Classes
from sparkpool.learning.evaluation.marked_mistakes import mark_mistakes
from sparkpool.learning.evaluation.tally import Evaluation
from sparkpool.learning.evaluation.verdict import baseline_verdict
from sparkpool.learning.explanation import WORD
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.job import as_list

_COMMON_WORDS, _WORDS_PER_CLASS = 10_000, 10
_WORST = 10  # classes, and pairs of them
_ROWS_TO_JUDGE = 10  # The verdict draws no conclusion from fewer rows.
_NAMED_CLASSES, _MAX_CELLS = 30, 5000  # in a picture
_NICE_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # between the ticks of an axis


def render_report(
    predictor: Predictor, evaluation: Evaluation, inputs: Sequence[str] = (), title: str | None = None
) -> str:
    """The page is made to be passed on, so it shows only the last part of each path in `inputs`."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "score": lambda x: "n/a" if x is None else f"{x:.3f}",
        "count": "{:,}".format,
        "share": lambda x: "n/a" if x is None else f"{x:.1%}",
        "amount": lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}",
        "columns": _columns_wide,
    }
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    tuning = predictor.manifest["training"].get("tuning", {})
    methods = [encoder.method for encoder in predictor.encoders]
    tunings = [("", tuning)] if "curve" in tuning else []
    if "members" in tuning:
        tunings = [
            *zip(methods, tuning["members"], strict=True),
            ("the blend" if predictor.input_options.blend else "the stack", tuning),
        ]
    classes = evaluation.metrics.get("classes", [])
    by_f1 = sorted((each for each in classes if each["rows"]), key=lambda each: each["f1"])
    never_given = set()
    if evaluation.confusion is not None and not predictor.target.multilabel:
        never_given = {
            classes[number]["label"] for number in np.flatnonzero(~evaluation.confusion.any(axis=0))
        }
    return template.render(
        predictor=predictor,
        methods=methods,
        title=title or f"Evaluation of {', '.join(f'“{name}”' for name in as_list(predictor.label)[:5])}",
        date=date.today(),
        inputs=list(dict.fromkeys(PurePosixPath(path).name for path in inputs if path)),
        verdict=baseline_verdict(evaluation.metrics),
        metrics=evaluation.metrics,
        mistakes=mark_mistakes(predictor, evaluation.mistakes),
        classes=classes,
        worst=by_f1[:_WORST],
        weakest=next((each for each in by_f1 if each["rows"] >= _ROWS_TO_JUDGE), None),
        never_given=never_given,
        has_one_answer=len(never_given) == len(classes) - 1 and evaluation.metrics["rows"] >= _ROWS_TO_JUDGE,
        **_confusions(evaluation.confusion, classes),
        answering=None if evaluation.bins is None else _answering(evaluation.bins),
        tuning=tuning,
        tunings=[{**each, "name": name, "points": _points(each["curve"])} for name, each in tunings],
        words=telling_words(predictor, evaluation.texts),
    )


def telling_words(predictor: Predictor, texts: Sequence[str]) -> dict[str, list[str]]:
    """For each class, the words of `texts` that, each alone, put it furthest ahead of the others."""
    if predictor.input_options.pairing or predictor.input_options.blend or predictor.input_options.group:
        return {}  # one word is not a whole row
    counts = Counter(word for text in texts for word in dict.fromkeys(WORD.findall(text.lower())))
    common = (word for word, count in counts.most_common(_COMMON_WORDS) if count > 1)
    if not (words := [word for word in common if len(word) > 1 or not word.isascii()]):
        return {}
    scores = predictor.scores(words)
    if isinstance(predictor.target, Classes):
        names = predictor.target.names
    else:
        names, scores = ["high values", "low values"], (scores - predictor.target.mean) * [1, -1]
    ranked, winners = np.sort(scores), scores.argmax(axis=1)
    leads = (ranked[:, -1] - ranked[:, -2]) * np.log(np.minimum([counts[word] for word in words], 8))
    order = np.argsort(-leads, kind="stable")
    return {
        name: [words[row] for row in order[winners[order] == number][:_WORDS_PER_CLASS]]
        for number, name in enumerate(names)
    }


def _columns_wide(text: str) -> int:
    """A Chinese, Japanese or Korean character takes the room of two letters."""
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


def _shortened(name: str, columns: int = 20) -> str:
    if _columns_wide(name) <= columns:
        return name
    return next(name[:n] for n in range(columns, 0, -1) if _columns_wide(name[:n]) < columns) + "…"


def _confusions(confusion: np.ndarray | None, classes: list[dict[str, Any]]) -> dict[str, Any]:
    if confusion is None:
        return {"pairs": [], "pictures": []}
    names, rows = [each["label"] for each in classes], np.maximum([each["rows"] for each in classes], 1)
    wrong = confusion - np.diag(confusion.diagonal())
    ranked = np.column_stack(np.unravel_index(np.argsort(-wrong, axis=None, kind="stable"), wrong.shape))
    ranked = ranked[: min(np.count_nonzero(wrong), _MAX_CELLS)]

    def cell(label: int, answer: int) -> dict[str, Any]:
        count = int(confusion[label, answer])
        return {"label": names[label], "answer": names[answer], "rows": count, "share": count / rows[label]}

    def picture(chosen: Sequence[int]) -> dict[str, Any]:
        order = np.array(chosen)[confused_together((wrong / rows[:, None])[np.ix_(chosen, chosen)])].tolist()
        places = {number: place for place, number in enumerate(order)}
        shown = [(a, a) for a in order] + [(a, b) for a, b in ranked.tolist() if a in places and b in places]
        cells = [cell(a, b) | {"x": places[b], "y": places[a]} for a, b in shown]
        return {
            "size": len(order),
            "labels": [_shortened(names[n]) for n in order if len(order) <= _NAMED_CLASSES],
            "cells": cells,
        }

    pictures = [picture(range(len(names)))]
    if len(names) > _NAMED_CLASSES and len(ranked):
        pictures.append(picture(list(dict.fromkeys(ranked.ravel().tolist()))[:_NAMED_CLASSES]))
    return {"pairs": [cell(*pair) for pair in ranked[:_WORST]], "pictures": pictures}


def confused_together(shares: np.ndarray) -> np.ndarray:
    """An order of the classes in which those that are taken for each other are near."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    nearness = np.sqrt(shares + shares.T)[np.triu_indices(len(shares), 1)]
    return leaves_list(linkage(nearness.max() - nearness, "average", optimal_ordering=len(shares) <= 300))


def _answering(bins: np.ndarray) -> dict[str, Any]:
    """Precision against the share answered, as the threshold falls."""
    answered, right = np.cumsum(bins[:2, ::-1], axis=1)
    shares, precisions = answered / answered[-1], right / np.maximum(answered, 1)
    thresholds = 1 - np.arange(1, len(answered) + 1) / len(answered)

    def points(wanted: Any) -> list[dict[str, Any]]:
        places = np.unique(np.searchsorted(shares, wanted))
        return [{"share": shares[p], "precision": precisions[p], "threshold": thresholds[p]} for p in places]

    line = points(np.linspace(0.02, 1, 99))
    lowest = min(point["precision"] for point in line)
    step = next(step for step in _NICE_STEPS if 1 - 5 * step <= lowest + 1e-9)
    return {"line": line, "marks": points([0.25, 0.5, 0.7, 0.8, 0.9, 1]), "step": step}


def _points(curve: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The curve in a unit square, its values on a logarithmic axis."""

    def spread(values: np.ndarray) -> np.ndarray:
        return (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)

    if not curve:
        return []
    xs, ys = spread(np.log([p["value"] for p in curve])), spread(np.array([p["score"] for p in curve]))
    return [{**point, "x": float(x), "y": float(y)} for point, x, y in zip(curve, xs, ys, strict=True)]

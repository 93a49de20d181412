"""An evaluation as one HTML page that needs no other file."""

from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from sparkpool.learning.evaluation import Evaluation
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.targets import Classes

_COMMON_WORDS = 10_000  # rarer words have the most extreme vectors, and would crowd out the telling ones
_WORDS_PER_CLASS = 15
_MATRIX_CLASSES = 30


def render_report(predictor: Predictor, evaluation: Evaluation, features: list[str]) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"score": lambda x: "n/a" if x is None else f"{x:.3f}", "count": "{:,}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    tuning = predictor.manifest["training"]["tuning"]
    methods = [encoder.method for encoder in predictor.encoders]
    tunings = [("", tuning)]
    if "members" in tuning:
        tunings = [
            *zip(methods, tuning["members"], strict=True),
            ("the blend" if predictor.row_inputs.blend else "the stack", tuning),
        ]
    return template.render(
        predictor=predictor,
        methods=methods,
        features=features,
        metrics=evaluation.metrics,
        mistakes=evaluation.mistakes,
        matrix=_matrix(evaluation),
        tunings=[{**each, "name": name, "points": _points(each["curve"])} for name, each in tunings],
        words=telling_words(predictor),
    )


def telling_words(predictor: Predictor) -> dict[str, list[str]]:
    """For each class, the common words that, as a text of one word, put it furthest ahead of the others."""
    if predictor.row_inputs.pairing or predictor.row_inputs.blend or predictor.row_inputs.group:
        return {}  # one word is not a whole row
    spellings, rows = predictor.encoders[0].word_rows()
    firsts = np.unique(rows, return_index=True)[1][:_COMMON_WORDS]  # a table lists its commonest words first
    words = [spellings[first] for first in firsts if spellings[first].isalpha()]
    scores = predictor.scores(words)
    if isinstance(predictor.target, Classes):
        names = predictor.target.names
    else:
        names, scores = ["high values", "low values"], (scores - predictor.target.mean) * [1, -1]
    ranked, winners = np.sort(scores), scores.argmax(axis=1)
    order = np.argsort(ranked[:, -2] - ranked[:, -1], kind="stable")
    return {
        name: [words[row] for row in order[winners[order] == number][:_WORDS_PER_CLASS]]
        for number, name in enumerate(names)
    }


def _matrix(evaluation: Evaluation) -> dict[str, Any] | None:
    """The confusion of the commonest classes, each cell with its share of the true label's rows."""
    if evaluation.confusion is None:
        return None
    totals = evaluation.confusion.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MATRIX_CLASSES])
    counts = evaluation.confusion[np.ix_(shown, shown)]
    return {
        "labels": [evaluation.metrics["classes"][number]["label"] for number in shown],
        "counts": counts.tolist(),
        "shares": (counts / np.maximum(totals[shown], 1)[:, None]).tolist(),
    }


def _points(curve: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The curve in a unit square, its values on a logarithmic axis."""

    def spread(values: np.ndarray) -> np.ndarray:
        return (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)

    if not curve:
        return []
    xs, ys = spread(np.log([p["value"] for p in curve])), spread(np.array([p["score"] for p in curve]))
    return [{**point, "x": float(x), "y": float(y)} for point, x, y in zip(curve, xs, ys, strict=True)]

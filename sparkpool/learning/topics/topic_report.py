"""A corpus's topics as one HTML page that needs no other file and runs no script."""

from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from sparkpool.learning.predictor import Predictor
from sparkpool.learning.topics.discovery import check_enough, with_features
from sparkpool.learning.topics.topic_map import draw_map

_TYPICAL_TEXTS, _TYPICAL_CANDIDATES = 5, 100
_SAME_TEXT_COSINE = 0.95  # Of texts as alike as this, only one is shown.
_TEXT_CHARACTERS, _TOOLTIP_CHARACTERS = 300, 120


def render_topics(predictor: Predictor, sample: Sequence[str], in_frame: bool = False) -> str:
    """`sample` has texts of the corpus in random order. The page shows some of them, and no path."""
    facts, (encoder,) = predictor.manifest["training"], predictor.encoders
    texts, features = with_features(sample, encoder)
    check_enough(len(texts), None, "with a word that the table knows")
    blocks = (texts[start : start + 4096] for start in range(0, len(texts), 4096))
    numbers = np.concatenate([predictor.scores(block).argmax(axis=1) for block in blocks])

    topics: list[dict[str, Any]] = []
    for number, topic in enumerate(facts["topics"]):
        own = np.flatnonzero(numbers == number)
        typical = [_shortened(texts[row], _TEXT_CHARACTERS) for row in own[_most_typical(features[own])]]
        topics.append(
            topic | {"number": number + 1, "share": topic["rows"] / facts["rows"], "texts": typical}
        )

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format}
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    paths = (stamp.get("path") for stamp in predictor.manifest["inputs"])
    return template.render(
        facts=facts,
        topics=topics,
        map=draw_map(features, numbers, [topic["name"] for topic in topics]),
        tooltip=lambda row: _shortened(texts[row], _TOOLTIP_CHARACTERS),
        inputs=list(dict.fromkeys(PurePosixPath(path).name for path in paths if path)),
        in_frame=in_frame,
        date=date.today(),
        fingerprint=predictor.fingerprint,
    )


def _most_typical(features: np.ndarray) -> list[int]:
    """The rows nearest to the mean, without near copies."""
    chosen: list[int] = []
    for row in np.argsort(-(features @ features.sum(axis=0)), kind="stable")[:_TYPICAL_CANDIDATES]:
        if (features[chosen] @ features[row] < _SAME_TEXT_COSINE).all():
            chosen.append(row)
        if len(chosen) == _TYPICAL_TEXTS:
            break
    return chosen


def _shortened(text: str, characters: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= characters else text[: characters - 1].rstrip() + "…"

"""The report's mistakes, with the words that led to each wrong answer marked in its text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkpool.learning.data.targets import Classes
from sparkpool.learning.evaluation.tally import Mistake
from sparkpool.learning.explanation import WORD, Reason
from sparkpool.learning.predictor import Predictor

_OPENING_LENGTH = 300  # A text that is much longer is cut here until the reader opens it.
_WEAKEST_MARK = 0.2  # as a part of the strongest word's share


class Piece(NamedTuple):
    text: str
    share: float = 0.0  # 0 where the text is not marked


@dataclass(frozen=True)
class MarkedMistake:
    mistake: Mistake
    reasons: list[Reason]
    whole: list[Piece]
    opening: list[Piece] | None  # None if the whole text is short enough to show


def mark_mistakes(predictor: Predictor, mistakes: Sequence[Mistake]) -> list[MarkedMistake]:
    marked = []
    reads_text_alone = not (predictor.input_options.pairing or predictor.input_options.given_columns)
    for mistake in mistakes:
        reasons = _reasons(predictor, mistake) if mistake.text and reads_text_alone else []
        strongest = max((abs(reason["share"]) for reason in reasons), default=0)
        reasons = [reason for reason in reasons if abs(reason["share"]) >= _WEAKEST_MARK * strongest]
        opening = None
        if len(mistake.text) > 1.5 * _OPENING_LENGTH:
            last_space = mistake.text.rfind(" ", _OPENING_LENGTH - 30, _OPENING_LENGTH)
            opening = _pieces(mistake.text[: last_space if last_space > 0 else _OPENING_LENGTH], reasons)
        marked.append(MarkedMistake(mistake, reasons, _pieces(mistake.text, reasons), opening))
    return marked


def _reasons(predictor: Predictor, mistake: Mistake) -> list[Reason]:
    (reasons,), target = predictor.explain([mistake.text]), predictor.target
    if not isinstance(target, Classes):
        return reasons
    name_of, (answer,) = (
        dict(zip(predictor.classes, target.names, strict=True)),
        predictor.predict([mistake.text]),
    )
    answers = zip(answer, reasons, strict=True) if target.multilabel else [(answer, reasons)]
    # Features may have kept only a part of their text, which can get another answer than the row got.
    return next((own for label, own in answers if name_of[label] == mistake.wrong_label), [])


def _pieces(text: str, reasons: Sequence[Reason]) -> list[Piece]:
    shares, pieces, end = {reason["word"]: reason["share"] for reason in reasons}, [], 0
    for match in WORD.finditer(text):
        if share := shares.get(match[0].lower()):
            pieces += [Piece(text[end : match.start()]), Piece(match[0], share)]
            end = match.end()
    return [*pieces, Piece(text[end:])]

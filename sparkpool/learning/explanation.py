"""The words that did most for an answer, found by scoring the text without each of its words in turn.

The whole predictor scores each shortened text, so the pooled features, the word terms and the character
terms all count, and any learner can be explained.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from sparkpool.arrays import list_type
from sparkpool.tokens.texts import large_strings, plain_texts

# Where no space tells a word's end, a change of script does. Most Chinese words have one or two characters.
WORD = regex.compile(
    r"(?V1)\p{Han}{1,2}|\p{Hiragana}+|[\p{Katakana}ー]+|[\p{So}\p{Sc}?!？！]"
    r"|(?:[\w--\p{Han}--\p{Hiragana}--\p{Katakana}--\p{Variation_Selector}]|(?<=\w)['’](?=\w))+"
)
EXPLANATION = "explanation"
_REASONS_TYPE = list_type(pa.struct([("word", pa.string()), ("share", pa.float32())]))
_REASONS = 5  # for the answer, and as many against it
_SMALLEST_SHARE = 1e-5  # Less is the rounding of float32.
# Leaving out every word takes time quadratic in a text's length. So a longer text is first searched passage
# by passage, and only the words that matter most there are left out of the whole text.
_PASSAGE_WORDS, _CANDIDATES, _SEARCHED_WORDS = 32, 16, 10_000
_BATCH_CHARACTERS = 1 << 20

# Scores the texts. Each stands in for the row of the given number, whose other columns it keeps.
ScoreTexts = Callable[[pa.Array, np.ndarray], np.ndarray]


class Reason(TypedDict):
    word: str  # in lower case
    share: float  # how much the answer's score falls without the word; negative if the word speaks against it


class _Text(NamedTuple):
    """A row's text or a passage of it, and where the words lie that are to be left out."""

    row: int
    text: str
    spans: dict[str, list[tuple[int, int]]]

    @classmethod
    def of(cls, row: int, text: str, only: Iterable[str] | None = None) -> "_Text":
        spans: dict[str, list[tuple[int, int]]] = {}
        for match in WORD.finditer(text):
            spans.setdefault(match[0].lower(), []).append(match.span())
        return cls(row, text, spans if only is None else {word: spans.get(word, []) for word in only})

    def without(self, word: str) -> str:
        """Every occurrence is replaced by a space, so that its neighbours do not become one word."""
        starts, stops = zip((0, 0), *self.spans[word], (len(self.text), 0), strict=True)
        return " ".join(self.text[start:stop] for start, stop in zip(stops[:-1], starts[1:], strict=True))

    def passages(self) -> Iterator["_Text"]:
        words = islice(WORD.finditer(self.text), 0, _SEARCHED_WORDS, _PASSAGE_WORDS)
        starts = [match.start() for match in words]
        last_words = list(islice(WORD.finditer(self.text, starts[-1]), _PASSAGE_WORDS))
        for start, stop in zip(starts, [*starts[1:], last_words[-1].end()], strict=True):
            yield _Text.of(self.row, self.text[start:stop])


def explain_answers(
    scorer: Callable[..., Sequence[np.ndarray]],
    inputs: Sequence[pa.Array],
    predictions: pa.Array,
    labels: pa.Array | None,
) -> pa.Array:
    """A list of reasons for each prediction or, where that is a list of labels, for each label in it.

    `scorer` is a `TextScorer`, and `inputs` are its arguments. Only the words of the first are left out.
    """
    rows, answers = np.arange(len(predictions)), predictions
    if is_multilabel := pa.types.is_list(predictions.type):
        rows, answers = pc.list_parent_indices(predictions).to_numpy(), predictions.flatten()
    outputs = np.full(len(rows), -1) if labels is None else pc.index_in(answers, labels).to_numpy()

    def score(texts: pa.Array, numbers: np.ndarray) -> np.ndarray:
        return scorer(texts, *(each.take(rows[numbers]) for each in inputs[1:]))[0]

    reasons = pa.array(_explain_scores(score, inputs[0].take(rows), outputs), _REASONS_TYPE)
    if is_multilabel:
        return pa.ListArray.from_arrays(predictions.offsets, reasons, list_type(_REASONS_TYPE))
    return reasons


def explanation_type(is_multilabel: bool) -> pa.DataType:
    return list_type(_REASONS_TYPE) if is_multilabel else _REASONS_TYPE


def _explain_scores(score: ScoreTexts, texts: pa.Array, outputs: np.ndarray) -> list[list[Reason]]:
    """For each text, the reasons for its score in the column `outputs[row]`, by falling share."""
    whole = [_Text.of(row, text) for row, text in enumerate(plain_texts(texts).to_pylist())]
    long = [each for each in whole if len(each.spans) > 2 * _PASSAGE_WORDS]
    passages = (passage for each in long for passage in each.passages())
    for row, shares in _shares(score, passages, outputs).items():
        whole[row] = _Text.of(row, whole[row].text, only=_extremes(shares, _CANDIDATES))
    found = _shares(score, whole, outputs)
    return [
        [{"word": word, "share": found[row][word]} for word in _extremes(found.get(row, {}), _REASONS)]
        for row in range(len(whole))
    ]


def _extremes(shares: dict[str, float], count: int) -> list[str]:
    """Up to `count` words with the highest positive shares, and as many with the lowest negative ones."""
    ranked = sorted(shares, key=lambda word: -shares[word])
    positive = [word for word in ranked if shares[word] >= _SMALLEST_SHARE]
    return positive[:count] + [word for word in ranked if shares[word] <= -_SMALLEST_SHARE][-count:]


def _shares(score: ScoreTexts, texts: Iterable[_Text], outputs: np.ndarray) -> dict[int, dict[str, float]]:
    """By row and word, how much the score falls without the word, summed over the row's texts."""
    shares: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    whole_score = 0.0
    for batch in _batches(texts):
        rows, words, variants = zip(*batch, strict=True)
        numbers = np.array(rows)
        scores = score(large_strings(variants), numbers)[np.arange(len(batch)), outputs[numbers]]
        for row, word, own in zip(rows, words, scores.tolist(), strict=True):
            if word is None:
                whole_score = own
            else:
                shares[row][word] += whole_score - own
    return shares


def _batches(texts: Iterable[_Text]) -> Iterator[Sequence[tuple[int, str | None, str]]]:
    """Each text whole, and then without each word: its row, the word that is left out, and what remains."""
    batch, size = list[tuple[int, str | None, str]](), 0
    for each in texts:
        for word in (None, *each.spans):
            batch.append((each.row, word, each.text if word is None else each.without(word)))
            size += len(each.text) + 200  # A short text still takes memory for its scores.
            if size > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch

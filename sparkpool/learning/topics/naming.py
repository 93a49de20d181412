"""Naming topics by the words and phrases that tell them from the others. No list of stop words is needed."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import regex
from scipy.sparse import csr_array, eye_array

from sparkpool.learning.topics.phrases import Phrase, Phrases, is_unspaced, spelled

WORDS_PER_TOPIC, _WORDS_PER_NAME = 10, 3
_CANDIDATES = 200  # for each topic
_TEXT_CHARACTERS = 1000  # Only the beginning of a text is searched.
_MIN_LIFT = 1.5  # A phrase and its ends are at least this many times as common as in the other topics.
_COMMON_SHARE = 0.01  # A word is common in a topic if this share of its texts have it.
# A word gives way to a phrase that is in such a share of the word's texts, and of the topic's.
_SHARE_OF_WORD, _SHARE_OF_TOPIC = 0.5, 0.05
_SMALL_MERIT = 0.25  # of a single character, and of a number
_HIRAGANA = regex.compile(r"\p{Hiragana}")  # Japanese writes its endings and particles in it.

# The cosine of each of some phrases to the centre of the topic of the given number.
Similarity = Callable[[list[str], int], np.ndarray]


def telling_phrases(texts: Sequence[str], topics: np.ndarray, similarity: Similarity) -> list[list[str]]:
    """For each topic, the best words and phrases first. `topics` has the number of each text's topic.

    A phrase scores p log(p / q), where p is the share of the topic's texts that have it and q is that of the
    other texts. That is multiplied by its cosine to the topic, so that turns of speech lose to subjects, and
    by its merit as a name.
    """
    min_texts = 1 if len(texts) < 200 else 2 if len(texts) < 5000 else 3
    found = Phrases.of([text[:_TEXT_CHARACTERS] for text in texts], min_texts)
    phrases, sizes = found.phrases, np.bincount(topics)
    counts = csr_array(eye_array(len(sizes), format="csr")[topics].T @ found.occurrences)
    totals, ends = counts.sum(axis=0), _ends(phrases)
    merits = _merits(phrases, ends, counts, sizes)

    chosen = []
    for topic, size in enumerate(sizes):
        own = counts[[topic]].toarray()[0]
        lifts = (own / size) / ((totals - own + 0.5) / (len(texts) - size + 1))
        usable = np.flatnonzero((lifts >= _MIN_LIFT) & (merits > 0))
        usable = usable[(lifts[ends[usable]] >= _MIN_LIFT).all(axis=1)]
        scores = own[usable] * np.log(lifts[usable]) * merits[usable]
        best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
        cosines = similarity([spelled(phrases[number]) for number in usable[best]], topic)
        ranked = usable[best][np.argsort(-scores[best] * np.maximum(cosines, 0.01), kind="stable")]
        candidates = [_Candidate(phrases[number], own[number], merits[number]) for number in ranked]
        chosen.append(_without_repeats(candidates, size))
    return chosen


def _ends(phrases: list[Phrase]) -> np.ndarray:
    """(phrases, 2): the numbers of the first and last word. A phrase of characters is itself a word."""
    numbers = {phrase[0]: number for number, phrase in enumerate(phrases) if len(phrase) == 1}
    ends = [
        [number if is_unspaced(token) else numbers[token] for token in (phrase[0], phrase[-1])]
        for number, phrase in enumerate(phrases)
    ]
    return np.array(ends, np.int64).reshape(-1, 2)


def _merits(phrases: list[Phrase], ends: np.ndarray, counts: csr_array, sizes: np.ndarray) -> np.ndarray:
    """From 0 to 1. A function word is common in many topics, and a phrase is as good as its worse end.

    So "rate of interest" has merit, and "the rate of" has none.
    """
    entries = counts.tocoo()
    is_common = entries.data >= _COMMON_SHARE * sizes[entries.row]
    other_topics = np.maximum(np.bincount(entries.col[is_common], minlength=len(phrases)) - 1, 0)
    # A few topics are added, since among only a few even a telling word turns up in most.
    merits = (1 - other_topics / (len(sizes) + 4)) ** 3
    for number, phrase in enumerate(phrases):
        if len(phrase) == 1 and (len(phrase[0]) == 1 or not any(map(str.isalpha, phrase[0]))):
            merits[number] *= _SMALL_MERIT
        if _HIRAGANA.match(phrase[0]):
            merits[number] = 0
    return merits[ends].min(axis=1)


class _Candidate(NamedTuple):
    phrase: Phrase
    texts: float  # how many of the topic's have it
    merit: float


def _without_repeats(ranked: list[_Candidate], topic_size: int) -> list[str]:
    chosen: list[Phrase] = []
    for part in ranked:
        if any(_overlap(part.phrase, other) for other in chosen):
            continue
        enough = max(_SHARE_OF_WORD * part.texts, _SHARE_OF_TOPIC * topic_size, 2)
        good = (each.phrase for each in ranked if each.texts >= enough and each.merit >= part.merit / 2)
        phrase = max((each for each in good if _is_part(part.phrase, each)), key=len, default=part.phrase)
        if not any(_overlap(phrase, other) for other in chosen):
            chosen.append(phrase)
        if len(chosen) == WORDS_PER_TOPIC:
            break
    return list(map(spelled, chosen))


def _is_part(part: Phrase, whole: Phrase) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole) - len(part) + 1))


def _overlap(one: Phrase, other: Phrase) -> bool:
    """Whether they share a word, in any form, or two characters of an unspaced script."""
    if _is_part(one, other) or _is_part(other, one):
        return True
    if any(_is_part(one[start : start + 2], other) for start in range(len(one) - 1)):
        return True
    return any(_are_forms_of_one_word(a, b) for a in one for b in other)


def _are_forms_of_one_word(one: str, other: str) -> bool:
    """As "tax" and "taxes" are, "computer" and "computing", or "игра" and "игры"."""
    stem = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))
    shorter, longer = sorted([len(one), len(other)])
    if stem >= 6:
        return shorter - stem <= 2
    return stem >= max(3, shorter - 1) and longer - stem <= min(3, stem - 1)


def distinct_names(words: Sequence[list[str]]) -> list[str]:
    """A topic's first words. It gets more, or else its number, if an earlier topic has just the same ones."""
    names, taken = [], {frozenset[str]()}
    for number, own in enumerate(words, 1):
        choices = (own[:count] for count in range(_WORDS_PER_NAME, WORDS_PER_TOPIC + 1))
        numbered = [*own[:_WORDS_PER_NAME], f"topic #{number}"]
        chosen = next((choice for choice in choices if frozenset(choice) not in taken), numbered)
        taken.add(frozenset(chosen))
        names.append(", ".join(chosen))
    return names

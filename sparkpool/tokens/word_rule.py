"""The definition of tokenizing for word tables: slow, plain, and frozen as part of the model format."""

import unicodedata
from collections.abc import Callable, Iterator

import regex

RULE = "words-1"

_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
# Apostrophes, hyphens, full stop and underscore; then the soft hyphen and the zero-width joiners.
_JOINER = r"['\u2019\u2018\-\u2010\u2011._\u00ad\u200c\u200d]"
_COMPOUND = regex.compile(f"{_WORD}(?:{_JOINER}{_WORD})*")
_BETWEEN_PARTS = regex.compile(r"[-._\u200c\u200d]")
_PLAIN_MARKS = str.maketrans({"\u2019": "'", "\u2018": "'", "\u02bc": "'", "\u2010": "-", "\u00ad": None})


def normal_form(word: str) -> str:
    if word.isascii():
        return word
    word = unicodedata.normalize("NFKC", word)
    return word if word.isalpha() and "\u02bc" not in word else word.translate(_PLAIN_MARKS)  # which is slow


def folded_form(word: str) -> str:
    if word.isascii():
        return word.lower()
    # Taken apart first, so that it makes no difference whether ASCII letters were lowered before.
    lowered = unicodedata.normalize("NFKD", word).lower()
    # The Turkish dotted capital I leaves a combining dot that no table has.
    return normal_form(lowered.replace("i\u0307", "i"))


def split_words(text: str, is_key: Callable[[str], bool], keep_case: bool) -> Iterator[str]:
    """The tokens of `text`, each spelled as the key that it is looked up by, known or not."""

    def spell(word: str) -> str:
        return word if keep_case and is_key(word) else folded_form(word)

    for match in _COMPOUND.finditer(text):
        compound = normal_form(match[0])
        if is_key(whole := spell(compound)):
            yield whole
            continue
        for part in filter(None, _BETWEEN_PARTS.split(compound)):
            if is_key(whole := spell(part)):
                yield whole
            elif whole.endswith("n't") and is_key(stem := spell(part[:-3])) and is_key("n't"):
                yield from (stem, "n't")  # as tables of Penn Treebank tokens have it
            else:
                yield from map(spell, filter(None, part.split("'")))

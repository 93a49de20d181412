"""The reference tokenizer for word embedding tables. It is slow and plain, and part of the model format.

A stored model names its rule, so a change of behaviour needs a new entry in RULES. A key is a spelling that
the embedding table knows. A compound is a run of words joined by marks, such as "state-of-the-art".
"""

import unicodedata
from collections.abc import Callable, Iterator

import regex

IsKey = Callable[[str], bool]

_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
# Apostrophes, hyphens, full stop and underscore; then the soft hyphen and the zero-width joiners.
_JOINER = r"['\u2019\u2018\-\u2010\u2011._\u00ad\u200c\u200d]"
_COMPOUND = regex.compile(f"{_WORD}(?:{_JOINER}{_WORD})*")
_BETWEEN_PARTS = regex.compile(r"[-._\u200c\u200d]")
# Marks that writers may add or omit: accents, the vowel points of Hebrew, Arabic and Syriac, tatweel,
# keycaps, variation selectors and skin tones. Indic vowel signs and kana voicing marks are not optional.
_OPTIONAL_MARKS = regex.compile(
    r"[[\u0300-\u036f\u0591-\u074a&&\p{M}]\u0640\u20e3\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]", regex.V1
)
_SYMBOL = r"[^\P{S}\x00-\x7f\ufffd][\p{M}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
_FLAG = r"[\U0001f1e6-\U0001f1ff]{2}"
_COMPOUND_OR_SYMBOL = regex.compile(f"({_COMPOUND.pattern})|{_FLAG}|{_SYMBOL}(?:\u200d{_SYMBOL})*")
_PLAIN_MARKS = str.maketrans({"\u2019": "'", "\u2018": "'", "\u02bc": "'", "\u2010": "-", "\u00ad": None})


def normal_form(word: str) -> str:
    """Normalise to NFKC, with plain apostrophes and hyphens, and without soft hyphens."""
    if word.isascii():
        return word
    word = unicodedata.normalize("NFKC", word)
    # `translate` is slow, so skip it for words that it cannot change.
    return word if word.isalpha() and "\u02bc" not in word else word.translate(_PLAIN_MARKS)


def folded_form(word: str) -> str:
    """The normal form in lower case."""
    if word.isascii():
        return word.lower()
    # Decompose first, so that the result is the same whether or not ASCII letters were already lower-cased.
    lowered = unicodedata.normalize("NFKD", word).lower()
    # The Turkish dotted capital I leaves a combining dot that no table has.
    return normal_form(lowered.replace("i\u0307", "i"))


def unmarked(word: str, is_key: IsKey) -> str:
    """The first key among `word` and its forms without optional marks, or `word` if none is a key.

    Marks that are composed into a letter, as in the Russian short i or an Arabic hamza, are removed last.
    """
    if word.isascii() or is_key(word):
        return word
    plain = _OPTIONAL_MARKS.sub("", word)
    plainest = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word)))
    # Some embedding tables spell an emoji with the variation selector U+FE0F.
    return next(filter(is_key, (plain, plain + "\ufe0f", plainest)), word)


def split_words(text: str, is_key: IsKey, keep_case: bool) -> Iterator[str]:
    """Yield the tokens of `text`, known or not, each in the spelling under which it is looked up."""

    def spell(word: str) -> str:
        return word if keep_case and is_key(word) else folded_form(word)

    for match in _COMPOUND.finditer(text):
        yield from _split_compound(normal_form(match[0]), spell, is_key)


def split_words_and_symbols(text: str, is_key: IsKey, keep_case: bool) -> Iterator[str]:
    """Like `split_words`, but known symbols are tokens too, and an unknown word is retried without marks."""

    def spell(word: str) -> str:
        return word if keep_case and is_key(word) else unmarked(folded_form(word), is_key)

    for match in _COMPOUND_OR_SYMBOL.finditer(text):
        found = normal_form(match[0])
        if match[1]:
            yield from _split_compound(found, spell, is_key)
        else:
            parts = [found] if is_key(spell(found)) else found.split("\u200d")
            yield from (key for key in map(spell, parts) if not key.isascii() and is_key(key))


def _split_compound(compound: str, spell: Callable[[str], str], is_key: IsKey) -> Iterator[str]:
    """Yield the compound whole if it is a key. Otherwise split it at joiners, and then at apostrophes."""
    if is_key(whole := spell(compound)):
        yield whole
        return
    for part in filter(None, _BETWEEN_PARTS.split(compound)):
        if is_key(whole := spell(part)):
            yield whole
        elif whole.endswith("n't") and is_key(stem := spell(part[:-3])) and is_key("n't"):
            yield from (stem, "n't")  # The Penn Treebank splits "don't" into "do" and "n't".
        else:
            yield from map(spell, filter(None, part.split("'")))


RULES = {"words-1": split_words, "words-2": split_words_and_symbols}
NEWEST_RULE = "words-2"

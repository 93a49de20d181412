"""The definition of tokenizing for word tables: slow, plain, and frozen as part of the model format."""

import unicodedata
from collections.abc import Callable, Iterator

import regex

IsKey = Callable[[str], bool]

_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
# Apostrophes, hyphens, full stop and underscore; then the soft hyphen and the zero-width joiners.
_JOINER = r"['\u2019\u2018\-\u2010\u2011._\u00ad\u200c\u200d]"
_COMPOUND = regex.compile(f"{_WORD}(?:{_JOINER}{_WORD})*")
_BETWEEN_PARTS = regex.compile(r"[-._\u200c\u200d]")
# Marks that writers add or omit at will: accents, the points of Hebrew, Arabic and Syriac, tatweel, keycaps,
# variation selectors and skin tones. Not so the vowel signs of India's scripts, or the voicing marks of kana.
_OPTIONAL_MARKS = regex.compile(
    r"[[\u0300-\u036f\u0591-\u074a&&\p{M}]\u0640\u20e3\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]", regex.V1
)
_SYMBOL = r"[^\P{S}\x00-\x7f\ufffd][\p{M}\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
_FLAG = r"[\U0001f1e6-\U0001f1ff]{2}"
_COMPOUND_OR_SYMBOL = regex.compile(f"({_COMPOUND.pattern})|{_FLAG}|{_SYMBOL}(?:\u200d{_SYMBOL})*")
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


def unmarked(word: str, is_key: IsKey) -> str:
    """The first key among `word` and its plainer forms, or else `word`. Marks that are part of a letter, as
    in the Russian short i or an Arabic hamza, go last."""
    if word.isascii() or is_key(word):
        return word
    plain = _OPTIONAL_MARKS.sub("", word)
    plainest = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word)))
    return next(filter(is_key, (plain, plain + "\ufe0f", plainest)), word)  # tables spell some emoji so


def split_words(text: str, is_key: IsKey, keep_case: bool) -> Iterator[str]:
    """The tokens of `text`, each spelled as the key that it is looked up by, known or not."""

    def spell(word: str) -> str:
        return word if keep_case and is_key(word) else folded_form(word)

    for match in _COMPOUND.finditer(text):
        yield from _split_compound(normal_form(match[0]), spell, is_key)


def split_words_and_symbols(text: str, is_key: IsKey, keep_case: bool) -> Iterator[str]:
    """`split_words`, but known symbols are tokens too, and an unknown word is tried without its marks."""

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
    if is_key(whole := spell(compound)):
        yield whole
        return
    for part in filter(None, _BETWEEN_PARTS.split(compound)):
        if is_key(whole := spell(part)):
            yield whole
        elif whole.endswith("n't") and is_key(stem := spell(part[:-3])) and is_key("n't"):
            yield from (stem, "n't")  # as tables of Penn Treebank tokens have it
        else:
            yield from map(spell, filter(None, part.split("'")))


RULES = {"words-1": split_words, "words-2": split_words_and_symbols}
NEWEST_RULE = "words-2"

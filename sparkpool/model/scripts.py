"""The scripts (writing systems) of a corpus, and which rows of a multilingual table belong to them."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from sparkpool.tokens.tokenizer import Tokenizer

# Below this share of the letters, a script is a matter of a few names, such as Latin ones in Russian news.
MIN_SCRIPT_SHARE = 0.02


@cache
def _script_of(character: str) -> str | None:
    """Return Unicode's name for the script of a letter, and None for digits, signs and shared accents."""
    from fontTools.unicodedata import script, script_name

    name = script_name(script(character))
    is_letter = unicodedata.category(character)[0] in "LM"
    return name if is_letter and name not in ("Common", "Inherited", "Unknown") else None


def letters_by_script(text: str) -> Counter[str]:
    return Counter(filter(None, map(_script_of, unicodedata.normalize("NFKC", text))))


def scripts_of(texts: Sequence[str]) -> list[str]:
    """Return the scripts that the texts are written in, the commonest first."""
    letters = letters_by_script(" ".join(texts))
    return [name for name, count in letters.most_common() if count >= MIN_SCRIPT_SHARE * letters.total()]


def rows_in_scripts(tokenizer: Tokenizer, scripts: Collection[str]) -> np.ndarray:
    """Return the rows of the tokens with no letter of another script, digits and signs among them."""
    tokens, rows = tokenizer.vocabulary()
    allowed = {*scripts, None}
    return rows[np.array([allowed.issuperset(map(_script_of, token)) for token in tokens], bool)]

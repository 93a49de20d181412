"""The words and phrases that recur in some texts, found by counting alone, so that any language will do."""

import html
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import regex
from scipy.sparse import csr_array, hstack

# In these scripts no space ends a word. There a token is one character, and words are found as phrases.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[\w--{_UNSPACED}]"
_TOKEN = regex.compile(
    rf"(?V1)https?://\S+|(?<!\S)\.(?=\p{{L}}){_LETTER}+"  # an address, or a name such as .net
    rf"|{_LETTER}+(?:['’.&-]{_LETTER}+)*(?:(?:\+\+|#)(?![\w#]))?"  # a word, such as e-mail or c++
    rf"|[\p{{Katakana}}ー]+|{_UNSPACED}\p{{M}}*|(?<={_UNSPACED}\p{{M}}*)\s|\S"
)
_IS_WORD = regex.compile(r"(?!https?://)\.?\w.{0,39}")
_IS_UNSPACED = regex.compile(_UNSPACED)
_BREAK = "."  # Like every token that is no word, it ends a phrase.
_MAX_LENGTH = 12  # of a phrase, in which a word counts 3 and a character of an unspaced script 1

Phrase = tuple[str, ...]  # its tokens


@dataclass(frozen=True, eq=False)
class Phrases:
    phrases: list[Phrase]  # Single words are among them.
    occurrences: csr_array  # (texts, phrases): 1 where the text has the phrase

    @classmethod
    def of(cls, texts: Sequence[str], min_texts: int) -> "Phrases":
        """All that are in at least `min_texts` of the texts."""
        words, tokens, rows = _numbered_tokens(texts)
        phrases: list[Phrase] = []
        matrices = [csr_array((len(texts), 0), dtype=np.float32)]
        for found, matrix in _grow_phrases(words, tokens, rows, len(texts), min_texts):
            phrases += found
            matrices.append(matrix)
        return cls(phrases, hstack(matrices, format="csr"))


def is_unspaced(token: str) -> bool:
    return bool(_IS_UNSPACED.match(token))


def spelled(phrase: Phrase) -> str:
    gaps = ("" if is_unspaced(a) or is_unspaced(b) else " " for a, b in pairwise(phrase))
    return phrase[0] + "".join(gap + token for gap, token in zip(gaps, phrase[1:], strict=True))


def _numbered_tokens(texts: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The different tokens, all tokens as numbers in that list, and the text that each is from."""
    numbers: dict[str, int] = {}
    numbered = []
    for text in texts:
        plain = unicodedata.normalize("NFC", html.unescape(text)).lower()
        tokens = chain(_TOKEN.findall(plain), [_BREAK])
        numbered.append(np.array([numbers.setdefault(token, len(numbers)) for token in tokens], np.int32))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), [len(each) for each in numbered])
    return list(numbers), np.concatenate(numbered), rows


def _grow_phrases(
    words: list[str], tokens: np.ndarray, rows: np.ndarray, n_texts: int, min_texts: int
) -> Iterator[tuple[list[Phrase], csr_array]]:
    """For each number of tokens, the frequent phrases and their occurrences.

    A phrase can be frequent only if it is a frequent phrase and one more token (the Apriori rule).
    """
    too_long = _MAX_LENGTH + 1
    lengths = np.array([(1 if is_unspaced(w) else 3) if _IS_WORD.fullmatch(w) else too_long for w in words])
    # For each place where a phrase might go on: its next token's position, its number and its length so far.
    positions = np.arange(len(tokens))
    numbers, so_far = np.zeros_like(positions), np.zeros_like(positions)
    phrases: list[Phrase] = [()]
    while True:
        so_far = so_far + lengths[tokens[positions]]
        fits = so_far <= _MAX_LENGTH
        positions, numbers, so_far = positions[fits], numbers[fits], so_far[fits]
        if not len(positions):
            return
        keys, numbers = np.unique(numbers * len(words) + tokens[positions], return_inverse=True)
        matrix = csr_array(
            (np.ones(len(numbers), np.float32), (rows[positions], numbers)), (n_texts, len(keys))
        )
        matrix.data[:] = 1
        is_frequent = np.bincount(matrix.indices, minlength=len(keys)) >= min_texts
        phrases = [
            (*phrases[key // len(words)], words[key % len(words)]) for key in keys[is_frequent].tolist()
        ]
        yield phrases, matrix[:, is_frequent]
        kept = is_frequent[numbers]
        positions, numbers, so_far = (
            positions[kept] + 1,
            np.cumsum(is_frequent)[numbers[kept]] - 1,
            so_far[kept],
        )

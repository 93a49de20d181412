"""The compiled kernels of the lexical similarities, which compare two texts given as word ids.

docs/pairs.md defines each measure. An output row has the columns of NAMES: the shares and amounts of the
first text, those of the second, the harmonic mean of each share, and the joint measures.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkpool.compiled import compiled
from sparkpool.tokens.lexicon import mix

# Each share is the fraction of a text that the other text matches in some way.
SHARES = (
    *("words", "word_pairs", "word_triples", "characters_2", "characters_3", "characters_5"),
    *("idf_words", "idf_stems", "subsequence", "run", "alignment", "idf_alignment", "close_alignment"),
    *("numbers", "names"),
)
# Each amount is a count or a weight of one text, mostly as log(1 + x).
AMOUNTS = ("length", "unmatched", "worst_match", "new_numbers", "new_names", "compactness")
JOINT = ("length_ratio", "idf_cosine", "rest_cosine", "matched")
NAMES = (
    *(f"{name}_{side}" for side in ("first", "second") for name in SHARES + AMOUNTS),
    *SHARES,
    *JOINT,
)
_SHARES, _SIDE, _WIDTH = len(SHARES), len(SHARES + AMOUNTS), len(NAMES)


class Words(NamedTuple):
    """The properties of each distinct word in a batch."""

    vectors: np.ndarray  # float32 (words, width), of unit length or zero
    weights: np.ndarray  # float32: idf
    stems: np.ndarray  # int32: the same id for words with the same first letters
    is_number: np.ndarray


class Side(NamedTuple):
    """The first texts of all pairs, or the second texts, as flat arrays with offsets."""

    words: np.ndarray  # int32 indices into `Words`
    is_name: np.ndarray  # for each of `words`: whether it is capitalised and not the text's first word
    word_offsets: np.ndarray
    characters: np.ndarray  # int32 code points of the words, with spaces between
    character_offsets: np.ndarray


@compiled
def _ratio(part: Any, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


@compiled
def _ngram_hashes(items: np.ndarray, n: int) -> np.ndarray:
    """A 64-bit hash of each run of `n` consecutive items."""
    codes = np.zeros(max(len(items) - n + 1, 0), np.int64)
    for i in range(len(codes)):
        for j in range(n):
            codes[i] = mix(np.uint64(codes[i]) + np.uint64(items[i + j] + 1))
            codes[i] ^= codes[i] >> 29
    return codes


@compiled
def _ngram_overlap(a: np.ndarray, b: np.ndarray, n: int, out: np.ndarray, column: int) -> None:
    """Write, for each sequence, the fraction of its distinct n-grams that the other one has too.

    One small hash table records which sequences have each n-gram, so nothing needs sorting.
    """
    size = 16
    while size < 2 * (len(a) + len(b)):
        size *= 2
    keys, owners = np.empty(size, np.int64), np.zeros(size, np.uint8)
    counts = np.zeros(4)  # indexed by owner: 1 is only a, 2 is only b, 3 is both
    for owner in (1, 2):
        for code in _ngram_hashes(a if owner == 1 else b, n):
            slot = code & size - 1
            while owners[slot] and keys[slot] != code:
                slot = slot + 1 & size - 1
            counts[owners[slot]] -= 1
            keys[slot] = code
            owners[slot] |= owner
            counts[owners[slot]] += 1
    out[column] = _ratio(counts[3], counts[1] + counts[3])
    out[_SIDE + column] = _ratio(counts[3], counts[2] + counts[3])


@compiled
def _common_lengths(a: np.ndarray, b: np.ndarray) -> tuple[int, int]:
    """The lengths of the longest common subsequence and the longest common run, by dynamic programming."""
    subsequence = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    run, longest = np.zeros((len(a) + 1, len(b) + 1), np.int32), 0
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                subsequence[i + 1, j + 1], run[i + 1, j + 1] = subsequence[i, j] + 1, run[i, j] + 1
                longest = max(longest, run[i + 1, j + 1])
            else:
                subsequence[i + 1, j + 1] = max(subsequence[i, j + 1], subsequence[i + 1, j])
    return np.int64(subsequence[len(a), len(b)]), longest  # type: ignore[return-value]


@compiled
def _dot(u: np.ndarray, v: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(len(u)):
        total += u[k] * v[k]
    return total  # type: ignore[return-value]


@compiled
def _cosine(u: np.ndarray, v: np.ndarray) -> float:
    return _ratio(_dot(u, v), np.sqrt(_dot(u, u) * _dot(v, v)))


@compiled
def _best_matches(words: Words, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's highest cosine with a word of the other text. Two numbers match only if equal."""
    best_a, best_b = np.zeros(len(a)), np.zeros(len(b))
    vectors, is_number = words.vectors, words.is_number
    for i in range(len(a)):
        for j in range(len(b)):
            match = np.float32(a[i] == b[j])
            if a[i] != b[j] and not (is_number[a[i]] and is_number[b[j]]):
                for k in range(vectors.shape[1]):
                    match += vectors[a[i], k] * vectors[b[j], k]
            best_a[i], best_b[j] = max(best_a[i], match), max(best_b[j], match)
    return best_a, best_b


@compiled
def _measure_side(
    words: Words, own: np.ndarray, is_name: np.ndarray, other: np.ndarray, best: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Write the measures of the text `own` from "idf_words" on, all in one loop over its words.

    `best` comes from `_best_matches`. Returns three inputs of the joint measures: the idf-weighted sum of the
    text's word vectors, the same sum over the words that `other` lacks, and the total idf of the shared
    words.
    """
    vectors = words.vectors
    whole, rest = np.zeros(vectors.shape[1], np.float32), np.zeros(vectors.shape[1], np.float32)
    mass = same = stems = plain = aligned = close = worst = 0.0
    numbers = same_numbers = names = same_names = centre = squares = 0.0
    for i in range(len(own)):
        word, weight = own[i], words.weights[own[i]]
        shared = stem_shared = False
        for candidate in other:
            shared |= candidate == word
            stem_shared |= words.stems[candidate] == words.stems[word]
        mass += weight
        same += weight * shared
        stems += weight * stem_shared
        plain += best[i]
        aligned += weight * best[i]
        close += weight * max(2 * best[i] - 1, 0)
        worst = max(worst, weight * (1 - best[i]))
        numbers += words.is_number[word]
        same_numbers += words.is_number[word] and shared
        names += is_name[i]
        same_names += is_name[i] and shared
        centre += weight * stem_shared * i
        squares += weight * stem_shared * i * i
        for k in range(len(whole)):
            whole[k] += weight * vectors[word, k]
            rest[k] += weight * vectors[word, k] * np.float32(not shared)
    # This is the idf-weighted standard deviation of the positions of the shared stems.
    spread = np.sqrt(max(_ratio(squares, stems) - _ratio(centre, stems) ** 2, 0))
    # The indices follow SHARES + AMOUNTS. `compare_pairs` fills 0 to 5, 8 and 9.
    out[6], out[7] = _ratio(same, mass), _ratio(stems, mass)
    out[10], out[11], out[12] = _ratio(plain, len(own)), _ratio(aligned, mass), _ratio(close, mass)
    out[13], out[14] = _ratio(same_numbers, numbers), _ratio(same_names, names)
    out[15], out[16], out[17] = np.log1p(len(own)), np.log1p(max(mass - aligned, 0)), worst
    out[18], out[19] = np.log1p(numbers - same_numbers), np.log1p(names - same_names)
    out[20] = np.log1p(stems / (1 + spread))
    return whole, rest, same


@compiled
def compare_pairs(words: Words, first: Side, second: Side) -> np.ndarray:
    """float32 (pairs, len(NAMES)): all the measures of each pair.

    The loop over pairs is compiled too, since a pair is too little work to pay for a call from Python.
    """
    measures = np.zeros((len(first.word_offsets) - 1, _WIDTH), np.float32)
    for pair in range(len(measures)):
        out = measures[pair]
        in_a = slice(first.word_offsets[pair], first.word_offsets[pair + 1])
        in_b = slice(second.word_offsets[pair], second.word_offsets[pair + 1])
        a, b = first.words[in_a], second.words[in_b]
        letters_a = first.characters[first.character_offsets[pair] : first.character_offsets[pair + 1]]
        letters_b = second.characters[second.character_offsets[pair] : second.character_offsets[pair + 1]]
        for column, n in enumerate((1, 2, 3)):
            _ngram_overlap(a, b, n, out, column)
        for column, n in enumerate((2, 3, 5)):
            _ngram_overlap(letters_a, letters_b, n, out, 3 + column)
        for column, length in enumerate(_common_lengths(a, b)):
            out[8 + column], out[_SIDE + 8 + column] = _ratio(length, len(a)), _ratio(length, len(b))
        best_a, best_b = _best_matches(words, a, b)
        whole_a, rest_a, same_a = _measure_side(words, a, first.is_name[in_a], b, best_a, out[:_SIDE])
        whole_b, rest_b, same_b = _measure_side(words, b, second.is_name[in_b], a, best_b, out[_SIDE:])
        for column in range(_SHARES):
            x, y = out[column], out[_SIDE + column]
            out[2 * _SIDE + column] = _ratio(2 * x * y, x + y)
        out[-4] = _ratio(min(len(a), len(b)), max(len(a), len(b)))
        out[-3], out[-2] = _cosine(whole_a, whole_b), _cosine(rest_a, rest_b)
        out[-1] = np.log1p(min(same_a, same_b))
    return measures

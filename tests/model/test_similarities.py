from difflib import SequenceMatcher
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool.model.model import Model
from sparkpool.pairs.overlaps import NAMES
from sparkpool.pairs.similarities import MAX_WORDS, lexical_similarities
from sparkpool.tokens.texts import TextJoin, as_texts
from sparkpool.tokens.tfidf import Tfidf, count_terms
from sparkpool.tokens.words import WordTokenizer

KNOWN = ["the", "cat", "dog", "café", "runs"]
TABLE = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
CORPUS = ["the cat", "the cat dog", "the dog", "the cat"]
IDF = {"the": 1, "cat": np.log(5 / 4) + 1}
RARE = np.log(5 / 3) + 1
sentences = st.lists(st.sampled_from([*KNOWN, "qzxv"]), max_size=7)


@pytest.fixture(scope="module")
def compare():
    model = Model(WordTokenizer.build(as_texts(KNOWN), np.arange(5, dtype=np.int32), False), TABLE)
    tfidf = Tfidf.of(count_terms(TextJoin(), iter(pa.table({"text": CORPUS}).to_batches())))

    def compare(first, second):
        table = lexical_similarities(model, tfidf, as_texts(first), as_texts(second))
        return dict(zip(NAMES, table.T, strict=True))

    return compare


def share(part, whole):
    return part / whole if whole else 0


def gram_share(a, b, n):
    own, other = ({tuple(items[i : i + n]) for i in range(len(items) - n + 1)} for items in (a, b))
    return share(len(own & other), len(own))


@cache
def subsequence(a, b):
    if not (a and b):
        return 0
    return (
        1 + subsequence(a[1:], b[1:]) if a[0] == b[0] else max(subsequence(a[1:], b), subsequence(a, b[1:]))
    )


def match(x, y):
    if x not in KNOWN or y not in KNOWN:
        return float(x == y)
    u, v = TABLE[KNOWN.index(x)], TABLE[KNOWN.index(y)]
    return u @ v / np.linalg.norm(u) / np.linalg.norm(v)


def shares_of(a, b):
    idf = np.array([IDF.get(word, RARE) for word in a])
    best = np.array([max([0, *(match(x, y) for y in b)]) for x in a])
    return {
        "words": gram_share(a, b, 1),
        "word_triples": gram_share(a, b, 3),
        "characters_3": gram_share(" ".join(a), " ".join(b), 3),
        "idf_words": share(idf @ [word in b for word in a], idf.sum()),
        "subsequence": share(subsequence(tuple(a), tuple(b)), len(a)),
        "run": share(SequenceMatcher(None, a, b).find_longest_match().size, len(a)),
        "alignment": share(best.sum(), len(a)),
        "idf_alignment": share(idf @ best, idf.sum()),
        "close_alignment": share(idf @ np.maximum(2 * best - 1, 0), idf.sum()),
    }


@given(sentences, sentences)
def test_shares_equal_their_definitions(compare, a, b):
    found = compare(["the other pair", ", ".join(a)], ["dog", " ".join(b).upper()])
    backwards = shares_of(b, a)
    for name, x in shares_of(a, b).items():
        y = backwards[name]
        measured = [found[name + suffix][1] for suffix in ("_first", "_second", "")]
        assert measured == pytest.approx([x, y, share(2 * x * y, x + y)], abs=1e-5), name


def test_numbers_names_and_lengths(compare):
    found = compare(["Then Ann paid 1,000 of 3.5"], ["Bob and Ann and Cy paid 1000"])
    expected = {
        "numbers_first": 1 / 2,
        "numbers_second": 1,
        "new_numbers_first": np.log(2),
        "names_first": 1,
        "names_second": 1 / 2,
        "new_names_second": np.log(2),
        "length_first": np.log(7),
        "length_ratio": 6 / 7,
        "matched": np.log1p(3 * RARE),
    }
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)


def test_missing_and_huge_texts_give_finite_numbers(compare):
    assert not np.any(list(compare([None], ["?"]).values()))
    found = compare(["cat " * 100_000], [["cat", None]])
    assert found["length_first"] == pytest.approx(np.log1p(MAX_WORDS))
    assert found["words"] == 1

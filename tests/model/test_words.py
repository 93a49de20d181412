import unicodedata
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparkpool.tokens.lexicon import UNKNOWN, Lexicon, Spans
from sparkpool.tokens.memo import PieceMemo
from sparkpool.tokens.texts import as_texts
from sparkpool.tokens.word_rule import NEWEST_RULE, RULES
from sparkpool.tokens.words import WordTokenizer

WORDS = [
    *["a", "b", "A", "ab", "Ab", "a-b", "a.b", "a_b", "a'b", "do", "n't", "1", "1.1", "é", "É", "aé", "ß"],
    *["fi", "σς", "ǰ", "i", "中", "я", ",", "a,b", "—", "a—b", "aaaaaaa", "aaaaaaaa", "aaaaaaaaaaaaaaab"],
    *["😀", "€", "❤\ufe0f", "😀\u200d€"],
]
FRAGMENTS = [
    *WORDS,
    *" \t\n\0-._'’‘‐‑\u00ad\u200d\u00a0\u0301\u0307\u030cBeEIJİﬁΣ½Ａ😀!@[`{/:",
    *"\ufe0f\U0001f3fd\u0640❤™$",
    "don’t",
    "aaaa",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=12).map("".join)


def tokenizer_of(words, keep_case=False):
    rows = np.arange(len(words), dtype=np.int32)
    return WordTokenizer.build(pa.array(words, pa.large_string()), rows, keep_case)


def rows_of(tokenizer, texts):
    tokens = tokenizer.tokenize(as_texts(texts))
    return [tokens.ids[start:stop].tolist() for start, stop in pairwise(tokens.offsets)]


def rows_by_rule(tokenizer, texts, keep_case):
    keys, split_words = dict(zip(*tokenizer.vocabulary(), strict=True)), RULES[tokenizer.stored()[0]["rule"]]
    return [
        [keys.get(key, UNKNOWN) for key in split_words(t or "", keys.__contains__, keep_case)] for t in texts
    ]


def found(words, text, keep_case=False):
    return [words[row] if row >= 0 else None for row in rows_of(tokenizer_of(words, keep_case), [text])[0]]


TOKENIZERS = {keep_case: tokenizer_of(WORDS, keep_case) for keep_case in (False, True)}


@pytest.mark.parametrize("keep_case", [False, True])
@settings(max_examples=300)
@given(texts=st.lists(TEXTS | st.none(), max_size=6), skipped=st.integers(0, 2))
@example(texts=["a-", "b", "a", "-b", "a", ".", "b"], skipped=0)
@example(texts=["яяяяяяяяяяя a-b ab-b.1_zz a-do'n't я-a"], skipped=0)
@example(texts=["J\u030c I\u0307 E\u0301"], skipped=0)
def test_the_fast_path_follows_the_rule(keep_case, texts, skipped):
    tokenizer, sliced = TOKENIZERS[keep_case], pa.array(texts, pa.large_string())[skipped:]
    assert rows_of(tokenizer, sliced) == rows_by_rule(tokenizer, texts[skipped:], keep_case)


@pytest.mark.parametrize("keep_case", [False, True])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("words", [["paris", "café", "don't"], ["Paris", "Café", "Don’t"]])
def test_spellings_are_found_in_cased_and_uncased_tables(words, form, keep_case):
    words = [unicodedata.normalize(form, word) for word in words]
    text = "Paris, PARIS (paris) café cafe\u0301 CAFÉ! don’t don't"
    assert found(words, text, keep_case) == [words[0]] * 3 + [words[1]] * 3 + [words[2]] * 2


def test_case_chooses_between_two_entries_only_when_kept():
    assert found(["Apple", "apple"], "Apple APPLE apple") == ["apple"] * 3
    assert found(["Apple", "apple"], "Apple APPLE apple", keep_case=True) == ["Apple", "apple", "apple"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("e-mail", ["e-mail"]),
        ("well-known", ["well", "known"]),
        ("U.S.", ["u.s"]),
        ("don’t", ["do", "n't"]),
        ("cat's", ["cat", None]),
        ("cat—well…", ["cat", "well"]),
        ("New_York", ["new_york"]),
        ("?! …", []),
    ],
)
def test_compounds_fall_back_to_their_parts(text, expected):
    assert found(["e-mail", "well", "known", "u.s", "do", "n't", "cat", "new_york", "?"], text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("film😍😍 5€", ["film", "😍", "😍", None, "€"]),
        ("👍🏽 😍\ufe0f ❤", ["👍", "😍", "❤\ufe0f"]),
        ("👍🏿", ["👍🏿"]),
        ("👩🏽\u200d💻 👩\u200d🔬 🇫🇷🇩🇪", ["👩\u200d💻", "👩", "🇫🇷"]),
        ("🦓 film™ <film>", ["film", "film"]),
        ("كِتَاب كتـاب", ["كتاب", "كتاب"]),
        ("أَنَا", ["أنا"]),
        ("Fílm-café cafe", ["film", "café", "cafe"]),
        ("バス कील", [None, None]),
    ],
)
def test_known_symbols_are_tokens_and_unknown_words_lose_their_marks(text, expected):
    words = "film 😍 € 👍 👍🏿 ❤\ufe0f 👩\u200d💻 👩 🇫🇷 tm < كتاب انا أنا café cafe ハス कल"
    assert found(words.split(), text) == expected


def test_words_in_lists_lose_their_marks_too():
    assert found(["كتاب", "👍"], ["كِتَاب", "👍🏽", "é"]) == ["كتاب", "👍", None]


@pytest.mark.parametrize("keep_case", [False, True])
def test_word_lists_are_not_split_again(keep_case):
    lists = pa.array([["x"], ["a,b", None, "AB", "a b", "e\u0301", ""], None, [], [","]])[1:]
    expected = [[WORDS.index("a,b"), WORDS.index("ab"), -1, WORDS.index("é"), -1], [], [], [WORDS.index(",")]]
    assert rows_of(TOKENIZERS[keep_case], lists) == expected
    assert rows_of(TOKENIZERS[keep_case], [[], [None]]) == [[], []]


def test_unknown_words_are_listed():
    assert TOKENIZERS[False].unknown_words(as_texts(["A Zebra, a-zebra", None])) == ["zebra", "zebra"]
    assert TOKENIZERS[False].unknown_words(as_texts([["A", "Zebra"], None])) == ["Zebra"]


@pytest.mark.parametrize("keep_case", [False, True])
def test_the_unknown_words_are_the_tokens_without_a_row(keep_case):
    tokenizer, random = TOKENIZERS[keep_case], np.random.default_rng(0)
    texts = ["".join(random.choice(FRAGMENTS, 12)) for _ in range(200)]
    expected = sum(rows.count(-1) for rows in rows_by_rule(tokenizer, texts, keep_case))
    assert len(tokenizer.unknown_words(as_texts(texts))) == expected > 0


def test_an_interrupted_call_leaves_no_word_unknown(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    tokenizer, texts = tokenizer_of(WORDS), ["a-zebra É"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(RULES, NEWEST_RULE, interrupt)
        rows_of(tokenizer, texts)
    assert rows_of(tokenizer, texts) == rows_by_rule(tokenizer, texts, False)


def test_threads_and_a_memo_that_overflows_change_nothing(monkeypatch):
    monkeypatch.setattr(PieceMemo, "max_pieces", 20)
    tokenizer, random = tokenizer_of(WORDS), np.random.default_rng(0)
    batches = [["".join(random.choice(FRAGMENTS, 8)) for _ in range(15)] for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda texts: rows_of(tokenizer, texts), batches))
    assert rows == [rows_by_rule(tokenizer, texts, False) for texts in batches]


def test_a_long_text_is_cut_only_where_that_changes_nothing(monkeypatch):
    monkeypatch.setattr("sparkpool.tokens.tokenizer._SECTION_BYTES", 5)
    texts = ["".join(np.random.default_rng(0).choice(FRAGMENTS, 3000))]
    assert rows_of(TOKENIZERS[False], texts) == rows_by_rule(TOKENIZERS[False], texts, False)


def test_spellings_that_another_hides_get_no_row():
    assert tokenizer_of(["The", "the", "THE", "Paris", "PARIS"]).reachable_rows().tolist() == [1, 3]


KEYS = st.lists(
    st.builds(lambda n, end: "x" * n + end, st.sampled_from([0, 6, 13, 126]), st.text("ab\0é", max_size=3))
)


@given(keys=KEYS, asked=KEYS)
def test_the_lexicon_agrees_with_a_dict(keys, asked):
    def spans(strings):
        return Spans.of(pa.array(strings, pa.large_string()))

    lexicon = Lexicon.of(spans(keys), np.arange(len(keys)))
    expected = [keys.index(key) if key in keys else UNKNOWN for key in keys + asked]
    assert lexicon.look_up(spans(keys + asked)).tolist() == expected

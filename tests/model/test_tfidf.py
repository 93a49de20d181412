import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from sparkpool.errors import SparkpoolError
from sparkpool.tokens.texts import TextJoin, as_texts
from sparkpool.tokens.tfidf import Tfidf, count_terms

WORDS = ["the", "Cat", "cat", "sat", "qzxv", "naïve", "NAÏVE", "東京", "42", "a", "well-known"]
corpora = st.lists(st.lists(st.sampled_from(WORDS), max_size=8).map(", ".join), max_size=12)


def counts_of(texts):
    return count_terms(TextJoin(), iter(pa.table({"text": as_texts(texts)}).to_batches()))


def dense(tfidf, texts):
    matrix = np.zeros((len(texts), tfidf.width))
    for row, entry in zip(matrix, tfidf.encode(as_texts(texts)).to_pylist(), strict=True):
        assert entry["indices"] == sorted(set(entry["indices"]))
        row[entry["indices"]] = entry["values"]
    return matrix


def test_it_equals_scikit_learn_up_to_the_order_of_columns():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, random.integers(0, 7))) for _ in range(2500)]  # several runs
    corpus = texts[:150]
    reference = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(
        corpus
    )
    expected, found = reference.transform(texts).toarray(), dense(Tfidf.of(counts_of(corpus)), texts)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ found[:200].T, expected @ expected[:200].T, atol=1e-5, equal_nan=False)


@settings(max_examples=15)
@given(corpora, corpora)
def test_counts_merge_whatever_the_cut(first, second):
    merged, whole = counts_of(first).merge(counts_of(second)), counts_of(first + second)
    assert merged.n_texts == whole.n_texts
    assert np.array_equal(merged.frequencies, whole.frequencies)


def test_empty_and_unseen_texts_have_no_terms_and_word_lists_equal_texts():
    tfidf = Tfidf.of(counts_of(["red fox", "red fox", "red"]))
    assert not dense(tfidf, [None, "", "blue"]).any()
    assert len(tfidf.encode(as_texts([]))) == 0
    np.testing.assert_array_equal(dense(tfidf, [["Red", None, "fox"], None]), dense(tfidf, ["red fox", ""]))


def test_a_word_without_a_column_is_as_rare_as_the_rarest():
    tfidf = Tfidf.of(counts_of(["red fox", "red fox", "red"]))
    rare = np.log(4 / 3) + 1
    np.testing.assert_allclose(tfidf.word_idf(as_texts(["red", "fox", "blue"])), [1, rare, rare], rtol=1e-6)


def test_a_corpus_with_no_shared_word_is_refused():
    with pytest.raises(SparkpoolError, match="share none"):
        Tfidf.of(counts_of(["one", "two"]))

"""The clustering, the phrases, the names and the map of `topics`, each by itself."""

from collections import Counter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from sparkpool.engine.interface import LocalBatches
from sparkpool.learning.topics.clustering import cluster, clusters_of
from sparkpool.learning.topics.naming import distinct_names, telling_phrases
from sparkpool.learning.topics.phrases import Phrases, spelled
from sparkpool.learning.topics.topic_map import draw_map
from sparkpool.model.sample import Sampler
from sparkpool.tokens.texts import TextJoin


def test_a_direction_that_varies_within_every_cluster_blurs_k_means_and_not_this():
    random = np.random.default_rng(0)
    truth, style = random.integers(2, size=2000), random.normal(size=(2000, 1))
    features = np.eye(8)[truth] + style * [0.7, 0, 0.4, 0, 0, 0, 0, 0] + random.normal(size=(2000, 8)) / 10
    features = features.astype(np.float32)
    assert (
        normalized_mutual_info_score(truth, KMeans(2, n_init=5, random_state=0).fit_predict(features)) < 0.7
    )
    assert normalized_mutual_info_score(truth, clusters_of(cluster(features, 2), features)) > 0.95


@given(st.lists(st.lists(st.sampled_from(["aa", "bb", "cc", ","]), max_size=8), min_size=1, max_size=12))
def test_the_phrases_are_the_runs_of_up_to_four_words_that_two_texts_have(texts):
    runs = [
        {tuple(text[a:b]) for a, b in combinations(range(len(text) + 1), 2) if b - a <= 4} for text in texts
    ]
    counts = Counter(run for own in runs for run in own if "," not in run)
    found = Phrases.of(list(map(" ".join, texts)), 2)
    assert sorted(found.phrases) == sorted(run for run, count in counts.items() if count >= 2)
    assert found.occurrences.toarray().tolist() == [[each in own for each in found.phrases] for own in runs]


@given(st.lists(st.text("ab ", max_size=4), max_size=40), st.integers(1, 9), st.integers(1, 12))
def test_one_pass_draws_the_sample_that_two_do_however_the_rows_are_cut(texts, batch_rows, count):
    table, sampler = pa.table({"text": pa.array(texts, pa.string())}), Sampler(TextJoin(), count, 0, 100)
    cut = pa.Table.from_batches(table.to_batches(batch_rows)[::-1], table.schema)
    drawn = sampler.draw_texts(LocalBatches(cut))
    assert drawn == sampler.draw(LocalBatches(table))[0]
    assert len(drawn) == min(count, len({text.strip() for text in texts} - {""}))


def test_words_keep_their_inner_signs_and_marks():
    found = Phrases.of(["C++, C#, .NET, e-mail, AT&amp;T, हिन्दी, cafe\u0301, https://a.example/b, end."], 1)
    assert list(map(spelled, found.phrases)) == [
        "c++",
        "c#",
        ".net",
        "e-mail",
        "at&t",
        "हिन्दी",
        "café",
        "end",
    ]


@pytest.mark.parametrize(
    ("subjects", "frames"),
    [
        (["rate of interest", "lost luggage"], ["what is the {} now", "tell me of the {}", "my {} is bad"]),
        (["курс валют", "потерянный багаж"], ["что такое {} и где", "это {} в банке", "мой {} не тот"]),
        (["充電器", "コーヒー豆"], ["この{}は良いです", "新しい{}を買った", "{}が届きました"]),
        (["信用卡额度", "天气预报"], ["我想知道{}是什么", "请问{}在哪里", "{}很好"]),
        (["บัตรเครดิต", "สภาพอากาศ"], ["ฉันชอบ{}มาก", "ขอดู{}หน่อย", "{}วันนี้"]),
    ],
)
def test_a_name_is_the_whole_subject_without_the_words_around_it(subjects, frames):
    texts = [frame.format(subject) for subject in subjects for frame in frames * 4]
    words = telling_phrases(texts, np.repeat([0, 1], 12), lambda phrases, _: np.ones(len(phrases)))
    assert [own[0] for own in words] == subjects


def test_a_name_has_one_form_of_a_word():
    texts = ["flights; flight; delays"] * 5 + ["car; card; cat"] * 5
    words = telling_phrases(texts, np.repeat([0, 1], 5), lambda phrases, _: np.ones(len(phrases)))
    assert words[0] == ["flights", "delays"] and "cat" in words[1]


def test_names_differ_even_if_the_words_do_not():
    words = [list("abcd"), list("cbad"), list("abcd"), [], []]
    assert distinct_names(words) == ["a, b, c", "c, b, a, d", "a, b, c, topic #3", "topic #4", "topic #5"]


def test_the_map_keeps_each_topic_together_and_labels_it_there():
    topics = np.arange(90) % 3
    features = np.eye(8)[topics] + np.random.default_rng(0).normal(size=(90, 8)) / 20
    drawn = draw_map(features, topics, ["a, b, c", "d, e, f", "g, h, i", "none, of, these"])
    assert [topic.labels["wide"] for topic in drawn] == ["1 a, b, c", "2 d, e, f", "3 g, h, i", ""]
    labels = np.array([topic.place for topic in drawn[:3]])
    for row, *place in (point for topic in drawn for point in topic.points):
        assert np.linalg.norm(labels - place, axis=1).argmin() == topics[row]

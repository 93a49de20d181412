import html
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import normalized_mutual_info_score

from sparkpool import Predictor, SparkpoolError, TextClusterer
from sparkpool.commands.topics import describe
from sparkpool.learning.topics import discovery
from tests.topics import TOPICS, WORDS, make_model


def subject_posts(rows, seed=0):
    """Each has five words of its subject and one of any. Half are on cats."""
    random = np.random.default_rng(seed)
    subjects = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    own = subjects[:, None] * 20 + random.integers(20, size=(rows, 5))
    words = np.array(WORDS)[np.hstack([own, random.integers(60, size=(rows, 1))])]
    return pd.DataFrame({"subject": np.array(TOPICS)[subjects], "text": list(map(" ".join, words))})


POSTS = subject_posts(240)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    make_model(folder := tmp_path_factory.mktemp("model"))
    return folder / "model-mean"


@pytest.fixture
def topics(cli, model, tmp_path):
    def topics(*flags, rows=POSTS, predictor="p", count=3):
        file, content = tmp_path / "posts.csv", rows.to_csv(index=False)
        if not file.exists() or file.read_text() != content:
            file.write_text(content)
        flags += ("--topics", count) if count is not None else ()
        return cli("topics", "--input", file, "--model", model, "--predictor", tmp_path / predictor, *flags)

    return topics


def test_it_finds_and_names_the_subjects_and_claims_no_accuracy(topics, tmp_path):
    summary = topics().summary
    for topic, subject in zip(summary["topics"], TOPICS, strict=True):  # the largest first
        assert topic["name"] == ", ".join(topic["words"][:3])
        assert all(word.startswith(subject) for word in topic["words"])
        assert any(line.endswith(topic["name"]) for line in describe(summary))
    assert "accuracy" not in json.dumps(summary)
    fresh = subject_posts(200, seed=1)
    answers = Predictor.load(tmp_path / "p").answers(fresh.text)
    assert (answers.prediction.str[:3] == fresh.subject).mean() > 0.98
    assert answers.confidence.isna().all()


def test_every_row_gets_a_topic_and_the_sizes_are_those_of_predict(topics, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "_SAMPLE_TEXTS", 150)
    odd = pd.DataFrame({"subject": "x", "text": [None, " ", "unheard of", *["taxaa taxab"] * 300]})
    summary = topics(rows=pd.concat([POSTS, odd])).summary
    assert (summary["rows"], summary["empty_rows"]) == (543, 3) and summary["sampled_texts"] <= 150
    places = "--predictor", tmp_path / "p", "--input", tmp_path / "posts.csv", "--output", tmp_path / "out"
    assert cli("predict", *places).code == 0
    written = pd.read_parquet(tmp_path / "out").sort_values("source_row").prediction
    assert Counter(written) == {topic["name"]: topic["rows"] for topic in summary["topics"]}
    assert set(written[-300:]) == {summary["topics"][0]["name"]}


def test_the_order_of_the_rows_and_the_engine_do_not_matter(topics, tmp_path, on_engine, model, monkeypatch):
    monkeypatch.setattr(discovery, "_SAMPLE_TEXTS", 100)
    monkeypatch.setattr(discovery, "_SAMPLE_TEXTS_PER_TOPIC", 1)
    expected = TextClusterer(8, model=model).fit(POSTS.text)
    assert topics(*on_engine, rows=POSTS[::-1], count=8).summary["topics"] == expected.topics_
    assert Predictor.load(tmp_path / "p").fingerprint == expected.predictor_.fingerprint


def test_a_dataframe_gives_the_same_topics_and_shows_its_report(spark, model, tmp_path):
    from sparkpool.spark import predict, topics

    frame = spark.createDataFrame(POSTS).selectExpr("struct(text) post").repartition(3)
    found = topics(frame, "post.text", 3, model)
    assert found.topics == TextClusterer(3, model=model).fit(POSTS.text).topics_
    assert Counter(row.prediction for row in predict(frame, found).collect()) == {
        topic["name"]: topic["rows"] for topic in found.topics
    }
    assert found.classes[0] in html.unescape(found._repr_html_())
    found.save(tmp_path / "p")
    found.write_classes(tmp_path / "classes.txt")
    assert Predictor.load(tmp_path / "p").topics == found.topics
    assert len((tmp_path / "classes.txt").read_text().splitlines()) == 3


def test_a_rerun_does_nothing_but_add_what_is_missing(topics, tmp_path):
    first = topics().summary
    again = topics("--report", tmp_path / "r", "--write-classes", tmp_path / "c.txt").summary
    assert (again["status"], again["topics"]) == ("up to date", first["topics"])
    written = (page := Path(again["report"])).stat().st_mtime_ns
    assert topics("--report", tmp_path / "r", "--write-classes", tmp_path / "c.txt").code == 0
    assert page.stat().st_mtime_ns == written
    assert "settings (topics)" in topics(count=4).err
    assert len(topics("--overwrite", "--report", tmp_path / "r", count=4).summary["topics"]) == 4
    assert "<h1>4 topics in posts.csv</h1>" in page.read_text()


def test_the_classes_are_written_once_and_never_over_an_edited_file(topics, tmp_path):
    found = topics("--write-classes", file := tmp_path / "new/classes.txt").summary["topics"]
    assert [line.split("\t") for line in file.read_text().splitlines()] == [
        [topic["name"], ", ".join(topic["words"])] for topic in found
    ]
    file.write_text("edited")
    assert topics("--write-classes", file).refused("never overwritten")
    assert topics("--write-classes", file, "--overwrite", predictor="other").refused("never overwritten")
    assert file.read_text() == "edited" and not (tmp_path / "other").exists()


def test_the_written_classes_can_be_renamed_and_trained_from(topics, cli, tmp_path):
    file = tmp_path / "classes.txt"
    assert topics("--write-classes", file).code == 0
    first, *others = file.read_text().splitlines()
    file.write_text("\n".join(["pets\t" + first.partition("\t")[2], *others]))
    places = "--input", tmp_path / "posts.csv", "--model", tmp_path / "p", "--predictor", tmp_path / "named"
    assert len(cli("train", *places, "--classes", file).summary["classes"]) == 3
    assert Predictor.load(tmp_path / "named").predict(["cataa catbb catcc"]).tolist() == ["pets"]


@pytest.mark.parametrize("flags", [("--report", "p"), ("--report", "p/r"), ("--write-classes", "p/c.txt")])
def test_no_output_may_lie_in_another(topics, tmp_path, flags):
    assert topics(flags[0], tmp_path / flags[1]).refused("Put it beside")


def test_the_report_is_self_contained_and_texts_stay_text(topics, tmp_path):
    rows = POSTS.assign(text='</title><script>x("{{ 7 * 7 }}")</script> & ' + POSTS.text)
    summary = topics("--report", tmp_path / "r", rows=rows).summary
    page = Path(summary["report"]).read_text("utf-8")
    assert "<script" not in page and "src=" not in page and str(tmp_path) not in page
    assert all(target.startswith("#topic-") for target in re.findall('href="(.*?)"', page))
    assert page.count("<circle") == len(rows)
    sections = re.findall("<section.*?</section>", page, re.S)
    for section, topic, subject in zip(sections, summary["topics"], TOPICS, strict=True):
        assert topic["name"] in section and f"{topic['rows']} rows" in section
        typical = [html.unescape(text) for text in re.findall('<li dir="auto">(.*?)</li>', section)]
        assert typical and set(typical) <= set(rows.text[rows.subject == subject])


@pytest.mark.parametrize(("rows", "expected"), [(6, 2), (100, 5), (600, 20)])
def test_the_default_number_suits_the_size_of_the_corpus(topics, tmp_path, rows, expected):
    flags = ("--report", tmp_path / "r") if rows < 10 else ()
    found = topics(*flags, rows=subject_posts(rows), count=None).summary["topics"]
    assert len({topic["name"] for topic in found}) == expected


@pytest.mark.parametrize(
    ("texts", "count", "phrases"),
    [
        (POSTS.text[:20], 10, ["at least 30 different texts", "--topics 6 or fewer"]),
        (["cataa"] * 50, None, ["has 1 such text.", "Check --text"]),
        ([" "] * 50, None, ["not blank", "has 0"]),
        ([f"unheard{number}" for number in range(50)], 2, ["a word that the table knows"]),
        ([f"cataa unheard{number}" for number in range(50)], 2, ["a word that the table knows"]),
        (POSTS.text, 1, ["from 2 to 1,000"]),
        (POSTS.text, 1001, ["from 2 to 1,000"]),
    ],
)
def test_too_few_texts_or_a_wrong_number_are_refused(topics, tmp_path, texts, count, phrases):
    assert topics(rows=pd.DataFrame({"id": 1, "text": texts}), count=count).refused(*phrases)
    assert not (tmp_path / "p").exists()


def test_a_toml_files_predictor_and_report_count_only_in_its_own_section(cli, model, save, tmp_path):
    posts = save("posts.csv", POSTS.to_csv(index=False))
    top = f"input = '{posts}'\nmodel = '{model}'\nvectors = 'for fit'\noverwrite = true\n"
    top += f"predictor = '{tmp_path}/classifier'\nreport = '{tmp_path}/scores'\n"
    assert cli("topics", "--config", save("a.toml", top)).refused("--predictor is missing", "[topics]")
    both = save("b.toml", f"{top}[topics]\npredictor = '{tmp_path}/p'\ntopics = 3\n")
    summary = cli("topics", "--config", both).summary
    assert (len(summary["topics"]), summary["report"]) == (3, None)
    assert not (tmp_path / "classifier").exists() and not (tmp_path / "scores").exists()


def test_it_fits_a_table_from_vectors_and_leaves_out_bad_rows(cli, model, save, tmp_path):
    posts = save("posts.jsonl", POSTS.to_json(orient="records", lines=True) + "{broken\n")
    places = "--input", posts, "--vectors", model.parent / "vectors.txt", "--predictor", tmp_path / "p"
    summary = cli("topics", *places, "--topics", 3, "--bad-rows", "quarantine").summary
    assert (summary["rows"], summary["bad_rows"]) == (len(POSTS), 1)
    assert sorted(topic["name"][:3] for topic in summary["topics"]) == TOPICS


def test_the_clusterer_follows_scikit_learn(model, tmp_path):
    clusterer = clone(TextClusterer(np.int64(3), model=model))
    labels = clusterer.fit_predict(POSTS.text)
    assert normalized_mutual_info_score(POSTS.subject, labels) > 0.95
    names = [clusterer.topics_[number]["name"] for number in clusterer.predict(POSTS.text)]
    assert names == clusterer.predictor_.predict(POSTS.text).tolist()
    assert names[0] in clusterer.to_html(POSTS.text[:30])
    with pytest.raises(SparkpoolError, match="at least 6 different texts"):
        clusterer.to_html(POSTS.text[:1])
    with pytest.raises(SparkpoolError, match="whole number"):
        TextClusterer(2.5, model=model).fit(POSTS.text)

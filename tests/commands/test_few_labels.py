"""Training from class names, and from a few labels that the teacher spreads."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sparkpool import Predictor, SparkpoolError, TextClassifier
from sparkpool.commands.train import describe
from sparkpool.learning.learners.spreading import Spreader
from sparkpool.learning.training.spread_trial import SpreadTrial
from sparkpool.model.teacher import Teacher
from tests.tiny_teacher import ROWS, save_teacher, teacher_vectors

# The words w0 to w179 are on three topics, 60 on each. The other twenty are on none.
CLASSES = {"cats": "w0 w1 w2", "sea": "w60 w61 w62", "tax": "w120 w121 w122"}
NAMES = list(CLASSES)


def posts(count, seed=0, labelled=None):
    random, topics = np.random.default_rng(seed), np.arange(count) % 3
    own = 60 * topics[:, None] + random.integers(60, size=(count, 6))
    words = np.where(random.random((count, 6)) < 0.7, own, random.integers(180, size=(count, 6)))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    rows = pd.DataFrame({"text": texts, "label": np.array(NAMES, object)[topics]})
    return rows.assign(label=rows.label[:labelled])


def accuracy(predictor):
    test = posts(600, seed=9)
    return np.mean(Predictor.load(predictor).predict(test.text) == test.label)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    rows = 0.3 * ROWS
    rows[2:182] += 0.15 * np.repeat(np.random.default_rng(2).normal(size=(3, 130)), 60, axis=0)
    return save_teacher(tmp_path_factory.mktemp("few") / "teacher", rows.astype(np.float32))


@pytest.fixture
def classes(tmp_path):
    (tmp_path / "classes.txt").write_text("".join(f"{name}\t{about}\n" for name, about in CLASSES.items()))
    return "--classes", tmp_path / "classes.txt"


@pytest.fixture
def train(cli, tmp_path, teacher):
    def train(rows, *flags, predictor="p", table=("--teacher", teacher)):
        if rows is not None:
            rows.to_parquet(tmp_path / "in.parquet")
        places = "--input", tmp_path / "in.parquet", "--predictor", tmp_path / predictor
        return cli("train", *places, *table, *flags)

    return train


@pytest.fixture
def read_by_teacher(monkeypatch):
    texts, embed = [], Teacher.embed
    monkeypatch.setattr(Teacher, "embed", lambda self, own: texts.extend(own) or embed(self, own))
    return texts


def test_names_alone_give_a_predictor_that_claims_nothing(train, classes, cli, tmp_path):
    summary = train(posts(600)[["text"]], *classes).summary
    assert (summary["rows"], summary["unlabelled_rows"], summary["held_out"]) == (0, 600, None)
    assert "verdict" not in summary and summary["spreading"]["unmatched_classes"] == []
    assert "the accuracy is unknown" in describe(summary)[-1]
    assert accuracy(tmp_path / "p") > 0.9
    answers = Predictor.load(tmp_path / "p").answers([*posts(2).text, "quite other words than those"])
    assert answers.confidence.isna().all() and answers.unfamiliar.tolist() == [False, False, True]

    posts(90, seed=9).to_csv(test := tmp_path / "test.csv")
    found = cli(
        "evaluate", "--predictor", tmp_path / "p", "--input", test, "--report", tmp_path / "r"
    ).summary
    assert found["accuracy"] > 0.85 and found["training_rows"] == 0
    assert train(None, *classes).summary["status"] == "up to date"
    classes[1].write_text("cats\tw3\nsea\tw63\n")
    assert train(None, *classes).refused("other settings (classes)")


def test_names_work_with_a_given_table_and_with_a_column_of_vectors(train, classes, tmp_path):
    rows = posts(600)
    assert train(rows, *classes).summary
    assert train(
        rows, *classes, "--learner", "logistic", predictor="q", table=("--model", tmp_path / "p")
    ).summary
    assert accuracy(tmp_path / "q") > 0.9
    vectors = np.eye(3)[np.arange(600) % 3] + 0.1 * teacher_vectors(rows.text)[:, :3]
    (tmp_path / "words.txt").write_text(
        "".join(f"w{n} {' '.join(map(str, ROWS[n, :20]))}\n" for n in range(200))
    )
    table = "--vectors", tmp_path / "words.txt", "--teacher-column", "v"
    assert train(rows.assign(v=list(vectors)), *classes, predictor="r", table=table).summary
    assert accuracy(tmp_path / "r") > 0.9


def test_names_fill_in_for_classes_with_no_label(train, classes, tmp_path):
    rows = posts(600, labelled=30)
    rows["label"] = rows.label.replace({"tax": None, "sea": "Sea"})
    summary = train(rows, *classes, "--label", "label", "--class-weights", "balanced").summary
    assert (summary["classes"], summary["rows"], summary["merged_labels"]) == (NAMES, 20, {"sea": ["Sea"]})
    assert accuracy(tmp_path / "p") > 0.9
    assert Predictor.load(tmp_path / "p").answers(["w1"]).confidence.notna().all()


@pytest.mark.parametrize(("labelled", "is_judged"), [(1, False), (9, False), (20, True)])
def test_names_with_a_handful_of_labels_claim_nothing_either(train, classes, tmp_path, labelled, is_judged):
    summary = train(posts(300, labelled=labelled), *classes, "--label", "label").summary
    assert summary["rows"] == labelled and ("verdict" in summary) == is_judged
    assert Predictor.load(tmp_path / "p").answers(["w1"]).confidence.notna().all() == is_judged
    assert ("the accuracy is unknown and `confidence` is null" in describe(summary)[-1]) != is_judged


def test_a_precision_that_a_handful_cannot_assure_marks_every_answer(train, classes, tmp_path):
    train(posts(300, labelled=6), *classes, "--label", "label", "--precision", 0.9)
    assert Predictor.load(tmp_path / "p").answers(["w1 w2", "w61"]).unsure.all()


def test_no_label_is_spread_to_rows_of_weight_0(train, classes):
    rows = posts(400, labelled=60).assign(weight=[1.0] * 30 + [0.0] * 130 + [None] * 240)
    flags = "--label", "label", "--weight", "weight", "--overwrite"
    summary = train(rows, *flags).summary
    assert (summary["rows"], summary["unlabelled_rows"], summary["spreading"]["sample"]) == (30, 370, 240)
    assert train(rows, *classes, *flags[2:]).summary["spreading"]["sample"] == 270
    assert "no --weight of 0, and found 0" in train(rows[:160], *flags).summary["spreading"]["reason"]


def test_a_class_that_no_text_is_like_is_named(train, classes):
    classes[1].write_text(classes[1].read_text() + "knitting\tw190 w191 w192\n")
    outcome = train(posts(600), *classes)
    assert outcome.summary["spreading"]["unmatched_classes"] == ["knitting"]
    assert "No text is like the class 'knitting'" in outcome.err


def test_what_names_cannot_do_is_refused(train, classes, toy, tmp_path):
    label = "--label", "label"
    assert train(posts(60), *classes).refused("100 or more different texts with no label, and found 60")
    assert train(posts(60, labelled=2), *classes, *label).refused("No row has the class 'tax'")
    assert train(posts(60).replace("tax", "taxx"), *classes, *label).refused("'taxx'", "Did you mean 'tax'?")
    assert train(posts(2).assign(label=[NAMES, []]), *classes, *label).refused("one label a text")
    assert train(posts(200), *classes, "--precision", 0.9).refused("Only given labels")
    posts(9).to_csv(dev := tmp_path / "dev.csv")
    assert train(posts(200, labelled=0), *classes, *label, "--dev", dev).refused("nothing for --dev")
    assert train(None, *classes, "--no-spread").refused("--no-spread")
    assert train(None, *classes, "--learner", "ridge").refused("for a classifier")
    assert train(posts(200, labelled=2), *classes, *label, "--precision", 0.9).refused("the class 'tax'")
    classes[1].write_text("w1\nzebra\n")
    assert train(None, *classes, table=("--model", toy.model)).refused("'zebra'", "knows none of its words")
    assert train(None).refused("--label is missing", "--classes")
    assert not (tmp_path / "p").exists()


def test_a_few_labels_are_spread_and_only_they_are_counted(train, tmp_path, read_by_teacher):
    summary = train(posts(700, labelled=9), "--label", "label", "--teacher-rows", 500).summary
    assert len(read_by_teacher) == len(set(read_by_teacher)) <= 509
    assert (summary["rows"], summary["unlabelled_rows"], summary["spreading"]["kept"]) == (9, 691, True)
    assert summary["spreading"]["rows"] + (summary["held_out"] or {"rows": 0})["rows"] == 9
    assert "and that was kept" in "".join(describe(summary))
    plain = train(None, "--label", "label", "--teacher-rows", 500, "--no-spread", predictor="q").summary
    assert "spreading" not in plain
    assert accuracy(tmp_path / "p") > max(0.9, accuracy(tmp_path / "q"))
    assert train(None, "--label", "label", "--teacher-rows", 500, predictor="q").refused("no_spread")


def test_spreading_is_dropped_where_classes_do_not_follow_meaning(train, tmp_path):
    rows = posts(900)
    is_marked = np.random.default_rng(1).random(900) < 0.5
    # The teacher knows neither word.
    rows = rows.assign(text=rows.text + np.where(is_marked, " yes", " no"), label=pd.Series(is_marked[:90]))
    summary = train(rows, "--label", "label").summary
    assert not summary["spreading"]["kept"] and "that was dropped" in "".join(describe(summary))
    assert train(None, "--label", "label", "--no-spread", predictor="q").summary
    assert Predictor.load(tmp_path / "p").fingerprint == Predictor.load(tmp_path / "q").fingerprint


def test_a_handful_of_labels_must_beat_chance_if_they_can_tell(train):
    rows = posts(400, labelled=0)
    rows.loc[:11, "label"] = ["a"] * 6 + ["b"] * 6  # Each has every topic alike.
    summary = train(rows, "--label", "label").summary
    assert (summary["spreading"]["kept"], summary["spreading"]["beats_chance"]) == (False, False)
    assert "not clearly better than chance" in "".join(describe(summary))
    facts = train(posts(400, labelled=3), "--label", "label", "--overwrite").summary["spreading"]
    assert facts["kept"] and "score" not in facts


def test_held_out_rows_and_their_copies_take_no_part(train, monkeypatch):
    """Random labels on repeated texts can be told only through a leak."""
    rows = posts(500, labelled=0)
    labelled = rows[:200].assign(label=np.random.default_rng(0).choice(["a", "b"], 200))
    copies = [labelled, labelled.assign(text=labelled.text + "  "), rows.assign(text=" " + rows.text)]
    seeds, probabilities = [], Spreader.probabilities
    monkeypatch.setattr(
        Spreader, "probabilities", lambda self, own: seeds.append(own) or probabilities(self, own)
    )
    monkeypatch.setattr(SpreadTrial, "is_passed", lambda *_, has_names: True)
    summary = train(pd.concat(copies), "--label", "label").summary
    facts, tested = summary["spreading"], 2 * summary["held_out"]["rows"]
    assert facts["sample"] == 300 and facts["score"] < 0.62
    *by_fold, for_test, final = [len(each.classes) for each in seeds]
    assert (len(by_fold), sum(by_fold), for_test, final) == (5, 4 * (400 - tested), 400 - tested, 400)


def test_a_training_row_does_not_seed_the_fit_that_its_copy_in_dev_judges(train, tmp_path, monkeypatch):
    seeds, probabilities = [], Spreader.probabilities
    monkeypatch.setattr(
        Spreader, "probabilities", lambda self, own: seeds.append(own) or probabilities(self, own)
    )
    posts(400)[:100].to_parquet(tmp_path / "dev.parquet")
    summary = train(posts(400, labelled=30), "--label", "label", "--dev", tmp_path / "dev.parquet").summary
    assert (len(seeds[0].classes), summary["spreading"]["sample"]) == (0, 300)


def test_overwriting_gives_the_predictor_of_a_first_run(train, tmp_path, read_by_teacher):
    flags = "--label", "label", "--teacher-rows", 400, "--overwrite"
    assert train(posts(600, labelled=9), *flags).summary
    assert "reused" in train(more := posts(600, labelled=15), *flags).err
    assert train(more, *flags, predictor="q").summary["spreading"]["kept"]
    assert Predictor.load(tmp_path / "p").fingerprint == Predictor.load(tmp_path / "q").fingerprint
    read_by_teacher.clear()
    assert "reused" in train(more, *flags, "--no-spread").err and not read_by_teacher


def test_the_summary_says_why_labels_were_not_spread(train, toy, monkeypatch):
    def reason(rows, **options):
        return train(rows, "--label", "label", "--overwrite", **options).summary["spreading"]["reason"]

    assert reason(posts(300, labelled=30), table=("--vectors", toy.vectors)) == "no teacher is in use"
    assert "found 10" in reason(pd.concat([posts(120, labelled=110)] * 20))
    monkeypatch.setattr("sparkpool.learning.training.spreading_step.MAX_LABELS", 20)
    assert "more than 20 rows" in reason(posts(300, labelled=30))


def test_the_estimator_takes_names_and_spreads(teacher):
    rows, test = posts(600, labelled=6), posts(300, seed=9)
    by_name = clone(TextClassifier(teacher=teacher, classes=CLASSES)).fit(rows.text)
    assert by_name.classes_.tolist() == NAMES and by_name.score(test.text, test.label) > 0.9
    with pytest.raises(SparkpoolError, match="no probabilities"):
        by_name.predict_proba(test.text)
    numbered = TextClassifier(teacher=teacher, classes=dict(zip((10, 2, 3), CLASSES.values(), strict=True)))
    for y in (None, [10, 2, *[None] * 598]):
        assert numbered.fit(rows.text, y).predict(["w5 w6 w7 w8"]).tolist() == [10]
        assert numbered.classes_.tolist() == [2, 3, 10]
    for spread in (True, False):
        fitted = TextClassifier(teacher=teacher, spread=spread).fit(rows.text, rows.label)
        assert ("spreading" in fitted.predictor_.manifest["training"]) == spread
    with pytest.raises(SparkpoolError, match="y is None"):
        TextClassifier().fit(rows.text)


def test_spark_gives_the_same_predictors(spark, teacher):
    from sparkpool.spark import train

    rows, test = posts(400, labelled=12), posts(50, seed=9).text
    pairs = [(text, label if isinstance(label, str) else None) for text, label in rows.to_numpy()]
    df = spark.createDataFrame(pairs, "text string, label string").repartition(3)
    for frame, y, classes in ((df, rows.label, None), (df.drop("label"), None, CLASSES)):
        local = TextClassifier(teacher=teacher, classes=classes).fit(rows.text, y).predictor_
        other = train(frame, teacher=teacher, classes=classes)
        assert other.manifest["training"]["spreading"] == local.manifest["training"]["spreading"]
        assert_allclose(other.scores(test), local.scores(test), atol=5e-3, equal_nan=False)

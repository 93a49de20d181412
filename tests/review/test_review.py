"""`train --review`: which rows a workbook lists, and how it holds them."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from sparkpool import Predictor, SparkpoolError, TextClassifier
from sparkpool.commands import train as train_command
from sparkpool.learning.review import reviewing
from sparkpool.learning.review.distinct_rows import _TextBudget
from sparkpool.learning.review.informative_rows import choose_informative
from sparkpool.learning.review.label_noise import LabelNoise
from tests.review.workbooks import edit, sheet
from tests.topics import TOPICS, WORDS, posts, write_features

RANDOM = np.random.default_rng(0)
# Every word of these texts is on their topic, so a wrong label is plain to see.
CLEAR = pd.DataFrame(
    {
        "id": f"{row:05}",
        "label": TOPICS[row % 3],
        "text": " ".join(RANDOM.choice(WORDS[row % 3 * 20 :][:20], 6)),
    }
    for row in range(300)
)
WRONG = CLEAR.index[::20]
NOISY = CLEAR.assign(label=CLEAR["label"].where(~CLEAR.index.isin(WRONG), np.roll(CLEAR["label"], 1)))
UNLABELLED = posts(200).to_pandas().assign(label=None)
MIXED = pd.concat([NOISY, UNLABELLED], ignore_index=True)


def test_a_review_lists_just_the_wrong_labels_and_unlabelled_rows_with_their_suggestions(train):
    summary = train(MIXED, "--review", "r.xlsx", "--id", "id", "--review-rows", 40).summary
    assert summary["review"] == {"file": str(Path("r.xlsx").absolute()), "suspects": 15, "unlabelled": 40}
    found = sheet("r.xlsx").sort_values("key")
    expected = NOISY.assign(suggestion=CLEAR["label"]).loc[WRONG, ["id", "text", "label", "suggestion"]]
    assert found[["key", "text", "label", "suggestion"]].values.tolist() == expected.values.tolist()

    found = sheet("r.xlsx", "Unlabelled")
    assert list(found["text"]) == list(UNLABELLED.set_index("id")["text"][found["key"]])
    assert found["key"].is_unique and set(found["label"]) == {""}
    assert list(found["suggestion"]) == list(Predictor.load("p").predict(found["text"]))
    assert list(sheet("r.xlsx", "Classes")["class"]) == TOPICS
    assert "Doubtful labels: 15; rows to label: 40" in train_command.describe(summary)[-1]


def test_copies_cannot_vouch_for_each_other_and_share_a_line(train):
    text = "cataa catab catac rare words"
    spellings = [text, text.upper(), text.replace(" ", "  ")] * 20
    copies = pd.DataFrame({"id": [f"c{n}" for n in range(60)], "label": "sea", "text": spellings})
    train(pd.concat([CLEAR, copies]), "--review", "r.xlsx", "--id", "id")
    assert Predictor.load("p").predict([text]) == ["sea"]
    assert sheet("r.xlsx")[["key", "suggestion", "copies"]].values.tolist() == [["c0", "cat", "60"]]


def test_rows_that_teach_nothing_are_not_offered(train):
    useless = {"blank": " ", "copy": CLEAR["text"][0], "weightless": "seaaa taxaa", "useful": "cataa taxaa"}
    rows = pd.DataFrame({"id": list(useless), "text": list(useless.values()), "weight": [1, 1, 0, None]})
    train(pd.concat([CLEAR.assign(weight=1), rows]), "--review", "r.xlsx", "--id", "id", "--weight", "weight")
    assert list(sheet("r.xlsx", "Unlabelled")["key"]) == ["useful"]


def test_rows_beyond_the_sample_are_judged_too_and_alike_on_both_engines(train, monkeypatch):
    monkeypatch.setattr(reviewing, "MAX_FITTED_TEXTS", 120)
    monkeypatch.setattr(reviewing, "_UNLABELLED_TEXTS", 50)
    twice = pd.concat([MIXED, MIXED.assign(id=MIXED["id"] + "b")])
    Path("parts").mkdir()
    for number in range(3):
        twice[number::3].to_csv(f"parts/{number}.csv", index=False)
    train(twice, "--review", "local.xlsx", "--id", "id")
    train(None, "--review", "spark.xlsx", "--id", "id", "--master", "local[2]", file="parts")
    found = sheet("local.xlsx")
    assert sorted(found["key"]) == list(CLEAR["id"][WRONG]) and set(found["copies"]) == {"2"}
    assert len(sheet("local.xlsx", "Unlabelled")) == 50
    for title in ("Suspects", "Unlabelled"):
        pd.testing.assert_frame_equal(sheet("local.xlsx", title), sheet("spark.xlsx", title))


@given(st.lists(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)))), st.integers(1, 8))
def test_the_sample_is_the_lowest_hashes_that_fit_however_the_rows_are_cut(parts, max_texts):
    merged = _TextBudget(max_texts, 25)
    for part in parts:
        hashes, sizes = np.array(part, int).reshape(-1, 2).T
        merged = merged.merge(_TextBudget(max_texts, 25).add(hashes.astype(np.uint64), sizes))
    largest = dict(sorted(pair for part in parts for pair in part))
    expected = [h for h in largest if sum(s for other, s in largest.items() if other <= h) <= 25][:max_texts]
    assert list(merged.hashes) == expected == [each for each in largest if each <= merged.highest]


def test_the_first_rows_to_label_come_from_each_large_uncertain_group_that_has_no_label_yet():
    sizes = {"labelled": 60, "large": 50, "medium": 30, "small": 10, "lone": 1, "sure": 160}
    groups = np.repeat(np.arange(6), list(sizes.values()))
    features = np.eye(6)[groups] + RANDOM.normal(0, 0.02, (len(groups), 6))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    margins = np.array([0.1, 0.2, 0.2, 0.2, 0, 5])[groups]
    chosen = choose_informative(features, margins, np.eye(6)[:1], 3)
    assert [list(sizes)[group] for group in groups[chosen]] == ["large", "medium", "small"]


def test_every_cell_stays_text(train):
    texts = ["=SUM(1,2)", "+1", "-2", "@x", "#N/A", "007", "1e5", "2024-01-31", "TRUE", "a\r\nb", "<b>&amp;"]
    shown = {text: text.replace("\r", "") for text in texts}
    shown |= {"a\0b\x1b\ufffe": "a␀b␛\ufffd", "😀" * 40_000: "😀" * 16_000 + "…", "_x0041_": "_x005F_x0041_"}
    keys = ["=1+1", "0012", "12345678901234567890123", *(f"k{n}" for n in range(len(shown) - 3))]
    rows = pd.concat([NOISY, pd.DataFrame({"id": keys, "text": list(shown)})])
    rows["label"] = rows["label"].map({"cat": "=A1", "sea": "007", "tax": "1-2"})
    train(rows, "--review", "r.xlsx", "--id", "id", file="posts.parquet")
    book = load_workbook("r.xlsx")
    found = {key.value: text.value for key, text, *_ in book["Unlabelled"].iter_rows(min_row=2)}
    assert found == dict(zip(keys, shown.values(), strict=True))
    for title in book.sheetnames:
        cells = [cell for row in book[title] for cell in row if cell.value and cell.column_letter != "F"]
        assert {cell.data_type for cell in cells} == {"s"}
    assert {cell.number_format for cell in book["Unlabelled"]["C"]} == {"@"}  # so a typed 007 stays 007
    with zipfile.ZipFile("r.xlsx") as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())

    edit("r.xlsx", "Unlabelled", dict.fromkeys(keys, "007"))
    summary = train(None, "--corrections", "r.xlsx", file="posts.parquet").summary
    assert (summary["corrections"]["added"], summary["unlabelled_rows"]) == (len(keys), 0)


def test_a_file_that_exists_is_refused_before_training_even_with_overwrite(train, save):
    file = save("r.xlsx", "an afternoon's work")
    assert train(MIXED, "--review", file).refused("r.xlsx exists", "never overwritten")
    assert file.read_text() == "an afternoon's work" and not Path("p").exists()


def test_a_file_that_appears_during_training_is_kept(train, save, monkeypatch):
    def saving_meanwhile(*_):
        return save("r.xlsx", "another's review") and b"ours"

    monkeypatch.setattr(reviewing, "workbook_bytes", saving_meanwhile)
    assert train(MIXED, "--review", "r.xlsx").refused("r.xlsx exists")
    assert Path("r.xlsx").read_text() == "another's review" and Predictor.load("p").classes == TOPICS


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--review", "r.csv"], "ends in .xlsx"),
        (["--review", "p/r.xlsx"], "inside the predictor"),
        (["--review", "posts/r.xlsx"], "inside the input"),
        (["--review", "posts/a.csv/r.xlsx"], "inside the input"),
        (["--review", "r.xlsx", "--review-rows", 0], "from 1 to 4,000"),
        (["--review", "r.xlsx", "--id", "number"], "no column 'number'"),
        (["--review-rows", 5], "is for --review"),
        (["--corrections", "posts/a.csv"], "both a part of --input and a review"),
        (["--corrections", "r.xlsx"], "There is no file"),
    ],
)
def test_mistaken_flags_are_refused_before_training(train, save, flags, phrase):
    save("posts/a.csv", MIXED.to_csv(index=False))
    assert train(None, *flags, file="posts").refused(phrase) and not Path("p").exists()


def test_features_cannot_be_reviewed(tmp_path, model, cli):
    features = write_features(tmp_path / "f", model, posts(20))
    flags = ("--features", features, "--label", "label", "--predictor", tmp_path / "p")
    assert cli("train", *flags, "--review", tmp_path / "r.xlsx").refused("need texts", "--input")


def test_a_predictor_that_is_up_to_date_is_reviewed_without_training_again(train):
    train(MIXED, "--review", "first.xlsx")
    assert train(None, "--review", "second.xlsx", overwrite=False).summary["status"] == "up to date"
    assert sorted(sheet("second.xlsx")["key"]) == sorted(f"posts.csv:{row + 1}" for row in WRONG)
    pd.testing.assert_frame_equal(sheet("first.xlsx", "Unlabelled"), sheet("second.xlsx", "Unlabelled"))


def test_two_labelled_rows_are_enough(train):
    rows = pd.concat([CLEAR[:2], UNLABELLED[:1]])
    assert train(rows, "--review", "r.xlsx").summary["review"]["unlabelled"] == 1


def test_the_numbers_furthest_from_their_prediction_come_first(train):
    truths = 1e6 + CLEAR["label"].map({"cat": 0, "sea": 10, "tax": 20})
    rows = CLEAR.assign(label=truths + 30 * CLEAR.index.isin(WRONG))
    flags = ("--learner", "ridge", "--id", "id")
    train(pd.concat([rows, UNLABELLED.drop(columns="label")]), *flags, "--review", "r.xlsx")
    found = sheet("r.xlsx")[:15].sort_values("key")
    assert list(found["key"]) == list(CLEAR["id"][WRONG])
    np.testing.assert_allclose(found["suggestion"].astype(float), truths[WRONG], atol=5, rtol=0)

    edit("r.xlsx", "Suspects", dict(zip(found["key"], truths[WRONG], strict=True)))
    train(None, *flags, "--corrections", "r.xlsx")
    assert Predictor.load("p").target.mean == pytest.approx(truths.mean(), abs=1e-6)
    edit("r.xlsx", "Suspects", {found["key"].iloc[0]: "1,5"})
    assert train(None, *flags, "--corrections", "r.xlsx").refused("'1,5'", "is no number")


def test_the_classifier_reviews_its_rows_by_their_positions(tmp_path, model):
    file, numbers = tmp_path / "r.xlsx", NOISY["label"].map(TOPICS.index)
    classifier = TextClassifier(model=model).fit(NOISY["text"], numbers, review=file)
    found = sheet(file)
    assert sorted(map(int, found["key"])) == list(WRONG)
    with pytest.raises(SparkpoolError, match="never overwritten"):
        classifier.fit(NOISY["text"], numbers, review=file)

    edit(file, "Suspects", dict(zip(found["key"], found["suggestion"], strict=True)))
    classifier.fit(NOISY["text"][::-1], numbers[::-1], corrections=file)
    clean = TextClassifier(model=model).fit(CLEAR["text"], CLEAR["label"].map(TOPICS.index))
    assert np.array_equal(classifier.decision_function(CLEAR["text"]), clean.decision_function(CLEAR["text"]))
    assert classifier.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("id", ["id", None])
def test_a_dataframe_is_reviewed_and_corrected(tmp_path, model, spark, id):
    from sparkpool.spark import train

    file, frame = tmp_path / "r.xlsx", spark.createDataFrame(MIXED).repartition(2)
    train(frame, model=model, id=id, review=file)
    found = sheet(file).sort_values("text")
    assert list(found["key"]) == (list(CLEAR.loc[WRONG].sort_values("text")["id"]) if id else [""] * 15)

    found.assign(label=found["suggestion"]).to_csv(tmp_path / "r.csv")
    corrected = train(frame, model=model, id=id, corrections=tmp_path / "r.csv")
    clean = TextClassifier(model=model).fit(MIXED["text"], [*CLEAR["label"], *UNLABELLED["label"]])
    np.testing.assert_allclose(
        corrected.scores(CLEAR["text"]), clean.decision_function(CLEAR["text"]), atol=1e-6
    )


@pytest.mark.parametrize("names", [TOPICS, [0, 1, 2]])
def test_with_names_alone_only_unlabelled_rows_are_listed_and_their_labels_are_the_first(
    tmp_path, model, names
):
    classes = {name: " ".join(WORDS[20 * at :][:3]) for at, name in enumerate(names)}
    classifier, first, second = (
        TextClassifier(model=model, classes=classes),
        tmp_path / "1.xlsx",
        tmp_path / "2.xlsx",
    )
    classifier.fit(CLEAR["text"], review=first, review_rows=60)
    found = sheet(first, "Unlabelled")
    assert sheet(first).empty and list(found["suggestion"]) == [
        str(names[int(key) % 3]) for key in found["key"]
    ]

    edit(first, "Unlabelled", dict(zip(found["key"], found["suggestion"], strict=True)))
    classifier.fit(CLEAR["text"], corrections=first, review=second)
    assert classifier.predictor_.target.rows == 60 and classifier.classes_.tolist() == names
    assert sheet(second).empty and len(sheet(second, "Unlabelled")) == 240


def test_spread_labels_are_never_suspects(train, save):
    classes = save("classes.txt", "".join(f"{name}\t{name}aa {name}ab\n" for name in TOPICS))
    summary = train(MIXED, "--classes", classes, "--id", "id", "--review", "r.xlsx").summary
    assert "reason" not in summary["spreading"]
    assert sorted(sheet("r.xlsx")["key"]) == list(CLEAR["id"][WRONG])
    assert set(sheet("r.xlsx", "Unlabelled")["key"]) == set(UNLABELLED["id"])


def test_a_label_that_is_often_given_by_mistake_is_doubted_sooner():
    random, confusion = np.random.default_rng(1), np.array([[1, 0, 0], [0.3, 0.7, 0], [0, 0, 1]])
    truths = random.integers(3, size=20_000)
    scores = 2 * np.eye(3)[truths] + random.normal(size=(len(truths), 3))  # Their exact sharpness is 2.
    labels = np.where((truths == 1) & (random.random(len(truths)) < 0.3), 0, truths)
    noise = LabelNoise.fit(scores, labels)
    np.testing.assert_allclose(noise.confusion, confusion, atol=0.05)
    assert noise.sharpness == pytest.approx(2, rel=0.2)
    often, never = noise.odds_of_wrong(np.array([[0.0, 2, 0], [2, 0, 0]]), np.array([0, 1]))
    assert often > 5 * never

"""`train --corrections`. A corrected corpus must give the very predictor that the right labels give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import load_workbook

from sparkpool import Predictor, TextClassifier
from sparkpool.commands.train import describe
from tests.review.test_review import CLEAR, MIXED, NOISY, UNLABELLED, WRONG
from tests.review.workbooks import edit, sheet
from tests.topics import TOPICS

STORED = Path(__file__).parents[1] / "stored/review-1"
RIGHT = dict(zip(CLEAR["id"][WRONG], CLEAR["label"][WRONG], strict=True))
FIXED = pd.concat([CLEAR, UNLABELLED])


def scores():
    return Predictor.load("p").scores(UNLABELLED["text"])


@pytest.fixture(scope="module")
def edited(tmp_path_factory, model):
    """A review of MIXED in which every suspect has been put right."""
    from sparkpool.cli.main import main

    folder = tmp_path_factory.mktemp("edited")
    MIXED.to_csv(folder / "posts.csv", index=False)
    flags = ["--input", folder / "posts.csv", "--label", "label", "--id", "id", "--model", model.location]
    main(["train", *map(str, [*flags, "--predictor", folder / "p", "--review", folder / "r.xlsx"])])
    edit(folder / "r.xlsx", "Suspects", RIGHT)
    return folder / "r.xlsx"


@pytest.fixture
def review(edited, train):
    return shutil.copy(edited, "r.xlsx")


@pytest.fixture
def gives(train):
    """Whether the last predictor is the one that `rows` give with no corrections."""

    def gives(rows, *flags, **options):
        found = scores()
        assert train(rows, *flags, **options).code == 0
        return np.array_equal(found, scores())

    return gives


def test_labels_are_changed_added_and_cleared_on_either_engine(train, review, gives, on_engine):
    new = dict.fromkeys(sheet(review, "Unlabelled")["key"][:5], "tax")
    edit(review, "Unlabelled", new)
    edit(review, "Suspects", {"00000": None})
    summary = train(MIXED, "--corrections", review, *on_engine).summary
    assert summary["corrections"] == {"changed": 14, "added": 5, "cleared": 1, "unchanged": 0, "outdated": 0}
    assert (summary["rows"], summary["unlabelled_rows"]) == (304, 196)
    assert "scores on them are too low" in describe(summary)[-1]
    labels = dict(zip(FIXED["id"], FIXED["label"], strict=True)) | new | {"00000": None}
    assert gives(FIXED.assign(label=FIXED["id"].map(labels)))


SAVED_AGAIN = {
    "sorted.xlsx": lambda rows, file: rows.sort_values("text").to_excel(file, sheet_name="Tabelle1"),
    "plain.csv": lambda rows, file: rows.to_csv(file, index=False),
    "excel.csv": lambda rows, file: rows.to_csv(file, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "tabs.txt": lambda rows, file: rows.to_csv(file, sep="\t", index=False),
    "UPPER.CSV": lambda rows, file: rows.map(str.upper).rename(columns=str.upper).to_csv(file),
    "padded.csv": lambda rows, file: rows.assign(label=" " + rows["label"].str.title() + "\xa0").to_csv(file),
    "no-zeros.csv": lambda rows, file: rows.assign(key=rows["key"].astype(int)).to_csv(file),
    "rounded.csv": lambda rows, file: rows.assign(key="1.23457E+22").to_csv(file),
    "fewer-columns.csv": lambda rows, file: rows[["label", "fingerprint"]].to_csv(file, index=False),
    "by-text.csv": lambda rows, file: rows[["key", "text", "label"]].to_csv(file, index=False),
    "titled.csv": lambda rows, file: Path(file).write_text("My review,,,,,,,\n\n" + rows.to_csv(index=False)),
    "twice.csv": lambda rows, file: pd.concat([rows, rows]).to_csv(file),
    "program.parquet": lambda rows, file: rows.to_parquet(file),
}


@pytest.mark.parametrize("file", SAVED_AGAIN)
def test_a_review_is_taken_back_however_it_was_saved(train, review, gives, file):
    SAVED_AGAIN[file](sheet(review), file)
    assert train(MIXED, "--corrections", file).summary["corrections"]["changed"] == 15
    assert gives(FIXED)


def test_deleted_lines_correct_nothing(train, review, gives):
    book = load_workbook(review)
    book["Suspects"].delete_rows(3, 100)
    book.create_sheet("Notes").append(["ask Ann", "about these"])
    book.save(review)
    train(MIXED, "--corrections", review)
    is_kept = MIXED["id"] == sheet(review)["key"].item()
    assert gives(MIXED.assign(label=MIXED["label"].mask(is_kept, MIXED["id"].map(RIGHT))))


def test_a_key_that_lost_its_zeros_does_not_correct_the_row_that_has_that_key(train, review, gives):
    sheet(review).assign(key=lambda rows: rows["key"].astype(int)).to_csv("r.csv")
    other = pd.DataFrame({"id": ["20"], "label": "sea", "text": "seaaa seaab"})
    train(pd.concat([MIXED, other]), "--corrections", "r.csv", "--id", "id")
    assert gives(pd.concat([FIXED, other]))


def test_rows_are_found_after_the_corpus_was_sorted_and_exported_again(train, gives):
    numbers = {"cat": 0, "sea": 1, "tax": 2}
    train(NOISY.assign(label=NOISY["label"].map(numbers)), "--review", "r.xlsx")
    found = sheet("r.xlsx")
    edit("r.xlsx", "Suspects", dict(zip(found["key"], map(int, found["suggestion"]), strict=True)))
    again = MIXED.assign(label=MIXED["label"].map(numbers), text=MIXED["text"] + "\r\n").sort_values("text")
    outcome = train(again, "--corrections", "r.xlsx", file="again.parquet")
    assert outcome.summary["corrections"]["changed"] == 15 and "found by their text" in outcome.err
    fixed = FIXED.assign(label=FIXED["label"].map(numbers), text=FIXED["text"] + "\r\n")
    assert gives(fixed, file="fixed.parquet")


def test_a_row_whose_text_was_edited_is_found_only_by_its_id(train, review, gives):
    def reworded(rows):
        return rows.assign(text=rows["text"].mask(rows["id"] == "00020", "taxaa taxab"))

    assert train(reworded(MIXED), "--corrections", review).refused("corpus lacks the row '00020'", "--id")
    train(reworded(MIXED), "--corrections", review, "--id", "id")
    assert gives(reworded(FIXED))


@pytest.mark.parametrize("flags", [(), ("--id", "id")])
def test_corrected_rows_that_the_corpus_lacks_are_named(train, review, flags):
    outcome = train(MIXED[~MIXED["id"].isin(["00000", "00020"])], "--corrections", review, *flags)
    assert outcome.refused("The corpus lacks", "'00000'", "'00020'", "sheet Suspects", "delete their lines")
    assert not Path("p").exists()


def test_lines_that_nobody_edited_may_have_left_the_corpus(train, review):
    edit(review, "Unlabelled", {sheet(review, "Unlabelled")["key"][0]: "x"}, "checked")
    assert train(NOISY, "--corrections", review).summary["corrections"]["changed"] == 15


def test_a_label_that_the_corpus_changed_after_the_review_stands(train, review, gives):
    outcome = train(FIXED, "--corrections", review)
    assert not any(outcome.summary["corrections"].values()) and "left out" not in outcome.err
    relabelled = MIXED.assign(label=MIXED["label"].mask(MIXED["id"] == "00000", "sea"))
    outcome = train(relabelled, "--corrections", review)
    assert outcome.summary["corrections"]["outdated"] == 1 and "'00000'" in outcome.err
    assert gives(FIXED.assign(label=FIXED["label"].mask(FIXED["id"] == "00000", "sea")))


def test_a_correction_reaches_the_copies_but_not_the_same_text_under_another_label(train, review, gives):
    others = pd.concat([NOISY[:1].assign(id="copy"), NOISY[:1].assign(id="other", label="sea")])
    assert train(pd.concat([MIXED, others]), "--corrections", review).summary["corrections"]["changed"] == 16
    assert gives(pd.concat([FIXED, others.assign(label=["cat", "sea"])]))


def test_a_table_of_ids_and_labels_corrects_just_those_rows(train, save, gives):
    copy = NOISY[:1].assign(id="copy")
    file = save("fixes.csv", "ID,Label\n" + "".join(f"{key},{label}\n" for key, label in RIGHT.items()))
    assert train(pd.concat([MIXED, copy]), "--corrections", file).refused("Nothing tells which row", "--id")
    train(None, "--corrections", file, "--id", "id", "--review", "next.xlsx")
    train(None, "--corrections", "next.xlsx", "--id", "id")
    assert gives(pd.concat([FIXED, copy]))
    assert train(None, "--corrections", save("b.csv", "id,label\n7,cat\n"), "--id", "id").refused(
        "lacks", "'7'"
    )


def test_each_round_asks_anew_and_carries_the_earlier_corrections(train, review, gives):
    edit(review, "Suspects", {key: NOISY["label"][int(key)] for key in ("00000", "00020")})
    edit(review, "Suspects", {"00020": "X"}, "checked")
    labelled, skipped = sheet(review, "Unlabelled")["key"][:2]
    edit(review, "Unlabelled", {labelled: "sea"})
    edit(review, "Unlabelled", {skipped: "✓"}, "checked")
    train(MIXED, "--id", "id", "--corrections", review, "--review", "second.xlsx")
    assert list(sheet("second.xlsx")["key"]) == ["00000"]
    assert set(sheet("second.xlsx", "Unlabelled")["key"]) == set(UNLABELLED["id"]) - {labelled, skipped}

    edit("second.xlsx", "Suspects", {"00000": "cat"})
    edit("second.xlsx", "Earlier corrections", {"00020": "tax", labelled: None})
    for files in (["second.xlsx"], [review, "second.xlsx"]):
        train(MIXED, "--corrections", *files)
        assert gives(FIXED)


def test_a_predictor_is_out_of_date_only_when_the_corrections_say_something_else(train, review):
    train(MIXED)
    assert train(None, "--corrections", review, overwrite=False).refused("corrections", "--overwrite")
    train(None, "--corrections", review)
    sheet(review)[::-1].to_csv("r.csv")
    assert train(None, "--corrections", "r.csv", overwrite=False).summary["status"] == "up to date"
    assert train(None, overwrite=False).refused("corrections", "--overwrite")
    edit(review, "Suspects", {"00000": "sea"})
    assert train(None, "--corrections", review, overwrite=False).refused("corrections", "--overwrite")


def test_a_new_class_must_be_declared(train, review):
    edit(review, "Suspects", {"00000": "cats"})
    assert train(MIXED, "--corrections", review).refused(
        "'cats'", "'00000'", "Did you mean 'cat'?", "Classes"
    )
    book = load_workbook(review)
    book["Classes"].append(["cats"])
    book.save(review)
    assert train(None, "--corrections", review).summary["classes"] == ["cat", "cats", "sea", "tax"]


BROKEN = {
    "clash.csv": (lambda rows: pd.concat([rows, rows[:1].assign(label="")]).to_csv(), "different labels"),
    "no-label.csv": (lambda rows: rows.drop(columns="label").to_csv(), "no column 'label'"),
    "changed.csv": (lambda rows: rows.assign(fingerprint="r12").to_csv(), "fingerprint"),
    "ragged.csv": (lambda rows: rows.to_csv() + "1,2\n", "row 16"),
    "windows.csv": (lambda rows: rows.assign(text="café").to_csv().encode("cp1252"), "as CSV in UTF-8"),
    "renamed.xlsx": (lambda rows: rows.to_csv(), "no .xlsx workbook"),
    "other.ods": (lambda rows: "PK", "workbook or as CSV"),
}


@pytest.mark.parametrize("file", BROKEN)
def test_a_broken_file_is_refused_without_advice_about_the_corpus(train, review, save, file):
    content, phrase = BROKEN[file]
    outcome = train(MIXED, "--corrections", save(file, content(sheet(review))))
    assert outcome.refused(file, phrase) and " --" not in outcome.err


def test_a_review_with_no_edit_gives_a_warning(train):
    train(MIXED, "--review", "r.xlsx")
    outcome = train(None, "--corrections", "r.xlsx", overwrite=False)
    assert outcome.summary["status"] == "up to date" and "no changed label" in outcome.err


def test_a_row_that_gets_its_first_label_gets_the_mean_weight(train, review, gives):
    key = sheet(review, "Unlabelled")["key"][0]
    edit(review, "Unlabelled", {key: "tax"})
    train(pd.concat([NOISY.assign(w=4.0), UNLABELLED]), "--corrections", review, "--weight", "w")
    assert gives(FIXED.assign(w=4.0, label=FIXED["label"].mask(FIXED["id"] == key, "tax")), "--weight", "w")


def tags(rows):
    return [
        [label, "pet"] if label == "cat" else [] if label == "tax" else [label] for label in rows["label"]
    ]


def test_several_labels_share_a_cell(train, gives):
    train(NOISY.assign(label=tags(NOISY)), "--review", "r.xlsx", "--id", "id", file="posts.parquet")
    found = sheet("r.xlsx").set_index("key")["suggestion"][:15]
    assert dict(found) == {key: {"cat": "cat; pet", "tax": ";"}.get(v, v) for key, v in RIGHT.items()}
    edit("r.xlsx", "Suspects", dict(found.replace("cat; pet", "PET;cat")))
    train(None, "--corrections", "r.xlsx", file="posts.parquet")
    assert gives(CLEAR.assign(label=tags(CLEAR)), file="posts.parquet")


def test_an_indicator_matrix_is_corrected_by_its_positions(tmp_path, model):
    def matrix(rows):
        return np.array([[name in own for name in ("cat", "sea", "pet")] for own in tags(rows)], int)

    file, texts = tmp_path / "r.xlsx", NOISY["text"]
    TextClassifier(model=model).fit(texts, matrix(NOISY), review=file)
    found = sheet(file)[:15]
    assert set(found["suggestion"]) == {"0; 2", "1", ";"}
    edit(file, "Suspects", dict(zip(found["key"], found["suggestion"], strict=True)))
    corrected = TextClassifier(model=model).fit(texts, matrix(NOISY), corrections=file)
    clean = TextClassifier(model=model).fit(texts, matrix(CLEAR))
    assert np.array_equal(corrected.decision_function(texts), clean.decision_function(texts))


def test_numbered_classes_are_reviewed_by_their_names(train, gives):
    def write(rows):
        table = pa.table({"text": rows["text"], "id": rows["id"], "label": rows["label"].map(TOPICS.index)})
        info = {"info": {"features": {"label": {"names": TOPICS, "_type": "ClassLabel"}}}}
        pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), "posts.parquet")

    write(NOISY)
    train(None, "--review", "r.xlsx", "--id", "id", file="posts.parquet")
    assert dict(sheet("r.xlsx").set_index("key")["suggestion"]) == RIGHT
    edit("r.xlsx", "Suspects", RIGHT)
    train(None, "--corrections", "r.xlsx", file="posts.parquet")
    assert Predictor.load("p").classes == [0, 1, 2]
    write(CLEAR)
    assert gives(None, file="posts.parquet")


@pytest.mark.parametrize("file", ["review.xlsx", "libreoffice.xlsx", "libreoffice.csv"])
def test_a_stored_review_still_finds_its_rows(train, gives, file):
    """The two other files are the first one as LibreOffice saved it."""
    rows = pd.read_csv(STORED / "posts.csv", dtype=str)
    assert train(rows, "--corrections", STORED / file).summary["corrections"]["changed"] == 4
    assert gives(rows.assign(label=rows["right"]))

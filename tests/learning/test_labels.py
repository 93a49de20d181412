from collections import Counter

import pyarrow as pa
import pytest

from sparkpool import Predictor
from sparkpool.learning.data.labels import class_numbers, group_spellings
from tests.topics import make_model, posts, relabelled, run_evaluate, run_train, write_features


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1.0", "1", "1 ", "+1", "1.00", "-1", "-1.0"], ["1", "-1"]),
        (["spam", "Spam", "Spam", "SPAM ", "ÉTÉ", "été", "été"], ["Spam", "été"]),
        (["7", "007", "07", "1.1", "1.10", "1e1", "10"], ["7", "007", "07", "1.1", "1.10", "1e1", "10"]),
        (["9007199254740993", "9007199254740992.0"], ["9007199254740993", "9007199254740992.0"]),
    ],
)
def test_which_spellings_are_one_class(labels, classes):
    assert set(group_spellings(Counter(labels), exact=False)) == set(classes)
    assert set(group_spellings(Counter(labels), exact=True)) == set(labels)


def test_a_predictor_that_holds_two_spellings_keeps_both():
    assert class_numbers(pa.array(["1.0", "1", "1 ", "2"]), ["1", "1.0"], False).tolist() == [1, 0, 0, -1]


def test_a_csv_file_with_three_spellings_and_nan_has_two_classes(tmp_path, save, toy, cli):
    corpus = save("a.csv", "text,label\n" + "w1,1\nw2,0\nw1,1.0\nw2,0\nw2,0.0\nw1,1 \nw3,NaN\n" * 4)
    assert cli("encode", "--model", toy.model, "--input", corpus, "--output", tmp_path / "f").code == 0
    places = ("--features", tmp_path / "f", "--predictor", tmp_path / "p")
    summary = cli("train", *places, "--label", "label", "--learner", "knn").summary
    assert (summary["classes"], summary["unlabelled_rows"]) == (["0", "1"], 4)
    assert summary["merged_labels"] == {"0": ["0.0"], "1": ["1 ", "1.0"]}
    scores = cli("evaluate", *places).summary
    assert (scores["accuracy"], scores["rows"], scores["unseen_labels"]) == (1, 24, {})
    exact = cli("evaluate", *places, "--exact-labels").summary
    assert set(exact["unseen_labels"]) == {"0.0", "1 ", "1.0", "NaN"}
    exact = cli("train", *places, "--label", "label", "--c", 1, "--exact-labels", "--overwrite").summary
    assert exact["classes"] == ["0", "0.0", "1", "1 ", "1.0", "NaN"]


def test_booleans_from_parquet_match_those_from_csv(tmp_path):
    model, table = make_model(tmp_path), posts(200)
    is_cat = [topic == "cat" for topic in table["label"].to_pylist()]
    typed = write_features(tmp_path / "typed", model, relabelled(table, is_cat))
    written = write_features(tmp_path / "written", model, relabelled(table, list(map(str, is_cat))))
    assert len(run_train([typed, written], tmp_path / "both", c=1)["classes"]) == 2
    run_train(typed, tmp_path / "p", c=1)
    assert Predictor.load(tmp_path / "p").classes == [False, True]
    assert run_evaluate(written, tmp_path / "p")["classes"] == run_evaluate(typed, tmp_path / "p")["classes"]

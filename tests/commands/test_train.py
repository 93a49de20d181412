import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from sparkpool import Predictor, SparkpoolError
from sparkpool.learning.data import labelled_features
from tests.topics import TOPICS, make_model, posts, relabelled, run_evaluate, run_train, write_features

TRAIN, TEST = posts(900), posts(600, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"), "gaussian-fv")


@pytest.fixture
def features(tmp_path, model):
    def write(table, name="features", encoder=model, **options):
        return write_features(tmp_path / name, encoder, table, **options)

    return write


def scores_of(predictor):
    return Predictor.load(predictor).scores(TEST["text"])


@pytest.mark.parametrize("learner", ["svm", "logistic", "knn"])
def test_a_learner_is_tuned_and_learns(tmp_path, features, learner):
    tuning = run_train(features(TRAIN), tmp_path / "p", learner=learner)["tuning"]
    by_value = {point["value"]: point["score"] for point in tuning["curve"]}
    assert len(by_value) > 5 and by_value[tuning["value"]] == max(by_value.values()) < 0.95
    accuracy = np.mean(Predictor.load(tmp_path / "p").predict(TEST["text"]) == TEST["label"].to_numpy())
    assert accuracy > 0.78
    assert run_evaluate(features(TEST, "test"), tmp_path / "p")["accuracy"] == accuracy


@pytest.mark.parametrize("keep_length", [False, True])
def test_the_default_is_scikit_learns_svm_on_unit_rows(tmp_path, features, model, keep_length):
    run_train(features(TRAIN), tmp_path / "p", c=3, keep_length=keep_length)
    train, test = (model.encode(table["text"]) for table in (TRAIN, TEST))
    train, test = (train, test) if keep_length else (normalize(train), normalize(test))
    expected = LinearSVC(C=3).fit(train, TRAIN["label"]).decision_function(test)
    np.testing.assert_allclose(scores_of(tmp_path / "p"), expected, atol=0.025, equal_nan=False)


@pytest.mark.parametrize("key", [("id",), ()])
def test_tuning_does_not_depend_on_files_folders_or_order(tmp_path, features, key):
    whole = run_train(features(TRAIN, key=key), tmp_path / "p", learner="knn")
    shuffled = TRAIN.take(np.random.default_rng(0).permutation(len(TRAIN)))
    cut = [features(shuffled[:3], "a", files=5, key=key), features(shuffled[3:], "b", files=3, key=key)]
    assert run_train(cut, tmp_path / "q", learner="knn")["tuning"] == whole["tuning"]


def test_a_label_may_be_the_field_of_a_struct(tmp_path, features):
    table = posts(90)
    scores = pa.array(table.select(["label"]).to_pylist())
    nested = table.drop_columns("label").append_column("scores", scores)
    assert run_train(features(nested), tmp_path / "p", label="scores.label")["classes"] == TOPICS


def test_dev_rows_choose_the_value(tmp_path, features):
    dev = features(TEST, "dev")
    tuning = run_train(features(TRAIN), tmp_path / "p", learner="knn", dev=dev, k=[1, 25])["tuning"]
    assert (tuning["on"], tuning["rows"], tuning["value"]) == ("dev", 600, 25)
    assert tuning["score"] == run_evaluate(dev, tmp_path / "p")["accuracy"]


@pytest.mark.parametrize(
    ("labels", "gap", "classes"),
    [
        (["b", "007", "b"], "", ["007", "b"]),
        ([10, 2, -1], None, [-1, 2, 10]),
        ([10.0, 2.0, 2.0], float("nan"), [2, 10]),
        ([True, False, False], None, [False, True]),
    ],
)
def test_labels_keep_their_type_and_gaps_are_counted(tmp_path, features, caplog, labels, gap, classes):
    column = [None, gap] + [labels[TOPICS.index(topic)] for topic in TRAIN["label"].to_pylist()[2:]]
    folder = features(relabelled(TRAIN, column))
    summary = run_train(folder, tmp_path / "p", c=1)
    assert (summary["rows"], summary["unlabelled_rows"]) == (898, 2)
    assert "2 of 900 rows have no label" in caplog.text
    predictor = Predictor.load(tmp_path / "p")
    assert repr(predictor.classes) == repr(classes)
    assert repr(predictor.predict(["seaaa seabb"]).tolist()) == repr([type(classes[0])(labels[1])])
    assert run_evaluate(folder, tmp_path / "p")["unlabelled_rows"] == 2


@pytest.mark.parametrize("learner", ["svm", "logistic", "knn"])
def test_two_rows_are_enough(tmp_path, features, learner):
    table = pa.table({"id": [1, 2], "label": ["cat", "sea"], "text": ["cataa", "seaaa"]})
    run_train(features(table), tmp_path / "p", learner=learner)
    assert Predictor.load(tmp_path / "p").predict(table["text"]).tolist() == ["cat", "sea"]


@pytest.mark.parametrize("learner", ["svm", "knn"])
def test_balanced_weights_find_more_of_a_rare_class(tmp_path, features, learner):
    train, test = features(posts(1500, shares=(0.6, 0.37, 0.03))), features(TEST, "test")
    recalls = []
    for weights in ("none", "balanced"):
        run_train(train, tmp_path / weights, learner=learner, class_weights=weights)
        recalls.append(run_evaluate(test, tmp_path / weights)["classes"][2]["recall"])
    assert recalls[1] > recalls[0] + 0.15


def test_ridge_reads_numbers_from_strings(tmp_path, features):
    def cats(table):
        return relabelled(table, [f" {text.count('cat')}.0" for text in table["text"].to_pylist()])

    run_train(features(cats(TRAIN)), tmp_path / "p", learner="ridge")
    found = run_evaluate(features(cats(TEST), "test"), tmp_path / "p", report=str(tmp_path / "report"))
    truths = np.array(cats(TEST)["label"].to_pylist(), float)
    answers = Predictor.load(tmp_path / "p").predict(TEST["text"])
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((answers - truths) ** 2)))
    assert found["pearson"] > 0.9 and "accuracy" not in found
    assert "Largest errors" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.parametrize("learner", ["svm", "knn"])
def test_a_stack_matches_rows_by_key(tmp_path, features, other_model, learner):
    def both(table, name, step):
        unlabelled = table.drop_columns("label")[::step]
        return [features(table, name), features(unlabelled, f"{name}-fv", other_model, files=3)]

    run_train(both(TRAIN, "same", 1), tmp_path / "p", stack=True, learner=learner)
    summary = run_train(both(TRAIN, "reversed", -1), tmp_path / "q", stack=True, learner=learner)
    assert np.array_equal(scores_of(tmp_path / "p"), scores_of(tmp_path / "q"))
    assert all(0.75 < member["score"] < 0.9 for member in summary["tuning"]["members"])  # out of fold
    accuracy = np.mean(Predictor.load(tmp_path / "q").predict(TEST["text"]) == TEST["label"].to_numpy())
    found = run_evaluate(both(TEST, "test", -1)[::-1], tmp_path / "q", report=str(tmp_path / "report"))
    assert found["accuracy"] == accuracy > 0.78
    with pytest.raises(SparkpoolError, match="no folder holds features of"):
        run_evaluate(str(tmp_path / "test"), tmp_path / "q")


@pytest.mark.parametrize(
    ("first", "second", "key", "message"),
    [
        (TRAIN, TRAIN[1:], ("id",), "'0-0' of .* is missing from"),
        (TRAIN, pa.concat_tables([TRAIN, TRAIN[5:6]]), ("id",), "'0-5' is repeated in"),
        (pa.concat_tables([TRAIN, TRAIN[5:6]]), TRAIN, ("id",), "'0-5' is null or repeated"),
        (TRAIN, TRAIN, (), "Encode it with --id"),
    ],
)
def test_a_stack_refuses_rows_that_do_not_match(tmp_path, features, other_model, first, second, key, message):
    folders = [features(first), features(second, "other", other_model, key=key)]
    with pytest.raises(SparkpoolError, match=message):
        run_train(folders, tmp_path / "p", stack=True)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["a"] * 900, {}, "Every labelled row has the class 'a'"),
        ([None] * 900, {}, "None of the 900 rows"),
        (np.arange(900) % 2 / 2, {}, "not whole.*--learner ridge"),
        ([{"a": 1}] * 900, {}, "A label is a string"),
        (None, {"label": "lable"}, "no column 'lable'.*Did you mean 'label'"),
        (None, {"learner": "ridge"}, "Regression needs numbers"),
        ([1, float("inf")] * 450, {"learner": "ridge"}, "finite labels"),
        ([1e300, -1e300] * 450, {"learner": "ridge"}, r"at most 1e\+15"),
        (None, {"learner": "ridge", "class_weights": "balanced"}, "for classifiers"),
        (None, {"k": 3}, "--k is not a setting of the svm"),
        (None, {"c": [1, 0]}, "above 0"),
        (None, {"stack": True}, "these features are of one"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, features, labels, settings, message):
    folder = features(TRAIN if labels is None else relabelled(TRAIN, labels))
    with pytest.raises(SparkpoolError, match=message):
        run_train(folder, tmp_path / "p", **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["features"]


def test_wrong_folders_and_sizes_are_refused(tmp_path, features, other_model, monkeypatch):
    own, other = features(posts(1100)), features(TEST, "other", other_model)
    monkeypatch.setattr(labelled_features, "MAX_LOADED_BYTES", 1000)
    for folders, settings, message in [
        ([own, other], {}, "different models"),
        ([own, own], {}, "given twice"),
        (own, {"dev": other}, "features of another model"),
        (own, {"dev": own}, "both --features and --dev"),
        (own, {"model": str(other_model.location)}, "did not make these features"),
        (own, {"label": "id"}, "limit of 1,000"),
        (own, {"learner": "knn"}, "holds its rows in memory"),
    ]:
        with pytest.raises(SparkpoolError, match=message):
            run_train(folders, tmp_path / "p", **settings)


def test_a_rerun_does_nothing_until_the_features_change(tmp_path, features):
    assert run_train(features(TRAIN), tmp_path / "p", c=1)["status"] == "written"
    assert run_train(str(tmp_path / "features"), tmp_path / "p", c=1)["status"] == "up to date"
    with pytest.raises(SparkpoolError, match=r"other inputs.*--overwrite"):
        run_train(features(TEST), tmp_path / "p", c=1)
    assert run_train(str(tmp_path / "features"), tmp_path / "p", c=1, overwrite=True)["rows"] == 600


def test_a_predictor_needs_nothing_but_its_folder(tmp_path, features):
    folder = features(TRAIN, encoder=make_model(tmp_path / "home"))
    (tmp_path / "home" / "model-mean").rename(tmp_path / "moved")
    with pytest.raises(SparkpoolError, match="Name it with --model"):
        run_train(folder, tmp_path / "p", c=1)
    run_train(folder, tmp_path / "p", c=1, model=str(tmp_path / "moved"))
    shutil.rmtree(tmp_path / "moved")
    (tmp_path / "p").rename(tmp_path / "elsewhere")
    code = (
        "import json, sys; from sparkpool import Predictor; p = Predictor.load(sys.argv[1]);"
        "blanks = len(p.predict([None, '']));"
        "print(json.dumps([*p.predict(['taxaa', 'catab']), blanks, 'pyspark' in sys.modules]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "elsewhere"])
    assert json.loads(printed) == ["tax", "cat", 2, False]


def test_changed_arrays_are_refused(tmp_path, features):
    run_train(features(TRAIN), tmp_path / "p", c=1)
    (file,) = (tmp_path / "p").glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with pytest.raises(SparkpoolError, match="does not match its checksum"):
        Predictor.load(tmp_path / "p")


@pytest.mark.slow
def test_spark_agrees_with_scikit_learn_on_the_rows_that_where_chooses(
    tmp_path, features, model, spark, monkeypatch
):
    monkeypatch.setattr(labelled_features, "SAMPLE_BYTES", 300 * 12 * 4)
    table = posts(3000).append_column("my n", pa.array([None, *range(1, 3000)]))
    folder, where = features(table, "odd [name] 100%", files=2), '`my n` % 3 > 0 AND id != "0-1"'
    rows = table.take([row for row in range(2, 3000) if row % 3])
    chosen = features(rows, "chosen")
    run_train(chosen, tmp_path / "memory", c=1)
    summary = run_train(folder, tmp_path / "spark", spark, c=1, where=where, memory=0)
    assert (summary["engine"], summary["rows"]) == ("passes", 1999)
    assert 200 < summary["sample_rows"] < 400
    train, test = (normalize(model.encode(part["text"])) for part in (rows, TEST))
    expected = LinearSVC(C=1).fit(train, rows["label"]).decision_function(test)
    np.testing.assert_allclose(scores_of(tmp_path / "spark"), expected, atol=0.02, equal_nan=False)

    on_spark = run_evaluate(folder, tmp_path / "memory", spark, where=where, memory=0)
    assert on_spark["classes"] == run_evaluate(chosen, tmp_path / "memory")["classes"]
    for condition, message in [("nope = 1", "nope"), ("`my n` < 0", "matches no row")]:
        with pytest.raises(SparkpoolError, match=message):
            run_train(folder, tmp_path / "p", spark, where=condition)


@pytest.mark.slow
def test_a_partition_column_serves_as_label_and_in_where(tmp_path, model, cli):
    codes = [{"cat": "007", "sea": "7", "tax": "a/b %"}[topic] for topic in TRAIN["label"].to_pylist()]
    pq.write_table(relabelled(TRAIN, codes), tmp_path / "posts.parquet")
    places = ("--model", model.location, "--input", tmp_path / "posts.parquet", "--output", tmp_path / "f")
    assert cli("encode", *places, "--partition-by", "label").code == 0
    places = ("--features", tmp_path / "f", "--predictor", tmp_path / "p")
    summary = cli("train", *places, "--label", "label", "--where", "label != '7'", "--c", 1).summary
    assert (summary["classes"], summary["rows"]) == (["007", "a/b %"], 900 - codes.count("7"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [{"path": "b/posts.csv"}]}, "different files"),
        ({"settings": {"text": ["b"]}}, "same --text"),
    ],
)
def test_a_stack_refuses_folders_of_other_texts(tmp_path, features, other_model, change, message):
    key = ("source_file", "source_row")
    traced = TRAIN.append_column(key[0], [["posts.csv"] * len(TRAIN)]).append_column(
        key[1], [np.arange(len(TRAIN))]
    )
    folders = [features(traced, key=key), features(traced, "other", other_model, key=key)]
    manifest = tmp_path / "other/_manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(SparkpoolError, match=message):
        run_train(folders, tmp_path / "p", stack=True)

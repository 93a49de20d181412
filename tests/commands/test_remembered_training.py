"""What a predictor remembers of its training: the text columns, and which texts it saw."""

import pandas as pd
import pytest

from sparkpool.learning import overlap
from tests.topics import make_model, posts, run_evaluate, run_train


def with_titles(rows):
    """The title tells the topic, and the text does not."""
    return rows.assign(title=rows["text"], text=[f"note {key}" for key in rows["id"]])


TRAIN, TEST = with_titles(posts(300).to_pandas()), with_titles(posts(100, seed=1).to_pandas())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(tmp_path, model, cli):
    """Runs a command on the rows, with the predictor p."""

    def run(command, rows, *flags):
        (folder := tmp_path / command).mkdir(exist_ok=True)
        rows.to_csv(folder / "rows.csv", index=False)
        own = ("--model", model.location, "--label", "label", "--overwrite") if command == "train" else ()
        return cli(command, "--input", folder, "--predictor", tmp_path / "p", *own, *flags)

    return run


def test_the_text_columns_of_training_are_read_by_default(tmp_path, run):
    both = ("--text", "title", "--text", "text")
    assert run("train", TRAIN, *both).code == 0
    accuracy = run("evaluate", TEST).summary["accuracy"]
    assert accuracy == run("evaluate", TEST, *both).summary["accuracy"] > 0.7
    assert run("evaluate", TEST, "--text", "text").summary["accuracy"] < 0.5
    for command, flags in (("predict", ()), ("stream", ("--once",))):
        assert run(command, TEST, "--output", tmp_path / f"{command}ed", *flags).code == 0
        found = pd.read_parquet(tmp_path / f"{command}ed")
        assert (found["prediction"] == found["label"]).mean() == pytest.approx(accuracy)
    assert run("evaluate", TEST.drop(columns="title")).refused("no column 'title'", "--text")


def test_an_input_without_those_columns_is_read_by_its_text(run):
    assert run("train", TRAIN, "--text", "title").code == 0
    renamed = TEST.drop(columns="text").rename(columns={"title": "text"})
    assert run("evaluate", renamed).summary["accuracy"] == run("evaluate", TEST).summary["accuracy"] > 0.7


def test_dataframes_are_read_by_the_text_columns_of_training(tmp_path, run, spark):
    import sparkpool.spark

    assert run("train", TRAIN, "--text", "title", "--text", "text").code == 0
    frame = spark.createDataFrame(TEST)
    found = sparkpool.spark.predict(frame, tmp_path / "p").toPandas()
    accuracy = sparkpool.spark.evaluate(frame, tmp_path / "p")["accuracy"]
    assert (found["prediction"] == found["label"]).mean() == pytest.approx(accuracy) and accuracy > 0.7


def test_training_rows_are_found_in_another_file(tmp_path, run, monkeypatch):
    def found(rows, *flags):
        summary = run("evaluate", rows, *flags).summary
        return summary["includes_training_rows"], summary["training_rows"]

    mixed = pd.concat([TEST, TRAIN[:27].assign(title=TRAIN["title"].str.upper().str.replace(" ", "  "))])
    assert run("train", TRAIN, "--text", "title").code == 0
    assert (found(mixed), found(TEST)) == ((True, 27), (False, 0))
    assert found(mixed, "--text", "text") == (None, None)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "p").iterdir())
    assert not any(title.encode() in stored for title in TRAIN["title"])

    monkeypatch.setattr(overlap, "MAX_HASHES", 100)
    assert run("train", TRAIN, "--text", "title").code == 0
    assert (found(TRAIN), found(TEST)) == ((True, 100), (None, None))


def test_features_without_texts_cannot_tell(tmp_path, model, cli):
    for name in ("a", "b"):
        TRAIN.to_csv(tmp_path / f"{name}.csv", index=False)
        places = ("--input", tmp_path / f"{name}.csv", "--output", tmp_path / name)
        assert cli("encode", "--model", model.location, "--text", "title", *places).code == 0
    run_train(str(tmp_path / "a"), tmp_path / "p", c=1)
    found = [run_evaluate(str(tmp_path / name), tmp_path / "p")["includes_training_rows"] for name in "ab"]
    assert found == [True, None]

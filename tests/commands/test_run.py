from pathlib import Path

import pytest
from pyarrow import csv

from sparkpool.cli.main import main
from tests.topics import posts, write_vectors

CONF = Path(__file__).parents[2] / "conf"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(tmp_path / "vectors.txt")
    Path("posts").mkdir()
    csv.write_csv(posts(500), "posts/monday.csv")
    csv.write_csv(posts(300, seed=1), "test.csv")

    def write(more=""):
        Path("run.toml").write_text(f'vectors = "vectors.txt"\ninput = "posts"\nlabel = "label"\n{more}')
        return "run.toml"

    return write


def work_done(outcome):
    (result,) = outcome.summary["results"]
    return [name for name, step in result["steps"].items() if step["status"] != "up to date"]


def test_only_what_is_out_of_date_runs_again(settings, cli):
    file = settings('[run]\ntest = "test.csv"')
    first = cli("run", file)
    assert work_done(first) == ["fit", "encode train", "encode test", "train", "evaluate"]
    assert first.summary["results"][0]["score"] > 0.7
    again = cli("run", file)
    assert work_done(again) == []
    assert again.summary["results"][0]["seconds"] == first.summary["results"][0]["seconds"]

    csv.write_csv(posts(200, seed=2), "posts/tuesday.csv")
    assert work_done(cli("run", file)) == ["encode train", "train", "evaluate"]
    assert work_done(cli("run", file, "--refit")) == work_done(first)
    assert work_done(cli("run", settings('[run]\ntest = "test.csv"\n[train]\nc = 7'))) == [
        "train",
        "evaluate",
    ]


@pytest.mark.slow
def test_methods_are_compared_on_a_held_out_fifth(settings, cli, capsys):
    file = settings('[encode]\nkeep = "id"\n[run]\nmethod = ["mean", "gaussian-fv"]\nstack = true')
    results = cli("run", file).summary["results"]
    assert [(each["method"], each["width"]) for each in results] == [
        ("mean", 12),
        ("gaussian-fv", 24),
        ("stack", 36),
    ]
    (split,) = {(each["steps"]["train"]["rows"], each["steps"]["evaluate"]["rows"]) for each in results}
    assert sum(split) == 500 and 70 < split[1] < 130

    assert main(["run", file]) == 0
    head, *rows = capsys.readouterr().out.splitlines()
    assert head.split()[:2] == ["method", "accuracy"]
    assert [row.split()[:2] for row in rows[:3]] == [
        [each["method"], f"{each['score']:.4f}"] for each in results
    ]


@pytest.mark.parametrize(
    ("more", "phrase"),
    [
        ("[train]\nlerner = 'knn'", "Did you mean 'learner'"),
        ("[run]\nmethods = ['sif']", "Did you mean 'method'"),
        ("[trian]\nlearner = 'knn'", "Did you mean 'train'"),
        ("learnr = 'knn'", "Did you mean 'learner'"),
        ("[train]\nlearner = 'tree'", "--learner is 'tree'"),
        ("[run]\nmethod = ['sif', 'pca+maen']", "Did you mean 'mean'"),
        ("[run]\ntest = 'absent.csv'", "absent.csv"),
        ("[run]\nstack = true", "two or more methods"),
    ],
)
def test_a_mistake_in_the_file_stops_the_run_before_any_work(settings, cli, more, phrase):
    assert cli("run", settings(more)).refused(phrase)
    assert not Path("sparkpool-run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "blanks"), [("ag_news", 1), ("yahoo", 2)])
def test_the_shipped_files_run(settings, cli, name, blanks):
    for seed, file in enumerate(["a.csv", "b.csv"]):
        rows = posts(300, seed).to_pylist()
        Path(file).write_text("".join(f"{row['label']}{',' * blanks},{row['text']}\n" for row in rows))
    flags = ("--vectors", "vectors.txt", "--train", "a.csv", "--test", "b.csv", "--method", "mean")
    assert cli("run", CONF / f"{name}.toml", *flags).summary["results"][0]["score"] > 0.75


@pytest.mark.slow
def test_sif_reaches_its_score_on_yahoo(cli, data_folder, lg_folder, tmp_path):
    corpus = data_folder / "yahoo" / "full"
    places = ("--train", corpus / "train.csv.gz", "--test", corpus / "test.csv.gz", "--folder", tmp_path)
    outcome = cli("run", CONF / "yahoo.toml", "--vectors", lg_folder, "--method", "sif", *places)
    assert outcome.summary["results"][0]["score"] >= 0.690


def test_a_test_file_among_the_training_files_is_refused(settings, cli):
    assert cli("run", settings(), "--test", "posts/monday.csv").refused(
        "monday.csv", "both the training corpus"
    )

"""Runs the examples of the README and the docs, in a folder that holds the files they name."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from sparkpool.cli.commands import COMMANDS
from sparkpool.cli.flags import parse_flags

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN_BY = {"fit": "--model", "encode": "--output", "stream": "--output", "train": "--predictor"}
# What only a reader can supply. A line that names one has its flags checked, and is not run.
ELSEWHERE = re.compile(r"HOST|://|conf/|COMMAND")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def command_lines(page):
    lines = re.findall(r"^(?: {4})?sparkpool +((?:\w+ +[-\w](?:.*\\\n)*.*))", page.read_text(), re.M)
    split = (shlex.split(line.replace("\\\n", " "), comments=True) for line in lines)
    return [words for words in split if words[0] in COMMANDS]


def having(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=lambda page: page.name)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, spark, toy):
    from sparkpool.cli.main import main

    folder = tmp_path_factory.mktemp("docs")
    posts = pd.DataFrame({"post_id": range(60), "title": toy.texts(60, 1), "body": toy.texts(60, 2)})
    posts = posts.assign(topic=["a", "b"] * 30, correct=[0, 1] * 30, day="2024-01-31", text=posts.body)
    posts = posts.assign(question=toy.texts(20, 3) * 3, answer=posts.body)
    for name in ("posts.csv", "new.csv", "test.csv", "pairs.csv", "posts/a.csv.gz", "inbox/a.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        posts.to_csv(folder / name, index=False)
    posts[["topic", "title", "body"]].to_csv(folder / "train.csv", index=False, header=False)
    (folder / "leavers.txt").write_text("7\n")
    shutil.copy(toy.vectors, folder / "glove.txt")
    shutil.copytree(toy.model, folder / "model")
    spark.createDataFrame(posts).write.mode("overwrite").saveAsTable("arriving_posts")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in (
            "encode --model model --input posts.csv --text body --output features",
            "fit --vectors glove.txt --method pca --model model-b",
            "encode --model model-b --input posts.csv --text body --output train-b",
            "stream --model model --input inbox --output grown --once",
            "stream --model model --input inbox --output grown --once --add-columns",
        ):
            if "--add-columns" in line:
                posts.assign(language="en").to_csv("inbox/b.csv", index=False)
            assert main(line.split()) == 0
    for copy in ("test-features", "train-a"):
        shutil.copytree(folder / "features", folder / copy)
    return folder


@pytest.fixture
def workplace(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))
    monkeypatch.setattr("sparkpool.learning.training.text_training.DEFAULT_VECTORS", "glove.txt")


@having(command_lines)
def test_command_lines(page, workplace, cli):
    for name, *flags in command_lines(page):
        if ELSEWHERE.search(" ".join(flags)):
            assert parse_flags(COMMANDS[name], flags)
            continue
        if name in WRITTEN_BY:  # two examples may use one name
            shutil.rmtree(flags[flags.index(WRITTEN_BY[name]) + 1], ignore_errors=True)
        # The quick tests download nothing; the demo runs the hub's model.
        assert cli(name, *("glove.txt" if flag.startswith("hf:") else flag for flag in flags)).summary


@having(lambda page: blocks(page, "python"))
def test_python_examples(page, workplace):
    names = {}
    for block in blocks(page, "python"):
        # Spark resolves a relative path in the JVM, whose working directory cannot change.
        code = re.sub(r'(\.csv|\.parquet)\("', rf'\1("{Path.cwd()}/', block)
        exec(compile(code, page.name, "exec"), names)
    assert names


@having(lambda page: blocks(page, "toml"))
def test_toml_examples(page, workplace, cli):
    for block in blocks(page, "toml"):
        Path("example.toml").write_text(block)
        for folder in ("model", "features"):
            shutil.rmtree(folder, ignore_errors=True)
        if "[run]" in block:
            assert cli("run", "example.toml", "--method", "mean").summary
        for name in () if "[run]" in block else re.findall(r"^\[(\w+)\]", block, re.M):
            assert cli(name, "--config", "example.toml").summary


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]

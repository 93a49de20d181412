"""A command destroys only what it was asked to replace, and tells nothing of rows that it left out."""

import json
import shutil

import pandas as pd
import pytest

from sparkpool.pipeline.plan import Plan
from tests.feeds import check_folder, contents, drop, text_of


@pytest.mark.parametrize("first", [("encode", "--partition-by", "day"), ("stream", "--once")])
def test_overwrite_never_replaces_another_layout(cli, toy, tmp_path, first):
    places = (
        "--model",
        toy.model,
        "--input",
        drop(tmp_path / "in/a.csv", [1], day=1).parent,
        "--output",
        tmp_path / "out",
    )
    assert cli(*first, *places).code == 0
    before = contents(tmp_path / "out")
    assert cli("encode", *places, "--overwrite").refused("another layout", "new folder")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    "name",
    [
        "vectors.txt",
        "in/a.csv",
        "in/new.csv",
        "old/_manifest.json",
        "old/run.json",
        "notes.json",
        "link",
        "in",
    ],
)
def test_a_summary_replaces_nothing_but_a_summary(cli, toy, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(toy.vectors, "vectors.txt")
    shutil.copytree(toy.model, "old")
    drop(tmp_path / "in/a.csv", range(30))
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    (tmp_path / "link").symlink_to("vectors.txt")
    command, before = (
        ("fit", "--vectors", "vectors.txt", "--input", "in/*.csv", "--model", "model"),
        contents(tmp_path),
    )
    assert cli(*command, "--summary", name).refused("elsewhere")
    assert contents(tmp_path) == before
    assert [cli(*command, "--summary", "in/run.log").code for _ in range(2)] == [0, 0]


def test_no_word_of_an_excluded_row_is_stored(cli, toy, save, tmp_path):
    source = save("in.csv", "consent,text\nno,w1 diagnosis\nyes,w2 unheard\n")
    places = (
        "--model",
        toy.model,
        "--input",
        source,
        "--output",
        tmp_path / "out",
        "--summary",
        tmp_path / "run.json",
    )
    outcome = cli("encode", *places, "--where", "consent = 'yes'")
    assert outcome.summary["unknown_words"] == [{"word": "unheard", "count": 1}]
    stored = [
        *contents(tmp_path / "out").values(),
        (tmp_path / "run.json").read_bytes(),
        outcome.err.encode(),
    ]
    assert not any(b"diagnosis" in content for content in stored)


def test_rows_that_a_writer_drops_stop_the_publish(cli, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sparkpool.pipeline.plan.Plan.apply",
        lambda self, batch, counts, apply=Plan.apply: apply(self, batch[1:], counts),
    )
    outcome = cli(
        "encode",
        "--model",
        toy.model,
        "--input",
        drop(tmp_path / "in.csv", [1, 2]),
        "--output",
        tmp_path / "out",
    )
    assert outcome.code == 1 and "2 good" in outcome.err and not (tmp_path / "out").exists()


def test_interleaved_partitions_get_a_few_files_each(cli, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkpool.sources.files.splits.MIN_SPLIT_BYTES", 1000)
    monkeypatch.setattr("sparkpool.sources.files.formats.records.BLOCK_BYTES", 500)
    monkeypatch.setattr("sparkpool.pipeline.writer._MOST_OPEN_FILES", 3)
    ids = pd.Series(range(1200))
    pd.DataFrame({"id": ids, "day": ids % 10, "text": ids.map(text_of)}).to_csv(
        tmp_path / "in.csv", index=False
    )
    for cores, files in ((2, 20), (8, 10)):
        places = (
            "--model",
            toy.model,
            "--input",
            tmp_path / "in.csv",
            "--output",
            (out := tmp_path / str(cores)),
        )
        assert cli("encode", *places, "--partition-by", "day", "--cores", cores).code == 0
        assert len(json.loads((out / "_manifest.json").read_text())["files"]) == files
        check_folder(toy, out, ids)

"""Filtered rows and matches of each version. Never write them anew."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from sparkpool.commands.inspect import describe

STORED = Path(__file__).parents[1] / "stored"
POSTS = "id,user,text\n1,ann,red\n2,bob,red blue\n3,ann,blue\n4,cy,blue blue red\n"  # `bob` was erased from 2


@pytest.mark.parametrize(
    ("name", "version", "ids"),
    [("filtered-1/parquet", 1, "234"), ("filtered-1/jsonl", 1, "234"), ("filtered-2", 2, "34")],
)
def test_filtered_rows_open_and_are_a_corpus(cli, tmp_path, name, version, ids):
    found = cli("inspect", STORED / name).summary
    assert (found["kind"], found["format_version"], found["counts"]["rows"]) == (
        "filtered",
        version,
        len(ids),
    )
    places = "--model", STORED / "features-1/model", "--input", STORED / name, "--output", tmp_path / "out"
    assert cli("encode", *places, "--id", "id").code == 0
    rows = pd.read_parquet(tmp_path / "out")
    assert sorted(rows.id) == list(ids) and rows.filter_score.min() >= found["findings"]["min_score"]


def test_matches_against_another_corpus_can_be_erased_from(cli, save, tmp_path):
    out = shutil.copytree(STORED / "matches-1", tmp_path / "out")
    assert describe(cli("inspect", out).summary)[-1].startswith("Searched: ")
    assert cli("delete", out, "--column", "match_id", "--values", save("gone.txt", "2\n")).code == 0
    assert pd.read_parquet(out).to_numpy().tolist() == [[key, key, 1, 1] for key in "134"]


def test_a_row_that_was_erased_from_matches_stays_out(cli, save, tmp_path):
    out = shutil.copytree(STORED / "matches-2", tmp_path / "out")
    pairs = {(one, other) for one in "134" for other in "134" if one != other}
    assert set(pd.read_parquet(out).set_index(["id", "match_id"]).index) == pairs
    places = "--model", STORED / "features-1/model", "--input", save("posts.csv", POSTS), "--output", out
    assert cli("match", *places, "--id", "id", "--keep", "user", "--overwrite").summary["erased_rows"] == 1
    assert set(pd.read_parquet(out).set_index(["id", "match_id"]).index) == pairs

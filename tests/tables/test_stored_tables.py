"""Delta tables as the first release with tables wrote them, with red = (1, 2) and blue = (3, 6)."""

import shutil
from pathlib import Path

import pytest

from sparkpool import read_features

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def flags(tmp_path):
    shutil.copytree(STORED / "delta-tables-1", tmp_path, dirs_exist_ok=True)
    return "--model", STORED / "features-1/model", "--id", "id", "--output-format", "delta"


def features_by_id(table):
    matrix, columns = read_features(table)
    return sorted(zip(map(int, columns.id), matrix.tolist(), strict=True))


def test_a_stored_following_table_still_knows_its_rows(cli, flags, tmp_path):
    assert features_by_id(tmp_path / "following") == [(1, [1, 2]), (2, [3, 6]), (3, [0, 0])]
    tables = "--input", tmp_path / "posts", "--output", tmp_path / "following"
    done = cli("encode", *flags, *tables, "--changed-only", "--allow-shrink").summary  # The source has moved.
    assert (done["rows"], done["unchanged_rows"]) == (0, 3)


def test_a_stored_stream_goes_on(cli, flags, save, tmp_path):
    save("inbox/b.csv", "id,text\n3,red blue\n")
    places = "--input", tmp_path / "inbox", "--output", tmp_path / "stream"
    assert cli("stream", *flags, *places, "--once").summary["rows"] == 1
    assert features_by_id(tmp_path / "stream") == [(1, [1, 2]), (2, [3, 6]), (3, [2, 4])]

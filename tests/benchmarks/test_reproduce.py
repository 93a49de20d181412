import re

import pytest

from benchmarks.reproduce import data
from benchmarks.reproduce.__main__ import main


def test_each_data_set_has_its_published_size(data_folder):
    assert [len(frame) for frame in data.sts(data_folder, "2015-test").values()] == [375, 750, 375, 750, 750]
    assert [len(frame) for frame in data.sts(data_folder, "2012-train").values()] == [750, 750, 734]
    assert len(data.sts_benchmark(data_folder, "test")) == 1379
    assert len(data.twitter(data_folder)) == 972
    assert [len(data.sick(data_folder, split)) for split in ("train", "dev", "test")] == [4500, 500, 4927]
    assert [len(data.sst(data_folder, split)) for split in ("train", "dev", "test")] == [67349, 872, 1821]
    assert [len(data.trec_qa(data_folder, split)) for split in ("train", "train-all")] == [4718, 53417]
    assert data.trec_qa(data_folder, "test")["first"].nunique() == 95
    assert len(data.topics(data_folder, "AG News", "test")) == 7600


def test_a_missing_data_set_and_a_folder_of_other_results_are_named(tmp_path, capsys):
    flags = ["--data", str(tmp_path), "--work", str(tmp_path / "work"), "--only", "topics"]
    assert main([*flags, "--vectors", "one"]) == 2
    assert "ag_news/train.csv" in capsys.readouterr().err
    assert main([*flags, "--vectors", "another"]) == 2
    assert "Choose a new --work" in capsys.readouterr().err


@pytest.mark.slow
def test_the_blend_reaches_its_scores_on_sts12(spark, data_folder, lg_folder, tmp_path):
    flags = ["--data", str(data_folder), "--vectors", str(lg_folder), "--work", str(tmp_path)]
    assert main([*flags, "--only", "sts12"]) == 0
    last_row = next(tmp_path.glob("*/sts12.md")).read_text().splitlines()[-1]
    found = map(float, re.findall(r"(\.\d+) ±", last_row))
    assert all(score >= least for score, least in zip(found, (0.67, 0.83, 0.55), strict=True))

"""`filter` and `match`, killed at each change to the storage in turn."""

import itertools
import multiprocessing
import signal

import pandas as pd
import pytest

from sparkpool import TextRegressor
from sparkpool.sources.files import splits
from tests.faults.embedded import SPLIT_BYTES, drive

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["filter", "match"])
def test_a_reader_finds_the_old_rows_or_the_new_and_a_rerun_ends_the_job(
    cli, toy, tmp_path, monkeypatch, name
):
    # A rerun uses what a killed one has finished only if it cuts the input alike.
    monkeypatch.setattr(splits, "MIN_SPLIT_BYTES", SPLIT_BYTES[0])
    monkeypatch.setattr(splits, "MAX_SPLIT_BYTES", SPLIT_BYTES[1])
    texts = toy.texts(600)
    pd.DataFrame({"id": range(600), "text": texts}).to_csv(tmp_path / "posts.csv", index=False)
    TextRegressor(model=toy.model).fit(texts, list(map(len, texts))).predictor_.save(tmp_path / "length")
    own, old, new = {
        "filter": (["--predictor", tmp_path / "length", "--keep-share"], 0.1, 0.5),
        "match": (["--model", toy.model, "--top"], 1, 2),
    }[name]

    def command(setting):
        places = "--input", tmp_path / "posts.csv", "--id", "id", "--output", tmp_path / "out"
        return [name, *places, "--overwrite", "--cores", 2, *own, setting]

    def rows():
        return sorted(pd.read_parquet(tmp_path / "out").itertuples(index=False))

    def rows_after(setting):
        resumed.append(cli(*command(setting)).summary.get("resumed_rows", 0))
        return rows()

    resumed, seen = [], set()
    new_rows = rows_after(new)
    for step in itertools.count():
        old_rows = rows_after(old)
        arguments = command(new), tmp_path / "log", step, False
        driver = multiprocessing.get_context("forkserver").Process(target=drive, args=arguments)
        driver.start()
        driver.join()
        if driver.exitcode == 0:
            break
        assert driver.exitcode == -signal.SIGKILL, (tmp_path / "log").read_text()
        seen.add([old_rows, new_rows].index(rows()))
        assert rows_after(new) == new_rows
    assert seen == {0, 1} and any(resumed) and rows() == new_rows

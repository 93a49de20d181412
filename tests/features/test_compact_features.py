import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from sparkpool import Encoder, iter_features, read_features
from sparkpool.features.levels import levels_for, rounded
from tests.feeds import drop


@pytest.mark.parametrize(("largest", "small"), [(1, 0.02), (3e4, 1e-9), (1e-3, 1)])
def test_each_value_goes_to_its_nearest_level(largest, small):
    levels = np.array(levels_for(largest, small), np.float32)
    values = largest * np.random.default_rng(0).uniform(-1, 1, 20_000) ** 7
    values = np.concatenate([values, levels, [0, -0.0]]).astype(np.float32)
    gaps = np.abs(values[:, None].astype(np.float64) - levels)
    np.testing.assert_allclose(
        np.abs(rounded(values, tuple(levels.tolist())) - values), gaps.min(axis=1), rtol=1e-4
    )
    assert (len(set(levels)), levels[127], levels[-1]) == (255, 0, np.float32(largest))


@pytest.fixture(scope="module")
def wide(tmp_path_factory, toy):
    folder, rows = tmp_path_factory.mktemp("wide"), np.random.default_rng(0).laplace(size=(200, 300)).round(3)
    (folder / "v.txt").write_text("".join(f"w{n} {' '.join(map(str, row))}\n" for n, row in enumerate(rows)))
    pd.DataFrame({"text": [*toy.texts(600), *toy.table, ""]}).to_csv(folder / "in.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("method", "writer"),
    [("sif", "arrow"), ("gaussian-fv", "arrow"), pytest.param("sif", "spark", marks=pytest.mark.slow)],
)
def test_eight_bits_take_a_quarter_of_the_space_and_open_as_floats(cli, wide, tmp_path, method, writer):
    corpus, model, out = (
        ("--input", wide / "in.csv", "--model", tmp_path / "m"),
        tmp_path / "m",
        tmp_path / "8",
    )
    assert cli("fit", "--vectors", wide / "v.txt", "--method", method, *corpus).code == 0
    for bits in (8, 32):
        assert (
            cli("encode", *corpus, "--output", tmp_path / str(bits), "--bits", bits, "--writer", writer).code
            == 0
        )
    sizes = [sum(file.stat().st_size for file in (tmp_path / bits).glob("*.parquet")) for bits in ("8", "32")]
    compact, exact = read_features(out)[0], read_features(tmp_path / "32")[0]
    known = exact.any(axis=1)
    cosines = (compact * exact).sum(axis=1)[known] / np.prod(
        np.linalg.norm([compact, exact], axis=2), axis=0
    )[known]
    assert sizes[0] < 0.28 * sizes[1] and cosines.mean() > 0.9995 and not compact[~known].any()
    levels = json.loads((out / "_manifest.json").read_text())["levels"]
    assert (
        set(compact.ravel().tolist()) <= set(levels)
        and np.abs(Encoder.load(model).encode(["w7"])).max() <= levels[-1]
    )
    files = f"{out}/*.parquet"
    for frame in (pd.read_parquet(out), pl.read_parquet(files).to_pandas(), duckdb.read_parquet(files).df()):
        assert np.array_equal(np.stack(frame.features), compact) and frame.features[0].dtype == np.float32
    assert cli("encode", *corpus, "--output", out).refused("bits", "--overwrite")


def test_a_stream_stays_compact_when_it_is_merged_and_is_read_in_batches(cli, toy, tmp_path):
    stream = (
        "stream",
        "--model",
        toy.model,
        "--input",
        tmp_path / "in",
        "--output",
        tmp_path / "out",
        "--once",
    )
    for number in range(3):
        drop(tmp_path / f"in/{number}.csv", range(2000 * number, 2000 * number + 2000))
    assert cli(*stream, "--max-files", 1, "--bits", 8, "--keep", "id", "--id", "id").summary["batches"] == 3
    (whole, columns), size = (
        read_features(tmp_path / "out"),
        sum(f.stat().st_size for f in tmp_path.rglob("*.parquet")),
    )
    batches = list(iter_features(tmp_path / "out", 2500, filters=[("id", "!=", "0")]))
    assert [len(matrix) for matrix, _ in batches] == [2500, 2500, 999]
    assert np.array_equal(np.concatenate([matrix for matrix, _ in batches]), whole[1:])
    assert list(pd.concat(frame for _, frame in batches).id) == list(columns.id[1:])
    assert cli("compact", tmp_path / "out").summary["files_after"] == 1
    assert np.array_equal(read_features(tmp_path / "out")[0], whole)
    assert next(tmp_path.rglob("*.parquet")).stat().st_size < 1.1 * size
    assert cli(*stream, "--bits", 16).refused("32", "8")

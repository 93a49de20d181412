import json
from urllib.parse import quote

import duckdb
import pandas as pd
import polars as pl
import pytest

from sparkpool.features.folder import FeatureFolder
from sparkpool.spark.conditions import choose_rows
from sparkpool.spark.engine import SparkEngine

pytestmark = pytest.mark.slow
CITIES = ["Zürich", "東京 🗼", "a/b=c %41+é", "ZÃ¼rich"]


@pytest.fixture
def out(cli, toy, tmp_path):
    pd.DataFrame({"id": range(4), "städte": CITIES, "text": "w1"}).to_parquet(tmp_path / "in.parquet")
    places = "--model", toy.model, "--input", tmp_path / "in.parquet", "--output", tmp_path / "out"
    assert cli("encode", *places, "--partition-by", "städte").code == 0
    return tmp_path / "out"


def test_every_reader_gives_back_values_beyond_ascii(out, spark):
    for frame in (
        spark.read.parquet(str(out)).toPandas(),
        pd.read_parquet(out),
        pl.read_parquet(f"{out}/**/*.parquet", hive_partitioning=True).to_pandas(),
        duckdb.execute("select * from read_parquet(?)", [f"{out}/**/*.parquet"]).df(),
    ):
        assert list(frame.sort_values("id")["städte"]) == CITIES


def test_where_goes_by_the_manifest_in_a_folder_whose_names_are_all_percent_encoded(out, spark):
    manifest = json.loads((out / "_manifest.json").read_text())
    for file in manifest["files"]:  # as version 0.1.0 named them
        folder, name = file["name"].split("/")
        old = (out / folder).rename(out / f"{quote('städte')}={quote(file['partition'], safe='')}")
        file["name"] = f"{old.name}/{name}"
    (out / "_manifest.json").write_text(json.dumps(manifest))
    folder = FeatureFolder.open(out)
    masks = choose_rows(SparkEngine(spark), "`städte` = 'Zürich' or id = 2", folder)
    chosen = {file.partition[2] for file, mask in zip(folder.files, masks, strict=True) if any(mask)}
    assert chosen == {"Zürich", CITIES[2]}

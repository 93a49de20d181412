"""The two engines give the same results, and each goes on with what the other began."""

import json
import re

import numpy as np
import pandas as pd

from sparkpool import read_features
from tests.feeds import check_folder, drop

ENGINES = {"local": ("--cores", 2), "spark": ("--master", "local[2]")}


def manifest_of(folder):
    """Without what differs between any two runs."""
    manifest = json.loads((folder / "_manifest.json").read_text()) | {"created": None}
    return re.sub(r"-[0-9a-f]{16}\.parquet", "", json.dumps(manifest))


def test_models_features_and_manifests_are_equal(cli, toy, tmp_path):
    pd.DataFrame({"text": toy.texts(4000) * 6}).to_csv(tmp_path / "in.csv", index=False)  # two splits
    for name, flags in ENGINES.items():
        flags = ("--input", tmp_path / "in.csv", *flags)
        fitted = cli(
            "fit", "--vectors", toy.vectors, "--method", "sif+pca", "--model", tmp_path / name / "m", *flags
        )
        encoded = cli("encode", "--model", tmp_path / "local/m", "--output", tmp_path / name / "f", *flags)
        assert fitted.summary["ran_on"] == encoded.summary["ran_on"] == name
    for result in "mf":
        assert manifest_of(tmp_path / "local" / result) == manifest_of(tmp_path / "spark" / result)
    (ours, our_columns), (theirs, their_columns) = (read_features(tmp_path / name / "f") for name in ENGINES)
    assert np.array_equal(ours, theirs) and our_columns.equals(their_columns) and len(ours) == 24_000
    assert len(list((tmp_path / "local/f").glob("*.parquet"))) == 2


def test_either_goes_on_with_the_others_stream_and_partitions(cli, toy, tmp_path):
    for day, name in enumerate(["local", "spark", "local"]):
        file, flags = drop(tmp_path / f"in/{day}.csv", [day], day=day), ("--model", toy.model, *ENGINES[name])
        streamed = cli("stream", "--input", file.parent, "--output", tmp_path / "stream", "--once", *flags)
        by_day = cli(
            "encode", "--input", file, "--output", tmp_path / "days", "--partition-by", "day", *flags
        )
        assert [(each.summary["rows"], each.summary["ran_on"]) for each in (streamed, by_day)] == [
            (1, name)
        ] * 2
    check_folder(toy, tmp_path / "stream", range(3))
    check_folder(toy, tmp_path / "days", range(3))


def test_a_job_that_needs_spark_gets_it(cli, toy, tmp_path):
    command = (
        "encode",
        "--model",
        toy.model,
        "--input",
        drop(tmp_path / "in.csv", [1]),
        "--output",
        tmp_path / "f",
    )
    ran_on = [
        cli(*command, "--overwrite", *flags).summary["ran_on"] for flags in ([], ["--where", "id = '1'"])
    ]
    assert ran_on == ["local", "spark"]

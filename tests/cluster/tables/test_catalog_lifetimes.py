"""The property test of `tests/tables/lifetime.py` on each route, with a reader that is not the writer."""

import shlex

import pytest

from tests.cluster.jars import as_options, lakehouse_settings
from tests.tables.lifetime import DeltaByPath, Lifetime, abandoned, killed

pytestmark = pytest.mark.cluster
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("route", "death", "rounds"),
    [
        ("iceberg", "abandoned", 3),
        pytest.param("embedded", "killed", 20, marks=LONG),
        pytest.param("spark", "killed", 4, marks=LONG),
        pytest.param("delta", "killed", 4, marks=LONG),
        pytest.param("iceberg", "killed", 4, marks=LONG),
    ],
)
def test_features_keep_up(spark, warehouse, in_catalog, cli, toy, tmp_path, route, death, rounds):
    """`embedded` and `spark` write Delta by path, which Spark's own Delta reads back."""
    command = ["encode", "--model", toy.model, "--id", "post_id", "--changed-only"]
    if route in ("delta", "iceberg"):
        source, output = in_catalog(route, "posts"), in_catalog(route, "features")
        command += ["--table", source.name, "--output-table", output.name]
        read = output.rows
    else:
        source, output = DeltaByPath(tmp_path / "posts"), DeltaByPath(tmp_path / "features")
        command += ["--input", source.folder, "--output", output.folder, "--output-format", "delta"]

        def read():
            return [row.asDict() for row in spark.read.load(str(output.folder), "delta").collect()]

    command += ["--cores", 2] if route == "embedded" else ["--master", "local[2]"]
    settings = lakehouse_settings(warehouse) | {"spark.sql.catalogImplementation": "in-memory"}
    submit = shlex.join([*as_options(settings), "pyspark-shell"])
    interrupted = abandoned(cli, command)
    if death == "killed":
        interrupted = killed(
            command, 0.02 if route == "embedded" else 2, tmp_path, PYSPARK_SUBMIT_ARGS=submit
        )
    Lifetime(source, output, read, toy, seed=route).live(rounds, lambda: cli(*command).summary, interrupted)
